"""Runs a source as the daemon would, without one."""

import copy
import time
from datetime import datetime, timedelta
from numbers import Real

import numpy as np

from cmkit.contracts.source import Block, EndOfData, Reading, Receipt, Source
from cmkit.testing.common import check_closes, check_plugin, must_work, require, within
from cmkit.times import now, to_datetime, to_ns

_TIMEOUT = 0.2
_GRACE = 5.0
"""How much longer than its timeout a read may take, on a busy machine."""


def check_source(source: Source, at_least: int = 3, seconds: float = 30.0) -> list[Reading]:
    """Open, read and close the source twice. Its device must be sending all the while.

    Each time, `at_least` values must arrive within `seconds`. Returns those of the first time,
    blocks taken apart, for your own assertions.
    """
    check_plugin(source, Source)
    require(hasattr(source, "context"), "__init__() must pass `context` to super().__init__().")
    check_closes(source.close, "before open()", seconds)
    again = "After an error the host closes and opens the same object, so connect in open()."
    rounds = []
    for which, advice in (("", "Is the device reachable?"), (" after close()", again)):
        try:
            with must_work(f"open(){which}", advice):
                within(seconds, source.open, "open() does not return. Give the driver a timeout.")
            with must_work(f"read(){which}", advice):
                rounds.append(_read(source, at_least, seconds))
        finally:
            check_closes(source.close, "after open()", seconds)
    check_closes(source.close, "a second time", seconds)
    return [reading for item in rounds[0] for reading in _readings(item)]


def _read(source: Source, at_least: int, seconds: float) -> list[Reading | Block]:
    def read_once() -> list[object]:
        items = source.read(_TIMEOUT)
        return [items] if isinstance(items, Reading | Block) else list(items or ())

    slow = f"read({_TIMEOUT}) does not return. Return [] when nothing comes within the timeout."
    data: list[Reading | Block] = []
    copies, count, reads = [], 0, 0
    deadline = time.monotonic() + seconds
    while (count < at_least or reads < 2) and time.monotonic() < deadline:
        reads += 1
        try:
            items = within(_TIMEOUT + _GRACE, read_once, slow)
        except EndOfData:
            break
        for item in items:
            if isinstance(item, Receipt):
                with must_work("A Receipt's confirm()"):
                    item.confirm()
                continue
            require(
                isinstance(item, Reading | Block),
                f"read() gave a {type(item).__name__}. Return a list of Reading, Block or Receipt.",
            )
            assert isinstance(item, Reading | Block)
            count += _check_block(item, source) if isinstance(item, Block) else _check(item, source)
            data.append(item)
            copies.append(copy.deepcopy(item))
    require(count >= at_least, f"Only {count} values came, of {at_least}. Is the device sending?")
    require(
        all(_same(*pair) for pair in zip(data, copies, strict=True)),
        "A Block changed after read() had returned it. Hand over new arrays each time.",
    )
    return data


def _check(reading: Reading, source: Source) -> int:
    tag, moment, value = reading
    require(
        isinstance(tag, str) and isinstance(moment, datetime),
        "A Reading is (tag: str, time: datetime, value), in that order.",
    )
    require(moment.tzinfo, "A Reading's time needs a zone. Use cmkit.now(), not datetime.now().")
    require(
        value is None or isinstance(value, Real | np.bool_),
        f"The value of {tag!r} is {value!r}. Give a number, or None for bad quality.",
    )
    _check_time(to_ns(moment), source)
    return 1


def _check_block(block: Block, source: Source) -> int:
    tags, times, values = block
    require(
        not isinstance(tags, str) and all(isinstance(tag, str) for tag in tags),
        "A Block's tags are a tuple of str, even when there is only one.",
    )
    require(
        np.asarray(times).dtype == np.int64 and np.ndim(times) == 1,
        "A Block's times are an int64 array (n,) of nanoseconds since 1970.",
    )
    require(
        np.shape(values) == (len(times), len(tags)) and np.asarray(values).dtype.kind in "fiub",
        f"A Block's values are numbers of shape {len(times), len(tags)}, not {np.shape(values)}.",
    )
    if len(times):
        _check_time(int(times[-1]), source)
    return int(np.size(values))


def _check_time(nanoseconds: int, source: Source) -> None:
    moment = to_datetime(nanoseconds)
    require(
        not source.live or (moment.year >= 2000 and moment < now() + timedelta(days=1)),
        f"The daemon would reject the time {moment}. Times in a Block are nanoseconds; "
        "a source that plays a recording sets `live = False`.",
    )


def _same(item: Reading | Block, earlier: Reading | Block) -> bool:
    if not isinstance(item, Block) or not isinstance(earlier, Block):
        return True
    same_times = np.array_equal(item.times, earlier.times)
    return same_times and np.array_equal(item.values, earlier.values, equal_nan=True)


def _readings(item: Reading | Block) -> list[Reading]:
    if isinstance(item, Reading):
        return [item]
    return [
        Reading(tag, moment, None if np.isnan(value) else value)
        for moment, row in zip(
            map(to_datetime, item.times), np.asarray(item.values).tolist(), strict=True
        )
        for tag, value in zip(item.tags, row, strict=True)
    ]
