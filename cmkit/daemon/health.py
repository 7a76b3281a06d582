"""How the daemon is doing: for `cmkit status`, `/healthz` and `/metrics`."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cmkit.daemon.ledger import Ledger
from cmkit.daemon.line import Line
from cmkit.daemon.outlet import Outlet
from cmkit.daemon.watchman import link_problem
from cmkit.secrets import redact
from cmkit.store import AssetStatus
from cmkit.times import iso, now

STALLED_SECONDS = 60


@dataclass
class Health:
    """A snapshot, made by the main loop and read by other threads."""

    problems: list[str] = field(default_factory=lambda: ["starting"])
    """Anything here makes the daemon unhealthy."""
    notes: list[str] = field(default_factory=list)
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    sinks: dict[str, dict[str, Any]] = field(default_factory=dict)
    dropped: dict[str, int] = field(default_factory=dict)
    assets: Mapping[str, AssetStatus] = field(default_factory=dict)
    store_up: bool = True
    made_at: float = field(default_factory=time.monotonic)

    @classmethod
    def of(cls, lines: Iterable[Line], outlets: Iterable[Outlet], ledger: Ledger) -> "Health":
        health = cls(problems=[ledger.error] if ledger.error else [], store_up=not ledger.error)
        dropped = Counter(ledger.dropped)
        for line in lines:
            problem = link_problem(line.feed)
            rejected = Counter(dict(line.context.counts))
            for asset in line.assets.values():
                if asset.dropped:
                    rejected.update(asset.dropped)
            behind = line.feed.behind
            health.sources[line.name] = {"up": not problem, "behind": behind, "rejected": rejected}
            health.problems += [f"source {line.name}: {problem}"] if problem else []
            if behind:
                health.problems.append(f"source {line.name}: over capacity, so it has to wait")
            health.problems += [] if problem else line.watchman.problems()
            standing = list(line.context.problems.items())
            health.notes += [redact(f"source {line.name}: {s}: {p}") for s, p in standing[:50]]
        for outlet in outlets:
            health.sinks[outlet.name] = {
                "up": not outlet.error,
                "delivered": outlet.delivered,
                "pending": outlet.pending,
            }
            health.problems += [f"sink {outlet.name}: {outlet.error}"] if outlet.error else []
        health.dropped = dict(+dropped)
        return health

    def report(self) -> tuple[bool, dict[str, Any]]:
        stalled = time.monotonic() - self.made_at > STALLED_SECONDS
        problems = self.problems + ["the pipeline has stalled"] * stalled
        return not problems, {
            "status": "degraded" if problems else "ok",
            "time": iso(now()),
            "problems": problems,
            "notes": self.notes,
            "assets": Counter(status.state for status in self.assets.values()),
            "sources": self.sources,
            "sinks": self.sinks,
            "dropped": self.dropped,
        }
