"""The slow signals that take a waveform's place, and the asset's settings in their terms."""

from collections.abc import Sequence
from typing import Any, TypeVar

from cmkit.engine.vibration.defects import defect_names, defects_of
from cmkit.engine.vibration.features import Features
from cmkit.engine.vibration.findings import Fault
from cmkit.engine.vibration.speed import SPEED_RANGE
from cmkit.errors import CmkitError
from cmkit.settings.asset import Settings, Signal
from cmkit.settings.vibration import Layout, Waveform

AnySettings = TypeVar("AnySettings", bound=Settings)
_LIMITS = ("high", "warn_high", "low", "warn_low")
_TACHOMETER_DOUBT = 0.01


def features_of(layout: Layout, waveform: Waveform) -> Features:
    doubt = _TACHOMETER_DOUBT if isinstance(layout.speed, str) else SPEED_RANGE / 2
    defects = defects_of(layout.bearing)
    return Features(waveform.rate, waveform.unit, defects, doubt if layout.speed else None)


def feature_units(layout: Layout) -> dict[str, str]:
    """Every feature of every waveform, in order."""
    return {
        f"{waveform.signal}_{name}": unit
        for waveform in layout.waveforms
        for name, unit in features_of(layout, waveform).units.items()
    }


def waveform_of(layout: Layout | None, signals: Sequence[str]) -> dict[int, str]:
    """For each place among `signals` that holds a feature, the name of its waveform."""
    if not layout:
        return {}
    owners = {
        f"{w.signal}_{n}": w.signal for w in layout.waveforms for n in features_of(layout, w).units
    }
    return {column: owners[name] for column, name in enumerate(signals) if name in owners}


def slow_signals(layout: Layout, inputs: Sequence[str]) -> tuple[str, ...]:
    """The features, and then the inputs that are no waveforms. One with a feature's name goes."""
    features, waveforms = feature_units(layout), {w.signal for w in layout.waveforms}
    return (*features, *(name for name in inputs if name not in waveforms and name not in features))


def input_signals(layout: Layout, slow: Sequence[str]) -> tuple[str, ...]:
    """The reverse of `slow_signals`."""
    features = feature_units(layout)
    speed = [layout.speed] if isinstance(layout.speed, str) else []
    others = (name for name in slow if name not in features)
    return tuple(dict.fromkeys([*(w.signal for w in layout.waveforms), *others, *speed]))


def fault_signals(layout: Layout | None) -> dict[tuple[str, Fault], str]:
    """For each waveform and fault that can be named, the feature that shows it."""
    if not (layout and layout.speed):
        return {}
    defects = defects_of(layout.bearing)
    shown_by: dict[Fault, str] = {"unbalance": "1x", "misalignment": "2x", "looseness": "rms"}
    for defect, name in zip(defects, defect_names(defects), strict=True):
        shown_by.setdefault(defect.fault, name)
    return {
        (waveform.signal, fault): f"{waveform.signal}_{name}"
        for waveform in layout.waveforms
        for fault, name in shown_by.items()
    }


def following(learned: Layout | None, settings: Settings) -> Layout | None:
    """A model's layout, with the speed and the bearings that the user now gives."""
    if not learned:
        if settings.asks_for_features:
            raise CmkitError("the model has no waveform features; train it with `speed` or `rate`")
        return None
    layout = settings.layout or learned
    machine = {
        "speed": settings.speed or layout.speed,
        "bearing": settings.bearing or layout.bearing,
    }
    return layout.model_copy(update=machine)


def in_features(settings: AnySettings) -> AnySettings:
    """What was set for waveforms, moved to their features. Doing it twice changes nothing."""
    if not (layout := settings.layout):
        return settings
    waveforms, units = {w.signal for w in layout.waveforms}, feature_units(layout)
    signals = {name: signal for name, signal in settings.signals.items() if name not in waveforms}

    def move(feature: str, keys: dict[str, Any]) -> None:
        own = signals.get(feature) or Signal()
        unset = {key: value for key, value in keys.items() if getattr(own, key) is None}
        signals[feature] = own.model_copy(update=unset)

    for name in sorted(waveforms & settings.signals.keys()):
        given = settings.signals[name]
        move(f"{name}_rms", {key: getattr(given, key) for key in _LIMITS})
        if given.zones:
            if f"{name}_velocity" not in units:
                raise CmkitError(f"`zones` need the unit of {name}, which the model lacks")
            move(f"{name}_velocity", dict(zip(("warn_high", "high"), given.zones, strict=True)))
    running, context = settings.running, settings.context
    if running and running.signal in waveforms:
        running = running.model_copy(update={"signal": f"{running.signal}_rms"})
    if isinstance(layout.speed, str) and layout.speed not in context:
        context = (*context, layout.speed)
    update = {"period": layout.period, "learn": settings.learn or layout.learn}
    return settings.model_copy(
        update=update | {"signals": signals, "running": running, "context": context}
    )
