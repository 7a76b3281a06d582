import gzip
import json
import struct
import subprocess
import time
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit import SourceContext
from cmkit_plugins.mqtt import sparkplug
from cmkit_plugins.mqtt.sparkplug_wire import Payload, value_of
from support.common import wait_for
from support.live import Host, node
from support.mosquitto import Mosquitto

NODE, DEVICE = "spBv1.0/g/n", "spBv1.0/g/n/d"
VIB, RUN = f"{DEVICE}/motor/vib", f"{DEVICE}/run"
START = 1_700_000_000_000


def encode(metrics=(), **fields):
    return Payload(metrics=metrics, **fields).SerializeToString()


def births(session=0, vib=1, run=2):
    node_metrics = [{"name": b"bdSeq", "datatype": 4, "long_value": session}]
    metrics = [
        {"name": b"motor/vib", "alias": vib, "datatype": 10, "double_value": 0},
        {"name": b"run", "alias": run, "datatype": 11, "boolean_value": True},
    ]
    return [
        ("spBv1.0/g/NBIRTH/n", encode(node_metrics, seq=254, timestamp=START)),
        ("spBv1.0/g/DBIRTH/n/d", encode(metrics, seq=255, timestamp=START)),
    ]


def data(seconds, alias=1, first_seq=None, **flags):
    """The vibration, equal to its second. By default the sequence number is the second too."""
    seq = seconds[0] if first_seq is None else first_seq
    metric = {"alias": alias, **flags}
    return [
        (
            "spBv1.0/g/DDATA/n/d",
            encode([metric | {"double_value": s, "timestamp": START + s * 1000}], seq=seq + i),
        )
        for i, s in enumerate(seconds)
    ]


def death(session):
    return [("spBv1.0/g/NDEATH/n", encode([{"name": b"bdSeq", "long_value": session}]))]


def play(messages):
    """Returns the seconds at which each tag has a value, and the context."""
    context = SourceContext(tags={VIB: 1.0, RUN: 1.0}, assets=[(VIB, RUN)])
    session = sparkplug.Sparkplug(context, None)
    seen = {VIB: [], RUN: []}
    for message in messages:
        session.add(*message)
        for block in session.flush():
            for tag, column in zip(block.tags, block.values.T, strict=True):
                seen[tag] += (block.times[column == column] // 10**9 - START // 1000).tolist()
    return seen, context


def test_birth_values_are_held_and_end_with_the_death_of_their_own_session():
    stale, own = death(4), death(5)
    seen, context = play(births(5) + data(range(5)) + stale + data(range(5, 10)) + own)
    assert seen == {VIB: list(range(10)), RUN: list(range(7))}
    assert context.problems == {NODE: "went offline"}
    assert play(births(5) + data(range(10)) + own + data(range(10, 20)))[0] == seen


def test_a_device_death_ends_its_values():
    died = [("spBv1.0/g/DDEATH/n/d", encode(seq=10))]
    seen, _ = play(births() + data(range(10)) + died + data(range(11, 20)))
    assert (max(seen[VIB]), max(seen[RUN])) == (9, 6)


def test_a_lost_message_ends_the_holding():
    seen, context = play(births() + data(range(10)) + data(range(11, 20)))
    assert (max(seen[VIB]), max(seen[RUN])) == (19, 6)
    assert context.counts == {"sequence gap": 1}


@pytest.mark.parametrize("first", [1, 2, 5])
def test_a_swapped_pair_is_put_back_in_order(first):
    messages = births() + data(range(10))
    expected, _ = play(messages)
    messages[first], messages[first + 1] = messages[first + 1], messages[first]
    seen, context = play(messages)
    assert (seen, context.counts, context.problems) == (expected, {}, {})


def test_a_device_birth_may_overtake_its_nodes():
    seen, context = play(births() + data([0]) + births()[::-1] + data(range(1, 9), first_seq=0))
    assert (seen[VIB], context.counts) == (list(range(9)), {})


def test_a_message_that_comes_after_the_timeout_is_one_gap_and_is_left_out():
    seen, context = play(births() + data([0]) + data(range(2, 8)) + data([1]) + data(range(8, 20)))
    assert (seen[VIB], context.counts) == ([0, *range(2, 20)], {"sequence gap": 1})


def test_the_timeout_ends_the_wait_though_nothing_more_comes():
    context = SourceContext(tags={VIB: 1.0})
    session = sparkplug.Sparkplug(context, None, reorder_timeout=0.1)
    for message in births() + data([0]) + data([2]):
        session.add(*message)
    wait_for(lambda: any(2 in block.values for block in session.flush()))
    assert context.counts == {"sequence gap": 1}


def compressed(body):
    return encode([{"name": b"algorithm"}], uuid=b"SPBV1.0_COMPRESSED", body=body)


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress])
def test_compressed_payloads_are_read(compress):
    messages = births() + data(range(10))
    assert play([(t, compressed(compress(p))) for t, p in messages])[0] == play(messages)[0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (zlib.compress(bytes(5 << 20)), "over 4 MiB"),
        (zlib.compress(data([0])[0][1])[:-5], "cut short"),
        (b"plain", "not a Sparkplug"),
    ],
    ids=["huge", "cut", "plain"],
)
def test_a_bad_compressed_body_is_refused(body, cause):
    with pytest.raises(ValueError, match=cause):
        play([("spBv1.0/g/NDATA/n", compressed(body))])


@pytest.mark.parametrize("code", [192, 200, 203])
def test_ignitions_good_qualities_pass(code):
    quality = {"keys": [b"Quality"], "values": [{"int_value": code}]}
    assert play(births() + data([0, 1], properties=quality))[0][VIB] == [0, 1]


def test_historical_values_come_first_and_do_not_become_the_live_value():
    past = data(range(-100, -97), first_seq=0, is_historical=True)
    seen, _ = play(births() + past + data(range(3, 6)))
    assert seen[VIB] == [-100, -99, -98, 3, 4, 5]


@pytest.mark.parametrize(
    "flags",
    [
        {"is_null": True},
        {"is_transient": True},
        {"properties": {"keys": [b"Quality"], "values": [{"int_value": 0}]}},
        {"properties": {"keys": [b"Quality"], "values": [{"int_value": 500}]}},
    ],
)
def test_null_transient_and_bad_values_are_left_out(flags):
    assert play(births() + data([0]) + data([1], **flags))[0][VIB] == [0]


@pytest.mark.parametrize(
    ("datatype", "field", "raw", "meant"),
    [
        (2, "int_value", 65449, -87),
        (2, "int_value", 4294967209, -87),
        (1, "int_value", 169, -87),
        (4, "long_value", 2**64 - 87, -87),
        (7, "int_value", 4294967209, 4294967209),
    ],
)
def test_signs_are_restored_by_data_type(datatype, field, raw, meant):
    assert value_of(Payload(metrics=[{field: raw}]).metrics[0], datatype) == meant


def test_an_array_is_little_endian():
    metric = Payload(metrics=[{"bytes_value": struct.pack("<2f", 1.5, -2)}]).metrics[0]
    assert value_of(metric, 30).tolist() == [1.5, -2]


FIELDS = {
    "name": st.sampled_from([b"run", b"motor/vib", b"bdSeq", b"\xff"]),
    "alias": st.integers(0, 3),
    "timestamp": st.integers(0, 2**64 - 1) | st.integers(START - 10**6, START + 10**6),
    "datatype": st.integers(0, 35),
    "is_historical": st.booleans(),
}
VALUES = [{}, {"double_value": st.floats()}, {"bytes_value": st.binary()}]
METRICS = st.one_of(st.fixed_dictionaries(value, optional=FIELDS) for value in VALUES)
KINDS = st.sampled_from(["NBIRTH/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d", "NDEATH/n"])


@pytest.mark.filterwarnings("error")
@given(st.lists(st.tuples(KINDS, st.builds(encode, st.lists(METRICS), seq=st.integers(0, 3)))))
def test_any_metrics_are_survived_and_a_birth_starts_afresh(messages):
    odd = [(f"spBv1.0/g/{kind}", payload) for kind, payload in messages]
    assert play(births() + odd + births() + data([2000], first_seq=0))[0][VIB][-1] == 2000


def test_payloads_from_eclipse_tahu_are_read():
    unit = {"engUnit": {"type": "String", "value": "°C"}}
    bad = {"Quality": {"type": "Int32", "value": 500}}
    kinds = {"Int16": -87, "Int32": -5, "Float": 1.5, "Double": 2.25, "Boolean": True}
    metrics = [
        {"name": k, "alias": i, "type": k, "value": v} for i, (k, v) in enumerate(kinds.items())
    ]
    birth = [metric | {"properties": unit} for metric in metrics]
    changes = [{k: v for k, v in metric.items() if k != "name"} for metric in metrics]
    changes.append(changes[3] | {"timestamp": START + 1, "properties": bad})
    changes.append(changes[2] | {"timestamp": START + 1, "value": None})
    payloads = [
        {"timestamp": START, "seq": i, "metrics": m} for i, m in enumerate([birth, changes])
    ]
    lines = subprocess.check_output(node("sparkplug.mjs"), input=json.dumps(payloads), text=True)
    context = SourceContext()
    session = sparkplug.Sparkplug(context, None)
    for kind, line in zip(["NBIRTH", "NDATA"], lines.split(), strict=True):
        session.add(f"spBv1.0/g/{kind}/n", bytes.fromhex(line))
    found = {b.tags[0]: b.values[b.values == b.values].tolist() for b in session.flush()}
    assert found == {f"{NODE}/{kind}": [value] for kind, value in kinds.items()}
    assert context.units[f"{NODE}/Float"] == "°C"


@pytest.mark.parametrize("rebirth", [False, True])
def test_joining_mid_session_waits_for_a_birth_and_asks_only_if_allowed(tmp_path, rebirth):
    with Mosquitto(tmp_path) as broker, broker.listen("spBv1.0/+/NCMD/#") as commands:
        options = {"url": broker.url, "topics": ["spBv1.0/#"], "rebirth": rebirth}
        with Host("mqtt", options, [VIB, RUN]) as host:
            broker.publish([*data(range(20)), ("spBv1.0/g/NDATA/n", b"\xff")])
            host.read_until(lambda: host.context.counts["unreadable"])
            assert "waiting for birth" in host.context.problems[NODE]
            assert not host.samples
            broker.publish(births(vib=2, run=1) + data(range(8), alias=2))
            host.read_until(lambda: 7 in host.values(VIB))
        assert (host.values(VIB), set(host.values(RUN))) == (list(range(8)), {1})
        assert list(host.context.problems) == ["unreadable"]
        broker.publish([("spBv1.0/g/NCMD/end", b"")])
        wait_for(lambda: commands and commands[-1].topic.endswith("end"))
    asked = [(c.topic, Payload.FromString(c.payload).metrics[0].name) for c in commands[:-1]]
    assert asked == [("spBv1.0/g/NCMD/n", b"Node Control/Rebirth")] * rebirth


def test_browsing_asks_for_a_birth_and_lists_its_metrics(tmp_path):
    with Mosquitto(tmp_path) as broker, broker.listen("spBv1.0/+/NCMD/#") as commands:
        options = {"url": broker.url, "topics": ["spBv1.0/#"], "rebirth": True}
        with Host("mqtt", options, probing=True) as host:
            broker.publish(data([0]))
            host.read_until(lambda: commands)
            broker.publish(births())
            host.read_until(lambda: host.values(VIB) and host.values(RUN))


def test_a_silent_node_is_not_vouched_for_until_its_death_is_overdue(monkeypatch):
    monkeypatch.setattr("cmkit.contracts.hold.LAG", 0)
    context = SourceContext(tags={VIB: 0.01})
    session = sparkplug.Sparkplug(context, None)
    for message in births() + data([0]):
        session.add(*message)
    session.flush()
    time.sleep(0.6)
    assert session.flush() == []
    monkeypatch.setattr(sparkplug, "PATIENCE", 0.5)
    assert len(wait_for(session.flush)[0].times) > 50
