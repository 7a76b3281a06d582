"""Which column is what: time, tag, value, quality or unit, or nothing that cmkit needs."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cmkit.files.clocks import Clock
from cmkit.files.keys import Survey
from cmkit.files.numbers import Numbers
from cmkit.files.options import ReadOptions
from cmkit.files.quality import Quality, is_quality_name, speaks_of_quality
from cmkit.files.sheet import Sheet
from cmkit.files.spelling import words
from cmkit.files.time_columns import TimeColumns

_VALUE = r"(?:\w+ )?\w*value|val|v|(?:mess)?wert|valeur|valor|valore|reading|measurement|state"
_TAG = (
    r"(?:tag|var|variable|series|sensor|signal|channel|metric|item|point|parameter|field|entity"
    r"|node|topic|key|messstelle)(?: ?(?:name|path|id|index))?|name|path"
)
_OWNER = (
    r"(?:device|asset|machine|equipment|station|site|location|host|unit|measurement)(?: ?name)?"
)
_IDENTIFIER = r"(?:.* )?(?:numeric|tag|sensor|device|machine|asset)?id|table"
_UNIT = r"(?:eng(?:ineering)? ?)?units?(?: of measure(?:ment)?)?|uom|einheit"
_COUNTER = (
    r"#|n|i|idx|column 1|unnamed \d+|(?:.* )?(?:index|id|no|nr|num|number|record|rec|row|line|scan"
    r"|samples?|seq|sequence|count|counter)"
)


@dataclass
class Group:
    """Value columns that share a clock."""

    clock: Clock
    values: list[int]


@dataclass
class Layout:
    groups: list[Group]
    keys: list[int] = field(default_factory=list)
    """Columns that together say which series a row belongs to."""
    quality: dict[int, Quality] = field(default_factory=dict)
    """By value column."""
    unit: int | None = None


def find_layout(sheet: Sheet, ignored: set[int], options: ReadOptions) -> Layout:
    free = [column for column in range(len(sheet.names)) if column not in ignored]
    times = TimeColumns(sheet, free, options)
    clocks = times.clocks()
    rest = [column for column in free if column not in times.all]
    finder = _Finder(sheet, clocks, options)
    if counters := [column for column in rest[:-1] + rest[1:][-1:] if finder.is_counter(column)]:
        rest = [column for column in rest if column not in counters]
    layout = finder.long(rest) or finder.wide(rest)
    _tell(sheet, layout, counters, free)
    return layout


def _tell(sheet: Sheet, layout: Layout, counters: list[int], free: list[int]) -> None:
    notes = sheet.account.notes
    clocks = [group.clock for group in layout.groups]
    where = (
        sheet.quote(clocks[0].columns, " + ") if len(clocks) == 1 else "each signal's own column"
    )
    notes.append(f"time: {where}{', ' if where else ''}{clocks[0].description}")
    if layout.keys:
        values = sheet.quote(layout.groups[0].values[:5])
        notes.append(
            f"long form: {sheet.quote(layout.keys, ' + ')} tells whose {values} a row holds"
        )
    judges = sorted({quality.column for quality in layout.quality.values()})
    if judges:
        notes.append(f"quality: {sheet.quote(judges)}")
    if counters:
        notes.append(f"left out as a row counter: {sheet.quote(counters)}")
    used = {c for group in layout.groups for c in (*group.values, *group.clock.columns)}
    used |= {*layout.keys, *judges, *counters, layout.unit}
    if unused := [column for column in free if column not in used and sheet.kinds[column]]:
        notes.append(f"left out as not signals: {sheet.quote(unused)}")


class _Finder:
    def __init__(self, sheet: Sheet, clocks: list[Clock], options: ReadOptions) -> None:
        self._sheet, self._clocks, self._options = sheet, clocks, options

    def _called(self, pattern: str, columns: list[int]) -> list[int]:
        return [c for c in columns if re.fullmatch(pattern, words(self._sheet.names[c]))]

    def _text(self, columns: list[int]) -> list[int]:
        return [column for column in columns if self._sheet.kinds[column] == "text"]

    def is_counter(self, column: int) -> bool:
        sheet = self._sheet
        named = self._called(_COUNTER, [column])
        before_time = column == 0 and bool(self._clocks[0].columns)
        cells = sheet.sample.columns[column]
        typed = cells.type != pa.string()
        if sheet.kinds[column] != "number" or not (named or (before_time and not typed)):
            return False
        values = Numbers("", ".", None).read(cells, sheet.sample.lines)
        values = values[~np.isnan(values)]
        different = np.unique(values)
        if len(different) < max(2, 0.9 * len(values)) or (different % 1).any():
            return False
        steps = np.diff(values)
        return bool(
            (np.diff(different) == 1).mean() >= 0.9
            or (named and (steps > 0).all())
            or self._called("#|index|unnamed 0", [column])
        )

    def long(self, columns: list[int]) -> Layout | None:
        """One value a row, with a column that says whose it is."""
        sheet, named = self._sheet, self._options.tag_column
        if len(self._clocks) > 1:
            return None
        judges = [c for c in columns if is_quality_name(sheet.names[c], with_status=True)]
        others = [column for column in columns if column not in judges]
        tags = [sheet.column(named)] if named else self._called(_TAG, others)
        tags = [c for c in tags if named or sheet.kinds[c] == "text"] or self._called(
            r".*(?:id|index)", tags
        )
        others = [column for column in others if column not in tags[:1]]
        values = self._called(_VALUE, others)
        numbers = [c for c in others if sheet.kinds[c] == "number"]
        values = [c for c in values if c in numbers] or values
        if (
            len(numbers) == 1
            and not set(values) & set(numbers)
            and not self._called(_IDENTIFIER, numbers)
        ):
            values = numbers
        if not tags or not values:
            return None
        unit = next(iter(self._called(_UNIT, self._text(others))), None)
        others = [c for c in others if c not in (*values, unit) and sheet.kinds[c]]
        survey = Survey(sheet, self._clocks[0], [tags[0], *others, *judges])
        # InfluxDB's columns after `_field` are all part of a series' name.
        likely = self._text(
            others
            if sheet.names[tags[0]] == "_field"
            else self._called(f"{_TAG}|{_OWNER}|{_IDENTIFIER}", others)
        )
        keys = survey.splitting(tags[:1], likely)
        keys = survey.untangling(
            keys, [*self._text(others), *self._called(f"{_TAG}|{_OWNER}|{_IDENTIFIER}", others)]
        )
        layout = Layout([Group(self._clocks[0], values)], keys, unit=unit)
        if judges:
            best = max(judges, key=lambda column: self._clarity(column, survey))
            layout.quality = dict.fromkeys(values, self._quality(best, survey))
        return layout

    def _clarity(self, column: int, survey: Survey) -> tuple[bool, bool, bool]:
        name = self._sheet.names[column]
        sure = speaks_of_quality(name, survey.labels(column))
        return sure, "opc" in name.lower(), is_quality_name(name, with_status=False)

    def _quality(self, column: int, survey: Survey) -> Quality:
        name = self._sheet.names[column]
        return Quality(column, name, survey.labels(column), self._options.good_quality)

    def wide(self, columns: list[int]) -> Layout:
        """A column for each signal. Rows may still belong to several machines."""
        sheet, clock = self._sheet, self._clocks[0]
        named = [sheet.column(self._options.tag_column)] if self._options.tag_column else []
        judges = [c for c in columns if is_quality_name(sheet.names[c], with_status=True)]
        owners = self._called(f"{_TAG}|{_OWNER}|{_IDENTIFIER}", columns)
        labels = [c for c in self._text(columns) if not self._holds_values(c)]
        labels = [c for c in {*labels, *owners} if c not in (*judges, *named)]
        if len(self._clocks) > 1 or not clock.columns:
            labels = []
        survey = Survey(sheet, clock, [*named, *labels, *judges])
        keys = named or [c for c in self._text(owners) if c in labels and survey.alternates(c)][:1]
        keys = survey.untangling(keys, sorted(labels, key=lambda c: (c not in owners, c)))
        judges = [
            column
            for column in judges
            if speaks_of_quality(sheet.names[column], survey.labels(column))
            or (
                self._options.good_quality
                and is_quality_name(sheet.names[column], len(judges) == 1)
            )
        ]
        values = [column for column in columns if column not in (*keys, *judges)]
        if keys:
            values = [column for column in values if column not in labels]
        quality = {
            value: self._quality(judge, survey)
            for judge in judges
            for value in self._judged(judge, values, alone=len(judges) == 1)
        }
        return Layout(self._groups(values), keys, quality)

    def _holds_values(self, column: int) -> bool:
        sample = self._sheet.sample
        numbers = Numbers("", ".", None)
        numbers.read(sample.columns[column][:200], sample.lines[:200])
        return bool(numbers.good) and not numbers.is_text

    def _judged(self, judge: int, values: list[int], alone: bool) -> list[int]:
        """The columns that a quality column speaks of: its namesake, all, or the one before it."""
        names = self._sheet.names
        stem = re.sub(r"(?:^| )\w+(?: code| flag)?$", "", words(names[judge]))
        namesakes = [c for c in values if stem and words(names[c]) in (stem, f"{stem} value")]
        return namesakes or (values if alone else [c for c in values if c < judge][-1:])

    def _groups(self, values: list[int]) -> list[Group]:
        groups = [Group(clock, []) for clock in self._clocks]
        for column in values:
            earlier = [group for group in groups[1:] if min(group.clock.columns) < column]
            (earlier or groups[:1])[-1].values.append(column)
        return groups
