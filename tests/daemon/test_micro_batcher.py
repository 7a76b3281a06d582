"""With many assets, rows wait for one that could decide an alarm."""

import numpy as np
import pytest

import cmkit
from cmkit import Receipt
from cmkit.daemon import micro_batcher
from cmkit.daemon.micro_batcher import MicroBatcher
from cmkit.daemon.source_group import MANY_ASSETS
from cmkit.engine.runner import Runner
from cmkit.engine.spec import AssetSpec, resolve
from cmkit.settings.asset import Settings
from support.daemon import Box
from support.pipeline import clock, frame, plant


def share(name, time):
    return name, np.array([time]), np.array([[float(time)]])


def test_a_receipt_waits_for_every_row_that_came_before_it():
    rows, first, second = MicroBatcher(lambda name: 3), Receipt(list), Receipt(dict)
    assert rows.release_due([share("a", 1)], [first], hurry=False) == ([], [])
    assert rows.release_due([share("a", 2), share("b", 1)], [second], hurry=False) == ([], [])
    ((name, times, values),), receipts = rows.release_due([share("a", 3)], [], hurry=False)
    assert (name, times.tolist(), values.tolist()) == ("a", [1, 2, 3], [[1], [2], [3]])
    assert receipts == [first]
    ((name, _, _),), receipts = rows.release_due([], [], hurry=True)
    assert (name, receipts) == ("b", [second])


def test_rows_do_not_wait_for_an_asset_that_has_gone_silent(monkeypatch):
    rows = MicroBatcher(lambda name: 3)
    assert rows.release_due([share("a", 1)], [], hurry=False) == ([], [])
    monkeypatch.setattr(micro_batcher, "LONGEST_WAIT", 0)
    assert len(rows.release_due([], [], hurry=False)[0]) == 1


@pytest.mark.parametrize(
    "keys", [{}, {"on_delay": 0}, {"on_delay": "6s"}, {"signals": {"flow": {"high": 105}}}], ids=str
)
def test_no_alarm_is_decided_by_a_row_that_could_wait(keys):
    model, values = cmkit.train(frame(plant(1500))), plant(2000, seed=1)
    for start in range(200, 2000, 301):
        values[start : start + 40, 0] += 15
    runner = Runner(AssetSpec("pump", model.signals, resolve(Settings(**keys), model)), model)
    raised = waited = 0
    for time, row in zip(clock(len(values)), values, strict=True):
        waits = time < runner.decisive_time
        changes = runner.push(time[None], row[None]).changes
        raises = any(change.type == "raised" for change in changes)
        assert not (waits and raises)
        raised, waited = raised + raises, waited + waits
    assert raised >= 6 and (waited > 1500 or keys == {"on_delay": 0})


def test_many_assets_raise_their_alarms_and_lose_nothing_at_a_stop(tmp_path):
    assets = "".join(
        f'assets.p{n} = {{ source = "w", period = "200ms", signals.s{n}.high = 50 }}\n'
        for n in range(MANY_ASSETS)
    )
    with Box(tmp_path, f'sources.w = {{ type = "wire", switch = "w" }}\n{assets}') as box:
        box.until("SELECT 1 FROM asset_status WHERE state = 'learning'")
        (tmp_path / "s7.high").touch()
        assert box.until("SELECT asset, kind FROM fault_history") == [("p7", "machine")]
        assert box.stop() == 0
    assert box.sql("SELECT count(DISTINCT last_data_at), count(*) FROM asset_status") == [(1, 100)]
