"""One asset with signals from several sources."""

import random
import signal
import time

import numpy as np
import pytest

from cmkit import CmkitError
from cmkit.config import load_config
from cmkit.store import Store
from cmkit.times import SECOND
from support.common import wait_for
from support.daemon import Box
from support.pipeline import NAMES, clock, frame, plant
from support.simulated import SIGNALS, Site, config

SECOND_SOURCE = 'sources.other = { type = "wire", switch = "other" }\n'
FAULTS = "SELECT kind, started_at, ended_at, top_signal FROM fault_history ORDER BY id"
SCORES = "SELECT time, round(score, 5) FROM score_history ORDER BY time"


def pump(first, second):
    return f"""
        sources.a = {first}
        sources.b = {second}
        [assets.pump]
        source = "a"
        period = "1s"
        learn = "800s"
        signals = {{ flow = "flow", pressure.source = "b", current.source = "b" }}
    """


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The values, and the box that got them from one file."""
    values = plant(2000)
    values[1100:1200, 0] += 15
    values[1600:1700, 2] += 8
    text = pump('{ type = "csv", path = "all.csv" }', '"simulator"').replace(
        '.source = "b"', " = {}"
    )
    box = Box(tmp_path_factory.mktemp("one"), text)
    frame(values).to_csv(box.folder / "all.csv")
    assert box.start().wait() == 0
    assert [fault[3] for fault in box.sql(FAULTS)] == ["flow", "current"]
    return values, box


def test_two_files_give_what_one_does(recorded, tmp_path):
    values, one = recorded
    box = Box(tmp_path, pump(*(f'{{ type = "csv", path = "{name}.csv" }}' for name in "ab")))
    frame(values)[["flow"]].to_csv(tmp_path / "a.csv")
    frame(values)[["pressure", "current"]].to_csv(tmp_path / "b.csv")
    assert box.start().wait() == 0
    assert (box.sql(FAULTS), box.sql(SCORES)) == (one.sql(FAULTS), one.sql(SCORES))


def test_two_backlogs_lose_and_double_nothing_through_kills(recorded, tmp_path):
    values, one = recorded
    box = Box(tmp_path, pump(*(f'{{ type = "queue", switch = "{name}" }}' for name in "ab")))
    for name in "ab":
        np.savez(tmp_path / f"{name}.npz", times=clock(len(values)), values=values)
    (acked := tmp_path / "a.acked").touch()
    chance = random.Random(1)
    for _ in range(3):
        before = acked.stat().st_size + chance.randrange(40)
        with box:
            wait_for(lambda b=before: acked.stat().st_size > b or box.process.poll() is not None)
            time.sleep(chance.uniform(0, 0.05))
            box.stop(signal.SIGKILL)
    assert box.start().wait() == 0
    assert (box.sql(FAULTS), box.sql(SCORES)) == (one.sql(FAULTS), one.sql(SCORES))
    with Store(tmp_path / "state") as store:
        stored = np.concatenate([block.columns(NAMES) for block in store.samples("pump", 0, 2**62)])
    assert np.isfinite(stored).sum(axis=0).tolist() == [len(values)] * 3


@pytest.mark.parametrize(("down", "tags"), [("other", {"amps"}), ("w", {"temp", "flow"})])
def test_one_sources_outage_leaves_the_other_signals_watched(tmp_path, monkeypatch, down, tags):
    vibration = '{ tag = "vib", source = "other" }' if down == "w" else '"vib"'
    signals = SIGNALS | {"vibration": vibration, "current": '{ tag = "amps", source = "other" }'}
    with Site(tmp_path, monkeypatch, SECOND_SOURCE + config(signals)) as site:
        site.run(340, at_once=5)
        site.mute, reader = tags, site.daemon._groups[down].reader
        reader.error = "cable cut"
        site.run(60, at_once=2)
        assert site.state == "normal"
        assert site.episodes("kind = 'connection'", "asset") == [(down,)]
        site.fault["vib"] = 12
        site.run(30)
        assert site.episodes("kind = 'machine'") == [("machine", "vibration", None)]
        site.mute, reader.error = set(), None
        site.run(60, at_once=2)
        assert site.episodes("ended_at IS NULL") == [("machine", "vibration", None)]


def test_a_reload_of_either_source_loses_no_row(tmp_path, monkeypatch):
    text = SECOND_SOURCE + config(SIGNALS | {"current": '{ tag = "amps", source = "other" }'})
    with Site(tmp_path, monkeypatch, text) as site:
        for switch in ('switch = "other"', 'switch = "w"'):
            site.run(19).reload(text := text.replace(switch, 'switch = "moved"'))
        site.run(20)
        assert np.isfinite(site.stored().values).sum(axis=0).tolist() == [60] * 4
        assert not site.episodes()


def test_a_slow_signal_that_comes_late_serves_every_asset(tmp_path, monkeypatch):
    signals = SIGNALS | {"ambient": '{ tag = "roof", source = "other", hold = "5min" }'}
    text = config(signals, context='["ambient"]')
    second = text[text.index("[assets") :].replace("assets.pump", "assets.fan")
    with Site(tmp_path, monkeypatch, f"{SECOND_SOURCE}{text}\n{second}") as site:
        for minute in range(8):
            site.send("roof", [site.now - 45 * SECOND], [10 + minute % 3])
            site.run(60, at_once=5)
        assert not site.episodes("kind != 'machine'")
        assert "ambient" in site.asset.runner.model.about.columns.watched
        for asset in ("pump", "fan"):
            rows = np.concatenate([b.values for b in site.daemon.store.samples(asset, 0, 2**62)])
            assert np.isfinite(rows).sum(axis=0).tolist() == [480, 480, 480, 8]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ('signals = { a = "a", b.source = "othr" }', r"signals\.b\.source: .*did you mean 'other'"),
        ('signals.b.source = "other"', "none of its signals comes from 'w'"),
        ('history = "past"', r"history: no source is named 'past'"),
        ('signals = { a = "a", b.expr = "a + c" }', r"signals\.b\.expr: no signal is named 'c'"),
    ],
)
def test_a_wrong_name_is_a_config_error(tmp_path, keys, problem):
    sources = SECOND_SOURCE + SECOND_SOURCE.replace("other", "w")
    box = Box(tmp_path, f'{sources}[assets.pump]\nsource = "w"\n{keys}')
    with pytest.raises(CmkitError, match=rf"assets\.pump.*{problem}"):
        load_config(box.config).check()
