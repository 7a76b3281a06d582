"""Sound plugins pass the contract checks, and each flaw fails them with its own advice."""

import threading
import time
from datetime import datetime

import numpy as np
import pytest

from cmkit import (
    AdaptiveDetector,
    Block,
    Detector,
    Options,
    Pace,
    Reading,
    Scorer,
    Scores,
    Shape,
    Sink,
    Source,
    now,
)
from cmkit.testing import check_detector, check_scorer, check_sink, check_source, sources


def flawed(sound, **changes):
    return type("Flawed", (sound,), changes)()


class Meter(Source):
    def read(self, timeout):
        return [Reading("flow", now(), 1.5)]


class Undocumented(Options):
    port: int = 502


class Leaky(Options):
    password: str = ""
    """For the device."""


def giving(item):
    return {"read": lambda self, timeout: [item]}


def reusing(self, timeout, values=np.zeros((1, 1))):  # noqa: B008
    values += 1
    return [Block(("flow",), np.array([time.time_ns()]), values)]


def opening_once(self):
    self.link = iter([1]) if not hasattr(self, "link") else self.link
    next(self.link)


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"__annotations__": {"config": Undocumented}}, "docstring under the option `port`"),
        ({"__annotations__": {"config": Leaky}}, "SecretStr"),
        ({"__init__": lambda self: None}, r"super\(\).__init__"),
        ({"close": lambda self: self.client.close()}, "after a failed open"),
        ({"open": opening_once}, "opens the same object"),
        ({"read": lambda self, timeout: []}, "Only 0 values"),
        (giving(("flow", 1.5)), "gave a tuple"),
        (giving(Reading("flow", 1.5, now())), "in that order"),
        (giving(Reading("flow", datetime(2026, 3, 5), 1.5)), "needs a zone"),  # noqa: DTZ001
        (giving(Reading("flow", now(), "1.5")), "Give a number"),
        (giving(Block(("flow",), np.array([1_772_690_400]), np.ones((1, 1)))), "nanoseconds"),
        (giving(Block(("flow",), np.array([time.time_ns()]), np.ones(1))), "shape"),
        ({"read": reusing}, "new arrays"),
    ],
)
def test_flawed_sources(changes, advice):
    with pytest.raises(AssertionError, match=advice):
        check_source(flawed(Meter, **changes), seconds=1 if "Only" in advice else 30)


def test_a_source_that_blocks_fails_instead_of_hanging(monkeypatch):
    monkeypatch.setattr(sources, "_GRACE", 0)
    release = threading.Event()
    with pytest.raises(AssertionError, match="within the timeout"):
        check_source(flawed(Meter, read=lambda self, timeout: release.wait()))
    release.set()


def test_a_sound_source_gives_its_readings():
    assert [(tag, value) for tag, _, value in check_source(Meter())] == [("flow", 1.5)] * 3


def test_pace_polls_at_once_and_then_only_when_due():
    pace = Pace(3600)
    assert [pace.wait(0.001) for _ in range(3)] == [True, False, False]
    assert all(map(Pace(0.001).wait, [60] * 3))


class Distance(Detector):
    default_scorer = None

    def fit(self, healthy):
        self.centre = np.concatenate(healthy.runs).mean(axis=0)

    def state(self):
        return {"centre": self.centre}

    def restore(self, state):
        self.centre = state["centre"]

    def score(self, windows):
        blame = np.abs(windows.view - self.centre).mean(axis=1)
        return Scores(blame.mean(axis=1), blame)


def scoring(change):
    return {"score": lambda self, windows: change(Distance.score(self, windows))}


def fitting_in_place(self, healthy):
    Distance.fit(self, healthy)
    healthy.runs[0][:] -= self.centre


def fitting_unseeded(self, healthy):
    self.centre = np.random.default_rng().uniform(0, 1, healthy.runs[0].shape[1])


@pytest.mark.parametrize(
    ("changes", "advice"),
    [
        ({"default_scorer": "mae"}, "default_scorer = None"),
        ({"plan": lambda *given: Shape(8, 2, 1)}, "keep the window"),
        ({"fit": fitting_in_place}, "changed the healthy data"),
        ({"fit": fitting_unseeded}, "healthy.seed"),
        ({"state": lambda self: {"model": np.array([self])}}, "without pickle"),
        ({"restore": lambda self, state: None}, "put it back"),
        ({"rebuild": lambda self, windows: windows.series}, "shape of windows.view"),
        (scoring(lambda s: s.score), "cmkit.Scores"),
        (scoring(lambda s: s._replace(score=-s.score)), "not be negative"),
        (scoring(lambda s: s._replace(score=s.score * np.nan)), "NaN"),
        (scoring(lambda s: s._replace(score=1 / s.score)), "Higher must mean"),
        (scoring(lambda s: s._replace(blame=np.roll(s.blame, 1, axis=1))), "blames signal 2"),
        (scoring(lambda s: s._replace(score=s.score + s.score.max())), "depends on other windows"),
    ],
)
def test_flawed_detectors(changes, advice):
    with pytest.raises(AssertionError, match=advice):
        check_detector(flawed(Distance, **changes))


def test_an_adaptive_detector_may_not_learn_call_by_call():
    class Hasty(Distance, AdaptiveDetector):
        def score_and_learn(self, windows):
            windows = windows._replace(series=np.nan_to_num(windows.series))
            scores, expected = self.score(windows), np.tile(self.centre, (windows.size, 1))
            self.centre = windows.series[-1]
            return scores, expected

    with pytest.raises(AssertionError, match="split between calls"):
        check_detector(Hasty())


class Worst(Scorer):
    def score(self, windows, rebuilt):
        blame = np.abs(windows.view - rebuilt).max(axis=1)
        return Scores(blame.max(axis=1), blame)


def test_sound_detectors_and_scorers_pass_and_a_flawed_scorer_fails():
    check_detector(Distance())
    check_scorer(Worst())
    with pytest.raises(AssertionError, match="blame has shape"):
        check_scorer(flawed(Worst, score=lambda self, w, r: Scores(np.ones(w.size), np.ones(3))))
    with pytest.raises(AssertionError, match="not its class"):
        check_scorer(Worst)


class Pager(Sink):
    def __init__(self):
        super().__init__()
        self.ids = []

    def send(self, event):
        self.ids.append(event.id)


def refusing_repeats(self, event):
    if event.id in self.ids:
        raise KeyError(event.id)
    Pager.send(self, event)


@pytest.mark.parametrize(
    ("send", "advice"),
    [
        (lambda self, event: event.episode.kind, "None as its episode"),
        (lambda self, event: event.message.encode("ascii"), "any text"),
        (refusing_repeats, "second time"),
    ],
)
def test_flawed_sinks(send, advice):
    with pytest.raises(AssertionError, match=advice):
        check_sink(flawed(Pager, send=send))


def test_a_sink_must_deliver():
    pager = Pager()
    events = check_sink(pager, lambda: pager.ids)
    assert len(pager.ids) == len(events) + 1
    with pytest.raises(AssertionError, match="did not arrive"):
        check_sink(Pager(), list, seconds=1)
