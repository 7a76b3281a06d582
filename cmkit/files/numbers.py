"""Cells to numbers: decimal commas, units in cells, on/off words, and status text as bad values."""

import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmkit.contracts.source import Floats
from cmkit.errors import CmkitError
from cmkit.files import arrow
from cmkit.files.arrow import Cells
from cmkit.files.options import setting
from cmkit.files.sheet import Lines, Sheet
from cmkit.files.spelling import MISSING

_ON = r"on|true|yes|run(?:ning)?|started|open(?:ed)?|active|enabled|ein|an|wahr|ja|vrai|oui"
_OFF = r"off|false|no|stop(?:ped)?|closed|inactive|disabled|aus|falsch|nein|faux|non"
_PREFIXES = dict(zip("pnµμumchkMG", (-12, -9, -6, -6, -6, -3, -2, 2, 3, 6, 9), strict=True))
_SENTINELS = (-9999.0, -9999.9, -9999.99, -99999.0, -999999.0)
_MOST_TEXTS = 50
_PLAIN_SIGNS = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\u2019\xa0\u202f\u2009", "---.,'   ")
_SPELLED = re.compile(
    r"""(?!0[xX])(?:="|')?(?P<sign>[-+(]?) ?(?P<digits>\d+(?:[.,' ]\d+)*[.,]?|[.,]\d+)"""
    r"""(?:[eEdD](?P<power>[-+]?\d{1,3}))?(?P<end>[-)"]?) ?"""
    r"(?P<unit>(?:[^\W\d_]|[%‰°℃℉]|1/)[^\s,;:]{0,11}(?: (?i:[ad]c|rms|pk|[cf]))?)?"
)
_GROUPED = r"\d*|\d{1,3}(?:[.,' ]\d\d\d?)*[.,' ]\d{3}"
_EITHER_MARK = r"[1-9]\d{0,2}[.,]\d{3}"


def _shows_mark(mark: str, other: str) -> str:
    """Numbers in which `mark` can only be the decimal mark."""
    alone = rf"\d*\{mark}(?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})\{mark}\d{{3}}"
    grouped = rf"\d{{1,3}}(?:\{other}\d{{3}})+(?:\{mark}\d+|\{other}\d{{3}})"
    return rf" *[-+\x{{2212}}(]?(?:{alone}|{grouped})(?:[^\d.,].*)?"


def shown_mark(cells: Cells) -> str | None:
    """The decimal mark, if the cells prove it."""
    points = arrow.matches(cells, _shows_mark(".", ",")).sum()
    commas = arrow.matches(cells, _shows_mark(",", ".")).sum()
    return "," if commas > points else "." if points else None


class Marks(NamedTuple):
    """What is known of a file's decimal mark."""

    given: str | None = None
    usual: str | None = None
    """For columns that do not prove their own."""


def find_marks(sheet: Sheet, given: str | None) -> Marks:
    if given:
        return Marks(given)
    texts = [cells for cells in sheet.sample.columns if cells.type == pa.string()]
    heads = [cells[: 20_000 // len(texts) + 1] for cells in texts]
    cells = pa.concat_arrays([arrow.from_texts([]), *heads])
    usual = shown_mark(cells)
    if usual is None and sheet.separator == ";":
        if arrow.matches(cells, r"-?\d+,\d+").any():
            usual = ","  # which is why such files have semicolons
        elif len(found := np.flatnonzero(arrow.matches(cells, _EITHER_MARK))):
            example, flag = cells[found[0]].as_py(), setting("decimal", ",")
            sheet.account.warn(f"the point in {example} was read as decimal; if not, give {flag}")
    if usual == ",":
        sheet.account.notes.append("numbers have a decimal comma")
    return Marks(None, usual)


def rescale(unit: str, target: str) -> float:
    """What turns kW into W; NaN where more than the prefix differs."""
    if not unit or unit == target:
        return 1.0

    def readings(text: str) -> dict[str, int]:
        prefixed = len(text) > 1 and text[0] in _PREFIXES and not re.match(r"\w+[23²³]", text)
        return {text: 0} | ({text[1:]: _PREFIXES[text[0]]} if prefixed else {})

    ours, theirs = readings(unit), readings(target)
    return next((10.0 ** (ours[base] - theirs[base]) for base in ours if base in theirs), np.nan)


class Numbers:
    """Reads the cells of one signal, batch after batch, and keeps count of those that are bad."""

    def __init__(self, unit: str, marks: Marks) -> None:
        self.unit = unit
        self.good = 0
        self.bad: Counter[str] = Counter()
        self._mark, self._usual = marks
        self._analog = False
        self._castable = True
        self._suffix = ""

    @property
    def is_text(self) -> bool:
        """A few numbers among many different texts are remarks, and not a signal."""
        many = len(self.bad) > 10 and self.bad.total() > 2 * self.good
        return bool(self.bad) and (many or not self.good)

    def read(self, cells: Cells, lines: Lines) -> Floats:
        """(n,), NaN where a cell is empty or bad. The result may be read-only."""
        values = self._cast(cells)
        if values is None:
            values = self._spelled(pc.utf8_trim_whitespace(cells), lines)
        values = self._without_markers(values)
        self._see(values)
        self.good += len(values) - int(np.count_nonzero(np.isnan(values)))
        return values

    def count_bad(self, text: str, count: int) -> None:
        known = text[:40] in self.bad or len(self.bad) < _MOST_TEXTS
        self.bad[text[:40] if known else "other text"] += count

    def _see(self, values: Floats) -> None:
        if not self._analog:
            self._analog = not ((values == 0) | (values == 1) | np.isnan(values)).all()

    def _cast(self, cells: Cells) -> Floats | None:
        if cells.type == pa.string() and (not self._castable or (self._mark or self._usual) == ","):
            return None
        with suppress(pa.ArrowInvalid):
            return arrow.to_numpy(cells.cast(pa.float64(), safe=False), np.float64, np.nan)
        return None

    def _spelled(self, cells: Cells, lines: Lines) -> Floats:
        if self._suffix:
            cells = pc.replace_substring_regex(cells, self._suffix, r"\1")
        self._mark = self._mark or shown_mark(cells)
        mark = self._mark or self._usual
        plain = arrow.matches(cells, rf"[-+]?\d+(?:\{mark or '.'}\d*)?(?:[eE][-+]?\d{{1,3}})?")
        self._castable = plain.mean() > 0.9 and not self._suffix  # a cast that fails is slow
        simple = pc.replace_substring(pc.utf8_ltrim(arrow.select(cells, plain), "+"), ",", ".")
        values = np.full(len(cells), np.nan)
        values[plain] = arrow.to_numpy(simple.cast(pa.float64()), np.float64)
        self._see(self._without_markers(values, count=False))
        texts, codes = arrow.distinct(arrow.select(cells, ~plain))
        counts = np.bincount(codes, minlength=len(texts))
        places = lines[~plain][np.unique(codes, return_index=True)[1]]
        found = [_parse(text, mark, line) for text, line in zip(texts, places, strict=True)]
        numbers = self._in_one_unit(found, counts, bare=int(plain.sum()))
        self._see(numbers)
        for index in np.flatnonzero(np.isnan(numbers)):
            word = texts[index].lower()
            # Among readings, "Off" is a status.
            if not self._analog and (switch := re.fullmatch(f"({_ON})|{_OFF}", word)):
                numbers[index] = bool(switch[1])
            elif word not in MISSING:
                self.count_bad(texts[index], int(counts[index]))
        values[~plain] = numbers[codes]
        return values

    def _in_one_unit(self, found: list[tuple[float, str]], counts: Lines, bare: int) -> Floats:
        """If most numbers have a unit, the first sets it. Otherwise "404 Error" is no number."""
        if not self.unit and not self.good and (first := next((u for _, u in found if u), "")):
            fits = [bool(unit) and rescale(unit, first) > 0 for _, unit in found]
            if 2 * counts[fits].sum() > bare + counts[[np.isfinite(n) for n, _ in found]].sum():
                self.unit = first
        factors = {unit: rescale(unit, self.unit) for unit in {unit for _, unit in found}}
        if self.unit and self.unit in factors:  # from now on it is cut off all cells at once
            self._suffix = rf"(\d) ?{re.escape(self.unit)}$"
        return np.array([number * factors[unit] for number, unit in found])

    def _without_markers(self, values: Floats, count: bool = True) -> Floats:
        """Loggers write -9999 or 9.9e37 for "no value"."""
        if np.fmin.reduce(values) > -9999 and np.fmax.reduce(values) < 1e30:
            return values
        sentinels = np.isin(values, _SENTINELS)
        within_range = (~sentinels & (values < -5000) & (values > -1e30)).any()
        markers = (np.abs(values) >= 1e30) | (sentinels & ~within_range)
        if count:
            for marker, times in zip(*np.unique(values[markers], return_counts=True), strict=True):
                self.count_bad(f"{marker:g}", int(times))
        return np.where(markers, np.nan, values)


def _parse(text: str, mark: str | None, line: int) -> tuple[float, str]:
    """The number and its unit, or NaN."""
    found = _SPELLED.fullmatch(text.translate(_PLAIN_SIGNS)) if len(text) < 80 else None
    if not found or (found["sign"] == "(") != (found["end"] == ")"):
        return np.nan, ""
    digits = found["digits"]
    marks = [letter for letter in digits if letter in ".,"]
    if not re.fullmatch(_EITHER_MARK, digits):
        mark = marks[-1] if marks and marks.count(marks[-1]) == 1 else None
    elif mark is None and "," in digits:
        raise CmkitError(
            f"line {line}: the comma in {text!r} may mark decimals or thousands; "
            f"give {setting('decimal', ', or --decimal .')}"
        )
    else:
        mark = mark or "."
    whole, _, fraction = digits.partition(mark) if mark else (digits, "", "")
    if not re.fullmatch(_GROUPED, whole) or not (fraction or "0").isdecimal():
        return np.nan, ""
    sign = "-" if found["sign"] in ("-", "(") or found["end"] == "-" else ""
    whole = re.sub(r"\D", "", whole)
    number = float(f"{sign}0{whole}.{fraction}e{found['power'] or 0}")
    return number, found["unit"] or ""
