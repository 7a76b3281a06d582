import logging
from datetime import datetime

from cmkit import ConfigPath, Options
from cmkit.files import TableSource, nab_series, nab_windows, open_table
from cmkit.times import iso, to_datetime


class NabConfig(Options):
    path: ConfigPath
    """A checkout of github.com/numenta/NAB, with its `data` and `labels` folders."""
    series: str
    """As in "realKnownCause/nyc_taxi.csv", or only "nyc_taxi"."""


class NabSource(TableSource):
    """One series of the Numenta Anomaly Benchmark, under the tag `value`."""

    config: NabConfig
    windows: list[tuple[datetime, datetime]]
    """After `open`: the labelled anomalies. They are logged, and never reach a detector."""

    def open(self) -> None:
        labels = nab_windows(self.config.path)
        series = nab_series(self.config.series, labels)
        self.windows = [(to_datetime(start), to_datetime(end)) for start, end in labels[series]]
        for start, end in self.windows:
            logging.getLogger("cmkit.source").info(
                "%s: NAB labels an anomaly from %s to %s", self.context.name, iso(start), iso(end)
            )
        self.play(open_table(self.config.path / "data" / series))
