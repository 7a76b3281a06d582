"""Delimited text as a sheet. Arrow splits regular chunks; the csv module mends the others."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from cmkit.errors import CmkitError
from cmkit.files import spelling
from cmkit.files.header import (
    OPEN_QUOTE,
    SEPARATORS,
    Row,
    find_header,
    find_separator,
    is_data,
    split,
)
from cmkit.files.options import setting
from cmkit.files.sheet import CellBatch, Sheet, check_width

CHUNK = 1 << 20
MAX_LINE = 1 << 20
_HEAD_LINES = 1000
_WRAPPED = re.compile(r'^"((?:[^"\n]|"")*+)"[,;]*$', re.MULTILINE)
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_CONTROL = re.compile("[\x01-\x08\x0e-\x19\x1b-\x1f]")
# No Western word has four accents in a row, and the second pattern is UTF-8 read as Windows-1252.
_GARBLED = re.compile("[\xa1-\u2122\ufffd]{4}|[\xc2\xc3][\xa0-\xbf]")


def find_encoding(file: IO[bytes]) -> str:
    """Judged by the parts that are not plain ASCII, wherever in the file they are."""
    file.seek(0)
    parts = iter(lambda: file.read(1 << 16) + file.readline(1 << 12), b"")
    telling = (p for n, p in enumerate(parts) if not p.isascii() or (n == 0 and b"\0" in p))
    if not (evidence := b"".join(islice(telling, 2))):
        return "utf-8"
    import chardet

    return chardet.detect(evidence, include_encodings=_ENCODINGS)["encoding"] or "utf-8"


def read_text(file: IO[bytes], encoding: str | None = None) -> str:
    """All of it at once, with "\\n" for any line end."""
    encoding = encoding or find_encoding(file)
    file.seek(0)
    return re.sub(r"\r\n?", "\n", file.read().decode(encoding, "replace").lstrip("\ufeff"))


class _Chunks:
    """A file's text in chunks of whole lines, which end in "\\n"."""

    def __init__(self, file: IO[bytes], encoding: str, growing: bool) -> None:
        file.seek(0)
        self._file, self._growing = file, growing
        # Not TextIOWrapper, which would spoil a character that is only half written so far.
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self.rest = ""
        self.last_bytes = b""
        self.unended = False
        """The last chunk ends in a line that had no line end."""

    def read(self) -> str:
        """The next chunk, or "" when there is none for now."""
        while data := self._file.read(CHUNK):
            self.last_bytes = (self.last_bytes + data[-256:])[-256:]
            text = self.rest + self._decoder.decode(data)
            end = _end_of_last_row(text)
            self.rest = text[end:]
            if len(self.rest) > MAX_LINE:
                raise CmkitError(f"a line is longer than {MAX_LINE} characters")
            if end:
                return _without_marks(text[:end])
        if self._growing:
            return ""
        text, self.rest = self.rest + self._decoder.decode(b"", final=True), ""
        self.unended = not text.endswith("\n")
        return _without_marks(text + "\n") if text else ""


def _end_of_last_row(text: str) -> int:
    """After the last line end, unless that one is inside quotes that opened shortly before."""
    end = text.rfind("\n") + 1
    odd = '"' in text and text.count('"', 0, end) % 2
    found = odd and OPEN_QUOTE.search(text, max(0, end - 500), end)
    return text.rfind("\n", 0, found.start() + 1) + 1 if found else end


def _without_marks(text: str) -> str:
    """Joined files have byte-order marks inside, and a power cut leaves NULs."""
    for mark in "\ufeff\0\x1a":
        if mark in text:  # much faster than a replacement that finds nothing
            text = text.replace(mark, "")
    return text


def _unwrap(text: str) -> str:
    """A spreadsheet that did not know the separator saves each line as one quoted cell."""
    return _WRAPPED.sub(lambda found: found[1].replace('""', '"'), text)


class TextSheet(Sheet):
    def __init__(
        self,
        file: IO[bytes],
        encoding: str | None,
        growing: bool = False,
        most_signals: int | None = None,
    ) -> None:
        """With `growing`, a line is read only once it has its line end."""
        self._file, self._size, self._growing = file, file.seek(0, io.SEEK_END), growing
        self._encoding = encoding or find_encoding(file)
        file.seek(0)
        start = file.read(4096).decode(self._encoding, "replace")
        if len(_CONTROL.findall(start)) > 3 + len(start) / 100:
            raise CmkitError("this is a binary file of an unknown format; export the data as CSV")
        chunks = _Chunks(file, self._encoding, growing)
        text = chunks.read()
        while text.count("\n") < _HEAD_LINES and len(text) < 4 * CHUNK and (more := chunks.read()):
            text += more
        lines = text.split("\n", _HEAD_LINES)[:-1]
        if not text or text.isspace():
            raise CmkitError("there are no rows of data: the file is empty")
        self._wrapped = all(_WRAPPED.fullmatch(line) for line in lines if line.strip(",;"))
        if self._wrapped:
            lines = [_unwrap(line) for line in lines]
        self.separator = find_separator(lines)
        longest = max(lines, key=lambda line: line.count(self.separator))
        cells = next(split([longest], self.separator)).cells
        check_width(sum(map(bool, cells)), most_signals)
        self._header = find_header(lines, self.separator)
        super().__init__(self._header.names, self._header.units)
        self.title = "\n".join(lines[: self._header.start])
        if self._header.start and not self._header.rows:
            self.account.warn("no line above the data names its columns, so they are numbered")
        guessed = not encoding and not self._encoding.lower().startswith("utf")
        if guessed and _GARBLED.search("\n".join([*self.names, *lines[self._header.start :]])):
            flag = setting("encoding", "NAME")
            raise CmkitError(f"the text is neither UTF-8 nor Western; give {flag}, as in shift_jis")
        self._longest_name = max(self._header.rows[0], key=len) if self._header.rows else "\0"
        self._start()

    def describe(self) -> str:
        encoding, separator = self._encoding.lower(), SEPARATORS[self.separator]
        return (
            f"text ({encoding}) separated by {separator}, data from line {self._header.start + 1}"
        )

    def batches(self) -> Iterator[CellBatch]:
        self._start()
        return self.more()

    def more(self) -> Iterator[CellBatch]:
        """Go on from the last batch."""
        while text := self._chunks.read():
            if (above := self._header.start - self._line) > 0:
                *skipped, text = text.split("\n", above)
                self._line += len(skipped)
            text = _unwrap(text) if self._wrapped else text
            data = text.encode(errors="replace")
            first = self._line + 1
            count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            self._line += count
            self.done = min(1.0, self._file.tell() / max(1, self._size))
            batch = self._regular(text, data, first, count) or self._mended(text, first)
            if batch:
                yield batch

    @property
    def has_unended_line(self) -> bool:
        """Of a growing file that has been read so far."""
        return bool(self._chunks.rest.strip("\0\x1a \t"))

    def is_same(self, file: IO[bytes]) -> bool:
        return os.path.sameopenfile(file.fileno(), self._file.fileno())

    def goes_on_in(self, file: IO[bytes]) -> bool:
        """Whether `file` holds what was read last, in the same place."""
        last = self._chunks.last_bytes
        file.seek(self._file.tell() - len(last))
        return file.read(len(last)) == last

    def _start(self) -> None:
        self._chunks = _Chunks(self._file, self._encoding, self._growing)
        self._line = 0
        self._order: list[int] | None = None
        self.account.counts.clear()
        self.account.count("rows left out under the header", self._header.unread)

    def _regular(self, text: str, data: bytes, first: int, count: int) -> CellBatch | None:
        """The rows, if every line is simply one."""
        spaced = self.separator == " " or ('"' in text and f'{self.separator} "' in text)
        remarks = "#" in text and (text[0] == "#" or "\n#" in text)
        header = all(map(text.__contains__, self._longest_name)) and self._longest_name in text
        if spaced or remarks or header or self._order or not count:
            return None
        table = None
        for floats in dict.fromkeys([tuple(self.plain_numbers), ()]):
            with suppress(pa.ArrowInvalid):
                table = self._parse(data, self.separator, floats)
                break
        if table is None:
            return None
        if table.num_rows != count or text[text.rfind("\n", 0, -1) + 1 :].count('"') % 2:
            return None
        return CellBatch(
            [cells.chunk(0) for cells in table.columns], np.arange(first, first + count)
        )

    def _parse(self, data: bytes, separator: str, floats: Iterable[int] = ()) -> pa.Table:
        names = [str(column) for column in range(len(self.names))]
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string())
                | {str(i): pa.float64() for i in floats},
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _mended(self, text: str, first: int) -> CellBatch | None:
        if text.isspace():
            return None
        mended, lines = io.StringIO(), []
        writer = csv.writer(mended)
        for index, cells in split(text.split("\n"), self.separator):
            if kept := self._mend(Row(first + index, cells)):
                writer.writerow(kept)
                lines.append(first + index)
        if not lines:
            return None
        columns = (
            self._parse(mended.getvalue().encode(errors="replace"), ",").combine_chunks().columns
        )
        return CellBatch([cells.chunk(0) for cells in columns], np.array(lines))

    def _mend(self, row: Row) -> list[str] | None:
        """The row's cells in the header's order, or None if it holds no data."""
        line, cells = row
        width = len(self.names)
        if not any(cells) or self._is_header(row):
            return None
        if cells[0].startswith("#") and (len(cells) != width or not cells[0].isupper()):
            return None  # a comment, and not #N/A
        if self._order:
            return [cells[at] if 0 <= at < len(cells) else "" for at in self._order]
        if len(cells) >= self._header.width and not any(cells[width:]):
            return cells[:width] + [""] * (width - len(cells))
        if not any(map(is_data, cells)):
            return None
        if len(cells) > width:
            self.account.lose("rows left out because they have too many cells", [line])
        elif len(cells) == 1 or (self._chunks.unended and line == self._line):
            self.account.count("rows left out as cut short", [line])
        else:
            self.account.count("rows with too few cells, whose last columns stay empty", [line])
            return cells + [""] * (width - len(cells))
        return None

    def _is_header(self, row: Row) -> bool:
        """Where a header comes again with other columns, the rows after it follow it by name."""
        if not self._header.rows:
            return False
        names, *others = self._header.rows
        if row.cells in others:
            return True
        known = set(names).intersection(row.cells) - {""}
        if not any(map(spelling.suggests_time, known)) and len(known) < max(1, len(names) // 2):
            return False
        if any(map(is_data, set(row.cells) - known)):
            return False
        if row.cells == names:
            self._order = None
            return True
        if new := [name for name in row.cells if name and name not in names]:
            raise CmkitError(
                f"line {row.line} starts another table, with the new column {new[0]!r}; "
                "save each table as a file of its own"
            )
        self._order = [row.cells.index(name) if name in row.cells else -1 for name in names]
        return True
