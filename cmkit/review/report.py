"""The reports of `scan` and `diagnose`: each one HTML file that needs nothing beside it."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cmkit.review import charts
from cmkit.review.charts import Curve, Json
from cmkit.review.render import STATIC, templates
from cmkit.times import now, to_ns

if TYPE_CHECKING:
    from cmkit.batch.api import Result
    from cmkit.batch.diagnose import Diagnosed

_POINTS = 150_000  # in the whole file, which then takes about 5 MB
_MOST_SIGNALS = 64
_STYLES = ("uplot/uPlot.min.css", "style.css")
_SCRIPTS = ("uplot/uPlot.iife.min.js", "times.js", "charts.js")


def write_report(path: Path, recordings: Sequence["Result"]) -> None:
    curves = sum(1 + min(len(recording.signals), _MOST_SIGNALS) for recording in recordings)
    points = int(np.clip(_POINTS // max(curves, 1), 300, 20_000))  # more than a screen, for zooming
    styles, scripts, licence = (
        "\n".join((STATIC / name).read_text("utf-8") for name in names)
        for names in (_STYLES, _SCRIPTS, ["uplot/LICENSE"])
    )
    page = templates.get_template("report.html").render(
        recordings=[(r, _chart(r, place, points)) for place, r in enumerate(recordings, 1)],
        styles=styles,
        scripts=scripts,
        licence=licence,
        made=now(),
        version=version("cmkit"),
    )
    Path(path).write_text(page, "utf-8", errors="replace")


def write_diagnosis(path: Path, result: "Diagnosed") -> None:
    page = templates.get_template("diagnosis.html").render(
        result=result,
        styles=(STATIC / "style.css").read_text("utf-8"),
        made=now(),
        version=version("cmkit"),
    )
    path.write_text(page, "utf-8", errors="replace")


def _chart(recording: "Result", place: int, points: int) -> Json:
    verdicts, block = recording.verdicts, recording.samples
    peaks = Curve.of(verdicts.times, verdicts.score).reduced(points)
    limits = Curve.of(verdicts.times, np.broadcast_to(verdicts.limit, verdicts.times.shape))
    panels, names = [charts.score_panel(peaks, limits)], []
    if block:
        names = charts.blamed_first(block.tags, recording.episodes)
        for name in names[:_MOST_SIGNALS]:
            curve = Curve.join([Curve.of(block.times, block.values[:, block.tags.index(name)])])
            unit = recording.units.get(name, "")
            panels.append(charts.signal_panel(name, unit, curve.reduced(points)))
    times = block.times if block else verdicts.times
    start, end = (int(times.min()), int(times.max())) if len(times) else (to_ns(now()),) * 2
    bands = charts.state_bands(recording.states, end)
    bands += [
        charts.episode_band(number, episode, end, f"#fault-{place}-{number}")
        for number, episode in enumerate(recording.episodes, 1)
    ]
    return charts.chart(start, end, panels, bands) | {"hidden": len(names[_MOST_SIGNALS:])}
