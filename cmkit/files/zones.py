"""Local times to UTC, through the changes of the clocks."""

import re
from contextlib import suppress
from datetime import timedelta, tzinfo

import numpy as np

from cmkit.contracts.source import Times
from cmkit.errors import CmkitError
from cmkit.files.arrow import Mask
from cmkit.files.options import find_zone, setting
from cmkit.files.sheet import Lines
from cmkit.times import SECOND, to_datetime

# Those that mean one thing only. CST, IST and BST do not.
_ABBREVIATIONS = {
    "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "WAT": 1, "CAT": 2, "SAST": 2, "EAT": 3, "PKT": 5, "ICT": 7, "WIB": 7, "SGT": 8, "HKT": 8,
    "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12,
    "NZDT": 13, "BRT": -3, "ADT": -3, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6,
    "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10,
}  # fmt: skip
# A header that names both seasons, or neither, follows the clocks.
_CHANGING = {
    "Europe/London": "GMT/BST|BST/GMT",
    "Europe/Lisbon": "WET/WEST|WEST/WET",
    "CET": "CEST/CET|CET|MESZ/MEZ|MEZ",
    "EET": "EEST/EET|EET",
    "America/New_York": "EST/EDT|EDT/EST|EST5EDT|ET|(?i:eastern)",
    "America/Chicago": "CST/CDT|CDT/CST|CST6CDT|CT",
    "America/Denver": "MST/MDT|MDT/MST|MST7MDT|MT",
    "America/Los_Angeles": "PST/PDT|PDT/PST|PST8PDT|PT|(?i:pacific)",
    "Australia/Sydney": "AEST/AEDT|AEDT/AEST",
    "Pacific/Auckland": "NZST/NZDT|NZDT/NZST",
}
_EXACT = r"\b(?i:UTC|GMT)(?! ?/)(?: ?[+-]\d\d?(?::?\d\d)?)?|\b[A-Z][a-z]+/[\w/-]+|[+-]\d\d:\d\d"
# Outside brackets, these more likely name a pump or a transmitter.
_ALSO_WORDS = r"(?i)(?<![(\[/])\b(?:wet|west|[cew]at|[ecmp]t|eastern|pacific)\b(?!/)"
_UNCLEAR = (
    r"\b[ABCGI]ST\b|(?<=[(\[])[A-Z]{2,4}T(?=[)\]])|(?i:\w+ (?:standard|daylight|summer) time)"
)
_QUARTER_HOUR = 900 * SECOND  # clocks change at no other time


def stated_offset(text: str) -> int | None:
    """The nanoseconds ahead of UTC that "+01:00" or "CEST" after a time mean."""
    if text in _ABBREVIATIONS:
        return round(_ABBREVIATIONS[text] * 3600) * SECOND
    with suppress(ValueError):
        if (offset := find_zone(text.strip()).utcoffset(None)) is not None:
            return offset // timedelta(seconds=1) * SECOND
    return None


def header_zone(name: str, title: str, given: str | None) -> str | None:
    """The zone in a time column's name, or on a line such as "Time zone: Europe/Berlin".

    People use abbreviations loosely, so one counts only if the user has `given` no zone.
    """
    line = re.search(r"(?i)(?:time[ _]?zone|zeitzone)(.{0,80})|times? (?:are )?in (\S+)", title)
    spaced = re.sub(_ALSO_WORDS, "", name.replace("_", " "))
    texts = (spaced, name, (line[1] or line[2] or "") if line else "")
    for found in (found for text in texts for found in re.findall(_EXACT, text)):
        with suppress(ValueError):
            find_zone(found)
            return str(found)
    for text in () if given else (texts[0], texts[2]):
        if unclear := re.search(_UNCLEAR, text):
            text = text if unclear[0].isupper() else ""
        for zone, pattern in _CHANGING.items():
            if re.search(rf"\b(?:{pattern})\b", text):
                return zone
        for word in re.findall(r"\b[A-Z]+\b|(?<=[(\[])\w+(?=[)\]])|(?<= )[a-z]+(?= *$)", text):
            if (hours := _ABBREVIATIONS.get(word.upper())) is not None:
                return f"{int(hours):+03}:{round(abs(hours) % 1 * 60):02}"
        if unclear:
            flag = setting("timezone", "ZONE")
            raise CmkitError(f"the header's zone {unclear[0]!r} has no single meaning; give {flag}")
    return None


class LocalTimes:
    """Converts one series' times, batch after batch.

    In the hour that comes twice, the rows' order tells the two passes apart.
    """

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._tail = np.empty(0, np.int64)
        """The last times, as far back as just before a repeated hour that is not over."""

    def to_utc(self, local: Times, lines: Lines) -> Times:
        if (fixed := self._zone.utcoffset(None)) is not None:
            return local - fixed // timedelta(seconds=1) * SECOND
        old = len(self._tail)
        times = np.concatenate([self._tail, local])
        lines = np.concatenate([np.full(old, lines[0]), lines])
        first, second = self._offsets(times)
        if (first < second).any():
            row = np.argmax(first < second)
            raise self._error(times[row], lines[row], "never came", "is that the right zone?")
        edges = np.flatnonzero(np.diff(first > second, prepend=False, append=False))
        utc, keep_from = times - first, len(times)
        for start, end in zip(edges[::2], edges[1::2], strict=True):
            later = self._second_pass(times, start, end, lines)
            utc[start:end] += np.where(later, (first - second)[start:end], 0)
            keep_from = start if end == len(times) else keep_from
        self._tail = times[max(0, keep_from - 2) :]
        return utc[old:]

    def _offsets(self, times: Times) -> tuple[Times, Times]:
        quarters, codes = np.unique(times // _QUARTER_HOUR, return_inverse=True)
        moments = (to_datetime(quarter * _QUARTER_HOUR) for quarter in quarters)
        offsets = [
            [moment.replace(tzinfo=self._zone, fold=fold).utcoffset() for fold in (0, 1)]
            for moment in moments
        ]
        first, second = np.array(offsets, "m8[ns]").astype(np.int64)[codes].T
        return first, second

    def _second_pass(self, times: Times, start: int, end: int, lines: Lines) -> Mask:
        """Which rows from `start` to `end`, all in the repeated hour, are its second pass."""
        around = np.diff(times[max(0, start - 2) : end + 2])
        ahead, back = (around > 0).sum(), (around < 0).sum()
        steps = np.diff(times[start:end]) * (-1 if back > ahead else 1)
        before, after = times[max(0, start - 2) : start + 1], times[end - 1 : end + 2]
        outside = np.abs(np.r_[np.diff(before), np.diff(after)])
        # With a row an hour, the turn shows as a repeated time instead of a step back.
        hourly = outside.any() and outside[outside > 0].min() >= 3600 * SECOND
        turns = np.flatnonzero(steps <= 0 if hourly else steps < -60 * SECOND)
        in_pairs = not len(turns) and outside.all() and 3 * (steps == 0).sum() > len(steps)
        jumbled = min(ahead, back) > 1 and 3 * min(ahead, back) > len(around)
        if len(turns) > 1 or in_pairs or jumbled:
            fix = "the order of the rows does not tell which is meant; export the times in UTC"
            raise self._error(times[start], lines[start], "came twice", fix)
        # A file that starts in this hour and leaves it without a turn began after the turn.
        turn = turns[0] if len(turns) else -1 if start == 0 and end < len(times) else end
        after_turn: Mask = np.arange(end - start) > turn
        return ~after_turn if back > ahead else after_turn

    def _error(self, time: int, line: int, what: str, fix: str) -> CmkitError:
        moment = f"{to_datetime(time):%Y-%m-%d %H:%M:%S}"
        return CmkitError(f"line {line}: {moment} {what} in {self._zone}; {fix}")
