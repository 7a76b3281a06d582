"""Decides whether a rising signal belongs to a fault that stands, or is a fault of its own.

A fault accounts for a signal if it began or grew while the signal rose, or if the signal is weak
beside it. Only what has already happened counts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from cmkit.contracts.episode import ESCALATING_GROWTH
from cmkit.engine.alarms.rises import GROSS, Rise

LEAST_ONSET = 12
"""Windows. Signals that rise this close together, or within one window's length, share an onset."""
LAG = 4
"""An effect may follow its cause by this many times as long as it takes to double."""
FAINT = 2.0
"""In limits: below this, a score may be no more than noise on a side effect."""
WIDESPREAD = 3
"""A fault that has taken this many signals to some height may make others jump as high."""


@dataclass
class Group:
    """The signals of one fault. They are known by their columns, and times are counts of rows."""

    began: int
    members: dict[int, float] = field(default_factory=dict)
    """The signals that came with the fault, and the greatest height of each."""
    weak: set[int] = field(default_factory=set)
    """Signals that rose by themselves, but too little to be told from its side effects."""
    doubted: set[int] = field(default_factory=set)
    """Those of them that are a fault of their own if they last."""
    rises: list[Rise] = field(default_factory=list)
    """Of its members, oldest first."""
    lifted: dict[int, float] = field(default_factory=dict)
    """How high it has gradually lifted signals that are no members."""
    recovered: dict[int, int] = field(default_factory=dict)
    """Since when each member's alarm has been off, for those whose is."""

    def add(self, rise: Rise) -> None:
        self.members[rise.column] = max(rise.height, self.members.get(rise.column, 0.0))
        self.recovered.pop(rise.column, None)
        self.rises.append(rise)

    def remove(self, column: int) -> None:
        self.weak.discard(column)
        self.doubted.discard(column)
        self.recovered.pop(column, None)
        if self.members.pop(column, None) is not None:
            self.rises = [rise for rise in self.rises if rise.column != column]

    def release(self, rise: Rise) -> None:
        """Give up a member that breaks away."""
        self.lifted[rise.column] = self.height_before(rise)
        self.remove(rise.column)

    def height_at(self, column: int, row: int) -> float:
        """A member's greatest height up to a row."""
        heights = (r.height for r in self.rises if r.column == column and r.row <= row)
        return max(heights, default=0.0)

    def height_before(self, jump: Rise) -> float:
        """A jump passes several steps, so its first ones do not count."""
        return self.height_at(jump.column, jump.row - LAG * jump.took)

    def has_long_left(self, rise: Rise, onset: int) -> bool:
        """Whether a member is back after so long that this is no swing of the same fault."""
        left = self.recovered.get(rise.column)
        if not rise.first or left is None or len(self.members) == 1:
            return False
        return rise.row - left > LAG * max(onset, left - self.began)

    def moved_with(self, rise: Rise, onset: int) -> bool:
        """Whether it began or grew while a signal rose."""
        since = rise.row - (onset if rise.sudden else max(onset, LAG * rise.took))
        growth = self._rises_since(since)
        if rise.sudden:  # neither slow growth nor the jump's own faint side effects explain it
            growth = (
                other
                for other in growth
                if other.column != rise.column
                and other.took <= LAG * onset
                and other.height * GROSS >= rise.height
            )
        return self.began >= since or any(growth)

    def overshadows(self, rise: Rise, size: float) -> bool:
        """Whether a signal is weak enough to be a side effect. `size` is the fault's score now."""
        if rise.height < 2 * self.lifted.get(rise.column, 0.0):
            return True
        others = [height for column, height in self.members.items() if column != rise.column]
        as_high = sum(height >= rise.height for height in others)
        if rise.height < FAINT and as_high and len(others) >= 2 * WIDESPREAD:
            return True
        # A slow scale's score moves in steps, so a faint side effect can seem sudden.
        if rise.height <= FAINT and sum(height > FAINT for height in others) > 1:
            return True
        if rise.sudden:
            far_higher = sum(height >= 2 * rise.height for height in others)
            widespread = as_high >= WIDESPREAD or (far_higher > 1 and len(others) >= WIDESPREAD)
            return widespread and rise.height < GROSS
        faint = rise.height < FAINT and as_high > 0
        return faint or as_high > 1 or rise.height < min(size / ESCALATING_GROWTH, GROSS)

    def _rises_since(self, row: int) -> Iterator[Rise]:
        return takewhile(lambda rise: rise.row >= row, reversed(self.rises))


def place(rise: Rise, groups: Sequence[Group], sizes: Sequence[float], onset: int) -> Group | None:
    """Put a signal that is no member of any group into one. None if it is a fault of its own."""
    for group in groups:
        group.remove(rise.column)
    for group in reversed(groups):
        if group.moved_with(rise, onset):
            group.add(rise)
            return group
    for group, size in zip(groups, sizes, strict=True):
        if rise.height and group.overshadows(rise, size):
            group.weak.add(rise.column)
            if not rise.sudden:
                group.lifted.setdefault(rise.column, rise.height)
            return group
    for group in () if rise.lasting else groups:
        # A detector's blame for one fault can stray to other signals for a moment.
        if rise.height < min(max([FAINT, *(h / 2 for h in group.members.values())]), GROSS**2):
            group.weak.add(rise.column)
            group.doubted.add(rise.column)
            return group
    return None


def breaks_away(rise: Rise, group: Group, size: float, onset: int) -> bool:
    """Whether a minor member has jumped by itself, in a fault that is not widespread."""
    if sum(height >= GROSS for height in group.members.values()) >= WIDESPREAD:
        return False
    # The slower scales see the fault's own onset late, and then make its members' scores jump.
    came_with_it = group.height_at(rise.column, group.began + onset) > 0
    if came_with_it and rise.row <= group.began + LAG * onset:
        return False
    earlier, peak = group.height_before(rise), max(group.members.values())
    if size * ESCALATING_GROWTH < peak and rise.height < peak:  # the fault itself swings as widely
        return False
    return (
        rise.sudden
        and earlier < max(GROSS, peak / GROSS)
        # Heights are rounded down to steps. A gross member's own swings can pass two of them.
        and rise.height >= (2 if earlier < GROSS else 2.5) * earlier
        and not group.overshadows(rise, 0.0)
        and not group.moved_with(rise, onset)
    )
