"""Open a file as a sheet. Its first bytes tell the format, whatever its name."""

import codecs
import csv
import gzip
import io
import re
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cmkit.errors import CmkitError
from cmkit.files import arrow
from cmkit.files.arrow import Cells
from cmkit.files.options import ReadOptions
from cmkit.files.sheet import CellBatch, Sheet, unknown_name
from cmkit.files.text import TextSheet, find_encoding

if TYPE_CHECKING:
    import pandas as pd

_ROWS = 32768
MAX_EXPANSION = 100
"""A packed file may grow this many times. Sensor data packs to between a third and a fortieth."""
_ALWAYS_UNPACKED = 1 << 26
_REFUSED = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as xlsx or CSV",
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "an archive; unpack it first",
    rb"%PDF": "a PDF document; export the data as CSV",
    rb"SQLite format": "an SQLite database; export the data as CSV",
    rb"TDSm|MATLAB \d.\d MAT|\x89HDF|\x93NUMPY": "TDMS, MATLAB, HDF5 or NumPy data; save it as CSV",
    rb'[\[\s]*\{\s*"': "JSON; export the data as CSV",
    rb"(?i)\s*<(?:\?xml|!doctype|html|table)": "XML or HTML; export the data as CSV",
}


class TypedSheet(Sheet):
    """Columns that have types of their own."""

    def __init__(
        self, names: list[str], rows: int, read: Callable[[], Iterable[list[Cells]]]
    ) -> None:
        super().__init__([name.strip() for name in names])
        self._rows, self._read = rows, read

    def batches(self) -> Iterator[CellBatch]:
        done = 0
        for columns in self._read():
            if columns and (count := len(columns[0])):
                lines = np.arange(done + 1, done + count + 1)
                done += count
                self.done = done / self._rows
                yield CellBatch([_plain(cells) for cells in columns], lines)


def open_sheet(path: Path, options: ReadOptions, stack: ExitStack, growing: bool) -> Sheet:
    """`stack` closes what the sheet needs open."""
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    if not file.seekable():  # a pipe
        file = _copy(file, stack, limit=float("inf"))
    size = file.seek(0, io.SEEK_END)
    limit = MAX_EXPANSION * size + _ALWAYS_UNPACKED
    if _starts(file, b"\x1f\x8b"):
        file, growing = _copy(gzip.GzipFile(fileobj=file), stack, limit), False
        size = file.seek(0, io.SEEK_END)
    for magic, what in _REFUSED.items():
        if _starts(file, magic):
            raise CmkitError(f"this is {what}")
    if _starts(file, b"PAR1"):
        return _parquet(file)
    if _starts(file, b"RIFF|RIFX|RF64"):
        return _wav(file)
    if _starts(file, b"PK\x03\x04"):
        return _workbook(file, options.sheet, stack, limit)
    sheet = TextSheet(file, size, options.encoding or find_encoding(file), growing)
    sheet.account.notes.append(sheet.describe())
    return sheet


def frame_sheet(frame: "pd.DataFrame") -> Sheet:
    import pandas as pd

    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        names = [name or "time" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)

    def cells(column: "pd.Series[Any]") -> Cells:
        try:
            found = pa.array(column)
        except (pa.ArrowException, OverflowError):  # numbers mixed with text
            found = pa.array(column.astype(str))
        return found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found

    def read() -> Iterator[list[Cells]]:
        for start in range(0, len(frame), _ROWS):
            yield [cells(column) for _, column in frame.iloc[start : start + _ROWS].items()]

    return TypedSheet([str(name) for name in frame.columns], len(frame), read)


def _starts(file: IO[bytes], pattern: bytes) -> bool:
    file.seek(0)
    found = re.match(pattern, file.read(64))
    file.seek(0)
    return bool(found)


def _copy(source: IO[bytes] | gzip.GzipFile, stack: ExitStack, limit: float) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        while data := source.read(1 << 20):
            copy.write(data)
            _check_expansion(copy.tell(), limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CmkitError(f"the gzip file is damaged: {error}") from None
    return copy


def _check_expansion(size: int, limit: float) -> None:
    if size > limit:
        raise CmkitError(f"it unpacks to more than {MAX_EXPANSION} times its size; unpack it first")


def _plain(cells: Cells) -> Cells:
    """One of the few types that the reader knows: times, int64, float64 or text."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    kind = cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return cells
    if pa.types.is_signed_integer(kind):
        return cells.cast(pa.int64())
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    if any(test(kind) for test in numeric):
        return cells.cast(pa.float64(), safe=False)
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:  # lists and the like
        return pa.nulls(len(cells), pa.string())


def _parquet(file: IO[bytes]) -> Sheet:
    import pyarrow.parquet

    def read() -> Iterator[list[Cells]]:
        try:
            for batch in parquet.iter_batches(_ROWS, use_threads=False):
                batch.validate(full=True)
                yield batch.columns
        except (pa.ArrowException, OSError, ValueError) as error:
            raise CmkitError(f"the Parquet file is damaged: {error}") from None

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
        names = [name.replace("__index_level_0__", "index") for name in parquet.schema_arrow.names]
    except (pa.ArrowException, OSError, ValueError) as error:
        raise CmkitError(f"the Parquet file is damaged: {error}") from None
    sheet = TypedSheet(names, max(1, parquet.metadata.num_rows), read)
    sheet.account.notes.append("Parquet")
    return sheet


def _wav(file: IO[bytes]) -> Sheet:
    from scipy.io import wavfile

    try:
        with warnings.catch_warnings(action="ignore"):  # of chunks that hold no samples
            rate, samples = wavfile.read(file)
    except Exception as error:  # SciPy lets many kinds through on a damaged file
        raise CmkitError(f"the WAV file is damaged or compressed: {error}") from None
    if rate <= 0 or not samples.size:
        raise CmkitError("the WAV file has no samples or no rate")
    samples = samples.reshape(len(samples), -1)
    full_scale = 1.0 if samples.dtype.kind == "f" else 2.0 ** (8 * samples.itemsize - 1)
    zero = full_scale if samples.dtype.kind == "u" else 0.0

    def read() -> Iterator[list[Cells]]:
        for start in range(0, len(samples), _ROWS):
            values = (samples[start : start + _ROWS].astype(np.float64) - zero) / full_scale
            times = np.rint((start + np.arange(len(values))) * (1e9 / rate)).astype(np.int64)
            channels = map(arrow.from_numpy, values.T)
            yield [arrow.from_numpy(times).view(pa.duration("ns")), *channels]

    names = ["time", *(f"channel {n + 1}" for n in range(samples.shape[1]))]
    sheet = TypedSheet(names, len(samples), read)
    sheet.account.notes.append(f"WAV at {rate} Hz, with full scale as 1")
    return sheet


def _workbook(file: IO[bytes], name: str | None, stack: ExitStack, limit: float) -> Sheet:
    """A worksheet has titles, units and totals as text files do, so it is read as one."""
    import openpyxl

    try:
        parts = zipfile.ZipFile(file).infolist()
        if not any(part.filename.startswith("xl/") for part in parts):
            raise CmkitError("this is a zip archive but no xlsx workbook; unpack it or save as CSV")
        _check_expansion(sum(part.file_size for part in parts), limit)
        with warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            if name is not None and name not in book.sheetnames:
                raise CmkitError(unknown_name(name, book.sheetnames, "sheet"))
            sheets = [book[name]] if name else book.worksheets
            copies = {sheet.title: _as_text(sheet, stack, limit) for sheet in sheets}
            title = max(copies, key=lambda title: copies[title].tell())
    except CmkitError:
        raise
    except Exception as error:  # openpyxl lets many kinds through on a damaged file
        raise CmkitError(f"the workbook is damaged: {error}") from None
    others = sum(copy.tell() > 0 for copy in copies.values()) - 1
    sheet = TextSheet(copies[title], copies[title].tell(), "utf-8")
    sheet.account.notes.append(f"sheet {title!r} of a workbook")
    if others:
        sheet.account.warn(f"only the largest sheet, {title!r}, was read; see --sheet")
    return sheet


def _as_text(worksheet: Any, stack: ExitStack, limit: float) -> IO[bytes]:
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115
    writer = csv.writer(codecs.getwriter("utf-8")(copy, "replace"), delimiter="\t")
    worksheet.reset_dimensions()  # some programs state them wrongly
    for row in worksheet.iter_rows(values_only=True):
        writer.writerow(map(_spell, row))
        _check_expansion(copy.tell(), limit)
    return copy


def _spell(cell: object) -> object:
    if isinstance(cell, datetime):
        return cell.date() if cell.time() == time() else cell
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, float):
        return f"{cell:.16e}"  # so that its point cannot be taken for a thousands mark
    return " ".join(cell.split()) if isinstance(cell, str) else cell
