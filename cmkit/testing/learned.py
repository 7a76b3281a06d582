"""Checks detectors and scorers on a small simulated machine with three signals."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cmkit.contracts.detector import (
    AdaptiveDetector,
    Detector,
    Healthy,
    Learned,
    Scorer,
    Scores,
    Shape,
    Windows,
)
from cmkit.contracts.source import Floats
from cmkit.testing.common import check_plugin, must_work, require

AnyLearned = TypeVar("AnyLearned", bound=Learned)
WindowScorer = Callable[[Windows], Scores]
_FAULTY = 1


def check_detector(detector: Detector) -> None:
    """Fit copies of the detector, and try each of `rebuild`, `score` and adapting that it has."""
    check_plugin(detector, Detector)
    kind = type(detector)
    rebuilds, scores = kind.rebuild is not Detector.rebuild, kind.score is not Detector.score
    require(rebuilds or scores, "Define rebuild() or score().")
    require(rebuilds or not kind.default_scorer, "Without rebuild(), set `default_scorer = None`.")
    require(scores or kind.default_scorer, "Without score(), `default_scorer` must name a scorer.")
    with must_work("plan()"):
        asked = detector.plan(_healthy(3), 24, 4)
    require(asked[0] == 24, "plan() must keep the window that the user gave.")
    if scores:
        _check_judge(detector, "score()", _fit_detector, lambda fitted: fitted.score, None)
    if rebuilds:
        _check_judge(detector, "rebuild()", _fit_detector, _judge_by_rebuilding, "mae")
    if isinstance(detector, AdaptiveDetector):
        _check_adapting(detector)


def check_scorer(scorer: Scorer) -> None:
    """Fit copies of the scorer beside a plain PCA, and try their scores."""
    check_plugin(scorer, Scorer)
    rebuilders: dict[int, Callable[[Windows], Floats]] = {}

    def fit(fresh: Scorer, healthy: Healthy) -> None:
        fresh.shape = Shape(24, 6, 1)
        rebuilders[healthy.runs[0].shape[1]] = rebuild = _pca(healthy, fresh.shape)
        fresh.fit(healthy, rebuild)

    def judge(fitted: Scorer) -> WindowScorer:
        return lambda windows: fitted.score(windows, rebuilders[windows.series.shape[1]](windows))

    _check_judge(scorer, "score()", fit, judge, None)


def _machine(rows: int, signals: int, seed: int) -> Floats:
    """(rows, signals), about standardised: one oscillation seen in different phases."""
    angles = 0.4 * np.arange(rows)[:, None] + np.arange(signals) + seed
    series: Floats = np.random.default_rng(seed).normal(1.4 * np.sin(angles), 0.1)
    return series


def _healthy(signals: int, scorer: str | None = None) -> Healthy:
    runs = [_machine(rows, signals, seed) for seed, rows in enumerate((400, 1, 200))]
    return Healthy(runs, seed=7, scorer=scorer)


def _faulty(rows: int) -> Floats:
    series = _machine(rows, 3, 9)
    series[:, _FAULTY] = 3 + 3 * np.random.default_rng(0).normal(size=rows)
    return series


def _pca(healthy: Healthy, shape: Shape) -> Callable[[Windows], Floats]:
    flat = np.concatenate([w.view.reshape(w.size, -1) for w in healthy.windows(shape)])
    basis = np.linalg.svd(flat, full_matrices=False)[2][:2]
    return lambda w: (w.view.reshape(w.size, -1) @ basis.T @ basis).reshape(w.view.shape)


def _fit_detector(fresh: Detector, healthy: Healthy) -> None:
    fresh.shape = shape = Shape(*fresh.plan(healthy, None, None))
    require(
        1 <= shape.depth <= shape.window <= 200 and shape.stride >= 1,
        f"plan() gave {shape} for 600 rows. It needs depth <= window, and room for many windows.",
    )
    fresh.fit(healthy)


def _judge_by_rebuilding(fitted: Detector) -> WindowScorer:
    def judge(windows: Windows) -> Scores:
        rebuilt = fitted.rebuild(windows)
        require(
            np.shape(rebuilt) == windows.view.shape,
            f"rebuild() must give the shape of windows.view, {windows.view.shape}, "
            f"not {np.shape(rebuilt)}.",
        )
        errors = np.abs(rebuilt - windows.view).mean(axis=1)
        return Scores(errors.mean(axis=1), errors)

    return judge


def _fitted(
    model: AnyLearned, fit: Callable[[AnyLearned, Healthy], None], healthy: Healthy
) -> AnyLearned:
    fresh, before = type(model)(model.config), [run.copy() for run in healthy.runs]
    advice = "There may be one signal, and runs shorter than a window: see Healthy.windows()."
    with must_work("fit()", advice):
        fit(fresh, healthy)
    unchanged = all(map(np.array_equal, before, healthy.runs))
    require(unchanged, "fit() changed the healthy data. Work on a copy.")
    return fresh


def _restored(fitted: AnyLearned) -> AnyLearned:
    with must_work("state()"):
        state = fitted.state()
    for name, array in state.items():
        require(
            isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf",
            f"state()[{name!r}] must be an array of numbers: models are saved without pickle.",
        )
    fresh = type(fitted)(fitted.config)
    fresh.shape = fitted.shape
    with must_work("restore()"):
        fresh.restore({name: np.array(array) for name, array in state.items()})
    return fresh


def _scores(judge: WindowScorer, windows: Windows, what: str, advice: str = "") -> Scores:
    own = windows._replace(series=windows.series.copy())
    with must_work(what, advice):
        result: Any = judge(own)
    same = np.array_equal(own.series, windows.series, equal_nan=True)
    require(same, f"{what} changed the windows. Work on a copy.")
    require(isinstance(result, Scores), f"{what} must return cmkit.Scores(score, blame).")
    shapes = (windows.size,), (windows.size, windows.series.shape[1])
    for name, array, shape in zip(Scores._fields, result, shapes, strict=True):
        require(np.shape(array) == shape, f"{name} has shape {np.shape(array)}; give {shape}.")
        require(np.isfinite(array).all(), f"{what} gave NaN or infinity for finite windows.")
        require((array >= 0).all(), f"{name} must not be negative. Shift it, or take its exp().")
    return Scores(np.array(result.score), np.array(result.blame))


def _close(one: Floats, other: Floats) -> bool:
    return bool(np.allclose(one, other, rtol=1e-3, atol=1e-6))  # networks compute in float32


def _check_judge(
    model: AnyLearned,
    what: str,
    fit: Callable[[AnyLearned, Healthy], None],
    judge_of: Callable[[AnyLearned], WindowScorer],
    scorer: str | None,
) -> None:
    fitted = _fitted(model, fit, _healthy(3, scorer))
    judge, length = judge_of(fitted), fitted.shape.window
    windows = Windows(_machine(length + 40, 3, 8), length)
    usual = _scores(judge, windows, what).score

    unusual = _scores(judge, Windows(_faulty(length + 40), length), what)
    higher = np.median(unusual.score) > np.quantile(usual, 0.9)
    require(higher, f"A gross fault does not show in {what}. Higher must mean more abnormal.")
    blamed = unusual.blame.sum(axis=0).argmax()
    require(blamed == _FAULTY, f"{what} blames signal {blamed} for a gross fault in {_FAULTY}.")

    alone = _scores(judge, Windows(windows.series[20 : 20 + length], length), what).score
    strided = _scores(judge, windows._replace(stride=5), what).score
    require(
        _close(alone, usual[20:21]) and _close(strided, usual[::5]),
        f"In {what} a window's result depends on other windows or on earlier calls. "
        "Use windows.view, and take whatever you normalise by from fit().",
    )
    advice = "state() must hold all that fit() learned, and restore() must put it back."
    reloaded = _scores(judge_of(_restored(fitted)), windows, f"{what} after restore()", advice)
    require(_close(reloaded.score, usual), f"{what} differs after restore(). {advice}")
    again = _scores(judge_of(_fitted(model, fit, _healthy(3, scorer))), windows, what).score
    require(_close(again, usual), "Two fits differ. Seed all that is random from healthy.seed.")

    single = _fitted(model, fit, _healthy(1, scorer))
    length = single.shape.window
    _scores(judge_of(single), Windows(_machine(length + 5, 1, 8), length), f"{what} of one signal")


def _check_adapting(detector: AdaptiveDetector) -> None:
    fitted = _fitted(detector, _fit_detector, replace(_healthy(3), adapt=True))
    length, what = fitted.shape.window, "score_and_learn()"
    series = np.concatenate([_machine(length + 60, 3, 8), _faulty(20)])
    series[length + 40 : length + 45, 0] = np.nan

    def run(model: AdaptiveDetector, rows: Floats, first: bool) -> Floats:
        def judge(windows: Windows) -> Scores:
            scores, expected = model.score_and_learn(windows)
            require(np.shape(expected) == (windows.size, 3), f"{what} must also give (m, q) rows.")
            return scores

        return _scores(judge, Windows(rows, length, 1, first), what).score

    whole = run(_restored(fitted), series, True)
    start = run(fitted, series[: length + 29], True)
    twin = _restored(fitted)
    require(
        _close(np.r_[start, run(fitted, series[30:], False)], whole),
        f"{what} depends on how the windows are split between calls. Learn them one by one.",
    )
    resumed = run(twin, series[30:], False)
    require(_close(resumed, whole[30:]), f"state() must hold all that {what} has learned.")
    require(whole[-20:].max() > 1, f"In {what} the limit is 1, and a gross fault stays below it.")
