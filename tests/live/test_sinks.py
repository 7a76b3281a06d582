import json
from contextlib import closing
from datetime import UTC, datetime

import pytest

from cmkit import CmkitError, Episode, Event
from cmkit.registry import Registry
from cmkit.testing import check_sink
from support.common import free_port, wait_for
from support.live import make_certificate
from support.mosquitto import Mosquitto
from support.receivers import Mail, Web, serving

TIME = datetime(2026, 3, 5, 6, tzinfo=UTC)
MESSAGE = "pump-101: vibration 4.8 mm/s, expected 2.3"


def event(asset="pump-101", message=MESSAGE):
    shared = {"asset": asset, "message": message}
    episode = Episode(kind="machine", started_at=TIME, mode="cavitation", **shared)
    return Event(
        id="e1", type="raised", time=TIME, box="b", episode_id=7, episode=episode, **shared
    )


def send(kind, what=None, **options):
    with closing(Registry.installed().create("sink", kind, options)) as sink:
        sink.open()
        sink.send(what or event())


def failure(kind, **options):
    with pytest.raises(CmkitError) as caught:
        send(kind, **options)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "server", "IP:127.0.0.1")


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_mqtt_gets_the_whole_event_under_a_topic_that_no_name_can_break(tmp_path, protocol):
    odd = event("hall/#1+")
    with Mosquitto(tmp_path) as broker, broker.listen("cmkit/alarms/+") as messages:
        send("mqtt", odd, url=broker.url, protocol=protocol)
        (message,) = wait_for(lambda: messages)
    assert (message.topic, message.qos) == ("cmkit/alarms/hall%2F%231%2B", 1)
    assert Event.model_validate_json(message.payload) == odd
    assert "cannot connect" in failure("mqtt", url=broker.url)


def test_each_sink_keeps_the_contract(tmp_path):
    create = Registry.installed().create
    with Mosquitto(tmp_path) as broker, broker.listen("#") as messages:
        sink = create("sink", "mqtt", {"url": broker.url})
        check_sink(sink, lambda: [json.loads(message.payload)["id"] for message in messages])
    with serving(Web) as server:
        sink = create("sink", "webhook", {"url": f"http://{server.address}/"})
        check_sink(sink, lambda: [body["id"] for _, body in server.received])
    with serving(Mail) as server:
        events = check_sink(create("sink", "apprise", {"url": mail_url(server.address)}))
        assert len(server.received) == len(events) + 1


def test_a_message_that_the_broker_forbids_is_not_delivered(tmp_path):
    (tmp_path / "acl").write_text("topic read #\n")
    with Mosquitto(tmp_path, f"acl_file {tmp_path}/acl") as broker:
        assert "Not authorized" in failure("mqtt", url=broker.url)


def test_a_webhook_gets_the_event_and_its_id_over_verified_tls(certificate):
    with serving(Web, certificate=certificate) as server:
        options = {"url": f"https://{server.address}/hunter2", "headers": {"X-Key": "hunter2"}}
        assert "certificate verify failed" in failure("webhook", **options)
        send("webhook", ca=certificate, **options)
    ((headers, body),) = server.received
    assert Event.model_validate(body) == event()
    assert (headers["Idempotency-Key"], headers["X-Key"]) == ("e1", "hunter2")


def test_a_login_in_a_webhooks_url_goes_as_a_header():
    with serving(Web) as server:
        send("webhook", url=f"http://me:p%40ss@{server.address}/")
    assert server.received[0][0]["Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize("status", [302, 307, 404, 500])
def test_only_success_counts_as_delivery_and_redirects_are_not_followed(status):
    with serving(Web, status) as server:
        assert f"answered {status}" in failure("webhook", url=f"http://{server.address}/hunter2")
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("webhook", {"url": "file:///hunter2"}),
        ("webhook", {"url": "http://127.0.0.1/", "headers": {"A": "hunter2\r\nB: c"}}),
        ("apprise", {"url": "nosuch://me:hunter2@127.0.0.1"}),
    ],
)
def test_a_bad_config_is_refused_without_showing_the_secret(kind, options):
    with pytest.raises(CmkitError) as caught:
        Registry.installed().create("sink", kind, options)
    assert "hunter2" not in str(caught.value)


def mail_url(address, scheme="mailto", more=""):
    return f"{scheme}://{address}?from=cmkit@example.com&to=planner@example.com{more}"


def test_a_mail_reads_plainly_and_users_text_stays_text():
    with serving(Mail) as server:
        send("apprise", url=mail_url(server.address), timezone="Europe/Berlin")
        send(
            "apprise", event("a\r\nBcc: x@example.com", "<b>hot</b>"), url=mail_url(server.address)
        )
    plain, odd = server.received
    assert plain["Subject"] == "pump-101: machine fault 7 raised"
    text = plain.get_body(("plain",)).get_content()
    assert text.startswith(MESSAGE)
    assert "07:00:00 CET" in text
    assert "cavitation" in text
    assert odd["Bcc"] is None
    assert odd.get_body(("html",)) is None or "<b>" not in odd.get_body(("html",)).get_content()


def test_mail_is_not_sent_to_a_server_with_an_unknown_certificate(certificate):
    with serving(Mail, certificate=certificate) as server:
        url = mail_url(server.address, "mailtos", "&mode=ssl")
        assert "certificate verify failed" in failure("apprise", url=url)
    assert not server.received


def test_a_chat_message_is_posted_and_a_failure_is_raised():
    with serving(Web) as server:
        send("apprise", url=f"mmost://{server.address}/hunter2")
    assert MESSAGE in server.received[0][1]["text"]
    with serving(Web, 500) as server:
        assert "500" in failure("apprise", url=f"mmost://{server.address}/hunter2")
        assert "500" in failure("apprise", url=f"ntfy://{server.address}/hunter2?mode=private")
    assert "Connection refused" in failure(
        "apprise", url=f"mmost://127.0.0.1:{free_port()}/hunter2"
    )


@pytest.mark.parametrize("form", [lambda table: table, json.dumps], ids=["table", "text"])
def test_users_text_cannot_change_the_structure_of_a_body(form):
    odd = '", "priority": 1, "x": "\\\n{box} ü'
    template = {
        "title": "{asset} ({episode_id}{review.note}): {message}",
        "more": [{"id": "{episode_id}", "signal": "{episode.evidence.0.signal}"}, 3, "{ a }"],
    }
    with serving(Web) as server:
        send("webhook", event(message=odd), url=f"http://{server.address}/", body=form(template))
    assert server.received[0][1] == {
        "title": f"pump-101 (7): {odd}",
        "more": [{"id": 7, "signal": None}, 3, "{ a }"],
    }


@pytest.mark.parametrize(
    "field", ["mesage", "episode.evidence.signal", "asset.__class__", "episode.0"]
)
def test_a_body_with_an_unknown_field_is_a_config_error(field):
    problem = failure("webhook", url="http://127.0.0.1/", body={"a": [f"hunter2 {{{field}}}"]})
    assert f"body: {{{field}}}: an event has no" in problem


@pytest.mark.parametrize(
    "answer", [b"", b"<html>", b'{"id": {}}', b'{"id": true}', b"[" * 10**5], ids=len
)
def test_an_answer_without_a_number_fails_only_the_test_alarm(answer):
    with serving(Web) as server:
        server.answer = answer
        options = {"url": f"http://{server.address}/", "work_order": "id"}
        send("webhook", **options)
        test = event().model_copy(update={"type": "test"})
        assert "no work order at 'id'" in failure("webhook", what=test, **options)


@pytest.mark.parametrize(
    ("kind", "change", "title", "tone"),
    [
        ("escalated", {"severity": "danger"}, "escalated to danger", "failure"),
        ("cleared", {"end_reason": "recovered"}, "cleared", "success"),
        ("cleared", {"end_reason": "removed"}, "no longer watched", "info"),
    ],
)
def test_a_title_says_how_bad_it_is_and_claims_no_false_recovery(kind, change, title, tone):
    changes = {"type": kind, "episode": event().episode.model_copy(update=change)}
    with serving(Web) as server:
        send("apprise", event().model_copy(update=changes), url=f"json://{server.address}")
    ((_, body),) = server.received
    assert (body["title"], body["type"]) == (f"pump-101: machine fault 7 {title}", tone)
