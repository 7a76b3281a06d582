"""A file's signals, in blocks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cmkit.contracts.source import Block
from cmkit.errors import CmkitError
from cmkit.files import arrow
from cmkit.files.options import ReadOptions


class Table:
    def __init__(self, data: pa.Table, options: ReadOptions) -> None:
        data = data.combine_chunks()
        self.signals = tuple(n for n in data.column_names[1:] if n not in options.ignore)
        self.units: dict[str, str] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.progress = 0.0
        times = data.column(0).chunk(0)
        self._times = arrow.to_numpy(times.cast(pa.timestamp("ns", times.type.tz)), np.int64)
        columns = [data[name].chunk(0).cast(pa.float64()) for name in self.signals]
        self._values = np.column_stack([arrow.to_numpy(c, np.float64, np.nan) for c in columns])

    def count_rows(self) -> int:
        return len(self._times)

    def blocks(self) -> Iterator[Block]:
        for start in range(0, len(self._times), 32768):
            rows = slice(start, start + 32768)
            self.progress = min(1.0, rows.stop / len(self._times))
            yield Block(self.signals, self._times[rows], self._values[rows])


def open_table(path: Path | str, options: ReadOptions | None = None) -> Table:
    with Path(path).open(errors="replace") as file:
        separator = max(",;\t|", key=file.readline().count)
    try:
        data = pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(delimiter=separator))
        return Table(data, options or ReadOptions())
    except pa.ArrowException as error:
        raise CmkitError(f"{path}: {error}") from None


def frame_table(frame: Any, options: ReadOptions | None = None) -> Table:
    frame = frame.reset_index() if frame.index.dtype.kind == "M" else frame
    return Table(pa.Table.from_pandas(frame, preserve_index=False), options or ReadOptions())
