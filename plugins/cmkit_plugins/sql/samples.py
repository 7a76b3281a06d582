"""A page of rows, in long or wide form, as each tag's samples."""

from collections.abc import Collection, Iterator
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cmkit import Floats, SourceContext, Times, state_code
from cmkit_plugins.sql.query import Page
from cmkit_plugins.sql.time_column import NO_TIME

_OPC_GOOD = "192"


def samples(
    page: Page, good_quality: Collection[str], context: SourceContext
) -> Iterator[tuple[str, Times, Floats]]:
    """-> (tag, times, values) with NaN for a bad value. In wide form, NULL is no sample."""
    columns = dict(page.columns)
    named = {name.lower(): name for name in columns}
    usable = page.times != NO_TIME
    good = np.ones(len(usable), bool)
    if "quality" in named:
        good = _is_good(columns.pop(named["quality"]), good_quality, context)
    if "tag" in named and "value" in named:
        values = np.where(good, _numbers(columns[named["value"]]), nan)
        tags = pd.Series(columns[named["tag"]], dtype=object).where(usable)
        for tag, rows in tags.groupby(tags, sort=False).indices.items():
            yield str(tag).rstrip(), page.times[rows], values[rows]  # CHAR pads with spaces
        return
    for name, cells in columns.items():
        if not context.tags or name in context.tags:
            rows = usable & ~pd.isna(cells)
            yield name, page.times[rows], np.where(good, _numbers(cells), nan)[rows]


def _numbers(cells: NDArray[np.object_]) -> Floats:
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        return np.array([_number(cell) for cell in cells])


def _number(cell: Any) -> float:
    if cell in (b"\0", b"\1"):  # MySQL's BIT(1)
        return float(cell[0])
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return state_code(cell) if isinstance(cell, str) else nan


def _is_good(
    cells: NDArray[np.object_], good: Collection[str], context: SourceContext
) -> NDArray[np.bool_]:
    """A number alone does not say what is good: 0 is good in OPC UA, and bad in classic OPC."""
    codes, unique = pd.factorize(cells)
    labels = [str(cell).strip().lower().removesuffix(".0") for cell in unique]
    if good:
        verdicts = [label in good for label in labels]
    else:
        verdicts = [label in (_OPC_GOOD, "true") or label.startswith("good") for label in labels]
    unknown = f"no row is good; it holds {', '.join(labels[:6])}. If one of these is, "
    problem = unknown + "name it in good_quality" if labels and not any(verdicts) else None
    context.report("the quality column", problem)
    return np.array([*verdicts, True])[codes]  # NULL says nothing against a value
