"""Replaces a recording's waveforms by their features, so that all else sees slow signals."""

from collections.abc import Iterator, Sequence

import numpy as np

from cmkit.contracts.source import Block, Floats, Times
from cmkit.engine.vibration.channel import Report
from cmkit.engine.vibration.layout import Head, may_have_features
from cmkit.engine.vibration.signals import feature_units, in_features
from cmkit.engine.vibration.stage import WaveformStage
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.files import Table
from cmkit.settings.asset import Settings
from cmkit.times import SECOND

_BLOCK_ROWS = 4096


class FeatureTable(Table):
    reports: list[Report]
    """Every diagnosis, in order."""

    def __init__(self, table: Table, settings: Settings) -> None:
        """`settings` have a layout."""
        layout = settings.layout
        assert layout
        stage = WaveformStage(settings, table.names)
        parts = [stage.push(*block[1:])[:3] for block in table.blocks(table.names)]
        times, values, reports = zip(*parts, stage.finish()[:3], strict=True)
        self._all = Block(stage.signals, np.concatenate(times), np.concatenate(values))
        self.reports = [report for some in reports for report in some]
        if not len(self._all.times):
            seconds = layout.waveforms[0].size / layout.waveforms[0].rate
            raise CmkitError(
                f"it has no waveform of {seconds:g} s at {layout.waveforms[0].rate:g} Hz"
            )
        self.empty = tuple(name for name in table.empty if name in stage.signals)
        self.texts = table.texts
        self.signals = tuple(n for n in stage.signals if n not in (*self.empty, *self.texts))
        self.units = table.units | feature_units(layout)
        self.states, self.zone, self.bad = table.states, table.zone, table.bad
        self.notes, self.warnings = table.notes, table.warnings

    def count_rows(self) -> int:
        return len(self._all.times)

    def blocks(self, signals: Sequence[str] | None = None) -> Iterator[Block]:
        tags, times, values = self._all
        wanted = tuple(self.signals if signals is None else signals)
        values = values[:, [tags.index(name) for name in wanted]]
        for start in range(0, len(times), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            self.progress = min(1.0, rows.stop / len(times))
            yield Block(wanted, times[rows], values[rows])

    def samples(self) -> Iterator[tuple[str, Times, Floats]]:
        tags, times, values = self._all
        for name, column in zip(tags, values.T, strict=True):
            if (good := ~np.isnan(column)).any():
                yield name, times[good], column[good]

    def sort(self) -> None:
        pass


def as_learned(table: Table, settings: Settings) -> tuple[Table, Settings]:
    """Both in terms of features, if the settings have a layout."""
    if settings.layout and not set(feature_units(settings.layout)) <= set(table.names):
        table = FeatureTable(table, settings)
    return table, in_features(settings)


def to_learn(
    table: Table, settings: Settings, rows: int | None = None, seconds: float | None = None
) -> tuple[Table, Settings, int | None]:
    """The same with a layout, if there are waveforms to make features of.

    The first `rows` or `seconds` are learned, or else all. Nothing later decides the layout.
    """
    if not settings.layout and may_have_features(settings):
        head, left = Head(table.names, settings), rows or table.count_rows()
        for _, times, values in table.blocks(head.signals):
            head.add(times[:left], values[:left])
            left -= len(times)
            if left <= 0 or head.is_enough:
                break
        if head.is_fast:
            first, last = (_time_of_row(table, n) for n in (0, rows or table.count_rows() - 1))
            layout = head.plan(table.units, seconds or (last - first) / SECOND)
            settings = settings.model_copy(update={"layout": layout})
    slow, settings = as_learned(table, settings)
    if rows and slow is not table:
        end = _time_of_row(table, rows)
        rows = sum(int(np.count_nonzero(block.times < end)) for block in slow.blocks(()))
        if rows < 2:
            raise TooLittleDataError(f"the part to learn from has only {rows} frames of waveform")
    return slow, settings, rows


def _time_of_row(table: Table, row: int) -> int:
    for block in table.blocks(table.signals[:1]):
        if row < len(block.times):
            return int(block.times[row])
        row -= len(block.times)
    raise IndexError(row)
