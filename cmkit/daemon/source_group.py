"""One source with its assets: takes what was read, and puts it through their pipelines."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from cmkit.config import Config
from cmkit.contracts.source import Block, Floats, Times
from cmkit.daemon.asset import Asset
from cmkit.daemon.liveness import HUNG_SECONDS, LivenessMonitor, stuck_for
from cmkit.daemon.micro_batcher import MicroBatcher, Share
from cmkit.daemon.routing import Router
from cmkit.daemon.source_runner import SourceRunner
from cmkit.daemon.system import HangGuard, HungError
from cmkit.daemon.trainer import Trainer
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.errors import suggestion
from cmkit.settings.secrets import describe
from cmkit.store import AssetStatus
from cmkit.times import SECOND, iso, to_datetime

log = logging.getLogger(__name__)

MOST_HELD_VALUES = 4_000_000
"""What may wait for an asset's model. A live source's rows are given up beyond that."""
MANY_ASSETS = 100
"""With fewer on a source, there is time to judge each row as it comes."""
_MOST_STUCK_THREADS = 5
_PAUSE_AFTER_ERROR, _PAUSE_AFTER_HANG = 30.0, 600.0


class SourceGroup:
    def __init__(
        self,
        name: str,
        config: Config,
        writes: WriteBuffer,
        guard: HangGuard,
        wake: Callable[[], None],
    ) -> None:
        self.name, self._writes, self._guard = name, writes, guard
        self.context = config.source_context(name)
        self._new_reader: Callable[[], SourceRunner] = lambda: SourceRunner(
            config.create_source(name, self.context), wake
        )
        self.reader = self._new_reader()
        self.assets = {
            asset: Asset(asset, own, writes, self.context.units)
            for asset, own in config.assets_of(name).items()
        }
        self.liveness = LivenessMonitor(name, self.assets, writes)
        self.ended = False
        self._router: Router | None = None
        self._batcher = MicroBatcher(lambda asset: self.assets[asset].decisive_time)
        self._waiting: dict[str, Asset] = {}
        self._paused_until: dict[str, float] = {}
        self._stuck: list[SourceRunner] = []
        self._units_known = 0
        self._judged_before: dict[str, int | None] = {}
        self._tags_seen: set[tuple[str, ...]] = set()

    @property
    def done(self) -> bool:
        return self.ended and not self._waiting

    @property
    def failure(self) -> str:
        """Why a run that has ended was no success, if it was not."""
        if self.reader.error:
            return f"source {self.name}: {self.reader.error}"
        sent = {tag for tags in self._tags_seen for tag in tags}
        for name, asset in self.assets.items():
            if problem := asset.failure or asset.starving:
                return f"{name}: {problem}"
            if sent and (absent := [tag for tag in asset.tags if tag not in sent]):
                return f"{name}: {self.name} has no tag {absent[0]!r}{suggestion(absent[0], sent)}"
        return ""

    def status(self, name: str) -> AssetStatus:
        status = self.assets[name].status()
        if name not in self.liveness.blind:
            return status
        return replace(status, state="no-data", note=self.liveness.why_blind(name) or status.note)

    def start(self, given: Mapping[str, str], trainer: Trainer) -> None:
        """given: the shelved copy of each asset's `model`, for those that have one."""
        for name, asset in self.assets.items():
            if asset.restore(given.get(name)):
                trainer.install(name, given[name])
            self._guarded(asset, 10**6, asset.replay)
            self._judged_before[name] = asset.judged_until
        self.offer_models(self._writes.store.active_models())
        runners = (asset.runner for asset in self.assets.values() if asset.runner)
        self.context.history = max(
            ((r.learner.rows_left or 0) * r.spec.period for r in runners if not r.model), default=0
        )
        self.liveness.nothing_comes()
        self._tell_progress()
        latest_first = sorted(self.assets.values(), key=lambda asset: -(asset.floor or 0))
        self.context.since_of = {
            tag: to_datetime(a.floor) if a.floor else None for a in latest_first for tag in a.tags
        }
        self.reader.thread.start()

    def step(self, trainer: Trainer) -> None:
        live = self.reader.source.live
        # A recording can simply wait.
        if not self.ended and (live or not (self._waiting or self._writes.error)):
            finished = self.reader.finished
            blocks, receipts = self.reader.take()
            shares = list(self._route(blocks, live)) if blocks else []
            if live and len(self.assets) >= MANY_ASSETS:
                hurry = finished or self.reader.stopping or any(r.urgent for r in receipts)
                shares, receipts = self._batcher.release_due(shares, receipts, hurry)
            for name, times, values in shares:
                asset = self.assets[name]
                self._guarded(asset, len(times), self._take, asset, times, values)
            self._writes.receipts += receipts
            if finished:
                self._finish()
        for asset in list(self._waiting.values()):
            self._guarded(asset, 10**6, asset.train, trainer)

    def look(self) -> None:
        """The slower duties, about once a second."""
        self._tell_progress()
        for asset in self._waiting.values():
            runner = asset.runner
            held = sum(rows.values.size + 50 for rows in runner.backlog) if runner else 0
            if runner and self.reader.source.live and held > MOST_HELD_VALUES:
                asset.dropped["training"] += runner.drop_backlog()
                log.warning("%s: training is slow, so some rows are not judged", asset.name)
        if self.done:
            self.liveness.nothing_comes()
        if self.ended or not self.reader.source.live:
            return
        self.liveness.look(self.reader)
        self._stuck = [reader for reader in self._stuck if reader.thread.is_alive()]
        if stuck_for(self.reader) > 2 * HUNG_SECONDS and len(self._stuck) < _MOST_STUCK_THREADS:
            log.warning("%s: the source hangs; starting another in its place", self.name)
            self.reader.stop()
            self._stuck.append(self.reader)
            self.reader = self._new_reader()
            self.reader.thread.start()

    def offer_models(self, active: Mapping[str, str]) -> None:
        for name, asset in self.assets.items():
            if active.get(name) != asset.model_file:
                self._guarded(asset, 10**6, asset.offer, active.get(name))

    def _route(self, blocks: list[Block], live: bool) -> Iterator[Share]:
        if not live:
            self._tags_seen.update(block.tags for block in blocks)
        if self._router is None:
            tags = tuple(dict.fromkeys(tag for block in blocks for tag in block.tags))
            for asset in self.assets.values():
                if not asset.signals:
                    self._guarded(asset, 0, asset.adopt_signals, tags)
            self._router = Router({name: asset.tags for name, asset in self.assets.items()})
        if len(self.context.units) != self._units_known:
            self._units_known = len(self.context.units)
            for asset in self.assets.values():
                asset.learn_units()
        for name, times, values in self._router.route(blocks, sort=live):
            asset = self.assets[name]
            if live:
                times, values = self.liveness.plausible(asset, times, values)
            if self._paused_until.get(name, 0) > time.monotonic():
                asset.dropped["detector"] += len(times)
            elif len(times):
                yield name, times, values

    def _take(self, asset: Asset, times: Times, values: Floats) -> None:
        newest = asset.newest
        is_news = newest is None or times.max() > newest
        if is_news:
            self.liveness.wake(asset.name)
        asset.take(times, values)
        if is_news:
            self.liveness.hear(asset.name, int(times[-1] - times[0]) / SECOND)
        if problem := asset.starving:
            asset.score = None
            self.liveness.cannot_judge(asset.name, problem)

    def _finish(self) -> None:
        self.ended = True
        if self.reader.exhausted:
            for asset in self.assets.values():
                self._guarded(asset, 10**6, asset.finish)
                until = self._judged_before[asset.name]
                if until and (asset.newest or 0) <= until:
                    since = iso(to_datetime(until))
                    log.info("%s: no row is newer than those judged, up to %s", asset.name, since)
            log.info("%s: the source has ended", self.name)

    def _guarded(self, asset: Asset, rows: int, work: Callable[..., None], *args: object) -> None:
        """A detector that throws or hangs blinds its own asset for a while, and that is said."""
        try:
            self._guard.allow(HUNG_SECONDS + rows / 1000)
            try:
                work(*args)
            finally:
                self._guard.allow(None)
        except (Exception, SystemExit, HungError) as error:
            pause = _PAUSE_AFTER_HANG if isinstance(error, HungError) else _PAUSE_AFTER_ERROR
            self._paused_until[asset.name] = time.monotonic() + pause
            log.error("%s: %s", asset.name, describe(error), exc_info=True)
            asset.break_off(describe(error))
            self.liveness.cannot_judge(asset.name, describe(error))
        if asset.waiting:
            self._waiting[asset.name] = asset
        else:
            self._waiting.pop(asset.name, None)

    def _tell_progress(self) -> None:
        floors = [asset.floor for asset in self.assets.values()]
        known = [floor for floor in floors if floor is not None]
        # For a new asset a recording starts over; a device need not repeat its history for all.
        if known and (self.reader.source.live or len(known) == len(floors)):
            self.context.since = to_datetime(min(known))
