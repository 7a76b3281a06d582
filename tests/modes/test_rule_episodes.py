"""Episodes of a new state or rhythm, through the daemon and a person's verdict."""

import numpy as np

from support.common import cmkit
from support.daemon import Box
from support.pipeline import frame
from support.pump import run
from support.shapes import compressor, rhythm

CONFIG = """
[sources.file]
type = "csv"
path = "rows.csv"
[assets.air]
source = "file"
period = "1s"
learn = "20min"
"""


def test_a_false_alarm_makes_a_state_and_a_rhythm_normal(tmp_path):
    usual, short = rhythm(1500, 30, 30), rhythm(300, 8, 8)
    on = np.r_[usual, short, usual[:600], short, usual[:600]]
    data = frame(compressor(on).to_numpy(), ("current", "pressure"))
    data["energy"] = data["current"].cumsum()
    data["mode"] = np.where(on, "Auto", "Standby")
    data.iloc[[*range(1300, 1320), *range(2500, 2520)], 3] = "Flush"
    box = Box(tmp_path, CONFIG)

    def watch(rows):
        data[:rows].to_csv(tmp_path / "rows.csv")
        cmkit("run", box.config)
        return [text for (text,) in box.sql("SELECT message FROM fault_history ORDER BY id")]

    state, cycle = watch(2300)
    assert state == "air: mode is Flush, a state never seen in learning"
    assert cycle.startswith("air: current starts every 1")
    for episode in (1, 2):
        run("close", box.config, episode, "--verdict", "false-alarm", "--learn")
    assert watch(None) == [state, cycle]
