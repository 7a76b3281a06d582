"""Each action on the page reaches a webhook, an MQTT broker and a central database."""

import json
import sqlite3
from contextlib import closing

import httpx

from support.common import free_port, wait_for
from support.daemon import Box
from support.history import at
from support.mosquitto import Mosquitto
from support.receivers import Web, serving

CONFIG = """
http = "127.0.0.1:{port}"
sources.file = {{ type = "csv", path = "tank.csv", follow = true }}
assets.tank = {{ source = "file", period = "1s", signals.level = {{ warn_high = 50, high = 90 }} }}
sinks.hook = {{ type = "webhook", url = "http://{web}/" }}
sinks.pager = {{ type = "mqtt", url = "{broker}", topic = "pager", severity = "danger" }}
sinks.scada = {{ type = "mqtt", url = "{broker}", topic = "scada" }}
sinks.office = {{ type = "sql", url = "sqlite:///office.db" }}
"""
REVIEW = "state, severity, acknowledged_by, verdict, fault_name, work_order, note, escalated_at"


def test_each_action_and_an_escalation_reach_every_sink(tmp_path):
    port, seconds = free_port(), iter(range(1000))

    def fill(level):
        with (box.folder / "tank.csv").open("a") as file:
            file.writelines(f"{at(next(seconds)).isoformat()},{level + n % 3}\n" for n in range(40))

    def office(query):
        with closing(sqlite3.connect(box.folder / "office.db", timeout=30)) as db:
            return db.execute(query).fetchall()

    def on(topic):
        sent = [json.loads(m.payload) for m in messages if m.topic == f"{topic}/tank"]
        return [event for event in sent if event["asset"] == "tank"]

    def arrives(kind):
        """-> the event, once all three sinks have it."""
        expected.append(kind)
        posted = wait_for(lambda: (web.received[len(expected) - 1 :] or [[None]])[0][-1])
        wait_for(lambda: len(on("scada")) >= len(expected))
        assert (posted["type"], on("scada")[len(expected) - 1]) == (kind, posted)
        query = f"SELECT {REVIEW} FROM fault_history"
        wait_for(lambda: office("SELECT name FROM sqlite_master WHERE name = 'fault_history'"))
        wait_for(lambda: office(query) == box.sql(query))
        return posted

    def do(action, kind, **fields):
        asked = {"action": action, "actor": "planner", "episodes": {1: None}, "asset": "tank"}
        client.post("act", json=asked | fields).raise_for_status()
        return arrives(kind)["review"]

    with (
        Mosquitto(tmp_path) as broker,
        broker.listen("#") as messages,
        serving(Web) as web,
        httpx.Client(base_url=f"http://127.0.0.1:{port}/", trust_env=False, timeout=60) as client,
    ):
        box = Box(tmp_path / "box", CONFIG.format(port=port, web=web.address, broker=broker.url))
        (box.folder / "tank.csv").write_text("time,level\n")
        expected = []
        fill(60)
        with box:
            assert arrives("raised")["episode"]["severity"] == "warning"
            assert do("acknowledge", "acknowledged", note="seen")["acknowledged_by"] == "planner"
            assert do("note", "noted", note="valve sticks")["note"] == "valve sticks"
            assert do("shelve", "shelved", until="2h")["shelved_until"]
            assert not do("unshelve", "unshelved")["shelved_until"]
            do("out", "out-of-service", note="cleaning")
            do("in", "in-service")
            assert "still in alarm" in arrives("in-service")["message"]
            assert do("close", "closed", verdict="false-alarm", work_order="WO-1")["work_order"]
            assert do("name", "named", fault_name="overfill")["fault_name"] == "overfill"
            do("shelve", "shelved", until="2h")
            fill(95)
            assert not arrives("escalated")["review"]["verdict"]
            assert office("SELECT state, severity FROM fault_history") == [
                ("unacknowledged", "danger")
            ]
            fill(10)
            assert arrives("cleared")["episode"]["end_reason"] == "recovered"
            wait_for(lambda: len([event for event in on("pager") if event["episode"]]) == 2)
            assert box.stop() == 0
        assert [e["type"] for e in on("pager") if e["episode"]] == ["escalated", "cleared"]
    actions = "SELECT id, action, actor, message FROM fault_actions ORDER BY time"
    assert office(actions) == box.sql(actions) and len(office(actions)) == 10
