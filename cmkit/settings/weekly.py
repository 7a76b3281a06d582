"""A time that comes once a week."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Weekly(NamedTuple):
    weekday: int
    at: time
    zone: tzinfo

    @classmethod
    def parse(cls, text: str) -> "Weekly":
        found = re.fullmatch(
            r"([A-Za-z]{3,}) +([01]?\d|2[0-3]):([0-5]\d)(?: +(\S+))?", text.strip()
        )
        days = [n for n, day in enumerate(_DAYS) if found and day.startswith(found[1].lower())]
        if not (found and days):
            raise ValueError('write a day, a time and a zone, as in "Mon 06:00 Europe/Berlin"')
        try:
            zone = ZoneInfo(found[4]) if found[4] else UTC
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{found[4]!r} is not a time zone such as Europe/Berlin") from None
        return cls(days[0], time(int(found[2]), int(found[3])), zone)

    def latest(self, moment: datetime) -> datetime:
        """The last time that it came, up to `moment`. In UTC."""
        today = moment.astimezone(self.zone).date()
        day = today - timedelta(days=(today.weekday() - self.weekday) % 7)
        weeks = (datetime.combine(day - timedelta(weeks=n), self.at, self.zone) for n in (0, 1))
        return next(when for local in weeks if (when := local.astimezone(UTC)) <= moment)
