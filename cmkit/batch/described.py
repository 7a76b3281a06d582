"""A recording in an asset's terms: under its signals' names, scaled, and with computed ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cmkit.contracts.source import Block
from cmkit.engine.derive.computed import scaled
from cmkit.files import Table
from cmkit.settings.asset import Signal


class DescribedTable(Table):
    """A computed signal is an empty column, which the stages fill."""

    def __init__(self, table: Table, signals: Mapping[str, Signal]) -> None:
        vars(self).update(vars(table))
        self._table = table
        self._column_of = {name: name for name in table.names}
        self._signals: dict[str, Signal] = {}
        for name, signal in signals.items():
            if column := _column(table, name, signal):
                self._column_of.pop(column, None)
                self._column_of[name] = column
                # Under the signal's name and not its tag, a column is in the signal's unit.
                if column != name or signal.tag in (None, name):
                    self._signals[name] = signal
        computed = [name for name, signal in signals.items() if signal.expr]

        def renamed(columns: Sequence[str]) -> tuple[str, ...]:
            own = (name for name, column in self._column_of.items() if column in columns)
            return tuple(name for name in own if name not in computed)

        self.signals, self.texts = renamed(table.signals), renamed(table.texts)
        self.empty = (*renamed(table.empty), *computed)
        self._column_of |= dict.fromkeys(computed, "")
        units = {name: table.units.get(column) for name, column in self._column_of.items()}
        self.units = {
            name: unit
            for name, unit in units.items()
            if unit and not (name in self._signals and self._signals[name].is_scaled)
        }

    def count_rows(self) -> int:
        return self._table.count_rows()

    def blocks(self, signals: Sequence[str] | None = None) -> Iterator[Block]:
        wanted = tuple(self.signals if signals is None else signals)
        columns = [self._column_of.get(name, name) for name in wanted]
        measured = [place for place, column in enumerate(columns) if column]
        for _, times, read in self._table.blocks([columns[place] for place in measured]):
            values = np.full((len(times), len(wanted)), np.nan)
            values[:, measured], self.progress = read, self._table.progress
            yield Block(wanted, times, scaled(values, wanted, self._signals))


def described(table: Table, signals: Mapping[str, Signal]) -> Table:
    changes = (
        s.expr or s.is_scaled or _column(table, n, s) not in (n, None) for n, s in signals.items()
    )
    return DescribedTable(table, signals) if any(changes) else table


def _column(table: Table, name: str, signal: Signal) -> str | None:
    given = () if signal.expr else (signal.history_tag, signal.tag, name)
    return next((column for column in given if column in table.names), None)
