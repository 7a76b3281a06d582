"""Short numbers that stand for asset names, signal names and lists of tags."""

import json
from collections.abc import Hashable
from sqlite3 import Connection

Tags = tuple[str, ...]


class NameIds(dict[Hashable, int]):
    """Name or tags -> number, made on first use. Good for one writer until a write fails."""

    db: Connection

    def __missing__(self, key: str | Tags) -> int:
        name = key if isinstance(key, str) else json.dumps(key)
        self[key] = number = number_of(self.db, name) or self._add(name)
        return number

    def _add(self, name: str) -> int:
        return self.db.execute("INSERT INTO names (name) VALUES (?)", (name,)).lastrowid or 0


def number_of(db: Connection, name: str) -> int | None:
    row = db.execute("SELECT id FROM names WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


class TagLists(dict[int, Tags]):
    """Number -> tags, read on first use."""

    def __init__(self, db: Connection) -> None:
        self.db = db

    def __missing__(self, number: int) -> Tags:
        (name,) = self.db.execute("SELECT name FROM names WHERE id = ?", (number,)).fetchone()
        self[number] = tags = tuple(json.loads(name))
        return tags
