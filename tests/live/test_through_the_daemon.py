"""`cmkit run` against real brokers and servers."""

import json
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Pump
from support.common import cmkit, free_port, wait_for
from support.daemon import Box
from support.live import listening
from support.mosquitto import Mosquitto
from support.opcua import NodeOpcua, tag

EXAMPLES = Path(__file__).parents[2] / "examples"
START = 1_700_000_000
MACHINE_FAULTS = "SELECT top_signal FROM fault_history WHERE kind = 'machine'"


def mqtt_box(folder, broker, protocol="5"):
    signals = ", ".join(f'{name} = "plant/p/{name}"' for name in SIGNALS)
    config = f"""
    sources.b = {{ type = "mqtt", url = "{broker.url}", topics = ["#"], protocol = "{protocol}" }}
    assets.pump = {{ source = "b", period = "1s", learn = "20min", signals = {{ {signals} }} }}
    """
    return Box(folder, config)


def pump_messages():
    pump = Pump(0)
    parts = pump.run(2000), pump.run(200, faults=PRESETS["cavitation"]), pump.run(800)
    rows = [dict(zip(SIGNALS, row, strict=True)) for part in parts for row in part.tolist()]
    return [("plant/p", {"timestamp": START + i, **row}) for i, row in enumerate(rows)]


def results(box, second):
    """The scores and faults, once the given second is judged."""
    time_text = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START + second))
    box.until(f"SELECT 1 FROM score_history WHERE time >= '{time_text}'")
    faults = "SELECT kind, started_at, ended_at FROM fault_history WHERE kind != 'connection'"
    return box.sql("SELECT time, round(score, 6) FROM score_history ORDER BY time"), box.sql(faults)


def sessions(box):
    return box.log.count(" session\n")


def test_kill_9_and_a_broker_restart_lose_and_double_nothing(tmp_path):
    messages, chance = pump_messages(), random.Random(0)
    with Mosquitto(tmp_path) as broker, mqtt_box(tmp_path / "unbroken", broker) as box:
        wait_for(lambda: sessions(box))
        broker.publish(messages)
        expected = results(box, 2999)
    assert [kind for kind, *_ in expected[1]] == ["machine"]

    with Mosquitto(tmp_path, "persistence true") as broker, mqtt_box(tmp_path / "b", broker) as box:
        for first in range(0, 3000, 750):
            wait_for(lambda first=first: sessions(box) > first // 750)
            broker.publish(messages[first : first + 700])
            time.sleep(chance.uniform(0, 0.3))
            box.stop(signal.SIGKILL)
            broker.publish(messages[first + 700 : first + 750])
            if first == 750:
                broker.restart()
            box.start()
        assert results(box, 2999) == expected


def test_wrong_clocks_and_junk_neither_stall_it_nor_raise_a_machine_fault(tmp_path):
    messages = pump_messages()[:1900]
    for at, stamp in (0, 12), (1500, 4_070_908_800):
        messages.insert(at, ("plant/p", dict.fromkeys(SIGNALS, 666) | {"timestamp": stamp}))
    messages[1600:1600] = [("plant/p", b"\xff")] * 200
    with Mosquitto(tmp_path) as broker, mqtt_box(tmp_path / "box", broker, "3.1.1") as box:
        wait_for(lambda: sessions(box))
        broker.publish(messages)
        scores, faults = results(box, 1899)
        assert (len(scores) > 600, faults) == (True, [])
        box.stop()
    status = json.loads(cmkit("status", box.config, "--json", code=1).stdout)
    assert status["sources"]["b"]["rejected"]["unreadable"] == 200
    assert "clock" in box.log
    assert len(box.log.splitlines()) < 20


def test_a_server_restart_is_one_connection_episode_for_40_assets_and_heals(tmp_path):
    names = [f"v{i}" for i in range(40)]

    def fill_and_wait_for_data():
        now = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - 1))
        server.add(*names, counting=True)
        server.call("count", every=100, random=True)
        box.until(f"SELECT min(coalesce(last_data_at, '')) t FROM asset_status HAVING t > '{now}'")

    with NodeOpcua(tmp_path) as server:
        config = f'sources.plc = {{ type = "opcua", url = "{server.url}", security = "none" }}\n'
        for name in names:
            own = f'source = "plc", period = "100ms", signals.x = "{tag(name)}"'
            config += f"assets.{name} = {{ {own} }}\n"
        with Box(tmp_path / "box", config) as box:
            fill_and_wait_for_data()
            server.stop()
            box.until("SELECT 1 FROM fault_history WHERE ended_at IS NULL")
            server.start()
            fill_and_wait_for_data()
            ended = box.until("SELECT asset, kind FROM fault_history WHERE ended_at IS NOT NULL")
            assert ended == box.sql("SELECT asset, kind FROM fault_history")
            assert ended == [("plc", "connection")]
            assert server.call("usage") == {"sessions": 1, "items": 40}


def example(name, folder, usual_port, port):
    shutil.copytree(EXAMPLES / name, folder, ignore=shutil.ignore_patterns("state"))
    return Box(folder, (folder / "cmkit.toml").read_text().replace(usual_port, str(port)))


@contextmanager
def running(script, *arguments):
    with subprocess.Popen([sys.executable, script, *map(str, arguments)]) as process:
        try:
            yield
        finally:
            process.kill()


def test_the_mqtt_example_finds_the_cavitation(tmp_path):
    with Mosquitto(tmp_path) as broker, broker.listen("cmkit/alarms/#") as alarms:
        box = example("mqtt", tmp_path / "example", "1883", broker.port)
        with box:
            wait_for(lambda: sessions(box))
            with running(box.folder / "publish.py", "--port", broker.port, "--skip", 280):
                assert box.until(MACHINE_FAULTS) == [("vibration",)]
                wait_for(lambda: any(b"vibration" in alarm.payload for alarm in alarms))


def test_the_opcua_example_learns_from_history_and_finds_the_cavitation(tmp_path):
    box = example("opcua", tmp_path / "example", "4840", port := free_port())
    with running(box.folder / "serve.py", "--port", port, "--healthy", -30):
        wait_for(lambda: listening(port))
        assert "m3/h" in cmkit("check", box.config).stdout
        with box:
            assert box.until(MACHINE_FAULTS) == [("vibration",)]
