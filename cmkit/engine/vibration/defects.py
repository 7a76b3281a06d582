"""Finds the line families of bearing defects in envelope spectra.

A defect is struck at a rate that the geometry fixes, but for a little slip. An inner-race defect
passes through the load once a turn, and a rolling element once a turn of the cage, which gives
each its sidebands.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.source import Floats
from cmkit.engine.vibration.findings import Fault, Finding, counted
from cmkit.engine.vibration.spectra import HANN_BINS, OrderSpectra, surprise
from cmkit.engine.vibration.speed import SPEED_RANGE, is_mains
from cmkit.settings.vibration import Bearing

SLIP = 0.02
"""How far a defect's rate may be from its nominal one."""
HARMONICS = np.arange(1, 5)
_SIDEBANDS = np.array([-2, -1, 1, 2])
_LINE = 5.0
"""The surprise from which a line counts as present: noise gets there in one bin of 150."""
_MOST_PER_LINE = 15.0
"""One line, however high, is not a family."""
_FAMILY = 22.0
"""The surprise of a whole family: noise stays below it in a million searches of 3,000 tries."""
_DEPTH, _HIGH_RATIO = 0.25, 100.0
"""Sound races show faint lines too. Damage modulates the envelope by this share, or stands this
far over the floor."""
_PLAIN_DEPTH, _PLAIN_RATIO = 0.2, 25.0
"""Of each of the first three harmonics, where a lesser family may have another cause."""
_NAMEPLATE = 0.04
"""The search is this much wider where the speed is neither measured nor seen."""
_SPEED_ERROR = 0.004
"""Of a speed that was found, at worst: a sixth of a bin at 1x, up to this share."""
_HUMP = 0.02
"""Random slip smears a line over up to this share of its frequency."""
_HUMP_CLIP = 10.0
"""A sharp line must not pass for a smeared one."""
_CLEAR_LEAD = 1.25
"""By this factor one reading of a line must beat another."""


class Defect(NamedTuple):
    fault: Fault
    key: str
    """The catalogue's name of its frequency."""
    order: float
    spacing: float
    """Of its sidebands, or 0."""
    cage: float
    """The order of its bearing's cage, or 0."""
    bearing: str

    @property
    def label(self) -> str:
        return self.fault.replace("-", " ") + f" of {self.bearing}" * bool(self.bearing)


def defects_of(bearings: Sequence[Bearing]) -> list[Defect]:
    found = []
    for number, bearing in enumerate(bearings, 1):
        name = bearing.name or f"bearing {number}" * (len(bearings) > 1)
        orders = bearing.orders
        cage = orders.get("ftf", 0)
        # A damaged element strikes both races in each of its turns.
        kinds: dict[str, tuple[Fault, int, float]] = {
            "bpfo": ("outer-race", 1, 0),
            "bpfi": ("inner-race", 1, 1),
            "bsf": ("rolling-element", 2, cage),
            "ftf": ("cage", 1, 0),
        }
        for key, order in orders.items():
            fault, strikes, spacing = kinds[key]
            found.append(Defect(fault, key, strikes * order, spacing, cage, name))
    return found


def defect_names(defects: Sequence[Defect]) -> list[str]:
    """As the catalogue has them: "bpfo", and for further bearings "bpfo2"."""
    keys = [defect.key for defect in defects]
    return [key + (str(n + 1) if (n := keys[:i].count(key)) else "") for i, key in enumerate(keys)]


def highest_order(defects: Sequence[Defect]) -> float:
    """How far the spectra must reach."""
    return max([3, *(d.order for d in defects)]) * len(HARMONICS) * (1 + SPEED_RANGE + SLIP)


class View(NamedTuple):
    """One way of looking at envelope spectra."""

    spectra: OrderSpectra
    ratio: Floats
    """(bands, points), over the floor."""
    bins: Floats
    """(1, points): how many bins each ratio is the mean of."""
    keep_tones: bool = False

    @classmethod
    def sharp(cls, spectra: OrderSpectra, ratio: Floats, keep_tones: bool = False) -> "View":
        return cls(spectra, ratio, np.ones_like(ratio[:1]), keep_tones)

    @classmethod
    def smeared(cls, spectra: OrderSpectra) -> "View":
        points = np.arange(spectra.power.shape[1])
        half = (points * _HUMP / 2).astype(np.intp)
        low, high = points - half, np.minimum(points + half + 1, len(points))
        total = np.cumsum(np.pad(np.minimum(spectra.ratio, _HUMP_CLIP), ((0, 0), (1, 0))), axis=1)
        bins = (high - low) * spectra.step / (spectra.resolution * HANN_BINS)
        mean = (total[:, high] - total[:, low]) / (high - low)
        return cls(spectra, mean, np.maximum(bins, 1)[None])


class Match(NamedTuple):
    defect: Defect
    order: float
    band: int
    """The row of the spectra that shows it best."""
    strength: float
    """Grows with the number and height of the lines, for comparing matches."""
    harmonics: int
    sidebands: int
    ratio: float
    view: View

    @property
    def finding(self) -> Finding:
        decibels = 10 * float(np.log10(self.ratio))
        lines = counted(self.harmonics, "harmonic")
        if self.sidebands:
            lines += f" and {counted(self.sidebands, 'sideband')}"
        message = f"{self.order:.3g}x with {lines}, {decibels:.0f} dB over the floor"
        return Finding(self.defect.fault, self.order, decibels, f"{self.defect.label}: {message}")


class Search(NamedTuple):
    """Looks for defects in the envelope spectra of one waveform."""

    whitened: OrderSpectra
    with_tones: OrderSpectra
    speed: float
    """Revolutions a second."""
    measured: bool
    """Whether the speed is known well, and not just from a nameplate."""

    def matches(self, defects: Sequence[Defect]) -> list[Match]:
        """Strongest first. A further defect must show in lines that no earlier one explains."""
        whitened, ratio = self.whitened, self.whitened.ratio
        found = self._best(defects, View.sharp(whitened, ratio), View.smeared(whitened))
        # Pre-whitening also removes impacts that come with no jitter at all.
        tonal = View.sharp(self.with_tones, self.with_tones.ratio, keep_tones=True)
        found = sorted(found + self._best(defects, tonal), key=lambda match: -match.strength)
        named: list[Match] = []
        while found and (match := self._settle(self._leader(found), defects)):
            named.append(match)
            ratio = self._without(match, ratio)
            done = {m.defect.fault for m in named}
            if match.defect.fault == "cage":
                break  # Its harmonics lie near every other defect's frequency.
            done |= {"cage"} if "rolling-element" in done else set()
            rest = [defect for defect in defects if defect.fault not in done]
            found = self._best(rest, View.sharp(whitened, ratio))
            # Pre-whitening lifts faint products of the first defect and the shaft's tones.
            plain = self._without(match, self.with_tones.ratio)
            found = [
                m
                for m in found
                if m.harmonics >= 3 and whitened.pick(plain, m.order)[m.band] >= _PLAIN_RATIO
            ]
        return named

    def _best(self, defects: Sequence[Defect], *views: View) -> list[Match]:
        """Each defect's strongest match, strongest first."""
        found = ([m for view in views for m in self._families(d, view)] for d in defects)
        best = (max(own, key=lambda match: match.strength) for own in found if own)
        return sorted(best, key=lambda match: -match.strength)

    def _leader(self, found: list[Match]) -> Match:
        """The strongest, unless its lines are just some of the harmonics of a knocking cage."""
        first, spectra = found[0], found[0].view.spectra
        for cage in (match for match in found if match.defect.fault == "cage"):
            multiple = max(2, round(first.order / cage.order))
            on_comb = abs(first.order - multiple * cage.order) <= multiple * spectra.resolution / 8
            power = spectra.pick(spectra.power, [first.order, 3 * cage.order])[first.band]
            if on_comb and power[1] >= power[0] / 2:
                return cage
        return first

    def _settle(self, first: Match, defects: Sequence[Defect]) -> Match | None:
        """The best reading of a family's lines, unless two kinds of defect fit equally well."""
        near = self.whitened.resolution / 2 + _HUMP / 4 * first.order
        rivals = [
            match
            for defect in defects
            for match in self._families(defect, first.view, least=0)
            if match.band == first.band
            and abs(match.order - first.order) <= near
            and match.strength * _CLEAR_LEAD > first.strength
        ]
        nearest = min(rivals, key=_misfit)
        others = [_misfit(m) for m in rivals if m.defect.fault != nearest.defect.fault]
        if others and not (self.measured and min(others) > 2 * _misfit(nearest)):
            return None
        return nearest

    def _families(self, defect: Defect, view: View, least: float = _FAMILY) -> Iterator[Match]:
        spectra, count = view.spectra, len(HARMONICS)
        reach = defect.order * (SLIP + _NAMEPLATE * (not self.measured)) + spectra.resolution / 8
        step = spectra.step / count
        orders = np.arange(defect.order - reach - step, defect.order + reach + step, step)
        lines = orders[:, None] * HARMONICS
        if defect.spacing:
            slips = defect.fault == "rolling-element" or not self.measured
            spacing = defect.spacing * (orders / defect.order) ** slips
            lines = np.hstack([lines, orders[:, None] + spacing[:, None] * _SIDEBANDS])
        heights = spectra.pick(view.ratio, lines)
        height = np.log1p(heights[..., :count]).sum(axis=-1)
        summit = (height[:, 1:-1] > height[:, :-2]) & (height[:, 1:-1] >= height[:, 2:])
        band, place = np.nonzero(summit & ~self._has_other_cause(orders[1:-1]))
        lines, heights = lines[place + 1], heights[band, place + 1]

        bins = spectra.pick(view.bins, lines)[0]
        power = spectra.pick(spectra.power, lines[:, :count])[band, np.arange(len(band))]
        depth = np.sqrt(2 * power * bins[:, :count] * (1 - 1 / np.maximum(heights[:, :count], 1)))
        each = surprise(heights, bins * spectra.averages)
        present, capped = each >= _LINE, np.minimum(each, _MOST_PER_LINE)
        harmonics = present[:, :count].sum(axis=1)
        fits = np.maximum(_together(capped[:, :count]), _together(capped)) >= least
        fits &= present[:, 0] & (harmonics >= 2)
        fits &= (depth[:, 0] >= _DEPTH) | (heights[:, 0] >= _HIGH_RATIO)
        # Tones beat with each other at all kinds of rates, and a sound cage modulates whatever is
        # wrong with the other parts.
        if view.keep_tones or defect.fault == "cage":
            fits &= ((depth[:, :3] >= _PLAIN_DEPTH) & (heights[:, :3] >= _PLAIN_RATIO)).all(axis=1)
        weights = np.where(np.arange(lines.shape[1]) < count, 1, 0.5)
        knocks = [1.0] * (not self.measured) + [defect.cage] * bool(defect.cage)
        for i in np.flatnonzero(fits):
            if not any(_is_part_of_comb(spectra, band[i], lines[i, 0], rate) for rate in knocks):
                yield Match(
                    defect,
                    order=float(lines[i, 0]),
                    band=int(band[i]),
                    strength=float(np.log1p(each[i]) * present[i] @ weights),
                    harmonics=int(harmonics[i]),
                    sidebands=int(present[i, count:].sum()),
                    ratio=float(heights[i, :count].max()),
                    view=view,
                )

    def _has_other_cause(self, orders: Floats) -> NDArray[np.bool_]:
        """Vanes and teeth repeat a whole number of times a turn, and a drive with the mains."""
        resolution = self.whitened.resolution
        doubt = min(resolution / 6, _SPEED_ERROR) * orders
        whole = np.abs(orders - np.maximum(np.rint(orders), 1)) <= resolution / 4 + doubt
        return np.asarray(whole | is_mains(orders * self.speed, resolution * self.speed))

    def _without(self, match: Match, ratio: Floats) -> Floats:
        """Removes a match's harmonics, and of each sideband what its neighbours suggest."""
        spectra = self.whitened
        orders = spectra.orders

        def near(lines: Floats) -> NDArray[np.bool_]:
            off = np.abs(orders[:, None] - np.abs(lines).ravel()).min(axis=1)
            return np.asarray(off <= 2 * spectra.resolution + SLIP / 10 * orders)

        harmonics = match.order * np.arange(orders[-1] // match.order + 2)
        sides = np.arange(-orders[-1] // 2, orders[-1] // 2 + 1)
        explained = np.where(near(harmonics), ratio, 1)
        for spacing in {1.0, match.defect.spacing or 1.0}:
            beside = spectra.pick(ratio, [orders - spacing, orders + spacing]).max(axis=1)
            is_side = near(harmonics[:, None] + spacing * sides)
            explained = np.maximum(explained, np.where(is_side, 3 * beside, 1))
        return np.asarray(ratio / np.maximum(explained, 1))


def _misfit(match: Match) -> float:
    return abs(match.order / match.defect.order - 1)


def _together(surprises: Floats) -> Floats:
    """Fisher's method: (n, lines) -> (n,), the surprise of all lines at once."""
    return surprise(surprises.mean(axis=1), surprises.shape[1])


def _is_part_of_comb(spectra: OrderSpectra, band: int, order: float, knocks: float) -> bool:
    """Knocks at about the order `knocks` have every harmonic, also halfway between a family's."""
    multiple = round(order / knocks)
    if multiple < 2 or abs(order / (multiple * knocks) - 1) > SPEED_RANGE:
        return False
    family = spectra.pick(spectra.ratio, order * HARMONICS)[band]
    shares = np.arange(-(-multiple // 3), 2 * multiple // 3 + 1)[:, None] / multiple
    between = np.median(spectra.pick(spectra.ratio, order * (HARMONICS - shares))[band], axis=1)
    return bool(between.min() > max(np.median(family) / 4, _LINE))
