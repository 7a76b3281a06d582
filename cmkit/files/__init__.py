"""The one reader of data files, and CSV out."""

from cmkit.files.labels import nab_windows
from cmkit.files.options import ReadOptions
from cmkit.files.table import GrowingFile, Table, frame_table, open_table
from cmkit.files.writer import CsvWriter

__all__ = [
    "CsvWriter",
    "GrowingFile",
    "ReadOptions",
    "Table",
    "frame_table",
    "nab_windows",
    "open_table",
]
