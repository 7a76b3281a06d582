"""Low-pass copies of signals, through which a temperature can follow its load with a delay."""

from functools import cache

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.streaks import fill_forward

TIME_CONSTANTS = tuple(2.0 * 4**step for step in range(7))
"""In rows. Two neighbours together come within a few percent of any time constant between them."""
_CHUNK = 64


def low_pass(values: Floats, constants: tuple[float, ...], state: Floats) -> Floats:
    """values (n, w), state (K, w) -> (K, n, w): a first-order lag for each time constant."""
    kernel, decay = _kernels(constants)
    result = np.empty((len(constants), *values.shape))
    for start in range(0, len(values), _CHUNK):
        count = min(_CHUNK, len(values) - start)
        chunk = result[:, start : start + count]
        np.matmul(kernel[:, :count, :count], values[start : start + count], out=chunk)
        chunk += decay[:, :count] * state[:, None]
        state = chunk[:, -1]
    return result


@cache
def _kernels(constants: tuple[float, ...]) -> tuple[Floats, Floats]:
    """-> (K, chunk, chunk): each row's weight in each later one; (K, chunk, 1): the state's."""
    pole, rows = np.exp(-1 / np.array(constants))[:, None, None], np.arange(_CHUNK)[:, None]
    return np.tril((1 - pole) * pole ** np.abs(rows - rows.T)), pole ** (rows + 1)


class Lags(Checkpointable):
    """Follows running rows only. Column 0 is how cold the machine is: 1 after a long stop."""

    checkpointed = ("state", "last", "age")

    def __init__(self, constants: tuple[float, ...], width: int) -> None:
        self.constants = constants
        self.state = np.zeros((len(constants), 1 + width))
        self.last = np.zeros(width)
        self.age = 0
        """Rows seen. Before the first, the signals are taken to have been steady."""

    def rest(self, rows: float) -> None:
        """The machine stood still, or sent nothing, for this long."""
        self.state[:, 0] = 1 - (1 - self.state[:, 0]) * np.exp(-rows / np.array(self.constants))

    def step(self, values: Floats) -> Floats:
        """values (n, w) -> (n, 1 + K, 1 + w): themselves, then their lags. A missing one holds."""
        values = self._held(values)
        lagged = np.zeros((1 + len(self.constants), len(values), 1 + len(self.last)))
        lagged[0, :, 1:] = values
        lagged[1:] = low_pass(lagged[0], self.constants, self.state)
        self.state = lagged[1:, -1].copy()
        return lagged.swapaxes(0, 1)

    def skip(self, values: Floats) -> None:
        """Like `step`, for less work, where only the state after the rows is needed."""
        values = self._held(values)
        poles, count = np.exp(-1 / np.array(self.constants))[:, None], len(values)
        self.state = self.state * poles**count
        self.state[:, 1:] += (1 - poles) * poles ** np.arange(count)[::-1] @ values

    def _held(self, values: Floats) -> Floats:
        if (missing := np.isnan(values)).any():
            values = fill_forward(values, ~missing, self.last)
        if not self.age:
            self.state[:, 1:] = values[0]
        self.last, self.age = values[-1].copy(), self.age + len(values)
        return values
