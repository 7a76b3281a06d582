import logging
import re
import sys
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import apprise
from pydantic import Field, SecretStr, field_validator

from cmkit import CmkitError, Event, Options, Sink

# Its complaints reach the log through our errors, once an outage instead of once a try.
logging.getLogger(apprise.LOGGER_NAME).propagate = False
logging.getLogger("urllib3.connection").setLevel(logging.ERROR)  # its warnings quote the url

_TONES = {"raised": apprise.NotifyType.WARNING, "cleared": apprise.NotifyType.SUCCESS}


class AppriseConfig(Options):
    url: SecretStr
    """One Apprise URL, such as "mailtos://..." or "slack://...". Use a sink for each service."""
    timezone: ZoneInfo = Field(ZoneInfo("UTC"))
    """The zone in which times are written."""

    @field_validator("url")
    @classmethod
    def _is_known(cls, url: SecretStr) -> SecretStr:
        if apprise.Apprise.instantiate(url.get_secret_value()) is None:
            raise ValueError("Apprise does not know this service, or a part of the url is missing")
        return url


class AppriseSink(Sink):
    """Mail, chat and push messages, through Apprise."""

    config: AppriseConfig

    def open(self) -> None:
        asset = apprise.AppriseAsset(app_id="cmkit", app_desc="cmkit", async_mode=False)
        self._apprise = apprise.Apprise(asset=asset)
        service = apprise.Apprise.instantiate(self.config.url.get_secret_value(), asset=asset)
        assert service
        self._apprise.add(service)

    def send(self, event: Event) -> None:
        complaints: list[str] = []
        delivered = self._apprise.notify(
            self._body(event),
            _title(event),
            _TONES.get(event.type, apprise.NotifyType.INFO),
            body_format=apprise.NotifyFormat.TEXT,
            log_callback=lambda entry, service: complaints.append(entry.message + _cause()),
            log_level=logging.WARNING,
        )
        if not delivered:
            problem = _without_parts_of(self.config.url.get_secret_value(), " ".join(complaints))
            raise CmkitError(problem or "the service did not take the message")

    def _body(self, event: Event) -> str:
        episode, review = event.episode, event.review
        facts = {
            "Time": f"{event.time.astimezone(self.config.timezone):%Y-%m-%d %H:%M:%S %Z}",
            "Fault mode": episode and episode.mode,
            "By": event.actor,
            "Note": review.note,
            "Work order": review.work_order,
            "Box": event.box,
        }
        lines = [f"{name}: {fact}" for name, fact in facts.items() if fact]
        return "\n".join([event.message, "", *lines])


def _cause() -> str:
    """Apprise calls every failure a connection error, while it handles the real one."""
    error = sys.exception()
    while error and error.__context__:
        error = error.__context__
    return f" ({error})" if isinstance(error, OSError) else ""


def _without_parts_of(url: str, text: str) -> str:
    """Any part after the scheme may be a token, even where the host would stand."""
    parts = re.split(r"[?&][^=&]*=|[:/@,]", url.partition("://")[2])
    for part in sorted({*parts, *map(unquote, parts)}, key=len, reverse=True):
        if len(part) >= 4:  # a shorter one would blank out ordinary words
            text = text.replace(part, "***")
    return text


def _title(event: Event) -> str:
    fault = f"{event.episode.kind} fault {event.episode_id}" if event.episode else ""
    return " ".join(f"{event.asset}: {fault} {event.type}".split())
