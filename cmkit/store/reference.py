"""The column reference: `python -m cmkit.store.reference > docs/sql-views.md`."""

from typing import Any

from sqlalchemy.types import Boolean, Double, Integer, TypeEngine

from cmkit.store.column_types import Time
from cmkit.store.views import BOX_VIEWS, FAULT_VIEWS, View

_KINDS = {Time: "time", Boolean: "boolean", Integer: "integer", Double: "number"}
_HEAD = """# SQL views

Generated from the schema by `python -m cmkit.store.reference`. See [SQL](sql.md) for queries.
In SQLite, a time is ISO 8601 text in UTC and a boolean is 0 or 1.
"""


def reference() -> str:
    sections = {"On a box and in a central database": FAULT_VIEWS, "On a box only": BOX_VIEWS}
    return _HEAD + "".join(
        f"\n## {title}\n" + "".join(map(_describe, views)) for title, views in sections.items()
    )


def _describe(view: View) -> str:
    rows = (f"| `{c.name}` | {_kind(c.type)} | {view.docs[c.name]} |\n" for c in view.table.c)
    head = f"\n### {view.name}\n\n{view.about}\n\n| Column | Type | Meaning |\n|---|---|---|\n"
    return head + "".join(rows)


def _kind(column_type: TypeEngine[Any]) -> str:
    return _KINDS.get(type(column_type), "text")


if __name__ == "__main__":
    print(reference(), end="")
