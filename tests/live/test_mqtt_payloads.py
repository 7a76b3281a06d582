import json
import time
from datetime import UTC, datetime
from math import isfinite

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit import SourceContext, state_code
from cmkit.times import SECOND, to_ns
from cmkit_plugins.mqtt.mapping import Mapping
from cmkit_plugins.mqtt.payloads import Payloads

TIME = to_ns(datetime(2026, 3, 5, 6, 0, 0, 250_000, UTC))
WHOLE = TIME - SECOND // 4


def decode(messages, tags=(), period=1.0, **mapping):
    """Returns the (tag, time, value) of all good values, and the counts. The topic is "t"."""
    context = SourceContext(tags=dict.fromkeys(tags, period), assets=[tuple(tags)])
    payloads = Payloads(Mapping.model_validate(mapping), context)
    for message in messages:
        topic, data = message if isinstance(message, tuple) else ("t", message)
        try:
            payloads.add(topic, data if isinstance(data, bytes) else json.dumps(data).encode())
        except ValueError:
            context.count("unreadable")
    return [
        (tag, time, value)
        for block in payloads.flush()
        for time, row in zip(block.times.tolist(), block.values.tolist(), strict=True)
        for tag, value in zip(block.tags, row, strict=True)
        if value == value
    ], context.counts


SHAPES = {
    "flat": ({"timestamp": 1772690400.25, "vib": 2.41}, {}, "t/vib", TIME),
    "quoted": ({"timestamp": "1772690400250", "vib": "2.41"}, {}, "t/vib", TIME),
    "compact": ({"timestamp": "20260305T060000Z", "vib": 2.41}, {}, "t/vib", WHOLE),
    "microseconds": ({"timestamp": TIME // 1000, "vib": 2.41}, {}, "t/vib", TIME),
    "nanoseconds": ({"timestamp": TIME, "vib": 2.41}, {}, "t/vib", TIME),
    "rows": ([{"timestamp": "2026-03-05T07:00:00.25+01:00", "vib": 2.41}], {}, "t/vib", TIME),
    "umh": ({"timestamp_ms": 1772690400250, "value": 2.41}, {}, "t/value", TIME),
    "slashes": ({"timestamp": TIME, "a": {"/port[2]/x": 2.41}}, {}, "t/a//port[2]/x", TIME),
    "tasmota": (
        {"Time": "2026-03-05T07:00:00", "ENERGY": {"Current": 2.41}},
        {"time": "Time", "timezone": "Europe/Berlin"},
        "t/ENERGY/Current",
        WHOLE,
    ),
    "kepware": (
        {"timestamp": 1772690999900, "values": [{"id": "P.Vib", "v": 2.41, "t": 1772690400250}]},
        {"preset": "kepware"},
        "t/P.Vib",
        TIME,
    ),
    "siemens": (
        {"records": [{"vals": [{"id": 101, "val": "2.41", "ts": "2026-03-05T06:00:00.250Z"}]}]},
        {"preset": "siemens", "records": "records/vals"},
        "t/101",
        TIME,
    ),
    "telegraf": (
        {"name": "pump", "tags": {"a": "P1"}, "fields": {"vib": 2.41}, "timestamp": 1772690400},
        {"preset": "telegraf"},
        "t/pump/P1/vib",
        WHOLE,
    ),
    "telegraf batch": (
        {"metrics": [{"name": "pump", "fields": {"vib": 2.41}, "timestamp": 1772690400}]},
        {"preset": "telegraf"},
        "t/pump/vib",
        WHOLE,
    ),
    "pubsub": (
        {"Messages": [{"Timestamp": "2026-03-05T06:00:00Z", "Payload": {"V": 2.41}}]},
        {"records": "Messages", "value": "Payload", "time": "Timestamp", "on_change": True},
        "t/V",
        WHOLE,
    ),
    "pubsub raw": (
        {"Messages": [{"Timestamp": "2026-03-05T06:00:00Z", "Payload": {"V": 2.41}}]},
        {"preset": "opcua"},
        "t/V",
        WHOLE,
    ),
    "pubsub variant, by writer": (
        [{"DataSetWriterId": 7, "Timestamp": TIME, "Payload": {"V": {"Type": 11, "Body": 2.41}}}],
        {"preset": "opcua", "name": ["DataSetWriterId", "*"]},
        "t/7/V",
        TIME,
    ),
    "pubsub without headers": (
        {"V": {"UaType": 11, "Value": 2.41, "SourceTimestamp": "2026-03-05T06:00:00Z"}},
        {"preset": "opcua"},
        "t/V",
        WHOLE,
    ),
}


@pytest.mark.parametrize(("message", "mapping", "tag", "when"), SHAPES.values(), ids=SHAPES)
def test_a_shape_gives_the_same_tag_when_wanted_and_when_listed(message, mapping, tag, when):
    assert decode([message], [tag], **mapping) == ([(tag, when, 2.41)], {})
    assert decode([message], **mapping) == ([(tag, when, 2.41)], {})


def test_bare_values_take_the_time_of_arrival():
    before = time.time_ns()
    found, _ = decode([b"2.41", b" 3\n", b"true", b"ON\n", b"+.5\0"], ["t"], states={"ON": 7})
    assert [value for *_, value in found] == [2.41, 3, 1, 7, 0.5]
    assert all(before <= when <= time.time_ns() for _, when, _ in found)


def test_an_undated_message_amid_a_backlog_is_put_on_its_assets_clock():
    dated = [{"timestamp": when, "a": 1} for when in (TIME, 12)]
    found, _ = decode([*dated, ("bit", 2), {"a": 3}], ["t/a", "bit"])
    assert sorted(value for _, when, value in found if 0 <= when - TIME < 60 * SECOND) == [1, 2, 3]


def test_a_clock_that_is_set_back_does_not_take_undated_signals_with_it():
    before = time.time_ns()
    found, _ = decode(
        [("bit", 1), {"timestamp": 1_000_000_000, "a": 9}, ("bit", 2)], ["t/a", "bit"]
    )
    assert [value for _, when, value in found if when >= before] == [1, 2]


def test_undated_junk_does_not_start_an_assets_clock():
    payloads = Payloads(Mapping(), SourceContext(tags={"t/a": 1.0}))
    for junk in b'{"a": "x"}', b'{"a": NaN}':
        payloads.add("t", junk)
    assert payloads.flush() == []


def test_a_bad_field_costs_only_itself():
    message = b'\xef\xbb\xbf{"a": NaN, "b": "Fault", "c": null, "d": {}, "e": 1%s, "f": 2}'
    found, counts = decode([message % (b"0" * 400)], [f"t/{field}" for field in "abcdef"])
    assert [(tag, value) for tag, _, value in found] == [("t/f", 2)]
    assert counts == {"not a number": 3}


@pytest.mark.parametrize("word", ["nan", "-nan", "-nan(ind)", "inf", "-inf", "1.#QNAN", "ovf"])
def test_a_word_that_is_no_json_costs_only_its_field(word):
    message = f'{{"temp":{word},"n \\" nan":+.5,"run":True,"vib":2.41}}\0'.encode()
    found, _ = decode([message], ["t/temp", 't/n " nan', "t/run", "t/vib"])
    assert [value for *_, value in found if isfinite(value)] == [0.5, 1, 2.41]


@pytest.mark.parametrize("on_change", [True, False])
def test_words_for_on_and_off_are_bits_except_from_an_analog_tag(on_change):
    words = [b'"true"', b"True", b"ON", b"1", b"FALSE", b'"off"']
    found, _ = decode([*words, b"2.5", b"OFF"], ["t"], on_change=on_change)
    assert [value for *_, value in found] == [1, 1, 1, 1, 0, 0, 2.5]


def test_other_words_are_states_once_two_have_come():
    found, _ = decode(
        [b"Fault", b"Fault", b"Standby", b"Running", b"I/O Timeout", b"Tripped"], ["t"]
    )
    assert [v for *_, v in found] == [state_code("Standby"), 1, state_code("Tripped")]


def test_two_integers_are_no_waveform_and_are_joined_only_if_asked():
    pairs = [{"a": pair} for pair in ([0, 123456], [1, 2], [2**32 - 1, 2**32 - 87], [-1, -87])]
    found, _ = decode(pairs, ["t/a"], int64_pairs=True)
    assert [value for *_, value in found] == [123456, 2**32 + 2, -87, -87]
    assert decode(pairs, ["t/a"])[0] == []
    context = SourceContext(tags={"t": 1.0})
    Payloads(Mapping(), context).add("t", b"[0,123456]")
    assert "int64_pairs" in context.problems["t"]


@pytest.mark.parametrize(("every", "named"), [(1, ["t/a"]), (3, []), (60, [])])
def test_arrays_that_come_too_fast_to_be_a_waveform_are_named(every, named):
    context = SourceContext(tags={"t/a": 1.0})
    payloads = Payloads(Mapping(), context)
    for i in range(5):
        payloads.add("t", b'{"timestamp": %d, "a": [0.1, 0.2, 9.8]}' % (1772690400 + i * every))
    assert list(context.problems) == named


def test_both_of_siemens_good_qualities_pass():
    items = [{"id": "a", "val": qc, "qc": qc, "ts": 1772690400 + qc} for qc in range(4)]
    assert [v for *_, v in decode([{"vals": items}], ["t/a"], preset="siemens")[0]] == [2, 3]


@pytest.mark.parametrize(
    ("status", "good"),
    [
        (0x40900000, False),
        ({"Code": 0x40900000, "Symbol": "UncertainLastUsableValue"}, False),
        ({"Symbol": "BadSensorFailure"}, False),
        ({"Code": 0x00300000, "Symbol": "GoodClamped"}, True),
        ({}, True),
    ],
)
def test_a_pubsub_status_counts_on_a_field_and_on_its_data_set(status, good):
    data_sets = [
        {"Payload": {"a": {"Value": 1, "Status": status}}},
        {"Payload": {"b": {"Value": 1, "StatusCode": status}}},
        {"Status": status, "Payload": {"c": 1}},
        {"MessageType": "ua-keepalive"},
    ]
    found, _ = decode([{"Messages": data_sets}], preset="opcua")
    assert [tag for tag, *_ in found] == ["t/a", "t/b", "t/c"] * good


@pytest.mark.parametrize("on_change", [True, False])
def test_kepware_items_match_by_id_and_bad_quality_is_left_out(on_change):
    items = [
        {"id": "name", "v": "pump", "q": True, "t": 1772690400100},
        {"id": "b", "v": 5, "q": False, "t": 1772690400200},
        {"id": "a", "v": 1, "q": True, "t": 1772690400250},
    ]
    later = [{"id": "b", "v": 6, "q": True, "t": 1772690400251}, {"id": "a", "v": 9, "t": "?"}]
    messages = [{"values": items}, {"values": later}]
    found, counts = decode(messages, ["t/a", "t/b"], preset="kepware", on_change=on_change)
    assert sorted(found) == [("t/a", TIME, 1), ("t/b", TIME + 1_000_000, 6)]
    assert counts == {"bad quality": 1, "unreadable": 1}


@pytest.mark.parametrize("key", ["Status", "StatusCode"])
def test_pubsub_fields_keep_their_own_time_and_status(key):
    field = {"Value": 2.41, "SourceTimestamp": "2026-03-05T06:00:00Z"}
    fields = {"a": field, "b": field | {key: 0x808C0000}}
    messages = [{"Messages": [{"Payload": fields}]}, {"Messages": [{"DataSetWriterId": 1}]}]
    mapping = {"records": "Messages/Payload/*", "name": "*", "value": "Value", "on_change": True}
    mapping |= {"time": "SourceTimestamp", "quality": "StatusCode", "good": [0]}
    assert decode(messages, ["t/a", "t/b"], **mapping) == (
        [("t/a", WHOLE, 2.41)],
        {"bad quality": 1},
    )


def test_unchanged_fields_are_repeated_until_they_are_null():
    messages = [{"timestamp": 1772690400 + i, "a": i} for i in range(12)]
    messages[0]["b"], messages[4]["b"] = 1, None
    found, _ = decode(messages, ["t/a", "t/b"], on_change=True)
    assert [(when - WHOLE) // SECOND for tag, when, _ in found if tag == "t/b"] == [0, 1, 2, 3]


def test_the_repeated_autumn_hour_keeps_its_order():
    stamps = ["01:50", "02:10", "02:30", "02:50", "02:10", "02:30", "02:50", "03:10"]
    messages = [{"timestamp": f"2026-10-25T{stamp}", "a": 1} for stamp in stamps]
    times = [when for _, when, _ in decode(messages, ["t/a"], timezone="Europe/Berlin")[0]]
    assert times == [times[0] + i * 1200 * SECOND for i in range(8)]


def test_an_array_is_a_waveform_at_the_assets_period():
    found, _ = decode([{"timestamp": TIME, "x": [1, 2, 3]}], ["t/x"], period=0.001)
    assert found == [("t/x", TIME + i * 1_000_000, i + 1) for i in range(3)]


@pytest.mark.parametrize("junk", [b"", b"\xff", b"{", b"[" * 5000, b'{"timestamp": "soon"}'])
def test_junk_is_refused(junk):
    assert decode([junk], ["t/a"]) == ([], {"unreadable": 1})


def test_a_message_with_too_many_records_is_refused():
    assert decode([[{"a": 1}] * 100_001], ["t/a"]) == ([], {"unreadable": 1})


KEYS = st.sampled_from(
    ["timestamp", "values", "metrics", "id", "v", "q", "t", "a", "Payload", "Status", "fields"]
)
STAMPS = st.sampled_from(["0001-01-01T00:00+01:00", "9999-12-31T23:59", "1e999", "a"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | STAMPS
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))


@given(st.lists(JSON), st.sampled_from([None, "kepware", "telegraf", "opcua"]), st.booleans())
def test_any_json_is_read_or_refused_and_the_next_message_is_unharmed(messages, preset, wanted):
    context = SourceContext(
        tags={"t": 1.0, "t/a": 1.0, "t/a/v": 1.0, "z": 1.0, "z/v": 1.0} if wanted else {}
    )
    payloads = Payloads(Mapping(preset=preset), context)
    for message in messages:
        try:
            payloads.add("t", json.dumps(message).encode())
        except ValueError:
            context.count("unreadable")
    payloads.add("z", b'{"v": 4, "fields": 4}' if preset else b"4")
    last = [b.values for b in payloads.flush() if b.tags[0].startswith("z")]
    assert 4 in last[0]
