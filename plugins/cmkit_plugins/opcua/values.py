"""OPC UA data values, with their statuses and timestamps, to blocks."""

from datetime import datetime
from math import isnan, nan
from typing import Any

from asyncua import ua

from cmkit import Block, Hold, SourceContext, Waveforms, state_code

_NOT_GOOD = 0xC0000000  # Bad or Uncertain. Good has many codes, so equality with 0 will not do.
_OVERFLOW = 0x480
_USABLE = float, int, list
_NO_TIME = 1601  # the year of a null timestamp


def nanoseconds(time: datetime) -> int:
    """An absurd time stays absurd, for the host to report, but fits in 64 bits."""
    return round(min(max(time.timestamp(), 0), 4e9) * 1e6) * 1000


class Values:
    def __init__(self, context: SourceContext, hold: Hold, own_times: bool = True) -> None:
        """own_times: False to date each value by the `now` that comes with it."""
        self._hold = hold
        self._context, self._own_times = context, own_times
        self._waveforms = Waveforms(context)
        self._blocks: list[Block] = []
        self._stamps: dict[str, tuple[datetime | None, datetime | None]] = {}
        self._latest: dict[str, tuple[datetime | None, Any]] = {}
        self._bad: set[str] = set()
        self._analog: set[str] = set()
        self._converted: tuple[datetime | None, int] = None, 0

    def add(self, tag: str, value: ua.DataValue, now: datetime) -> None:
        """now: on the server's clock. A tag's first value is its present one, of any age."""
        content, first = value.Value.Value, tag not in self._stamps
        plain = not value.StatusCode.value and tag not in self._bad
        told = value.SourceTimestamp, content
        if plain and not first and value.SourceTimestamp and told == self._latest.get(tag):
            return  # a server may tell a change twice, and it must not get a second time
        self._latest[tag] = told
        if not plain or not isinstance(content, _USABLE):
            content = self._check(tag, value.StatusCode, content)
        time = self._time_of(tag, value, now, plain and not first)
        if isinstance(content, list):
            self._blocks += self._waveforms.blocks(tag, time, content)
        elif first:
            self._hold.seed(tag, nanoseconds(now), content)
        else:
            self._hold.add(tag, time, content)

    def expect_changes(self, tag: str) -> None:
        """Take even the tag's next value at its own time."""
        self._stamps.setdefault(tag, (None, None))

    def overflowed(self, tag: str) -> None:
        """Changes were lost before the tag's next one, and must not be filled in."""
        self._context.count("queue overflow")
        self._hold.release([tag])

    def forget(self, tag: str) -> None:
        self._stamps.pop(tag, None)
        self._hold.release([tag])

    def flush(self) -> list[Block]:
        """Call only when the server has just shown that it has nothing more to tell."""
        blocks, self._blocks = self._blocks, []
        return blocks + self._hold.flush()

    def _check(self, tag: str, status: ua.StatusCode, content: Any) -> Any:
        """The content if it can be used. Otherwise NaN, and the reason is reported."""
        if status.value & _OVERFLOW == _OVERFLOW:
            self.overflowed(tag)
        if status.value & _NOT_GOOD:
            return self._reject(tag, "bad quality", status.name)
        if not isinstance(content, _USABLE) and isnan(content := self._convert(tag, content)):
            return self._reject(tag, "not a number", "its value is not a number")
        if tag in self._bad:
            self._bad.remove(tag)
            self._context.report(tag, None)
        return content

    def _convert(self, tag: str, content: Any) -> float:
        """A word is a state, unless its tag has held measurements: then it is a status."""
        try:
            number = float(content)
        except (TypeError, ValueError):
            is_word = isinstance(content, str) and tag not in self._analog
            return state_code(content) if is_word else nan
        if number not in (0, 1):
            self._analog.add(tag)
        return number

    def _reject(self, tag: str, reason: str, problem: str) -> float:
        self._bad.add(tag)
        self._context.count(reason)
        self._context.report(tag, problem)
        return nan

    def _time_of(self, tag: str, value: ua.DataValue, now: datetime, changed: bool) -> int:
        """The source's time, else the server's, else `now`: the first that has moved."""
        source, server = value.SourceTimestamp, value.ServerTimestamp
        source_before, server_before = self._stamps.get(tag, (None, None))
        self._stamps[tag] = source, server
        if not self._own_times:
            time = now
        elif source and source != source_before and source.year != _NO_TIME:
            time = source
        else:
            time = server if server and server != server_before and server.year != _NO_TIME else now
            if changed and "timestamps" not in self._context.problems:
                problem = f"{tag} changes without a new source time, so the server's is used"
                self._context.report("timestamps", problem)
        if time != self._converted[0]:  # the values of one scan often share their time
            self._converted = time, nanoseconds(time)
        return self._converted[1]
