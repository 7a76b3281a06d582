from contextlib import contextmanager

import httpx
import pytest

from cmkit import Candidate, CmkitError
from cmkit.config import Config
from cmkit.review.server import serve
from cmkit.store import Batch
from support.history import event, sql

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
        ("chart?asset=a&count=-1", 400),
        ("chart?asset=a&across=b&pin=c&q=%00", 200),
        ("drift?asset=a&across=b", 200),
        ("drift?asset=a&episode=7", 400),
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


@pytest.mark.parametrize(("runner_up", "warned"), [(0.45, True), (0.7, False)])
def test_a_close_runner_up_is_pointed_out(client, store, runner_up, warned):
    near = [Candidate(mode="inlet", distance=0.4), Candidate(mode="outlet", distance=runner_up)]
    store.write(Batch(events=[event(1, 0, mode="inlet", candidates=near)]))
    assert ("fits almost as well" in client.get("episode/1").text) == warned
