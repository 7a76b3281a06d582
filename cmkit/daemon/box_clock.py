"""The box's wall clock, with each of its steps distrusted for a while."""

import time

from cmkit.times import SECOND

_LEAST_STEP = 5 * SECOND
_PROBATION = 300 * SECOND


class BoxClock:
    """After a step it goes on as before, for five minutes or as long as it had been steady."""

    def __init__(self) -> None:
        now = time.monotonic_ns()
        self._trusted = self._seen = time.time_ns() - now
        """The wall clock less the monotonic one."""
        self._trusted_since = self._seen_since = self._left_at = now

    def now(self) -> int:
        return time.monotonic_ns() + self._trusted

    @property
    def steady_for(self) -> int:
        return time.monotonic_ns() - self._trusted_since

    def look(self) -> int:
        """-> how far the wall clock has stepped since the last look, or 0."""
        now = time.monotonic_ns()
        offset = time.time_ns() - now
        step = offset - self._seen if abs(offset - self._seen) >= _LEAST_STEP else 0
        if step:
            self._left_at = now if self._seen == self._trusted else self._left_at
            self._seen_since = now
        self._seen = offset
        if abs(offset - self._trusted) < _LEAST_STEP:
            self._trusted = offset
        elif now - self._seen_since >= min(_PROBATION, self._left_at - self._trusted_since):
            self._trusted, self._trusted_since = offset, self._seen_since
        return step
