import json
import random
import resource
import signal
import time

import numpy as np
import pytest

import cmkit as api
from support.common import cmkit, wait_for
from support.daemon import Box
from support.pipeline import clock, frame, plant

QUEUED = """
box = "test"
sources.q = { type = "queue", switch = "q" }
sinks.out = { type = "lines", switch = "events" }

[assets.pump]
source = "q"
period = "1s"
learn = "1500s"
signals = { flow = "flow", pressure = { high = 6 }, current = "current" }
"""
LIVE = """
sources.w = { type = "wire", switch = "w" }
sinks.out = { type = "lines", switch = "events" }
assets.pump = { source = "w", period = "50ms", signals.flow.high = 50 }
"""
FAULTS = "SELECT id, kind, started_at, ended_at, top_signal, message FROM fault_history ORDER BY id"
SCORES = "SELECT time, score FROM score_history ORDER BY time"


def recording(rows=6000):
    values = plant(rows)
    values[600:640, 1] += 5
    for start in range(1900, rows, 900):
        values[start : start + 150, 0] += 15
        values[start + 450 : start + 550, 2] = np.nan
    return values


def queued(folder):
    box, values = Box(folder, QUEUED), recording()
    np.savez(folder / "q.npz", times=clock(len(values)), values=values)
    return box


def same_scores(box, other):
    (times, scores), (other_times, other_scores) = (
        zip(*one.sql(SCORES), strict=True) for one in (box, other)
    )
    return times == other_times and scores == pytest.approx(other_scores, rel=1e-6)


def test_kill_9_at_many_random_points_changes_nothing(tmp_path):
    unbroken, broken = queued(tmp_path / "unbroken"), queued(tmp_path / "broken")
    assert unbroken.start().wait() == 0
    acked, chance, kills = broken.folder / "q.acked", random.Random(4), 0
    acked.touch()
    while True:
        before = acked.stat().st_size + chance.randrange(80)
        with broken:
            wait_for(lambda b=before: acked.stat().st_size > b or broken.process.poll() is not None)
            time.sleep(chance.uniform(0, 0.05))
            if broken.stop(signal.SIGKILL) == 0:
                break
        kills += 1
    assert kills >= 8
    assert len(unbroken.sql(FAULTS)) >= 8
    assert broken.sql(FAULTS) == unbroken.sql(FAULTS)
    assert same_scores(broken, unbroken)
    first_deliveries = list(dict.fromkeys(event["id"] for event in broken.events()))
    assert first_deliveries == [event["id"] for event in unbroken.events()]


def test_a_file_run_again_adds_only_its_new_rows_and_equals_a_scan(tmp_path):
    config = """
    sources.file = { type = "csv", path = "pump.csv" }
    assets.pump = { source = "file", learn = "1500s" }
    """
    whole, grown = Box(tmp_path / "whole", config), Box(tmp_path / "grown", config)
    data = frame(recording())
    data.to_csv(whole.folder / "pump.csv")
    cmkit("run", whole.config)
    for rows in (700, 1950, 1950, 6000):
        data[:rows].to_csv(grown.folder / "pump.csv")
        cmkit("run", grown.config)
        if rows == 1950:
            assert grown.sql("SELECT id, ended_at FROM fault_history") == [(1, None)]
    assert grown.sql(FAULTS) == whole.sql(FAULTS)
    assert same_scores(grown, whole)
    scanned = api.scan(data, 1500, name="pump")
    assert [row[-1] for row in whole.sql(FAULTS)] == [e.message for e in scanned.episodes]
    assert [row[1] for row in whole.sql(SCORES)] == pytest.approx(scanned.verdicts.score, rel=1e-5)


FILE = """
sources.file = { type = "csv", path = "pump.csv" }
[assets.pump]
source = "file"
learn = "1500s"
"""


@pytest.mark.parametrize("change", ["signals", "damaged model"])
def test_learning_anew_doubles_nothing_and_leaves_a_fault_open(tmp_path, change):
    box, values = Box(tmp_path, FILE), plant(3500)
    values[2000:2200, 0] += 15
    values[2900:3200, 0] += 15
    frame(values[:3000]).to_csv(tmp_path / "pump.csv")
    cmkit("run", box.config)
    faults, scores = box.sql(FAULTS), box.sql(SCORES)
    assert box.sql("SELECT state FROM coverage WHERE ended_at IS NULL") == [("no-data",)]
    if change == "signals":
        box.write(FILE + 'signals = { flow = "flow", current = "current" }')
    else:
        (model,) = tmp_path.glob("state/models/*")
        model.write_bytes(model.read_bytes()[:999])
    frame(values).to_csv(tmp_path / "pump.csv")
    cmkit("run", box.config)
    first, second = box.sql(FAULTS)
    assert first == faults[0] and second[:3] == faults[1][:3]
    assert second[3] > "2023-11-14T23:06:40"
    assert box.sql(SCORES)[: len(scores)] == scores


def test_data_with_too_many_gaps_for_the_model_is_said_to_be_unwatched(tmp_path):
    windowed = f'window = 20\ndetector = {{ type = "moody", switch = "{tmp_path}/d" }}'
    box, rows = Box(tmp_path, FILE + windowed), np.arange(2500)
    frame(plant(2500))[(rows < 1500) | (rows % 20 < 10)].to_csv(tmp_path / "pump.csv")
    assert "too many gaps" in cmkit("run", box.config, code=1).stderr
    assert box.sql("SELECT kind, ended_at FROM fault_history") == [("sensor", None)]


def test_a_sink_that_was_out_gets_everything_in_order_and_delays_no_other(tmp_path):
    box = queued(tmp_path)
    box.write('sinks.other = { type = "lines", switch = "other" }' + QUEUED)
    (tmp_path / "events.hang").touch()
    with box:
        wait_for(lambda: len(box.events("other")) >= 6)
        assert box.stop() == 0
    assert not box.events()
    (tmp_path / "events.hang").rename(tmp_path / "events.throw")
    with box:
        wait_for(lambda: "events was told to throw" in box.log)
        (tmp_path / "events.throw").unlink()
        assert box.wait() == 0
    assert box.events() == box.events("other")


def status(box, code):
    return json.loads(cmkit("status", box.config, "--json", code=code).stdout)


def test_alarms_go_out_while_the_database_is_locked_and_are_stored_once_after(tmp_path):
    with Box(tmp_path, LIVE) as box:
        box.until("SELECT 1 FROM asset_status WHERE state = 'learning'")
        with box.connect() as db:
            db.execute("BEGIN IMMEDIATE")
            (tmp_path / "flow.high").touch()
            wait_for(box.events)
            assert "alarms still go out" in box.log
            assert db.execute("SELECT count(*) FROM fault_history").fetchone() == (0,)
        (tmp_path / "flow.high").unlink()
        assert box.until("SELECT id FROM fault_history WHERE ended_at IS NOT NULL") == [(1,)]
        wait_for(lambda: len(box.events()) > 1)
        assert [event["type"] for event in box.events()] == ["raised", "cleared"]
        box.until("SELECT 1 FROM asset_status WHERE state = 'learning'")
        assert status(box, 0)["problems"] == []


def test_alarms_go_out_while_the_disk_is_full_and_writing_resumes_unaided(tmp_path):
    with Box(tmp_path, LIVE) as box:
        box.until("SELECT 1 FROM asset_status WHERE state = 'learning'")
        # No file may grow past this size: the log and the sink's file stay below it.
        resource.prlimit(box.process.pid, resource.RLIMIT_FSIZE, (8000, resource.RLIM_INFINITY))
        wait_for(lambda: "alarms still go out" in box.log)
        (tmp_path / "flow.high").touch()
        wait_for(box.events)
        resource.prlimit(box.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert box.until("SELECT id, top_signal FROM fault_history") == [(1, "flow")]
        assert box.stop() == 0
    assert len(box.events()) == 1


def test_a_second_daemon_is_refused_and_a_backup_runs_beside_the_first(tmp_path):
    (tmp_path / "flow.high").touch()
    with Box(tmp_path, LIVE) as box:
        box.until("SELECT 1 FROM fault_history")
        assert "already running" in cmkit("run", box.config, code=1).stderr
        copy = Box(tmp_path / "copy", LIVE)
        cmkit("backup", box.config, copy.folder / "state")
        assert copy.sql(FAULTS) == box.sql(FAULTS)
        assert box.stop() == 0
    assert status(box, 1)["status"] == "not running"
