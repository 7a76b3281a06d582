"""The score table: one CSV row per judged window."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from cmkit.engine.results import Verdicts
from cmkit.files import CsvWriter


class ScoreTable:
    def __init__(self, stream: IO[bytes]) -> None:
        self._csv = CsvWriter(stream, ["file", "time", "score", "limit", "alarm", "mode", "signal"])

    def write(self, file: str, signals: Sequence[str], verdicts: Verdicts) -> None:
        names = np.array(signals, object)
        for start in range(0, len(verdicts.times), 65536):
            rows = slice(start, start + 65536)
            times, score, limit, alarm, mode, signal = verdicts
            numbers = (times[rows], score[rows], limit[rows], alarm[rows])
            self._csv.write([file, *numbers, mode[rows], names[signal[rows]]])
