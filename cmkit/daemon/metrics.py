"""The daemon's health in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any, get_args

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from cmkit.contracts.episode import AssetState
from cmkit.daemon.health import Health
from cmkit.times import SECOND

METRICS = {
    "build_info": ("version", "Always 1."),
    "healthy": ("", "1 when /healthz answers 200."),
    "store_up": ("", "1 while the database takes writes."),
    "store_dropped_total": ("reason", "What the store aged out or had no room for."),
    "source_up": ("source", "1 while it is connected."),
    "source_behind": ("source", "1 while it has to wait for the pipeline."),
    "samples_dropped_total": ("source reason", "Input that was left out."),
    "sink_up": ("sink", "1 while it takes events."),
    "outbox_pending": ("sink", "Events that wait for it, counted up to 100."),
    "events_set_aside_total": ("sink", "Events that it, or one of its recipients, never took."),
    "asset_state": ("asset state", "1 for the asset's state, 0 for the others."),
    "alarm_active": ("asset", "1 during a machine alarm."),
    "score_ratio": ("asset", "The latest score divided by the limit."),
    "learning_ratio": ("asset", "How far learning has come."),
    "last_sample_timestamp_seconds": ("asset", "The newest sample's own time."),
}
"""Name after `cmkit_`: (labels, meaning)."""


def exposition(health: Health) -> bytes:
    class Snapshot:
        def collect(self) -> Iterator[Metric]:
            for name, rows in _rows(health).items():
                labels, meaning = METRICS[name]
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                metric = kind(f"cmkit_{name}", meaning, labels=labels.split())
                for *keys, value in rows:
                    metric.add_metric(keys, float(value))
                yield metric

    registry = CollectorRegistry()
    registry.register(Snapshot())
    ProcessCollector(registry=registry)
    return generate_latest(registry)


def _rows(health: Health) -> dict[str, Iterable[tuple[Any, ...]]]:
    """For each metric, rows of its labels' values and then the number."""
    assets, sources, sinks = health.assets.items(), health.sources.items(), health.sinks.items()
    states = get_args(AssetState)
    return {
        "build_info": [(version("cmkit"), 1)],
        "healthy": [(health.report()[0],)],
        "store_up": [(health.store_up,)],
        "store_dropped_total": health.dropped.items(),
        "source_up": [(name, source["up"]) for name, source in sources],
        "source_behind": [(name, source["behind"]) for name, source in sources],
        "samples_dropped_total": [(n, *item) for n, s in sources for item in s["rejected"].items()],
        "sink_up": [(name, sink["up"]) for name, sink in sinks],
        "outbox_pending": [(name, sink["pending"]) for name, sink in sinks],
        "events_set_aside_total": [(name, sink["set_aside"]) for name, sink in sinks],
        "asset_state": [(n, state, a.state == state) for n, a in assets for state in states],
        "alarm_active": [(name, asset.state == "alarm") for name, asset in assets],
        "score_ratio": [(n, a.score / a.limit) for n, a in assets if a.score and a.limit],
        "learning_ratio": [(n, a.progress) for n, a in assets if a.progress is not None],
        "last_sample_timestamp_seconds": [
            (n, a.last_data / SECOND) for n, a in assets if a.last_data
        ],
    }
