"""Writes events to the daemon's log."""

import logging
from typing import Literal

from cmkit import Event, Options, Sink
from cmkit.times import iso

log = logging.getLogger("cmkit.alarms")


class LogConfig(Options):
    format: Literal["text", "json"] = "text"
    """`text` is a line in the log; `json` is the whole event, on standard output."""


class LogSink(Sink):
    """Writes each event to the daemon's log, which systemd keeps in its journal."""

    config: LogConfig

    def send(self, event: Event) -> None:
        if self.config.format == "json":
            print(event.model_dump_json(), flush=True)
            return
        what = f"{event.episode.kind} fault {event.episode_id} " if event.episode else ""
        level = logging.WARNING if event.type in ("raised", "escalated", "test") else logging.INFO
        log.log(level, "%s%s at %s: %s", what, event.type, iso(event.time), event.message)
