"""CSV out, a block of rows at a time."""

import io
import re
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cmkit.contracts.source import Times
from cmkit.files import arrow
from cmkit.files.arrow import Cells

Column = NDArray[Any] | Sequence[str] | str

_DAY = 86_400_000_000
_THREE_DIGITS = np.array([f"{number:03}" for number in range(1000)], "S3")
_TWO_DIGITS = np.array([f"{number:02}" for number in range(60)], "S2")
_TIME = np.dtype(
    {
        "names": ["day", "hour", "minute", "second", "milli", "micro"],
        "formats": ["S10", "S2", "S2", "S2", "S3", "S3"],
        "offsets": [0, 11, 14, 17, 20, 23],
        "itemsize": 27,
    }
)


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
    """As `cmkit.times.iso` spells them; Arrow's own formatting takes several times as long."""
    days, micros = np.divmod(times // 1000, _DAY)
    seconds, fraction = np.divmod(micros, 1_000_000)
    starts = np.flatnonzero(np.r_[True, days[1:] != days[:-1]])
    text = np.full(len(times), b"0000-00-00T00:00:00.000000Z")
    fields = text.view(_TIME)
    dates = days[starts].astype("M8[D]").astype("S10")
    fields["day"] = np.repeat(dates, np.diff(starts, append=len(times)))
    fields["hour"] = _TWO_DIGITS[seconds // 3600]
    fields["minute"] = _TWO_DIGITS[seconds // 60 % 60]
    fields["second"] = _TWO_DIGITS[seconds % 60]
    fields["milli"] = _THREE_DIGITS[fraction // 1000]
    fields["micro"] = _THREE_DIGITS[fraction % 1000]
    letters = text.view(np.uint8).reshape(-1, 27)
    letters[fraction == 0, 19] = ord("Z")
    # Each time is followed by a cell that holds its unused end, and that cell is then dropped.
    offsets = np.repeat(np.arange(len(times) + 1, dtype=np.int32) * 27, 2)[:-1]
    offsets[1::2] += np.where(fraction == 0, 20, 27).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(letters)]
    both = pa.Array.from_buffers(pa.string(), 2 * len(times), buffers)
    return arrow.select(both, np.arange(0, len(both), 2))
