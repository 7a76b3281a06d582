"""Open a file as a sheet. Its first bytes tell the format, whatever its name."""

import gzip
import io
import re
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from cmkit.errors import CmkitError
from cmkit.files.formats import lvm, tdms, typed, uff, variables, workbooks
from cmkit.files.formats.channels import channel_sheet
from cmkit.files.formats.guards import check_expansion, damaged, unpacked_limit
from cmkit.files.options import ReadOptions
from cmkit.files.sheet import Sheet
from cmkit.files.text import TextSheet

_REFUSED = {
    rb"BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd": "an archive; unpack it first",
    rb"%PDF": "a PDF document; export the data as CSV",
    rb"SQLite format": "an SQLite database; export the data as CSV",
    rb"\x89HDF": "HDF5 data; export it as CSV or Parquet",
    rb"TDSh": "the index of a TDMS file; give the .tdms file itself",
    rb'[\[\s]*\{\s*"': "JSON; export the data as CSV",
    rb"(?i)\s*<(?:\?xml|!doctype|html|table)": "XML or HTML; export the data as CSV",
}
_RECORDINGS = {
    rb"TDSm": tdms.read,
    rb"MATLAB \d.\d MAT": variables.read_matlab,
    # Version 4 starts with its first variable: type, shape, whether complex, and name.
    rb"(?s)[\0-\x34]\0\0\0.{8}[\0\1]\0\0\0[\2-\x40]\0\0\0[A-Za-z]": variables.read_matlab,
    rb"\x93NUMPY": variables.read_numpy,
    rb"(?:\xef\xbb\xbf)?\s*    -1 *[\r\n]+ +(?:1[58]|5[58]|82|151|164|1858|24\d\d)[b\s]": uff.read,
    rb"(?:\xef\xbb\xbf)?LabVIEW Measurement": lvm.read,
}


def open_sheet(
    path: Path,
    options: ReadOptions,
    stack: ExitStack,
    growing: bool,
    most_signals: int | None = None,
) -> Sheet:
    """`stack` closes what the sheet needs open. With `growing`, a line of text needs its end."""
    file: IO[bytes] = stack.enter_context(path.open("rb"))
    if not file.seekable():  # a pipe
        file = _copy(file, stack, limit=float("inf"))
    limit = unpacked_limit(file.seek(0, io.SEEK_END))
    if _starts(file, b"\x1f\x8b"):
        file, growing = _copy(gzip.GzipFile(fileobj=file), stack, limit), False
    for magic, what in _REFUSED.items():
        if _starts(file, magic):
            raise CmkitError(f"this is {what}")
    for magic, read in _RECORDINGS.items():
        if _starts(file, magic):
            return channel_sheet(read(file, options), options)
    if _starts(file, b"PAR1"):
        return typed.parquet_sheet(file)
    if _starts(file, b"RIFF|RIFX|RF64"):
        return typed.wav_sheet(file)
    if _starts(file, b"\xd0\xcf\x11\xe0"):
        return workbooks.xls_sheet(file, options.sheet, stack, limit)
    if _starts(file, b"PK\x03\x04"):
        return _zipped(file, options, stack, limit)
    sheet = TextSheet(file, options.encoding, growing, most_signals)
    sheet.account.notes.append(sheet.describe())
    return sheet


def _zipped(file: IO[bytes], options: ReadOptions, stack: ExitStack, limit: float) -> Sheet:
    with damaged("zip"):
        parts = zipfile.ZipFile(file).infolist()
    check_expansion(sum(part.file_size for part in parts), limit)
    if all(part.filename.endswith(".npy") for part in parts):
        return channel_sheet(variables.read_numpy(file, options), options)
    if any(part.filename.startswith("xl/") for part in parts):
        return workbooks.xlsx_sheet(file, options.sheet, stack, limit)
    raise CmkitError("this is a zip archive but no xlsx workbook; unpack it or save as CSV")


def _starts(file: IO[bytes], pattern: bytes) -> bool:
    file.seek(0)
    found = re.match(pattern, file.read(256))
    file.seek(0)
    return bool(found)


def _copy(source: IO[bytes] | gzip.GzipFile, stack: ExitStack, limit: float) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        while data := source.read(1 << 20):
            copy.write(data)
            check_expansion(copy.tell(), limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CmkitError(f"the gzip file is damaged: {error}") from None
    return copy
