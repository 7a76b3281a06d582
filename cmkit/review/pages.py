"""The page's screens, its chart data and its actions."""

import io
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Connection, Row, select
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from cmkit.config import Config
from cmkit.contracts.episode import UNKNOWN, Kind, Verdict
from cmkit.errors import CmkitError
from cmkit.review import faults, fleet
from cmkit.review.faults import HISTORY, Filter
from cmkit.review.render import templates
from cmkit.review.series import asset_chart
from cmkit.review.trends import trends
from cmkit.review.verdicts import close_episodes, name_fault
from cmkit.store import Actions, Store, StoreUnavailableError, history, models, waveforms
from cmkit.store import tables as t
from cmkit.store.database import driver
from cmkit.store.states import STATES
from cmkit.store.views import SILENT_AFTER, VIEWS
from cmkit.times import SECOND, now

PAGE_ROWS = 50
Moment = Annotated[float, Field(ge=-4e9, le=8e9)]
Asked = TypeVar("Asked", bound=BaseModel)


class ChartRequest(BaseModel):
    asset: str
    start: Moment | None = None
    end: Moment | None = None
    span: Annotated[float, Field(ge=0, le=4e9)] | None = None
    episode: int | None = None


class ListRequest(BaseModel):
    asset: str = ""
    kind: str = ""
    state: str = ""
    since: str = ""
    skip: Annotated[int, Field(ge=0, le=10**9)] = 0

    def filter(self) -> Filter:
        assets, kinds, states = ([x] if x else [] for x in (self.asset, self.kind, self.state))
        return Filter(
            assets, kinds, states, faults.parse_moment(self.since) if self.since else None
        )


class ActionRequest(BaseModel):
    action: Literal["acknowledge", "shelve", "unshelve", "name", "close", "out", "in"]
    actor: str
    episode: int = 0
    asset: str = ""
    note: str = ""
    until: str = ""
    verdict: Verdict | None = None
    fault_name: str = ""
    work_order: str = ""
    learn: bool = False

    def carry_out(self, config: Config, store: Store) -> list[str]:
        actions, number, note = Actions(store, self.actor), self.episode, self.note or None
        match self.action:
            case "acknowledge":
                return [actions.acknowledge(number, note)]
            case "shelve":
                return [actions.shelve(number, faults.parse_moment(self.until, ahead=True), note)]
            case "unshelve":
                return [actions.unshelve(number, note)]
            case "name":
                return name_fault(config, actions, number, self.fault_name).apply()
            case "close":
                if not self.verdict:
                    raise CmkitError("choose a verdict")
                finding = self.verdict, self.fault_name or None, note, self.work_order or None
                return close_episodes(config, actions, [number], *finding, self.learn).apply()
            case "out":
                return [actions.take_out_of_service(self.asset, note)]
            case "in":
                return [actions.return_to_service(self.asset, note)]


class Pages:
    def __init__(self, store: Store, config: Callable[[], Config]) -> None:
        self.store, self.config = store, config

    def routes(self) -> list[Route]:
        reads = {
            "/": self.fleet,
            "/faults": self.faults,
            "/asset": self.asset,
            "/episode/{id}": self.episode,
            "/chart": self.chart,
        }
        turn = threading.Lock()
        return [
            *(Route(path, self._reading(screen, turn)) for path, screen in reads.items()),
            Route("/faults.csv", self._reading(self.export, threading.Lock())),  # it takes seconds
            Route("/act", self.act, methods=["POST"]),
        ]

    def _reading(
        self, screen: Callable[[Request, Connection], Response], turn: threading.Lock
    ) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            # One at a time: however many browsers are open, the daemon keeps its share of the core.
            with turn, self.store.reading() as db:
                return screen(request, db)

        return endpoint

    def fleet(self, request: Request, db: Connection) -> Response:
        assets = fleet.assets(db)
        counts = Counter(asset.state for asset in assets)
        return self._render(
            request,
            db,
            "fleet",
            assets=assets,
            counts={state: counts[state] for state in fleet.WORST_FIRST},
            trends=trends(db),
            waiting=faults.find(db, Filter(states=["attention"]), 3).all(),
        )

    def faults(self, request: Request, db: Connection) -> Response:
        asked = _parse(ListRequest, request.query_params)
        rows = faults.find(db, asked.filter(), PAGE_ROWS + 1, asked.skip).all()
        watched = db.scalars(select(VIEWS["asset_status"].c.asset))
        return self._render(
            request,
            db,
            "faults",
            asked=asked,
            episodes=rows[:PAGE_ROWS],
            older=asked.skip + PAGE_ROWS if len(rows) > PAGE_ROWS else None,
            assets=[(name, name) for name in sorted({*watched, asked.asset} - {""})],
            kinds=[(kind, None) for kind in get_args(Kind)],
            states=[("attention", "Waiting"), ("open", "Ongoing"), *((s, None) for s in STATES)],
        )

    def export(self, request: Request, db: Connection) -> Response:
        content = io.BytesIO()
        faults.write_csv(
            content, faults.find(db, _parse(ListRequest, request.query_params).filter())
        )
        download = {"Content-Disposition": 'attachment; filename="faults.csv"'}
        return Response(content.getvalue(), headers=download, media_type="text/csv")

    def asset(self, request: Request, db: Connection) -> Response:
        name = request.query_params.get("name", "")
        episodes = faults.find(db, Filter([name]), 15).all()
        found = fleet.assets(db, name)
        if not (found or episodes):
            raise HTTPException(404, f"There is no asset named {name}.")
        return self._render(
            request,
            db,
            "asset",
            name=name,
            asset=found[0] if found else None,
            episodes=episodes,
            span=_span(found[0].status.period_s if found else None),
            service=db.execute(select(t.out_of_service).filter_by(asset=name)).first(),
            models=models.of(db, name)[::-1],
        )

    def episode(self, request: Request, db: Connection) -> Response:
        try:
            row = history.find(db, int(request.path_params["id"]))
        except (CmkitError, ValueError):
            raise HTTPException(404, "There is no such episode.") from None
        actions, title = VIEWS["fault_actions"].c, f"{row.asset}: episode {row.id} "
        deeds = db.execute(select(actions.time, actions.message).filter_by(episode_id=row.id))
        log = [(time, message.removeprefix(title)) for time, message in deeds]
        return self._render(
            request,
            db,
            "episode",
            row=db.execute(select(HISTORY).filter_by(id=row.id)).one(),
            episode=history.episode_of(db, row),
            log=sorted([*log, *([(row.ended_at, "cleared")] if row.ended_at else [])]),
            known=models.mode_names(db, row.asset),
            spectra=waveforms.spectra_of(driver(db), row.id),
            earlier=db.execute(_earlier(row)).all(),
        )

    def chart(self, request: Request, db: Connection) -> Response:
        asked = _parse(ChartRequest, request.query_params)
        start, end = (t if t is None else round(t * SECOND) for t in (asked.start, asked.end))
        return JSONResponse(asset_chart(db, asked.asset, start, end, asked.span, asked.episode))

    async def act(self, request: Request) -> Response:
        asked = _parse(ActionRequest, await request.body())
        done = await run_in_threadpool(asked.carry_out, self.config(), self.store)
        return JSONResponse({"done": done})

    def _render(self, request: Request, db: Connection, screen: str, **values: Any) -> Response:
        report = db.execute(select(t.meta).filter_by(name="health")).first()
        silent = not report or (now() - report.written_at).total_seconds() > SILENT_AFTER
        page = templates.get_template(f"{screen}.html")
        common = {"screen": screen, "box": self.store.box, "root": _root(request), "now": now()}
        return HTMLResponse(page.render(values | common, report=report, silent=silent))

    def error_handlers(self) -> dict[Any, Callable[[Request, Any], Response]]:
        def explain(request: Request, error: CmkitError | HTTPException) -> Response:
            if isinstance(error, HTTPException):
                status, text = error.status_code, error.detail
            else:
                status, text = 503 if isinstance(error, StoreUnavailableError) else 400, str(error)
            if "text/html" not in request.headers.get("accept", ""):
                return JSONResponse({"error": text}, status)
            page = templates.get_template("error.html")
            common = {"screen": "error", "box": self.store.box, "root": _root(request)}
            return HTMLResponse(page.render(common, text=text), status)

        return {CmkitError: explain, HTTPException: explain}


def _earlier(row: Row[Any]) -> Any:
    """The asset's episodes with the same fault or the same signal to blame."""
    c = HISTORY.c
    alike = c.top_signal == row.top_signal
    if (name := row.fault_name or row.mode) and name != UNKNOWN:
        alike |= (c.fault_name == name) | (c.mode == name)
    before = select(HISTORY).filter_by(asset=row.asset, kind=row.kind)
    return before.where(alike, c.started_at < row.started_at).order_by(c.started_at.desc()).limit(5)


def _span(period: float | None) -> int:
    """Seconds that an asset's chart shows at first."""
    return 86400 if (period or 1) < 60 else 30 * 86400


def _root(request: Request) -> str:
    """Links are relative, so that the page also works under a proxy's path."""
    return "../" * (request.url.path.count("/") - 1) or "./"


def _parse(kind: type[Asked], given: Mapping[str, str] | bytes) -> Asked:
    try:
        if isinstance(given, bytes):
            return kind.model_validate_json(given)
        return kind.model_validate(dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        raise CmkitError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
