"""An edit of the config keeps all that is still valid, and never clears or learns a fault."""

import pytest

from support.simulated import SIGNALS, config

NO_LIMIT = SIGNALS | {"vibration": '"vib"'}
EDITS = {
    "reordered": config(dict(reversed(NO_LIMIT.items()))),
    "renamed": config({"velocity": '"vib"', "temperature": '"temp"', "flow": '"flow"'}),
    "names traded": config({"flow": '"vib"', "temperature": '"temp"', "vibration": '"flow"'}),
    "added": config(NO_LIMIT | {"amps": '"amps"'}),
    "removed": config({"vibration": '"vib"', "temperature": '"temp"'}),
    "period": config(NO_LIMIT, period='"2s"'),
    "model lost": config(NO_LIMIT),
    "checkpoint damaged": config(NO_LIMIT),
}


def edit(site, change):
    site.stop()
    site.write(EDITS[change])
    if change == "model lost":
        for model in site.folder.glob("state/models/*"):
            model.unlink()
    if change == "checkpoint damaged":
        site.sql("UPDATE checkpoints SET state = substr(state, 1, 200)")
    site.start()


@pytest.mark.parametrize("change", EDITS)
def test_a_standing_fault_stays_one_episode_and_is_not_learned(site, change):
    site.write(config(NO_LIMIT))
    with site:
        site.learn().fault["vib"] = 12
        site.run(30, at_once=5)
        edit(site, change)
        site.run(400, at_once=20)
        assert site.episodes("kind = 'machine'", "end_reason") == [(None,)]
        assert site.state == "alarm"
        site.fault = {}
        site.run(300, at_once=20).fault["vib"] = 12
        site.run(30, at_once=5)
        name = {"renamed": "velocity", "names traded": "flow"}.get(change, "vibration")
        assert site.episodes("top_signal != 'amps'") == [
            ("machine", name, "recovered"),
            ("machine", name, None),
        ]


@pytest.mark.parametrize("change", EDITS)
def test_learning_goes_on_where_it_was(site, change):
    site.write(config(NO_LIMIT))
    with site:
        site.run(270, at_once=30)
        edit(site, change)
        assert site.run(4).asset.status().progress == pytest.approx(0.9, abs=0.03)
        assert site.asset.position == 274


def test_a_standing_fault_is_not_learned_from_rows_that_a_step_back_dated_before_it(site):
    site.write(config(NO_LIMIT, learn='"1h"'))
    with site:
        site.dated = False
        site.run(400, at_once=20).fault["flow"] = 0.5
        site.write(config(NO_LIMIT | {"flow": '{ tag = "flow", low = 5 }'}, learn='"1h"'))
        site.daemon.reload()
        site.run(20).box_skew = -3600
        site.run(420, at_once=5).reload(config(NO_LIMIT, learn='"1h"', period='"2s"'))
        assert site.asset.runner.training_set().rows == pytest.approx(100, abs=5)


def test_an_added_signal_is_said_to_be_unwatched_until_it_is_learned(site):
    with site:
        site.learn().reload(config(SIGNALS | {"amps": '"amps"'}))
        ((message,),) = site.run(30, at_once=5).episodes(columns="message")
        assert message.startswith("pump: amps") and "not watched" in message
        site.run(700, at_once=20).fault["amps"] = 60
        assert site.run(30, at_once=5).episodes() == [
            ("sensor", "amps", "recovered"),
            ("machine", "amps", None),
        ]


def test_a_renamed_signal_keeps_its_samples_and_its_sensor_episode(site):
    with site:
        site.learn().mute = {"temp"}
        site.run(40, at_once=5)
        site.reload(config({"vibration": '"vib"', "heat": '"temp"', "flow": '"flow"'}))
        assert site.run(20, at_once=5).episodes() == [("sensor", "heat", None)]
        assert {block.tags[1] for block in site.daemon.store.samples("pump", 0, 2**62)} == {"heat"}
        site.mute = set()
        assert site.run(40, at_once=5).episodes() == [("sensor", "heat", "recovered")]


@pytest.mark.parametrize(
    "after",
    [
        config({"temperature": '"temp"', "flow": '"flow"'}),
        config().replace("assets.pump", "assets.other"),
        config(NO_LIMIT),
    ],
    ids=["signal", "asset", "limit"],
)
def test_an_episode_whose_subject_leaves_the_config_ends_as_removed(site, after):
    with site:
        site.fault["vib"] = 12
        site.run(10).reload(after)
        assert site.run(20).episodes("asset = 'pump'") == [("machine", "vibration", "removed")]
        cleared = [event for event in site.delivered() if event["type"] == "cleared"]
        assert [event["episode"]["end_reason"] for event in cleared] == ["removed"]
