"""The scoring stage: the latest rows of the run, and the scorer once there is a model."""

from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.engine.detect.adaptive import AdaptiveScorer
from cmkit.engine.detect.scorer import RecentRows, ScoredWindows, WindowScorer
from cmkit.engine.gate.sensors import Checked
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.reservoir import piece_rows
from cmkit.engine.spec import AssetSpec


class Detection(Checkpointable):
    checkpointed = ("recent",)

    def __init__(self, spec: AssetSpec) -> None:
        self.spec = spec
        self.recent = RecentRows(len(spec.signals))
        self.scorer: WindowScorer | None = None

    def follow(self, model: Model) -> Model:
        """-> the model as it is used, which is a copy if scoring changes it."""
        if model.about.learning.adapt:
            self.scorer = AdaptiveScorer(model, self.spec, self.recent, self.scorer)
        else:
            self.scorer = WindowScorer(model, self.spec, self.recent)
        return self.scorer.model

    def step(self, checked: Checked) -> ScoredWindows | None:
        if self.scorer:
            return self.scorer.step(checked)
        # Rows are kept while learning, so that scoring starts with a full window.
        self.recent.extend(checked, piece_rows(self.spec.period, self.spec.settings.window))
        return None

    def end_run(self) -> None:
        self.recent.restart()

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"scorer": self.scorer and self.scorer.snapshot()}

    def restore(self, saved: Snapshot) -> None:
        super().restore(saved)
        if self.scorer and saved.get("scorer"):
            self.scorer.restore(saved["scorer"])
