"""OPC UA data values, with their statuses and timestamps, to blocks."""

from datetime import datetime
from math import nan

from asyncua import ua

from cmkit import Block, Hold, SourceContext, Waveforms

_NOT_GOOD = 0xC0000000  # Bad or Uncertain. Good has many codes, so equality with 0 will not do.
_OVERFLOW = 0x480
_NO_TIME = 1601  # the year of a null timestamp


def nanoseconds(time: datetime) -> int:
    """An absurd time stays absurd, for the host to report, but fits in 64 bits."""
    return round(min(max(time.timestamp(), 0), 4e9) * 1e6) * 1000


class Values:
    def __init__(self, context: SourceContext, hold: Hold, own_times: bool = True) -> None:
        """own_times: False to date each value by the `now` that comes with it."""
        self.hold = hold
        self._context, self._own_times = context, own_times
        self._waveforms = Waveforms(context)
        self._blocks: list[Block] = []
        self._stamps: dict[str, tuple[datetime | None, datetime | None]] = {}
        self._bad: set[str] = set()
        self._converted: tuple[datetime | None, int] = None, 0

    def add(self, tag: str, value: ua.DataValue, now: datetime) -> None:
        """now: on the server's clock. A tag's first value is its present one, of any age."""
        status, content = value.StatusCode.value, value.Value.Value
        first, plain = tag not in self._stamps, not status and tag not in self._bad
        if not plain and not self._check_status(tag, value.StatusCode):
            content = nan
        time = self._time_of(tag, value, now, plain and not first)
        if type(content) is list:
            self._blocks += self._waveforms.blocks(tag, time, content)
            return
        if not isinstance(content, float | int):
            self._context.count("not a number")
            content = nan
        if first:
            self.hold.seed(tag, nanoseconds(now), content)
        else:
            self.hold.add(tag, time, content)

    def expect_changes(self, tag: str) -> None:
        """Take even the tag's next value at its own time."""
        self._stamps.setdefault(tag, (None, None))

    def forget(self, tag: str) -> None:
        self._stamps.pop(tag, None)
        self.hold.release([tag])

    def flush(self) -> list[Block]:
        """Call only when the server has just shown that it has nothing more to tell."""
        blocks, self._blocks = self._blocks, []
        return blocks + self.hold.flush()

    def _check_status(self, tag: str, status: ua.StatusCode) -> bool:
        if status.value & _OVERFLOW == _OVERFLOW:
            self._context.count("queue overflow")
            self.hold.release([tag])  # what was lost must not be filled in
        if status.value & _NOT_GOOD:
            self._bad.add(tag)
            self._context.count("bad quality")
            self._context.report(tag, status.name)
        elif tag in self._bad:
            self._bad.remove(tag)
            self._context.report(tag, None)
        return tag not in self._bad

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
