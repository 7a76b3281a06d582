"""An asset's per-signal settings, as arrays in the order of its columns."""

from collections.abc import Iterable, Mapping

import numpy as np

from cmkit.contracts.episode import Aspect, Evidence
from cmkit.contracts.source import Floats
from cmkit.errors import CmkitError, suggestion
from cmkit.settings.asset import Settings, Signal

MOST_SIGNALS = 1000


class SignalSettings:
    def __init__(
        self, signals: tuple[str, ...], settings: Settings, units: Mapping[str, str]
    ) -> None:
        if len(signals) > MOST_SIGNALS:
            raise CmkitError(f"{len(signals)} signals exceed the limit of {MOST_SIGNALS} an asset")
        gate = [settings.running.signal] if settings.running else []
        for name in (*settings.signals, *settings.context, *gate):
            if name not in signals:
                raise CmkitError(f"no signal is named {name!r}{suggestion(name, signals)}")
        each = [settings.signals.get(name) or Signal() for name in signals]
        self.signals = signals
        self.units = dict(units) | {n: s.unit for n, s in settings.signals.items() if s.unit}
        self.declared = np.isin(signals, [*settings.signals, *gate])
        self.holds = np.array([signal.hold for signal in each])
        self.low = _bounds((signal.low for signal in each), -np.inf)
        self.high = _bounds((signal.high for signal in each), np.inf)
        self.least = _bounds((signal.range and signal.range[0] for signal in each), -np.inf)
        self.most = _bounds((signal.range and signal.range[1] for signal in each), np.inf)
        self.has_limits = any(s.low is not None or s.high is not None for s in each)
        self.has_ranges = any(signal.range for signal in each)

    def columns(self, names: Iterable[str]) -> list[int]:
        return [self.signals.index(name) for name in names]

    def within_limits(self, values: Floats) -> Floats:
        """values (n, q) -> the same, with NaN for those that a plain limit calls a fault."""
        if not self.has_limits:
            return values
        return np.where((values >= self.low) & (values <= self.high), values, np.nan)

    def evidence(
        self,
        column: int,
        aspect: Aspect,
        actual: float | None = None,
        expected: float | None = None,
        share: float = 1.0,
    ) -> Evidence:
        signal = self.signals[column]
        unit = self.units.get(signal, "")
        return Evidence(
            signal=signal, unit=unit, aspect=aspect, actual=actual, expected=expected, share=share
        )


def _bounds(given: Iterable[float | None], absent: float) -> Floats:
    return np.array([absent if bound is None else bound for bound in given])
