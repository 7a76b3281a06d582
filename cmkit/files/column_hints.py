"""What a column's name and its first rows suggest."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cmkit.contracts.source import Floats
from cmkit.contracts.states import is_state_code
from cmkit.errors import CmkitError
from cmkit.files import arrow, spelling
from cmkit.files.arrow import Cells
from cmkit.files.numbers import Marks, Numbers
from cmkit.files.sheet import Lines, Sheet, same_name, unknown_name

_COUNTER = (
    r"#|n|i|idx|column 1|unnamed \d+|(?:.* )?(?:index|id|no|nr|num|number|record|rec|row|line|scan"
    r"|samples?|seq|sequence|count|counter)"
)
# Uneven steps, because even ones can meet the same tag each time in long form.
_SPREAD = np.arange(24) * 0.618034 % 1


@dataclass(eq=False)
class Column:
    index: int
    name: str
    unit: str
    cells: Cells
    """Those of the sheet's sample."""
    lines: Lines
    marks: Marks

    @cached_property
    def words(self) -> str:
        return spelling.words(self.name)

    def is_called(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self.words))

    @cached_property
    def examples(self) -> list[str]:
        """Some cells that are not empty, the first among them."""
        filled = self.cells.drop_null()
        if filled.type == pa.string():
            filled = arrow.select(filled, ~arrow.is_among(filled, spelling.MISSING))
        rows = np.arange(len(filled)) if len(filled) <= len(_SPREAD) else _SPREAD * len(filled)
        spread = arrow.select(filled, np.unique(rows.astype(np.intp)))
        return [" ".join(text.split()) for text in spread.cast(pa.string()).to_pylist()]

    def all_match(self, pattern: str | re.Pattern[str]) -> bool:
        return bool(self.examples) and all(re.fullmatch(pattern, text) for text in self.examples)

    @cached_property
    def kind(self) -> spelling.Kind:
        """What it mostly holds."""
        if self.cells.type != pa.string():
            return "time" if pa.types.is_timestamp(self.cells.type) else "number"
        found = Counter(filter(None, map(spelling.kind, self.examples)))
        return found.most_common(1)[0][0] if found else ""

    @cached_property
    def values(self) -> Floats:
        """Its numbers, without the cells that are none."""
        values = Numbers(self.unit, self.marks).read(self.cells, self.lines)
        return values[~np.isnan(values) & ~is_state_code(values)]

    @property
    def is_label(self) -> bool:
        """Text, and neither on/off words nor readings among status texts."""
        return self.kind == "text" and 10 * len(self.values) <= len(self.cells)

    @property
    def is_counter(self) -> bool:
        """In a DataFrame a first column that counts up may well be a signal, so it needs a name."""
        named = self.is_called(_COUNTER)
        leads = self.index == 0 and self.cells.type == pa.string()
        if self.kind != "number" or not (named or leads):
            return False
        different = np.unique(self.values)
        if len(different) < max(2, 0.9 * len(self.values)) or (different % 1).any():
            return False
        if self.is_called(r"#|index|unnamed \d+") or (named and (np.diff(self.values) > 0).all()):
            return True
        return bool((np.diff(different) == 1).mean() >= 0.9)


def columns_of(sheet: Sheet, marks: Marks) -> list[Column]:
    cells, lines = sheet.sample
    described = enumerate(zip(sheet.names, sheet.units, cells, strict=True))
    return [Column(index, *column, lines, marks) for index, column in described]


def called(pattern: str, columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if column.is_called(pattern)]


def of_kind(kind: spelling.Kind, columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if column.kind == kind]


def without(columns: Iterable[Column], *others: Column | None) -> list[Column]:
    unwanted = set(others)
    return [column for column in columns if column not in unwanted]


def named(name: str | None, columns: list[Column]) -> list[Column]:
    """The column that an option names, if the option is given."""
    found = [column for column in columns if name and same_name(name, column.name)]
    if name and not found:
        raise CmkitError(unknown_name(name, [column.name for column in columns], "column"))
    return found[:1]


def quote(columns: Iterable[Column], between: str = ", ") -> str:
    return between.join(repr(column.name) for column in columns)
