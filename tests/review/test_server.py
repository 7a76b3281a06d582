from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit import Block, Candidate, CmkitError
from cmkit.config import Config
from cmkit.review.charts import POINTS, Curve
from cmkit.review.server import serve
from cmkit.store import Batch, Retention
from cmkit.times import SECOND
from support.history import T0, event, feed, rows, sql

ACK = {"action": "acknowledge", "actor": "planner", "episodes": {1: None}}


@contextmanager
def with_password(store):
    health, metrics = (lambda: (False, {"problems": ["plc"]})), (lambda: b"up 1")
    config = Config(http_names=("edge.example",))
    server = serve(store, "127.0.0.1:0", "pässword", health, metrics, lambda: config)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as opened:
        yield opened
    server.stop()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 403),
        ({"Host": "other.example"}, 400),
        ({"Host": "127.0.0.1.other.example"}, 400),
        ({"Host": "["}, 400),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
    ],
)
def test_only_the_page_itself_may_act(client, store, headers, status):
    store.write(Batch(events=[event(1, 0)]))
    assert client.post("act", json=ACK, headers=headers).status_code == status
    assert len(sql(store, "SELECT * FROM fault_actions")) == (status == 200)


def test_a_password_guards_everything_but_the_bare_health(store):
    with with_password(store) as client:
        for path in ("", "faults.csv", "metrics", "chart?asset=a", "static/page.js"):
            assert client.get(path).status_code == 401
            assert client.get(path, auth=("anyone", "pässword")).status_code == 200
        assert client.post("act", json=ACK).status_code == 401
        probe = client.get("healthz")
        assert (probe.status_code, probe.json()) == (503, {"ok": False})
        assert client.get("healthz", auth=("", "pässword")).json() == {"problems": ["plc"]}
        for host, status in (("edge.example:80", 200), ("other.example", 400)):
            assert (
                client.get("", auth=("", "pässword"), headers={"Host": host}).status_code == status
            )
        guesses = [client.get("", auth=("", f"guess {n}")).status_code for n in range(11)]
        assert guesses == [401] * 10 + [429]


def test_a_wrong_password_is_called_wrong_and_repeating_it_locks_nobody_out(store):
    with with_password(store) as client:
        tries = [
            client.get("", auth=("", "old"), headers={"Accept": "text/html"}) for _ in range(20)
        ]
        assert [answer.status_code for answer in tries] == [403] + [401] * 19
        assert all("password is wrong" in answer.text for answer in tries)
        assert client.get("", auth=("", "pässword")).status_code == 200


def test_a_port_in_use_is_named(store, site):
    with pytest.raises(CmkitError, match="cannot serve the page"):
        serve(store, site.url.removeprefix("http://").strip("/"))


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("episode/7", 404),
        (f"episode/{10**30}", 404),
        ("episode/one", 404),
        ("asset?name=nothing", 404),
        ("static/%2e%2e/server.py", 404),
        ("chart?asset=a&start=nan&end=1e99", 400),
        ("chart?asset=a&start=9&end=1", 200),
        ("chart?asset=a&start=-4e9&end=8e9", 200),
        ("faults?since=soon", 400),
        ("faults?skip=-1", 400),
        ("faults?first=0001-01-01", 400),
        ("faults?first=2026-03-02&zone=../Mars", 400),
        ("faults?severity=grave", 400),
        (f"faults?q=%23{10**30}+%25+%00", 200),
        ("act", 405),
    ],
)
def test_odd_requests_get_plain_answers(client, path, status):
    assert client.get(path, headers={"Accept": "text/html"}).status_code == status


def test_bad_actions_are_refused(client, store):
    store.write(Batch(events=[event(1, 0)]))
    assert client.post("act", json=ACK | {"note": "x" * 70_000}).status_code == 413
    assert "your name is empty" in client.post("act", json=ACK | {"actor": " "}).json()["error"]
    assert "action" in client.post("act", json=ACK | {"action": "delete"}).json()["error"]
    assert "verdict" in client.post("act", json=ACK | {"action": "close"}).json()["error"]
    assert not sql(store, "SELECT * FROM fault_actions")


def test_a_star_in_an_assets_name_is_no_pattern(client, store):
    store.write(Batch(events=[event(1, 0, asset="pump*"), event(2, 9)]))
    page = client.get("asset", params={"name": "pump*"}).text
    assert ("episode/1" in page, "episode/2" in page) == (True, False)


def panels(client, **asked):
    chart = client.get("chart", params={"asset": "pump-101", **asked}).json()
    return {panel["name"]: np.array(panel["data"], float) for panel in chart["panels"]}


def test_a_spike_shows_at_every_zoom_and_after_the_raw_data_has_gone(client, store):
    block, at = rows(0, 300_000), 20_000
    values = np.zeros_like(block.values)
    values[at] = 9
    feed(store, 300_000, 1)
    batch = Batch([("pump-101", 0, Block(block.tags, block.times, values))])
    batch.scores = [("pump-101", block.times, values[:, 0], 3.0)]
    store.write(batch)

    def check(seconds):
        spike = T0 / SECOND + at
        found = panels(client, start=spike - seconds, end=spike + min(seconds, 250_000))
        assert (np.nanmax(found["Score"][1]), np.nanmax(found["vibration"][2])) == (9, 9)
        assert all(data.shape[1] < 2 * POINTS for data in found.values())

    for seconds in (5, 5000, 250_000, 10**8):
        check(seconds)
    while store.maintain(Retention(raw="1h"), []):
        pass
    check(250_000)


def test_a_long_view_shows_rows_that_are_not_filed_yet(client, store):
    times = T0 + np.arange(50) * 30 * 86400 * SECOND
    store.write(Batch([("pump-101", 0, Block(("level",), times, np.ones((50, 1))))]))
    assert panels(client, start=times[0] / SECOND, end=times[-1] / SECOND)["level"].shape == (3, 50)


def test_an_old_episode_keeps_its_chart(client, store):
    feed(store, 0, 40_000)
    store.write(Batch(events=[event(1, 1000, 1200)]))
    before = panels(client, episode=1)
    while store.maintain(Retention(raw="1h", scores="1h"), []):
        pass
    after = panels(client, episode=1)
    assert before["vibration"][1].tolist() == list(range(800, 1401))
    for name, data in before.items():
        np.testing.assert_allclose(after[name], data)


@given(st.lists(st.floats(-1e9, 1e9), min_size=50, max_size=300), st.integers(1, 49))
def test_reducing_keeps_the_extremes_and_shows_a_gap(values, cut):
    times = np.arange(len(values)) * SECOND
    curve = Curve.of(times, np.array(values)).reduced(20)
    assert (curve.low.min(), curve.high.max(), len(curve.times)) == (min(values), max(values), 20)
    times[cut:] += 100 * SECOND
    assert np.isnan(Curve.of(times, np.array(values)).reduced().high).sum() == 1


@pytest.mark.parametrize(("runner_up", "warned"), [(0.45, True), (0.7, False)])
def test_a_close_runner_up_is_pointed_out(client, store, runner_up, warned):
    near = [Candidate(mode="inlet", distance=0.4), Candidate(mode="outlet", distance=runner_up)]
    store.write(Batch(events=[event(1, 0, mode="inlet", candidates=near)]))
    assert ("fits almost as well" in client.get("episode/1").text) == warned
