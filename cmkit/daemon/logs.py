"""One line an entry, no secrets, and no floods."""

import logging
import re
import time
from collections import Counter

from cmkit.settings.secrets import redact

_MOST_A_MINUTE = 10


class RateLimit(logging.Filter):
    """Lets through a few entries a minute from each place in the code. Alarms always pass."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: Counter[tuple[str, int]] = Counter()
        self._minute = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == "cmkit.alarms":
            return True
        if time.monotonic() - self._minute > 60:
            self._seen, self._minute = Counter(), time.monotonic()
        place = record.pathname, record.lineno
        self._seen[place] += 1
        record.tail = " (more like this are left out for a minute)" * (
            self._seen[place] == _MOST_A_MINUTE
        )
        return self._seen[place] <= _MOST_A_MINUTE


class Plain(logging.Formatter):
    def __init__(self, tracebacks: bool) -> None:
        super().__init__()
        self._tracebacks = tracebacks

    def format(self, record: logging.LogRecord) -> str:
        at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", redact(record.getMessage()))[:2000]
        line = f"{at} {record.levelname.lower()}: {text}{getattr(record, 'tail', '')}"
        if self._tracebacks and record.exc_info:
            line += "\n" + redact(self.formatException(record.exc_info))
        return line


def set_up_logging(verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimit())
    handler.setFormatter(Plain(tracebacks=verbose))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("cmkit", "cmkit_plugins"):
        logging.getLogger(package).setLevel(logging.INFO)
