import os
from typing import NamedTuple

import numpy as np

from cmkit import CmkitError
from cmkit.files import ReadOptions, Table, open_table
from cmkit.files.inspection import inspect_table

ROUNDS = int(os.environ.get("CMKIT_FUZZ_ROUNDS", "40"))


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


def survives(folder, content, **options):
    try:
        found = read(folder, content, **options)
    except CmkitError:
        return
    assert found.values.shape == (found.table.count_rows(), len(found.table.signals))
    assert not np.isinf(found.values).any()
    found = inspect_table(found.table)
    assert all(signal.verdict(found.span) for signal in found.signals)


def lines(row, count=12):
    return "".join(f"{row(i)}\n" for i in range(count))


def ns(*texts):
    """UTC times in nanoseconds."""
    return np.array(texts, "M8[ns]").astype(np.int64).tolist()
