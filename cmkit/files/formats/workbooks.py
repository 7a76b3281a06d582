"""A worksheet has titles, units and totals as text files do, so it is read as one."""

import codecs
import csv
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from datetime import datetime, time, timedelta
from typing import IO, Any

from cmkit.errors import CmkitError
from cmkit.files.formats.guards import MAX_PARSED, check_expansion, check_size, damaged, size_of
from cmkit.files.sheet import Sheet, unknown_name
from cmkit.files.text import TextSheet

Rows = Iterable[Iterable[object]]


def xlsx_sheet(file: IO[bytes], name: str | None, stack: ExitStack, limit: float) -> Sheet:
    import openpyxl

    def rows(worksheet: Any) -> Iterator[Iterable[object]]:
        worksheet.reset_dimensions()  # some programs state them wrongly
        yield from worksheet.iter_rows(values_only=True)

    with damaged("xlsx"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        return _chosen({sheet.title: rows(sheet) for sheet in book.worksheets}, name, stack, limit)


def xls_sheet(file: IO[bytes], name: str | None, stack: ExitStack, limit: float) -> Sheet:
    import xlrd

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        whole = cell.ctype == xlrd.XL_CELL_NUMBER and cell.value.is_integer()
        return int(cell.value) if whole else cell.value

    def rows(worksheet: Any) -> Iterator[Iterable[object]]:
        return (map(value, row) for row in worksheet.get_rows())

    check_size(size_of(file), MAX_PARSED, "xls")
    with damaged("xls"):
        try:
            book = xlrd.open_workbook(
                file_contents=file.read(), logfile=io.StringIO(), ragged_rows=True
            )
        except xlrd.XLRDError:
            what = "this is an encrypted or damaged workbook, or another Office document"
            raise CmkitError(f"{what}; save it as xlsx or CSV, without a password") from None
        return _chosen({sheet.name: rows(sheet) for sheet in book.sheets()}, name, stack, limit)


def _chosen(sheets: Mapping[str, Rows], name: str | None, stack: ExitStack, limit: float) -> Sheet:
    if name is not None and name not in sheets:
        raise CmkitError(unknown_name(name, list(sheets), "sheet"))
    copies = {
        title: _as_text(sheets[title], stack, limit) for title in ([name] if name else sheets)
    }
    title = max(copies, key=lambda title: copies[title].tell())
    others = sum(copy.tell() > 0 for copy in copies.values()) - 1
    sheet = TextSheet(copies[title], "utf-8")
    sheet.account.notes.append(f"sheet {title!r} of a workbook")
    if others:
        sheet.account.warn(f"only the largest sheet, {title!r}, was read; see --sheet")
    return sheet


def _as_text(rows: Rows, stack: ExitStack, limit: float) -> IO[bytes]:
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(1 << 20))  # noqa: SIM115
    writer = csv.writer(codecs.getwriter("utf-8")(copy, "replace"), delimiter="\t")
    for row in rows:
        writer.writerow(map(_spell, row))
        check_expansion(copy.tell(), limit)
    return copy


def _spell(cell: object) -> object:
    if isinstance(cell, datetime):
        return cell.date() if cell.time() == time() else cell
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, float):
        return f"{cell:.16e}"  # so that its point cannot be taken for a thousands mark
    return " ".join(cell.split()) if isinstance(cell, str) else cell
