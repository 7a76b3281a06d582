"""Proposes the run gate and the context, from the signals' names and present values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from cmkit.engine.proposal import is_named_like_context

_RUN_BIT = "run|running|on|status|state"
_DRIVES = ("current|amps?|amperes?", "power|kw", "speed|rpm")
_AMBIENT = "ambient|outdoor|outside|weather"
_THRESHOLD = 0.15
"""Of the running level: above an instrument's offset, and below the lightest load."""
_STANDS, _SIMILAR = 0.02, 0.2


class Gate(NamedTuple):
    signal: str
    above: float
    sure: bool
    """A wrong gate would hide a running machine, so one that is not sure stays a comment."""


def propose_gate(values: Mapping[str, Sequence[float]]) -> Gate | None:
    """values: for each signal, its present value on each of several like machines."""
    for name, seen in values.items():
        if _is_called(name, _RUN_BIT) and seen and set(seen) <= {0, 1}:
            return Gate(name, 0.5, sure=bool(_is_called(name, "run|running")))
    for drive in _DRIVES:
        for name, seen in values.items():
            if _is_called(name, drive) and (most := max(seen, default=0)) > 0:
                running = [value for value in seen if value > _STANDS * most]
                sure = len(running) > 1 and min(running) > _SIMILAR * most
                return Gate(name, float(f"{_THRESHOLD * min(running):.2g}"), sure)
    return None


def propose_context(names: Iterable[str]) -> list[str]:
    """What is set from outside, and so explains the other signals."""
    names = list(names)
    context = [name for name in names if is_named_like_context(name)]
    return context if len(context) < len(names) else []


def is_ambient(name: str) -> bool:
    return _is_called(name, _AMBIENT)


def _is_called(name: str, words: str) -> bool:
    return any(re.fullmatch(words, word) for word in re.findall(r"[a-z]+", name.lower()))
