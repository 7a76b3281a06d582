from datetime import timedelta

import pytest

from cmkit import CmkitError, now
from cmkit.config import SinkConfig
from cmkit.store import Actions, Batch, Retention, Store, lifecycle
from support.history import escalation, event, feed, level, sql

HOUR = timedelta(hours=1)


@pytest.fixture
def planner(store):
    feed(store, 0, 1)
    store.write(Batch(events=[event(1, 10)]))
    return Actions(store, "planner")


def states(store):
    return [state for (state,) in sql(store, "SELECT state FROM fault_history ORDER BY id")]


def heard(store):
    """What a sink that announces alarms has been told."""
    return [(sent.episode_id, sent.type) for _, sent in store.outbox(0, 100) if not sent.muted]


def test_acknowledging_before_or_after_the_end(store, planner):
    assert states(store) == ["unacknowledged"]
    planner.acknowledge(1)
    assert states(store) == ["acknowledged"]
    store.write(Batch(events=[event(1, 10, 20), event(2, 30), event(2, 30, 40)]))
    assert states(store) == ["ended", "recovered"]
    planner.acknowledge(2)
    assert states(store) == ["ended", "ended"]
    cleared = store.outbox(2, 1)[0][1]
    assert (cleared.type, cleared.review.acknowledged_by) == ("cleared", "planner")


def test_a_persons_name_replaces_the_guess_from_then_on(store, planner):
    def guessed(*end):
        plain = event(2, 30, *end)
        message = "pump: flow 3, expected 9. Looks like leak, as on 1 May 2026"
        episode = plain.episode.model_copy(update={"message": message, "mode": "leak"})
        return Batch(events=[plain.model_copy(update={"episode": episode, "message": message})])

    def stored():
        return sql(store, "SELECT message FROM fault_history WHERE id = 2")[0][0]

    store.write(guessed())
    planner.name(2, "valve")
    assert stored() == "pump: flow 3, expected 9. Named valve"
    store.write(guessed(40))
    cleared = store.outbox(0, 100)[-1][1]
    assert cleared.type == "cleared"
    assert cleared.message == stored() == "pump: flow 3, expected 9. Named valve"
    planner.close(2, "confirmed", "strainer")
    assert stored() == "pump: flow 3, expected 9. Named strainer"
    planner.name(2, "")
    assert stored() == "pump: flow 3, expected 9. Looks like leak"


def test_the_first_acknowledgement_stands(store, planner):
    planner.acknowledge(1)
    assert "already acknowledged by planner" in Actions(store, "fitter").acknowledge(1)
    Actions(store, "fitter").close(1, "confirmed", "cavitation", "strainer", "WO-7")
    planner.close(1, "planned-work")
    columns = "acknowledged_by, verdict, fault_name, note, work_order, state"
    assert sql(store, f"SELECT {columns} FROM fault_history") == [
        ("planner", "planned-work", "cavitation", "strainer", "WO-7", "closed")
    ]
    assert sql(store, "SELECT actor, action FROM fault_actions ORDER BY time") == [
        ("planner", "acknowledged"),
        ("fitter", "closed"),
        ("planner", "closed"),
    ]


def test_shelving_survives_a_restart_covers_repeats_and_runs_out(store, planner, monkeypatch):
    until = now() + HOUR
    planner.shelve(1, until, "spares are on order")
    with Store(store.folder) as restarted:
        other_kind = event(3, 35, kind="sensor", subject="current")
        restarted.write(Batch(events=[event(1, 10, 20), event(2, 30), other_kind]))
        restarted.maintain(Retention(), ["sink"])
        assert restarted.episode(2)[1].shelved_until == until
        assert states(store) == ["shelved", "shelved", "unacknowledged"]
        assert heard(store) == [(1, "raised"), (1, "shelved"), (1, "cleared"), (3, "raised")]

        monkeypatch.setattr(lifecycle, "now", lambda: until)
        restarted.maintain(Retention(), ["sink"])
        assert states(store) == ["recovered", "unacknowledged", "unacknowledged"]
        restarted.write(Batch(events=[event(2, 30, 50)]))
    assert heard(store)[4:] == [(2, "unshelved"), (2, "cleared")]
    assert "still in alarm: pump-101: vibration" in store.outbox(0, 100)[-2][1].message


def test_unshelving_releases_the_repeats_too(store, planner):
    planner.shelve(1, now() + HOUR)
    store.write(Batch(events=[event(1, 10, 20), event(2, 30)]))
    planner.unshelve(1)
    store.write(Batch(events=[event(2, 30, 40), event(3, 50)]))
    assert states(store) == ["recovered", "recovered", "unacknowledged"]


@pytest.mark.parametrize(
    ("details", "state"),
    [
        ({"evidence": level("vibration", 6)}, "shelved"),
        ({"evidence": level("vibration", 12)}, "unacknowledged"),
        ({"evidence": level("pressure", 4.8)}, "unacknowledged"),
        ({"severity": "danger"}, "unacknowledged"),
        ({"severity": "advisory"}, "shelved"),
    ],
)
def test_shelving_covers_only_what_was_seen(store, planner, details, state):
    planner.shelve(1, now() + HOUR)
    store.write(Batch(events=[event(1, 10, 20), event(2, 30, **details)]))
    assert states(store) == ["shelved", state]
    assert ((2, "raised") in heard(store)) == (state != "shelved")


def test_repeats_do_not_widen_a_shelving(store, planner):
    planner.shelve(1, now() + HOUR)
    store.write(Batch(events=[event(1, 10, 20), event(2, 30, evidence=level("vibration", 3))]))
    store.write(Batch(events=[escalation(2, 30, 35, evidence=level("vibration", 9))]))
    assert states(store) == ["shelved", "shelved"]
    store.write(Batch(events=[event(2, 30, 40), event(3, 50, evidence=level("vibration", 12))]))
    assert states(store) == ["shelved", "shelved", "unacknowledged"]


def test_shelving_one_fault_leaves_another_alone_and_closing_ends_it(store, planner):
    store.write(Batch(events=[event(2, 15, evidence=level("pressure", 4.8))]))
    planner.shelve(2, now() + 2 * HOUR)
    planner.shelve(1, now() + HOUR)
    planner.unshelve(1)
    assert states(store) == ["unacknowledged", "shelved"]
    planner.close(2, "confirmed")
    store.write(Batch(events=[event(3, 50, evidence=level("pressure", 4.8))]))
    assert heard(store)[-1] == (3, "raised")


@pytest.mark.parametrize(
    "settle",
    [
        lambda planner: planner.acknowledge(1, "seen"),
        lambda planner: planner.shelve(1, now() + HOUR, "seen"),
        lambda planner: planner.close(1, "false-alarm", note="seen"),
    ],
)
def test_an_escalated_episode_waits_for_a_person_again(store, planner, settle):
    settle(planner)
    store.write(Batch(events=[escalation(1, 10, 20, severity="danger")]))
    columns = "state, severity, verdict, acknowledged_after_s, note"
    waiting = [("unacknowledged", "danger", None, None, "seen")]
    assert sql(store, f"SELECT {columns} FROM fault_history") == waiting
    assert heard(store)[-1] == (1, "escalated")
    planner.acknowledge(1)
    store.write(Batch(events=[escalation(1, 10, 20, severity="danger")]))  # as after a restart
    assert states(store) == ["acknowledged"]


def test_an_asset_out_of_service_escalates_quietly(store, planner):
    planner.take_out_of_service("pump-101")
    store.write(Batch(events=[escalation(1, 10, 20, severity="danger")]))
    assert (1, "escalated") not in heard(store)
    planner.return_to_service("pump-101")
    assert (states(store), heard(store)[-1]) == (["unacknowledged"], (1, "in-service"))


def test_a_sink_filters_by_severity_and_hears_of_escalation_as_of_raising():
    pager = SinkConfig(type="log", severity="danger", events=("raised",))
    events = [
        event(1, 10),
        escalation(1, 10, 15),
        escalation(1, 10, 20, severity="danger"),
        event(1, 10, 30, severity="danger"),
        event(2, 40, severity="danger"),
    ]
    assert [pager.wants(sent, False) for sent in events] == [False, False, True, False, True]


def test_a_name_note_and_work_order_can_be_emptied(store, planner):
    planner.close(1, "confirmed", "cavitation", "strainer", "WO-7")
    planner.close(1, "confirmed", "", "", "")
    assert sql(store, "SELECT fault_name, note, work_order FROM fault_history") == [(None,) * 3]


def test_out_of_service_records_quietly_and_announces_what_still_stands(store, planner):
    store.write(Batch(events=[event(1, 10, 20)]))
    planner.take_out_of_service("pump-101", "overhaul")
    store.write(Batch(events=[event(2, 30), event(2, 30, 40), event(3, 50)]))
    assert states(store) == ["recovered", "ended", "out-of-service"]
    assert sql(store, "SELECT out_of_service_since IS NULL FROM asset_status") == [(0,)]
    planner.return_to_service("pump-101")
    assert states(store) == ["recovered", "ended", "unacknowledged"]
    assert heard(store)[2:] == [(None, "out-of-service"), (None, "in-service"), (3, "in-service")]


@pytest.mark.parametrize(
    ("act", "complaint"),
    [
        (lambda a: a.acknowledge(2), "no episode 2"),
        (lambda a: a.acknowledge(10**30), "no episode"),
        (lambda a: a.acknowledge(1, "x" * 4001), "longer than 4000"),
        (lambda a: a.shelve(1, now() - HOUR), "in the future"),
        (lambda a: a.shelve(1, now() + 9000 * HOUR), "within 90 days"),
        (lambda a: a.unshelve(1), "not shelved"),
        (lambda a: a.take_out_of_service("vibration"), "no asset 'vibration'"),
    ],
)
def test_a_refused_action_changes_nothing(store, planner, act, complaint):
    with pytest.raises(CmkitError, match=complaint):
        act(planner)
    assert heard(store) == [(1, "raised")]
    assert states(store) == ["unacknowledged"]
