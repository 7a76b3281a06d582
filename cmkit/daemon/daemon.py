"""The main loop. One thread runs all pipelines and writes; sources and sinks have their own."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from cmkit.config import Config, load_config
from cmkit.daemon.asset import Asset
from cmkit.daemon.health import Health
from cmkit.daemon.ledger import Ledger
from cmkit.daemon.line import Line
from cmkit.daemon.outlet import Outlet
from cmkit.daemon.system import HangGuard, keep_memory_low, notify_systemd, only_daemon_in
from cmkit.daemon.trainer import Trainer
from cmkit.errors import CmkitError
from cmkit.model_shelf import put_on_shelf, tidy_shelf
from cmkit.store import Store, StoreUnavailableError

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
"""How long samples gather before they are judged and committed together."""
_STATUS_SECONDS = 5
_TIDY_SECONDS = 3600.0
_CHECKPOINT_BYTES_A_SECOND = 4_000_000
_PATIENCE_AT_EXIT = 10.0


class Daemon:
    def __init__(self, config: Config) -> None:
        config.check()
        self.config = config
        self.health = Health()
        self._lines: dict[str, Line] = {}
        self._outlets: dict[str, Outlet] = {}
        self._applied: dict[str, object] = {}
        """What each line and outlet was made from, to tell at a reload whether it must change."""
        self._saved_cursors: dict[str, int] = {}
        self._guard = HangGuard()
        self._woken = threading.Event()
        self._stopping = self._reloading = False
        self._looked_at = self._reported_at = 0.0
        self._tidied_at = -_TIDY_SECONDS

    def stop(self) -> None:
        """Safe in a signal handler, like `reload`."""
        self._stopping = True

    def reload(self) -> None:
        self._reloading = True

    def run(self) -> None:
        """Returns when every source has ended or `stop` was called."""
        with ExitStack() as stack:
            stack.enter_context(only_daemon_in(self.config.state))
            self.store = stack.enter_context(Store(self.config.state, self.config.box))
            self._ledger = Ledger(self.store)
            self._trainer = Trainer(self.store, self.config, self._woken.set)
            if self.config.http:
                stack.callback(self._serve(self.config.http))
            stack.enter_context(self._guard.armed())
            self._apply(self.config)
            notify_systemd("READY=1")
            while not self._stopping and not all(line.done for line in self._lines.values()):
                self._woken.wait(TICK_SECONDS)
                self._woken.clear()
                self._tick()
            notify_systemd("STOPPING=1")
            self._shut_down()

    def _serve(self, address: str) -> Callable[[], None]:
        from cmkit.daemon.metrics import exposition
        from cmkit.review.server import serve

        health, metrics = (lambda: self.health.report()), (lambda: exposition(self.health))
        server = serve(
            self.store, address, self.config.password, health, metrics, lambda: self.config
        )
        log.info("the review page is at %s", server.url)
        return server.stop

    def _tick(self) -> None:
        for line in self._lines.values():
            line.step(self._trainer)
        look = time.monotonic() - self._looked_at >= 1
        if look:
            self._look()
        stored = self._commit()
        if look:
            self._ledger.maintain(self.config.retention, self._outlets)
        if stored and time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            assets = self._assets(self._lines.values())
            with suppress(StoreUnavailableError, OSError):
                tidy_shelf(self.store, {f for a in assets for f in (a.model_file, a.given_file)})
        if self._reloading and not self._ledger.error:
            self._reload()

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        with suppress(StoreUnavailableError):
            active = self.store.active_models()
            for line in self._lines.values():
                line.offer_models(active)
        for line in self._lines.values():
            line.look()
        budget = _CHECKPOINT_BYTES_A_SECOND
        for asset in self._assets(self._lines.values()):
            if budget > 0 and asset.checkpoint_due:
                budget -= asset.checkpoint() + 20_000
        self._report(everything=self._looked_at - self._reported_at >= _STATUS_SECONDS)
        notify_systemd(f"WATCHDOG=1\nSTATUS={'; '.join(self.health.problems[:3]) or 'ok'}")

    def _report(self, everything: bool) -> None:
        """Store the status of each asset whose state changed, and now and then of all."""
        before, batch = self.health, self._ledger.batch
        self.health = Health.of(self._lines.values(), self._outlets.values(), self._ledger)
        changed = self._ledger.take_changed()
        status = {
            name: line.status(name)
            for line in self._lines.values()
            for name in line.assets
            if everything or name in changed
        }
        self.health.assets = status if everything else {**before.assets, **status}
        batch.status |= status
        if everything or self.health.problems != before.problems:
            batch.health = self.health.report()[1]
        if everything:
            self._reported_at = time.monotonic()
            self._ledger.release_updates()
            keep_memory_low()

    def _commit(self) -> bool:
        ledger = self._ledger
        if ledger.full:
            ledger.shed()
            for asset in self._assets(self._lines.values()):
                asset.checkpoint()
        cursors = {name: outlet.cursor for name, outlet in self._outlets.items()}
        if cursors != self._saved_cursors:
            ledger.batch.cursors = self._saved_cursors = cursors
        has_events = bool(ledger.batch.events)
        stored = ledger.commit()
        for outlet in self._outlets.values() if has_events else ():
            outlet.wake()
        return stored

    def _reload(self) -> None:
        self._reloading = False
        try:
            config = load_config(self.config.path)
            config.check()
            fixed = ("state", "http", "box", "given_password")
            if any(getattr(config, key) != getattr(self.config, key) for key in fixed):
                raise CmkitError("a change of state, http, box or password needs a restart")
            self._apply(config)
        except (CmkitError, OSError) as error:
            log.error("not reloaded, so the old config goes on: %s", error)
        else:
            log.info("reloaded %s", config.path)

    def _apply(self, config: Config) -> None:
        """Restart the lines and outlets whose config differs, and leave the others running."""
        shelved = cache(lambda path: put_on_shelf(self.store, Path(path).read_bytes()))
        given = {name: shelved(asset.model) for name, asset in config.assets.items() if asset.model}
        wanted: dict[str, object] = {f"sink {name}": sink for name, sink in config.sinks.items()}
        for name, source in config.sources.items():
            if assets := config.assets_of(name):
                wanted[f"source {name}"] = source, assets, [given.get(asset) for asset in assets]
        changed = {
            key for key in wanted | self._applied if wanted.get(key) != self._applied.get(key)
        }

        self._stop_lines([line for n, line in self._lines.items() if f"source {n}" in changed])
        self._stop_outlets([one for n, one in self._outlets.items() if f"sink {n}" in changed])
        while not self._commit() and not self._stopping:
            time.sleep(TICK_SECONDS)
        self.config = self._trainer.config = config
        self._applied = wanted
        for name in config.sources:
            if f"source {name}" in wanted and name not in self._lines:
                self._lines[name] = Line(name, config, self._ledger, self._guard, self._woken.set)
                self._lines[name].start(given, self._trainer)
        self._reconcile_episodes()
        for name in config.sinks.keys() - self._outlets.keys():
            self._outlets[name] = Outlet(
                name, config.create_sink(name), config.sinks[name], self._ledger
            )
            self._outlets[name].thread.start()
        with suppress(StoreUnavailableError):
            self.store.keep_assets(config.assets)
        self._report(everything=True)
        log.info("watching %d assets; state in %s", len(config.assets), config.state)

    def _reconcile_episodes(self) -> None:
        """Make the store's open episodes those of the pipelines, and end the orphans."""
        stored = defaultdict(list)
        for episode in self._ledger.open_episodes():
            if not any(line.watchman.adopt(episode) for line in self._lines.values()):
                stored[episode.asset].append(episode)
        for asset in self._assets(self._lines.values()):
            asset.reconcile(stored.pop(asset.name, []))
        for orphans in stored.values():
            self._ledger.reconcile(orphans, [], time.time_ns())

    def _stop_lines(self, lines: list[Line]) -> None:
        for line in lines:
            line.feed.stop()
        deadline = time.monotonic() + 5
        while True:
            last = time.monotonic() > deadline or all(line.feed.finished for line in lines)
            for line in lines:
                line.step(self._trainer)
            self._commit()
            if last:
                break
            time.sleep(0.02)
        for asset in self._assets(lines):
            asset.checkpoint()
        for line in lines:
            line.watchman.nothing_comes()
        self._report(everything=True)
        for line in lines:
            del self._lines[line.name]

    def _stop_outlets(self, outlets: list[Outlet]) -> None:
        for outlet in outlets:
            outlet.stop()
        deadline = time.monotonic() + 2
        for outlet in outlets:
            outlet.thread.join(max(0, deadline - time.monotonic()))
        self._commit()
        for outlet in outlets:
            del self._outlets[outlet.name]

    def _shut_down(self) -> None:
        lines = list(self._lines.values())
        self._stop_lines(lines)
        deadline = time.monotonic() + _PATIENCE_AT_EXIT
        while not self._commit() and time.monotonic() < deadline:
            time.sleep(TICK_SECONDS)
        self._ledger.release_updates()
        self._commit()
        for outlet in self._outlets.values():
            outlet.drain(2.0 if self._stopping else _PATIENCE_AT_EXIT, hurry=self._stopping)
        self._stop_outlets(list(self._outlets.values()))
        self._ledger.maintain(self.config.retention, self.config.sinks)
        self._ledger.batch.health = self.health.report()[1] | {"status": "stopped"}
        if not self._commit():
            raise CmkitError(f"the latest results could not be stored: {self._ledger.error}")
        for asset in self._assets(lines):
            if (progress := asset.status().progress) is not None:
                log.info("%s: still learning, %.0f%% done", asset.name, 100 * progress)
        if not self._stopping and (failed := [line.failure for line in lines if line.failure]):
            raise CmkitError("\n".join(failed))

    @staticmethod
    def _assets(lines: Iterable[Line]) -> Iterable[Asset]:
        return (asset for line in lines for asset in line.assets.values())
