"""How many faults the same alarms would catch if they had come at other times.

All alarms of a recording are shifted together around a circle of its running time, which keeps
their number, spacing and blame. Every shift counts, so nothing is drawn at random.
"""

from collections.abc import Iterable

import numpy as np

from cmkit.contracts.source import Times


def catches_by_chance(faults: Iterable[tuple[int, int, Times]], circle: int) -> tuple[float, ...]:
    """-> the shares of all shifts at which 0, 1, 2... faults are caught.

    faults: where on the circle each can be caught, from and up to, and the alarms that fit it.
    """
    if not circle:
        return (1.0,)
    edges, steps = [np.array([0, circle])], [np.zeros(2, np.int64)]
    for opens, closes, alarms in faults:
        # An alarm catches it at shifts from `first` on, until the next alarm takes over.
        first = np.sort((opens - alarms) % circle)
        last = first + np.minimum(closes - opens, np.diff(first, append=first[:1] + circle))
        wrapped = last[last > circle] - circle
        for part, step in ((first, 1), (last.clip(0, circle), -1), (0 * wrapped, 1), (wrapped, -1)):
            edges.append(part)
            steps.append(np.full(len(part), step))
    order = np.argsort(shifts := np.concatenate(edges))
    caught, lengths = np.cumsum(np.concatenate(steps)[order])[:-1], np.diff(shifts[order])
    return tuple(np.bincount(caught[lengths > 0], lengths[lengths > 0] / circle).tolist())
