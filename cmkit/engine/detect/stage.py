"""The scoring stage: the latest rows of the run, and the scorer once there is a model."""

from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.engine.detect.recent import RecentRows
from cmkit.engine.detect.scorer import ScoredWindows, WindowScorer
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
        before, self.scorer = self.scorer, WindowScorer(model, self.spec, self.recent)
        rows = self.scorer.rows
        if before and before.model.id == model.id:  # teaching a mode forgets nothing
            rows.restore(before.rows.snapshot())
        elif (
            before
            and before.model.id == model.about.parent
            and before.modelled == self.scorer.modelled
        ):
            rows.take_over(before.rows)
        return self.scorer.model

    def step(self, checked: Checked, idle: float) -> ScoredWindows | None:
        if self.scorer:
            return self.scorer.step(checked, idle)
        # Rows are kept while learning, so that scoring starts with a full window.
        self.recent.extend(checked, piece_rows(self.spec.period, self.spec.settings.window))
        return None

    def end_run(self) -> None:
        self.recent.restart()

    def snapshot(self) -> Snapshot:
        if not self.scorer:
            return super().snapshot()
        return super().snapshot() | {
            "scorer": self.scorer.rows.snapshot(),
            "model": self.scorer.model.id,
        }

    def restore(self, saved: Snapshot) -> None:
        super().restore(saved)
        scorer = self.scorer
        if scorer and saved.get("scorer") and saved.get("model") in (None, scorer.model.id):
            scorer.rows.restore(saved["scorer"])
