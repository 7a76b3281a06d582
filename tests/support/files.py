from typing import NamedTuple

import numpy as np

from cmkit.files import ReadOptions, Table, open_table


class Read(NamedTuple):
    table: Table
    times: np.ndarray
    values: np.ndarray

    def signal(self, name):
        """Its good values."""
        column = self.values[:, self.table.signals.index(name)]
        return column[~np.isnan(column)].tolist()

    def says(self, words):
        return any(words in note for note in self.table.notes)


def whole(table):
    blocks = list(table.blocks())
    return Read(table, *(np.concatenate([block[part] for block in blocks]) for part in (1, 2)))


def read(folder, content, **options):
    path = folder / "data.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return whole(open_table(path, ReadOptions(**options)))


def lines(row, count=12):
    return "".join(f"{row(i)}\n" for i in range(count))


def ns(*texts):
    """UTC times in nanoseconds."""
    return np.array(texts, "M8[ns]").astype(np.int64).tolist()
