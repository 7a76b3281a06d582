"""Prints what a baseline can see."""

from __future__ import annotations

from collections.abc import Sequence
from math import floor, log10
from typing import TYPE_CHECKING

import click

from cmkit.cli.common import print_table

if TYPE_CHECKING:
    from cmkit.batch.watched import Watched


def print_watched(signals: Sequence[Watched], most: int | None = None, err: bool = False) -> None:
    """A column that is empty for all signals is left out."""
    header = ("signal", "alarms if suddenly", "or for long", "learned range", "unit", "note")
    rows = [
        (w.signal, *_changes(w.detectable), _range(w.learned), w.unit, w.remark)
        for w in signals[:most]
    ]
    used = [place for place in range(len(header)) if any(row[place] for row in rows)]
    print_table([header[p] for p in used], ([row[p] for p in used] for row in rows), err)
    if more := len(signals) - len(rows):
        click.echo(f"and {more} more, which --report lists", err=err)


def _changes(detectable: tuple[float, float] | None) -> list[str]:
    return [f"off by {float(f'{size:.2g}'):g}" for size in detectable] if detectable else ["", ""]


def _range(learned: tuple[float, float] | None) -> str:
    if not learned:
        return ""
    low, high = learned
    if not high > low:
        return f"{low:.12g}"
    decimals = 2 - floor(log10(high - low))  # three digits of its width
    return " to ".join(f"{round(end, decimals) + 0.0:.12g}" for end in learned)
