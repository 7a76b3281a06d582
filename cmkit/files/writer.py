"""CSV out, a block of rows at a time."""

import io
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cmkit.contracts.source import Times
from cmkit.files import arrow
from cmkit.files.arrow import Cells

Column = NDArray[Any] | Sequence[str] | str


class CsvWriter:
    """Writes the header at once. A binary stream gets UTF-8."""

    def __init__(self, stream: IO[bytes] | IO[str], header: Sequence[str]) -> None:
        self._stream: IO[Any] = stream
        self._put((",".join(map(_safe, header)) + "\n").encode(errors="replace"))

    def write(self, columns: Sequence[Column]) -> None:
        """Write one row for each element of the columns, which are all of one length.

        An int64 array holds times in nanoseconds. Floats are written in full, and NaN as nothing.
        Booleans become 0 and 1. Anything else is text, and a single str fills its column.
        """
        rows = max(len(column) for column in columns if not isinstance(column, str))
        if not rows:
            return
        cells = arrow.join([_cells(column, rows) for column in columns], ",")
        lines = arrow.join([cells, _cells("", rows)], "\n")
        _, offsets, data = lines.buffers()
        self._put(data[: int(np.frombuffer(offsets, np.int32)[rows])].to_pybytes())

    def _put(self, data: bytes) -> None:
        self._stream.write(data.decode() if isinstance(self._stream, io.TextIOBase) else data)


def _safe(text: str) -> str:
    if text.startswith(("=", "+", "-", "@", "\t", "\r")):
        text = f"'{text}"  # a spreadsheet would run it as a formula
    return '"' + text.replace('"', '""') + '"' if re.search('[",;\t\r\n]', text) else text


def _cells(column: Column, rows: int) -> Cells:
    if isinstance(column, str):
        return pa.repeat(arrow.from_texts([_safe(column)])[0], rows)
    if isinstance(column, np.ndarray):
        if column.dtype == np.int64:
            return _iso(column)
        if column.dtype.kind == "f":
            return _floats(column)
        if column.dtype.kind in "biu":
            return arrow.from_numpy(column.astype(np.int64))
    values = np.asarray(column, dtype=getattr(column, "dtype", object))
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    known: dict[str, int] = {}
    codes = np.array([known.setdefault(text, len(known)) for text in values[starts].tolist()])
    texts = arrow.from_texts([_safe(text or "") for text in known])
    return arrow.select(texts, np.repeat(codes, np.diff(starts, append=rows)))


def _floats(values: NDArray[Any]) -> Cells:
    if (values == values[0]).all():  # as a limit is
        return pa.repeat(arrow.from_numpy(values[:1]).cast(pa.string())[0], len(values))
    return arrow.from_numpy(values, ~np.isnan(values))


def _iso(times: Times) -> Cells:
    """As `cmkit.times.iso` spells them. A cast is several times as fast as Arrow's strftime."""
    text = arrow.from_numpy(times // 1000).view(pa.timestamp("us")).cast(pa.string())
    text = pc.binary_replace_slice(pc.binary_replace_slice(text, 10, 11, "T"), 26, 26, "Z")
    return pc.replace_substring(text, ".000000", "")
