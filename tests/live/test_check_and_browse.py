import json
import threading
import time
import tomllib

import pytest

from cmkit import Tag
from cmkit.config import load_config
from cmkit.daemon import probe
from cmkit.errors import CmkitError
from cmkit.testing import check_source
from support.common import cmkit, free_port, wait_for
from support.live import Host
from support.mosquitto import Mosquitto

ODD = 'say "${hi}"\x1b'


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """One device works, one has its clock in 1970."""
    done = threading.Event()

    def publish():
        with broker.client() as client:
            while not done.wait(0.05):
                fields = {"timestamp": time.time(), "vib": 2.5, "amps": None, ODD: 1}
                client.publish("plant/p1", json.dumps(fields))
                client.publish("plant/p2", json.dumps({"timestamp": 12, "vib": 3}))

    with Mosquitto(tmp_path_factory.mktemp("broker")) as broker:
        (thread := threading.Thread(target=publish)).start()
        yield broker
        done.set()
        thread.join()


def config(folder, url, signals=None, more=""):
    text = f'[sources.b]\ntype = "mqtt"\nurl = "{url}"\ntopics = ["plant/#"]\n{more}\n'
    text += f'[assets.pump]\nsource = "b"\n[assets.pump.signals]\n{signals}' if signals else ""
    (folder / "cmkit.toml").write_text(text)
    return folder / "cmkit.toml"


def test_the_mqtt_source_keeps_the_contract(broker):
    host = Host("mqtt", {"url": broker.url, "topics": ["plant/#"]}, ["plant/p1/vib"])
    assert {reading.value for reading in check_source(host.source)} == {2.5}


def test_browsed_lines_can_be_pasted_and_then_pass_the_check(broker, tmp_path):
    lines = cmkit("browse", config(tmp_path, broker.url), "--wait", 1, "--match", "/P1").stdout
    assert 'vib = "plant/p1/vib"  # 2.5' in lines
    assert len(tomllib.loads(lines)) == 2
    shown = cmkit("check", config(tmp_path, broker.url, lines)).stdout
    assert shown.count(" good ") == 2
    assert "\x1b" not in lines + shown
    assert not (tmp_path / "state").exists()


def test_each_kind_of_trouble_is_named(broker, tmp_path):
    signals = """
    fine = { tag = "plant/p1/vib", unit = "mm/s" }
    ranged = { tag = "plant/p1/vib", range = [0, 1] }
    null = "plant/p1/amps"
    typo = "plant/p9/vib"
    old = "plant/p2/vib"
    """
    done = cmkit("check", config(tmp_path, broker.url, signals), "--wait", 1.5, code=1)
    rows = {line.split()[1]: line for line in done.stdout.splitlines() if line.startswith("pump")}
    assert "2.5 mm/s" in rows["fine"]
    words = ["good", "out of range", "bad or absent", "no data", "wrong clock"]
    assert all(word in row for word, row in zip(words, rows.values(), strict=True))
    assert "4 things need attention" in done.stderr


def test_a_test_alarm_passes_the_filters_and_a_dead_sink_fails_the_check(broker, tmp_path):
    sinks = f"""
    [sinks]
    up = {{ type = "mqtt", url = "{broker.url}", assets = ["other"] }}
    down = {{ type = "webhook", url = "http://127.0.0.1:{free_port()}/hunter2" }}
    """
    path = config(tmp_path, broker.url, 'vib = "plant/p1/vib"', sinks)
    with broker.listen("cmkit/#") as messages:
        cmkit("check", path)
        shown = cmkit("check", path, "--test-alarm", code=1).stdout
        (message,) = wait_for(lambda: messages)
    assert json.loads(message.payload)["type"] == "test"
    assert "sink up: test alarm sent" in shown
    assert "Connection refused" in shown
    assert "hunter2" not in shown


def test_an_unreachable_source_fails_unless_offline(tmp_path):
    path = config(tmp_path, f"mqtt://127.0.0.1:{free_port()}", 'vib = "plant/p1/vib"')
    assert "source b: cannot connect" in cmkit("check", path, code=1).stdout
    assert "cannot connect" in cmkit("browse", path, code=1).stderr
    assert "is valid" in cmkit("check", path, "--offline").stdout


def test_a_file_is_checked_and_browsed_too(tmp_path):
    rows = "".join(f"2024-01-01 00:00:{second:02},{second},7\n" for second in range(30))
    (tmp_path / "pump.csv").write_text(f"time,Flow Rate,b\n{rows}")
    path = tmp_path / "cmkit.toml"
    path.write_text('sources.f = { type = "csv", path = "pump.csv" }\nassets.p.source = "f"')
    assert cmkit("check", path).stdout.count(" good ") == 2
    assert 'flow_rate = "Flow Rate"' in cmkit("browse", path).stdout


def test_a_plugin_that_hangs_is_left_behind(tmp_path, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(probe, "HUNG_SECONDS", 0.1)
    monkeypatch.setattr("cmkit_plugins.mqtt.source.MqttSource.open", lambda self: release.wait())
    with pytest.raises(CmkitError, match="does not answer"):
        probe.look_at(load_config(config(tmp_path, f"mqtt://127.0.0.1:{free_port()}")), "b", 0)
    release.set()


def test_suggested_names_are_short_and_distinct():
    tags = [Tag("a/p1/Vib"), Tag("a/p2/vib"), Tag("x", "Pump/Flow Rate"), Tag("温度"), Tag("vib")]
    assert list(probe.signal_names(tags)) == ["vib", "p2_vib", "flow_rate", "signal-4", "signal-5"]
