"""Recognises a signal under a new name, and renames it wherever a record names it."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

T = TypeVar("T")

_NAMING_FIELDS = {"signal", "subject", "duplicate"}
"""The fields whose own text names a signal. Elsewhere only keys and the items of lists do."""


def match_signals(
    before: Mapping[str, str], now: Mapping[str, str], by_tag: bool = True
) -> dict[str, str]:
    """Both map names to tags. -> the present name of each earlier signal that is still there."""
    names = {name: name for name, tag in before.items() if now.get(name) == tag}
    free = {tag: name for name, tag in now.items() if name not in names}
    for name, tag in before.items() if by_tag else ():
        if name not in names and tag in free:
            names[name] = free.pop(tag)
    taken = set(names.values())
    return {name: name for name in before if name in now and name not in taken} | names


def renamed(record: T, names: Mapping[str, str], names_signal: bool = False) -> T:
    changed: Any = record
    if isinstance(record, BaseModel):
        fields = {
            key: renamed(value, names, key in _NAMING_FIELDS) for key, value in vars(record).items()
        }
        changed = record.model_copy(update=fields)
    elif isinstance(record, dict):
        changed = {names.get(k, k): renamed(v, names, names_signal) for k, v in record.items()}
    elif isinstance(record, tuple) and not hasattr(record, "_fields"):
        changed = tuple(renamed(item, names, True) for item in record)
    elif isinstance(record, str) and names_signal:
        # The subject of a new state's or a trend's episode is its signal with a suffix.
        signal = record if record in names else re.sub(r" (state|trend)$", "", record)
        changed = names.get(signal, signal) + record[len(signal) :]
    return changed  # type: ignore[no-any-return]
