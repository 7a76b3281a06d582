"""For sources that poll their device."""

import time


class Pace:
    """Keeps polls `period` seconds apart without drift, and within what `read` may wait."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._due = time.monotonic()

    def wait(self, timeout: float) -> bool:
        """Wait at most `timeout` seconds, and say whether it is time to poll."""
        left = self._due - time.monotonic()
        time.sleep(max(0.0, min(left, timeout)))
        if left > timeout:
            return False
        # Polls that were missed are not made up for.
        self._due = max(self._due + self._period, time.monotonic())
        return True
