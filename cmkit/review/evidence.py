"""Answers the page's requests for charts: of signals or their drift, or of one across assets."""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row, select

from cmkit.batch.watched import Watched, watched
from cmkit.config import Config
from cmkit.contracts.episode import Episode, Evidence, chief
from cmkit.engine.spec import MOST_SIGNALS
from cmkit.review import charts, drift, faults
from cmkit.review.charts import Json
from cmkit.review.expected import Expectations, model_of
from cmkit.review.series import MOST_BANDS, Series, Window
from cmkit.settings.asset import Settings
from cmkit.store import Store, history
from cmkit.store import tables as t
from cmkit.store.views import VIEWS
from cmkit.times import SECOND, to_datetime

Moment = Annotated[float, Field(ge=-4e9, le=8e9)]
Episodes = Sequence[tuple[Row[Any], list[Evidence]]]
_MOST_FIRST = 6  # blamed signals that come before the conditions which explain them
_MOST_KEPT = 5  # episodes in view whose kept data is read
_LIMITS = ("high", "low", "warn_high", "warn_low")


class ChartRequest(BaseModel):
    """From `start` to `end`; else around the episode; else the last `span` seconds, or all."""

    asset: str
    start: Moment | None = None
    end: Moment | None = None
    span: Annotated[float, Field(ge=0, le=4e9)] | None = None
    episode: int | None = None
    pin: list[str] = []
    q: str = ""
    """Text that the name of each other signal, or of each asset, must have in it."""
    count: Annotated[int, Field(ge=0, le=10 * MOST_SIGNALS)] = 8
    """How many of those."""
    across: str | None = None
    """A signal to show for each asset that is like this one."""

    def times(self) -> tuple[int, int] | None:
        if self.start is None or self.end is None:
            return None
        return round(self.start * SECOND), round(self.end * SECOND)

    def choose(self, names: Sequence[str]) -> tuple[list[str], int]:
        """-> the names to show, and how many more match."""
        pins, sought = [] if self.across else self.pin, self.q.strip().lower()
        matching = [name for name in names if name not in pins and sought in name.lower()]
        pinned = [name for name in names if name in pins]
        return pinned + matching[: self.count], len(matching[self.count :])


class Charts:
    def __init__(self, store: Store) -> None:
        self._store, self._expectations = store, Expectations()

    def signals(self, db: Connection, config: Config, asked: ChartRequest) -> Json:
        series, episode = Series(db, asked.asset), _episode(db, asked)
        start, end = asked.times() or _usual_times(series, episode, asked.span)
        end, peers = max(end, start + 1000), _peers(db, config, series)
        more = {"newest": series.newest / SECOND, "peers": len(peers) > 1}
        if asked.across:
            shown, left = asked.choose(peers)
            share = 1 / max(len(shown), 1)
            panels = [_of_peer(db, name, asked.across, start, end, share) for name in shown]
            return charts.chart(start, end, panels, [], left=left, **more)

        episodes = _episodes(db, asked.asset, start, end)
        near = [row.id for row, _ in episodes] if len(episodes) <= _MOST_KEPT else []
        window = Window(series, start, end, sorted({*near, asked.episode or 0}))
        settings = _settings(config, asked.asset)
        blamed = [e.signal for _, evidence in episodes for e in chief(evidence)]
        own = [e.signal for e in episode.evidence] if episode else blamed[:_MOST_FIRST]
        names, left = asked.choose(charts.in_order(series.units, *own, *settings.context, *blamed))
        values = window.signals(names)
        model = model_of(self._store, db, asked.asset, settings, episode.model if episode else None)
        comparison = self._expectations.of(window, names, model, settings) if model else None
        panels = [charts.score_panel(window.scores())]
        for column, name in enumerate(names):
            panel = charts.signal_panel(name, series.units[name], values.curve(column))
            limits = {key: getattr(settings.signals.get(name), key, None) for key in _LIMITS}
            panel["marks"] += [
                charts.mark(charts.limit_label(key), limit, needed=False)
                for key, limit in limits.items()
                if limit is not None
            ]
            if comparison:
                comparison.draw_on(panel)
            if episode:
                panel["marks"] += charts.evidence_marks(panel, episode, series.newest)
            panels.append(panel)
        bands = _bands(series, episodes, start, end)
        return charts.chart(start, end, panels, bands, left=left, notes=window.notes, **more)

    def drift(self, db: Connection, config: Config, asked: ChartRequest) -> Json:
        series, episode = Series(db, asked.asset), _episode(db, asked)
        peers = _peers(db, config, series)
        if asked.across:
            shown, left = asked.choose(peers)
            panels = [
                panel | {"name": name, "link": charts.asset_link(name)}
                for name in shown
                for panel in self._drifts(db, config, Series(db, name), asked.across)
            ]
        else:
            ranked = {
                p["name"]: p for p in sorted(self._drifts(db, config, series), key=drift.rank)
            }
            blamed = [e.signal for e in episode.evidence] if episode else []
            names, left = asked.choose(charts.in_order(ranked, *blamed))
            panels = [ranked[name] for name in names]
        whole = drift.extent(panels) if panels else (series.first, series.last + 1)
        start, end = asked.times() or whole
        episodes = [] if asked.across else _episodes(db, asked.asset, start, end)
        bands = _episode_bands(series, episodes)
        more = {"newest": series.newest / SECOND, "peers": len(peers) > 1, "left": left}
        return charts.chart(start, max(end, start + 1000), panels, bands, **more)

    def watched(
        self, db: Connection, config: Config, asset: str, episode: Episode | None = None
    ) -> list[Watched]:
        """Of every signal; for an episode, of those to blame and of the conditions."""
        used = episode.model if episode else None
        if not (model := model_of(self._store, db, asset, _settings(config, asset), used)):
            return []
        about = model.about
        blamed = (e.signal for e in episode.evidence) if episode else about.signals
        names = dict.fromkeys([*blamed, *about.learning.context])
        return [watched(about, name) for name in names]

    def _drifts(
        self, db: Connection, config: Config, series: Series, signal: str | None = None
    ) -> list[Json]:
        view = VIEWS["trend_history"].c
        query = select(view.signal, *(view[name] for name in drift.Day._fields))
        query = query.where(view.asset == series.name, *([view.signal == signal] if signal else []))
        watched = {facts.signal: facts for facts in self.watched(db, config, series.name)}
        panels = []
        for name, rows in groupby(db.execute(query.order_by("signal", "day")), lambda row: row[0]):
            facts = watched.get(name)
            unit = facts.unit if facts and facts.unit else series.units.get(name, "")
            tolerance = facts.detectable[1] if facts and facts.detectable else None
            panels.append(drift.panel(name, unit, [drift.Day(*r[1:]) for r in rows], tolerance))
        return panels


def has_drift(db: Connection, asset: str) -> bool:
    view = VIEWS["trend_history"].c
    days = select(view.day).where(view.asset == asset).distinct().limit(drift.LEAST_DAYS)
    return len(db.execute(days).all()) == drift.LEAST_DAYS


def _settings(config: Config, asset: str) -> Settings:
    return config.assets.get(asset) or Settings()


def _episode(db: Connection, asked: ChartRequest) -> Episode | None:
    return history.episode_of(db, history.find(db, asked.episode)) if asked.episode else None


def _usual_times(series: Series, episode: Episode | None, span: float | None) -> tuple[int, int]:
    if episode:
        return charts.around(episode, series.newest, series.margin() // 3)
    earliest = series.newest - round(span * SECOND) if span else series.first
    return max(series.first, earliest), series.newest


def _episodes(db: Connection, asset: str, start: int, end: int) -> Episodes:
    """Those in view, the worst first."""
    wanted = faults.Filter([asset], since=to_datetime(start), until=to_datetime(end))
    rows = faults.find(db, wanted, MOST_BANDS, worst_first=True).all()
    evidence: dict[int, list[Evidence]] = {row.id: [] for row in rows}
    query = select(t.evidence).where(t.evidence.c.episode_id.in_(evidence)).order_by("place")
    for found in db.execute(query).mappings():
        evidence[found["episode_id"]].append(Evidence.model_validate(found))
    return [(row, evidence[row.id]) for row in rows]


def _episode_bands(series: Series, episodes: Episodes) -> list[Json]:
    return [
        charts.episode_band(row.id, row, evidence, series.newest, f"episode/{row.id}")
        for row, evidence in episodes
    ]


def _bands(series: Series, episodes: Episodes, start: int, end: int) -> list[Json]:
    states = charts.state_bands(series.states(start, end), min(end, series.newest))
    return states + _episode_bands(series, episodes)


def _peers(db: Connection, config: Config, series: Series) -> list[str]:
    """The asset, then the others of its template. Without one, those with the same signals."""
    if template := config.templates_of.get(series.name):
        others = [name for name, own in config.templates_of.items() if own == template]
    else:
        query = select(t.names.c.name, t.status.c.units).where(t.names.c.id == t.status.c.asset)
        others = [name for name, units in db.execute(query) if units.keys() == series.units.keys()]
    return [series.name, *sorted(set(others) - {series.name}, key=faults.natural)]


def _of_peer(db: Connection, asset: str, signal: str, start: int, end: int, share: float) -> Json:
    series = Series(db, asset)
    window = Window(series, start, end)
    panel = charts.signal_panel(
        asset, series.units.get(signal, ""), window.signals([signal], share).curve(0)
    )
    bands = _bands(series, _episodes(db, asset, start, end), start, end)
    return panel | {"bands": bands, "link": charts.asset_link(asset), "note": "".join(window.notes)}
