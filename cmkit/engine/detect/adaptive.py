"""Scoring with `adapt`: the detector learns each row after scoring it."""

from copy import deepcopy
from dataclasses import replace

from cmkit.contracts.detector import AdaptiveDetector, Scores, Windows
from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Snapshot
from cmkit.engine.detect.scorer import RecentRows, WindowScorer
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Flags


class AdaptiveScorer(WindowScorer):
    def __init__(
        self, model: Model, spec: AssetSpec, recent: RecentRows, previous: WindowScorer | None
    ) -> None:
        # The caller's model stays as it is, and teaching a mode forgets nothing.
        current = previous.model if previous and previous.model.id == model.id else model
        model = replace(model, fitted=deepcopy(current.fitted))
        super().__init__(model, spec, recent)
        assert model.fitted and isinstance(model.fitted.detector, AdaptiveDetector)
        self._detector = model.fitted.detector

    def snapshot(self) -> Snapshot:
        return dict(self._detector.state())

    def restore(self, saved: Snapshot) -> None:
        self._detector.restore(saved)

    def _score(self, windows: Windows, left_out: Flags | None) -> tuple[Scores, Floats | None]:
        scores, expected = self._detector.score_and_learn(windows)
        return self._bounded(scores), expected
