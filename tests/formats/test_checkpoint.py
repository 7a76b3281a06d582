"""An upgrade loses neither learning nor open episodes, whichever stages have changed since."""

from pathlib import Path

from cmkit.daemon.checkpoint import Checkpoint
from support.pipeline import Play, clock, plant


def test_a_format_1_checkpoint_keeps_its_learning_and_its_episodes():
    """Stored after 100 rows, with `current` missing from row 70 and `pressure` high from row 80."""
    saved = Checkpoint.unpacked(Path(__file__).with_name("learning-1.msgpack").read_bytes())
    play = Play(learn=400, signals={"pressure": {"high": 6}})
    play.runner.restore(saved.stages)
    assert play.runner.learner.rows_left == 300
    values = plant(600, seed=1)
    values[100:150, 1] += 5
    play.push(values[100:], clock(600)[100:])
    assert play.log == [("machine", "pressure", 82, 159), ("sensor", "current", 87, 114)]
    assert play.runner.model.about.learned_rows == 400
