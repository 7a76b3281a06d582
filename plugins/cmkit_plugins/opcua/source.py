import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

from asyncua import ua

from cmkit import Block, CmkitError, Options, Source, SourceContext, Tag
from cmkit_plugins.opcua import history, nodes
from cmkit_plugins.opcua.config import OpcuaConfig
from cmkit_plugins.opcua.intake import Intake, Polling, Subscription
from cmkit_plugins.opcua.session import Session

RETRY_INTERVAL = 10  # seconds between looks for missing nodes


class OpcuaSource(Source):
    """Variables of an OPC UA server, through one session. A tag is a node id."""

    config: OpcuaConfig

    def __init__(self, config: Options | None = None, context: SourceContext | None = None) -> None:
        super().__init__(config, context)
        for tag in self.context.tags:
            nodes.parse(tag)
        self._session = Session(self.config, self.context.folder)
        self._intake: Intake | None = None
        self._backfill: Iterator[list[Block]] | None = None
        self._behind: dict[str, ua.NodeId] = {}
        self._retry_at = 0.0

    def open(self) -> None:
        resumed = self._session.connect()
        if resumed and self._intake:
            return
        if resumed:  # it was cut while being set up, and holds nobody knows what
            self._session.close()
            self._session.connect()
        self._intake = None
        kind = Polling if self.config.poll else Subscription
        intake = kind(self._session, self.config, self.context)
        self._start_backfill()
        self._watch_missing(intake)
        self._intake = intake

    def read(self, timeout: float) -> list[Block]:
        assert self._intake
        self._session.keep_channel()
        past = self._step_backfill()
        if time.monotonic() >= self._retry_at:
            self._watch_missing(self._intake)
        return past + self._intake.read(0 if self._backfill or past else timeout)

    def close(self) -> None:
        # A subscription that outlives a cut has queued what we missed.
        if not self._session.close() or self._backfill or self.config.poll:
            self._intake = None

    def browse(self) -> Iterable[Tag]:
        return nodes.browse(self._session)

    def _watch_missing(self, intake: Intake) -> None:
        done = intake.nodes.keys() | self._behind.keys()
        if missing := [tag for tag in self.context.tags if tag not in done]:
            found = nodes.resolve(self._session, missing, self.context)
            intake.watch(found)
            self.context.units |= nodes.units(self._session, found)
        self._retry_at = time.monotonic() + RETRY_INTERVAL

    def _start_backfill(self) -> None:
        context, session = self.context, self._session
        self._backfill, self._behind = None, {}
        if context.probing or self.config.clock == "arrival" or not self.config.history:
            return
        now = session.server_time()
        wanted = (now - context.since).total_seconds() if context.since else context.history
        if wanted <= 0:
            return
        found = nodes.resolve(session, context.tags, context)
        self._behind = history.recorded_nodes(session, found, context)
        if self._behind:
            context.units |= nodes.units(session, self._behind)
            start = now - timedelta(seconds=min(wanted, self.config.history))
            self._backfill = history.backfill(session, self._behind, start, context)
            context.report("history", None)

    def _step_backfill(self) -> list[Block]:
        """Assets stay off the live values until their history is read: it would count as late."""
        if self._backfill is None:
            return []
        try:
            return next(self._backfill)
        except StopIteration:
            pass
        except CmkitError as error:
            if self._session.cut:
                raise
            self.context.report("history", f"cannot be read: {error}")
        self._backfill, self._behind, self._retry_at = None, {}, 0
        return []
