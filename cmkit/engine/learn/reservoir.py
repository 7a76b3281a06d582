"""The healthy sample: a bounded choice of stretches, however long learning lasts."""

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable

WAVEFORM_PERIOD = 1e-3
"""Signals sampled faster than this are waveforms."""
_PIECES = 48
_GOLDEN = (5**0.5 - 1) / 2


def piece_rows(period: float, window: int | None) -> int:
    return max(4096 if period < WAVEFORM_PERIOD else 512, 2 * (window or 0))


class Reservoir(Checkpointable):
    """Cuts the stream into pieces. Once there is no more room it keeps an even spread of them over
    time, and those that show an operating point which no other does."""

    checkpointed = ("pieces", "numbers", "centres", "open", "next_number", "rows", "low", "high")
    restores_partly = True

    def __init__(self, width: int, period: float, window: int | None) -> None:
        self.piece_rows = piece_rows(period, window)
        self.pieces: list[Floats] = []
        self.numbers: list[int] = []
        """Pieces with consecutive numbers follow each other without a break."""
        self.centres: list[Floats] = []
        self.open = np.empty((0, width))
        self.next_number = 0
        self.rows = 0
        """All rows that were offered, kept or not."""
        self.low, self.high = np.full(width, np.nan), np.full(width, np.nan)

    def add(self, values: Floats) -> None:
        """values (n, q) continue the run; NaN marks a missing value."""
        self.rows += len(values)
        self.low = np.fmin(self.low, np.fmin.reduce(values))
        self.high = np.fmax(self.high, np.fmax.reduce(values))
        while len(values):
            room = self.piece_rows - len(self.open)
            self.open, values = np.concatenate([self.open, values[:room]]), values[room:]
            if len(self.open) >= self.piece_rows:
                self._close()

    def forget(self, rows: int) -> None:
        """Take back the latest rows of the run."""
        while rows > len(self.open) and self.numbers[-1:] == [self.next_number - 1]:
            self.open = np.concatenate([self.pieces.pop(), self.open])
            self.next_number = self.numbers.pop()
            self.centres.pop()
        self.open = self.open[: max(0, len(self.open) - rows)]

    def end_run(self) -> None:
        if len(self.open):
            self._close()
        self.next_number += 1

    def runs(self) -> list[Floats]:
        """The unbroken stretches that were kept, (n, q) each."""
        runs: list[list[Floats]] = []
        previous = -2
        pieces = zip([*self.numbers, self.next_number], [*self.pieces, self.open], strict=True)
        for number, piece in pieces:
            if number != previous + 1:
                runs.append([])
            runs[-1].append(piece)
            previous = number
        return [run for run in map(np.concatenate, runs) if len(run)]

    def _close(self) -> None:
        piece, self.open = self.open, self.open[:0].copy()
        self.pieces.append(piece)
        self.numbers.append(self.next_number)
        self.centres.append(np.sort(piece, axis=0)[len(piece) // 2].copy())
        self.next_number += 1
        while len(self.pieces) > 20 * _PIECES or (
            sum(map(len, self.pieces)) > _PIECES * self.piece_rows
        ):
            drop = self._least_needed()
            del self.pieces[drop], self.numbers[drop], self.centres[drop]

    def _least_needed(self) -> int:
        # Multiples of the golden ratio spread evenly, and do not lock onto a daily cycle.
        expendable = np.array(self.numbers) * _GOLDEN % 1
        if len(self.pieces) > 2 * _PIECES:
            return int(np.argmax(expendable - [len(piece) for piece in self.pieces]))
        centres = np.nan_to_num(np.array(self.centres))
        centres /= np.maximum(np.ptp(centres, axis=0), 1e-300)
        apart = np.abs(centres[:, None] - centres).max(axis=2)
        np.fill_diagonal(apart, np.inf)
        alone = apart.min(axis=1)
        rare = np.argsort(-alone, kind="stable")[: _PIECES // 4]
        expendable[rare[alone[rare] > 2 * np.median(alone)]] = -1
        return int(np.argmax(expendable))
