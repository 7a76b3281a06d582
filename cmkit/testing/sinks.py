"""Sends a sink every kind of event."""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

from cmkit.contracts.display import Condition, Display
from cmkit.contracts.episode import Episode, Event, EventType, Evidence, Review, stable_id
from cmkit.contracts.sink import Sink
from cmkit.testing.common import check_closes, check_plugin, must_work, require, within
from cmkit.times import now

_ASSET = "Pumpe \"Süd\" <1>; 100% {'a'}"
_WITHOUT_EPISODE = ("out-of-service", "in-service", "test")


def check_sink(
    sink: Sink, received: Callable[[], Iterable[str]] | None = None, seconds: float = 30.0
) -> list[Event]:
    """Send events of every type, one of them twice, over two connections. Returns the events.

    `received` gives the ids of the events that have reached the other end, if you can see them.
    """
    check_plugin(sink, Sink)
    check_closes(sink.close, "before open()", seconds)
    events = _events()
    again = "After an error the host closes and opens the same object, so connect in open()."
    for batch, which, advice in ((events[:-1], "", ""), (events[-2:], " after close()", again)):
        try:
            with must_work(f"open(){which}", advice):
                within(seconds, sink.open, "open() does not return. Give the driver a timeout.")
            for event in batch:
                with must_work(f"send() of a {event.type!r} event{which}", _advice(event, which)):
                    within(seconds, partial(sink.send, event), "send() does not return.")
            if received:
                _await({event.id for event in batch}, received, seconds)
        finally:
            check_closes(sink.close, "after open()", seconds)
    check_closes(sink.close, "a second time", seconds)
    if display := sink.create_display():
        _check_display(display, seconds)
    return events


def _check_display(display: Display, seconds: float) -> None:
    alarm = Condition(_ASSET, "alarm", 3.2, 1.0, "danger", "vibration", f"{_ASSET}: vibration")
    rounds = [[Condition(_ASSET, "learning")], [alarm, Condition("fan", "no-data")], []]
    check_closes(display.close, "before the display's open()", seconds)
    with TemporaryDirectory() as state:
        for which in "", " after close()":
            try:
                with must_work(f"The display's open(){which}", "Its folder may not exist yet."):
                    within(seconds, partial(display.open, Path(state, "own")), "open() hangs.")
                for conditions in rounds:
                    with must_work("show()", "Assets come and go, and most fields can be None."):
                        within(seconds, partial(display.show, conditions), "show() hangs.")
            finally:
                check_closes(display.close, "after the display's open()", seconds)


def _advice(event: Event, reopened: str) -> str:
    if reopened:
        return "Connect in open(), and accept an event that comes a second time."
    if event.episode is None:
        return "An event about a whole asset has None as its episode."
    return "Names can hold any text, and an episode's optional fields can be None."


def _await(ids: set[str], received: Callable[[], Iterable[str]], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (missing := ids.difference(received())) and time.monotonic() < deadline:
        time.sleep(0.05)
    require(
        not missing,
        f"{len(missing)} events did not arrive. send() must deliver before it returns, or raise.",
    )


def _events() -> list[Event]:
    start = now()
    fault = Episode(
        asset=_ASSET,
        kind="machine",
        started_at=start,
        message=f"{_ASSET}: vibration 4.8 mm/s, expected 2.3",
        peak_score=3.2,
        limit=1.0,
        evidence=(
            Evidence(signal="vibration", unit="mm/s", aspect="level", actual=4.8, expected=2.3),
        ),
        mode="unknown",
    )
    bare = Episode(asset="plc", kind="connection", started_at=start, message="plc: no connection")
    ended = fault.model_copy(update={"ended_at": start + timedelta(seconds=1)})
    reviewed = Review(acknowledged_at=start, acknowledged_by="planner", verdict="confirmed")

    def event(type: EventType, episode: Episode | None) -> Event:
        by_person = type not in ("raised", "escalated", "updated", "cleared")
        return Event(
            id=stable_id(start, type, episode),
            type=type,
            time=start,
            box="contract-check",
            episode_id=episode and (2 if episode is bare else 1),
            episode_uid=episode and stable_id(start, episode.kind),
            asset=episode.asset if episode else _ASSET,
            episode=episode,
            review=reviewed if by_person and episode else Review(),
            actor="planner" if by_person else None,
            message=episode.message if episode else f"{_ASSET}: {type}",
        )

    special = dict.fromkeys(_WITHOUT_EPISODE) | {"raised": fault, "updated": fault}
    every_type = [event(type, special.get(type, ended)) for type in get_args(EventType)]
    return [*every_type, event("raised", bare)]
