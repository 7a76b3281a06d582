"""A display shows how each asset is now, where a sink's events tell what has happened."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cmkit.contracts.episode import SEVERITIES, AssetState, Severity


class Condition(NamedTuple):
    """One asset's state, and its worst open episode if it has any."""

    asset: str
    state: AssetState
    score: float | None = None
    """None unless the asset is being judged."""
    limit: float | None = None
    severity: Severity | None = None
    signal: str | None = None
    """The one most to blame."""
    message: str = ""
    muted: bool = False
    """The episode is shelved, or the asset is out of service."""

    @property
    def level(self) -> int:
        """The severity as a number to alarm on: 1 to 3, and 0 if there is none or it is muted."""
        return SEVERITIES.index(self.severity) + 1 if self.severity and not self.muted else 0


class Display(ABC):
    """Runs on a thread of its own. On any error the host closes, waits and reopens."""

    def open(self, folder: Path) -> None:
        """folder: the sink's own, which outlives restarts. It may not exist yet."""

    @abstractmethod
    def show(self, conditions: Sequence[Condition]) -> None:
        """Gets all assets about once a second. When the calls stop, the daemon is not watching."""

    def close(self) -> None:
        """Mark what is shown as out of date, and let go. Also called after a failed `open`."""
