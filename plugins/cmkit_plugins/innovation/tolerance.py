"""How far a feature may stray, worked out from held-out healthy time. Time is the last axis."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cmkit import Floats

from .channels import VALUE
from .parts import LEVEL, SPREAD, SPREAD_PARTS, Parts, lasting_level, lasting_spread

QUARTER = 91 * 86400.0
"""Seconds in which a steady machine may pass a tolerance about once by chance."""
BLOCKS = 16
DRIFT_BLOCKS = 100
"""A feature may go on drifting for this many blocks, at the pace that it showed in learning."""
LEEWAY = 1.25
"""Fresh healthy data goes about this many times as far as the data that was learned."""
MARGIN = 1.5
"""Every tolerance is at least this many times what was seen in learning."""


class Habits(NamedTuple):
    """What the features did in learning. Each field is (2, 4, q)."""

    centre: Floats
    scatter: Floats
    seen: Floats
    """The largest deviation, but for outliers that neither recurred nor lasted."""
    drift: Floats
    """How much further it may wander."""
    sudden: Floats
    """The tolerance for one part."""
    lasting: Floats
    """The tolerance for a deviation that lasts through a window."""


def habits(features: Floats, clean: Floats, parts: Parts, hop: int, period: float) -> Habits:
    """features (2, 4, q, m) are of parts that begin `hop` rows apart; `clean` has no outliers."""
    count, apart = features.shape[-1], parts.rows // hop
    tamed = tame(clean, 0.02)
    centre = tamed.mean(axis=-1, keepdims=True)
    scatter = 1.04 * tamed.std(axis=-1) + 1e-9  # taming takes 4% from a normal sample
    middle = (tamed[LEVEL, VALUE].min(axis=-1) + tamed[LEVEL, VALUE].max(axis=-1)) / 2
    tamed = tamed - centre
    # Tolerances reach equally far both ways, so a mean near one end would leave that end blind.
    centre[LEVEL, VALUE, :, 0] = middle
    features = features - centre

    blocks = np.array_split(features, min(BLOCKS, count), axis=-1)
    reach = np.array([[block.max(axis=-1), -block.min(axis=-1)] for block in blocks])
    drift = DRIFT_BLOCKS * np.median(np.abs(np.diff(reach, axis=0)), axis=(0, 1))
    # Noise that keeps growing is wear, so it gets room for chance only.
    drift[SPREAD] = np.minimum(drift[SPREAD], 5 / np.sqrt(parts.rows))
    recurred = np.sort(reach.max(axis=1), axis=0)[-3:][0]  # one event can touch two blocks
    levels, spreads = parts.by_window(features, apart)
    lasted = np.max(
        [lasting_level(levels, scatter[LEVEL, ..., None]), lasting_spread(spreads)], -1, initial=0
    )
    seen = np.max([np.abs(clean - centre).max(axis=-1), recurred, lasted], axis=0)

    independent = np.minimum(independent_samples(tamed), count / apart)
    looks = independent * scatter[LEVEL].size * max(QUARTER / (count * hop * period), 1)
    by_chance = scatter * _student(_rarity(looks), independent - 3)
    heavy_tail = np.maximum(recurred / scatter / np.sqrt(2 * np.log(2 + count / apart / 5)), 1) ** 2
    sudden = np.minimum(by_chance * heavy_tail, seen + drift)

    # Several parts vary less than one, as far as they are independent.
    alike = np.clip((tamed[..., apart:] * tamed[..., :-apart]).mean(axis=-1) / scatter**2, 0, 1)
    share = np.empty_like(alike)
    share[LEVEL], share[SPREAD] = 1 / parts.number, 0.64 / min(parts.number, SPREAD_PARTS)
    narrowing = np.sqrt(alike + (1 - alike) * share)
    # A few windows of learning say little about how levels wander from one window to the next.
    narrowing[LEVEL] = narrowing[LEVEL].clip(min(5 * parts.number * apart / count, 1))
    lasting = np.minimum(by_chance, seen + drift) * narrowing
    return Habits(
        centre[..., 0],
        scatter,
        seen,
        drift,
        np.maximum(sudden, MARGIN * seen),
        np.maximum(lasting, MARGIN * lasted),
    )


def shift_tolerance(innovations: Floats, means: Floats, parts: Parts, period: float) -> Floats:
    """(q,), for the `means` (q, m) of parts of the `innovations` (q, n).

    Were innovations white, their scatter would give it, even from short learning. It is widened,
    for all signals alike, by how much further than that the machine strayed in held-out time.
    """
    width, rows = len(innovations), parts.rows
    scatter = tame(innovations, 0.005).std(axis=1) / np.sqrt(rows) + 1e-9
    furthest = np.quantile((np.abs(means) / scatter[:, None]).max(axis=0), 0.98)
    if_white = NormalDist().inv_cdf((1 + 0.98 ** (1 / width)) / 2)
    widening = 1.3 * np.clip(furthest / if_white, 1, 3)
    by_chance = scatter * widening * _rarity(4 * width * QUARTER / (rows * period))
    tolerance: Floats = np.maximum(by_chance, innovations.std(axis=1) + 1e-4)
    return tolerance


def independent_samples(series: Floats) -> Floats:
    """The length over the autocorrelation time, which is summed up to its first zero."""

    def of_one(values: Floats) -> float:
        spectrum = np.fft.rfft(values - values.mean(), 2 ** (2 * len(values) - 1).bit_length())
        products = np.fft.irfft(np.abs(spectrum) ** 2)[: len(values)]
        area = products[: (products <= 0).argmax()].sum() / (products[0] + 1e-300)
        return len(values) / max(2 * float(area) - 1, 1)

    return np.apply_along_axis(of_one, -1, series)


def tame(series: Floats, share: float) -> Floats:
    """Pull in the `share` of most extreme values at each end."""
    low, high = np.quantile(series, [share, 1 - share], axis=-1, keepdims=True)
    return series.clip(low, high)


def _student(normal: Floats, freedom: Floats) -> Floats:
    """Wallace's approximation of Student's t at a normal deviate: few samples, wide tolerance."""
    freedom = np.maximum(freedom, 1)
    student: Floats = np.sqrt(freedom * np.expm1(normal**2 / freedom))
    return student


def _rarity(looks: Floats | float) -> Floats:
    """Roughly the standard deviations that a normal variable passes once in so many looks."""
    deviations: Floats = np.sqrt(2 * np.log(np.maximum(looks, 500))) - 0.35
    return deviations
