"""One asset in the daemon: its pipeline, and what makes that survive a restart.

Every accepted sample is stored in the same transaction as its results. A checkpoint now and then
holds the pipeline's memory, and a restart replays the samples that came after it.
"""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import Future

import numpy as np

from cmkit.config import AssetConfig
from cmkit.contracts.episode import AssetState, Episode
from cmkit.contracts.source import Block, Floats, Times
from cmkit.daemon.checkpoint import Checkpoint, Schedule
from cmkit.daemon.gathering import LONGEST_WAIT
from cmkit.daemon.ledger import Ledger
from cmkit.daemon.past import Past
from cmkit.daemon.trainer import Trainer
from cmkit.engine.align import estimate_period
from cmkit.engine.monitor import Monitor
from cmkit.engine.results import Update
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.model_shelf import from_shelf
from cmkit.secrets import describe
from cmkit.store import AssetStatus
from cmkit.times import spell_duration

log = logging.getLogger(__name__)

_TIMES_FOR_PERIOD = 32
_MOST_GAPS = 20


class Asset:
    def __init__(
        self, name: str, config: AssetConfig, ledger: Ledger, source_units: Mapping[str, str]
    ) -> None:
        self.name, self.config, self._ledger = name, config, ledger
        self._source_units = source_units
        self.signals = tuple(config.signals)
        """Empty until the first block, when the config names none."""
        self.monitor: Monitor | None = None
        """None until the signals and the period are known."""
        self.position = 0
        """How many rows have been stored."""
        self.model_file: str | None = None
        self.note = ""
        self.failure = ""
        """The latest error of its pipeline or its training, which a finite run exits with."""
        self.dropped: Counter[str] = Counter()
        self._head: list[tuple[Times, Floats]] = []
        self.given_file: str | None = None
        self._refused_file: str | None = None
        self._training: Future[str] | None = None
        self.score: float | None = None
        self._replaying = False
        self._past: Past | None = None
        self._schedule = Schedule()

    @property
    def newest(self) -> int | None:
        if self.monitor:
            return self.monitor.aligner.newest
        return max((int(times.max()) for times, _ in self._head), default=None)

    @property
    def judged_until(self) -> int | None:
        return self._past.until if self._past else self.newest

    @property
    def floor(self) -> int | None:
        """Rows before this time are of no more use."""
        return self.monitor.aligner.too_late if self.monitor else None

    @property
    def decisive_time(self) -> int:
        """Rows before this time cannot raise an alarm, and are soon followed by more."""
        monitor, silence = self.monitor, self.config.silence or np.inf
        if monitor and monitor.period < LONGEST_WAIT < silence / 4:
            return monitor.decisive_time
        return 0

    @property
    def tags(self) -> tuple[str, ...]:
        tags = self.config.tags
        return tuple(tags.get(signal, signal) for signal in self.signals)

    @property
    def waiting(self) -> bool:
        """Whether rows are being held back until its model is trained."""
        return self.monitor is not None and self.monitor.ready_to_train

    @property
    def starving(self) -> str:
        """Why rows come and yet nothing is judged, if that is so."""
        monitor = self.monitor
        if not (monitor and monitor.model) or monitor.sighted or monitor.gaps_in_vain < _MOST_GAPS:
            return ""
        return (
            f"its data has too many gaps: the model needs {monitor.model.shape.window} rows in a "
            f"row, {spell_duration(monitor.period)} apart"
        )

    # Starting

    def restore(self, given_file: str | None) -> bool:
        """Go back to the checkpoint. `given_file` is the shelved copy of the config's `model`.

        Returns whether that file is new to the asset.
        """
        store = self._ledger.store
        self.position, packed = store.checkpoint(self.name) or (0, None)
        saved = (Checkpoint.unpacked(packed) if packed else None) or Checkpoint()
        self.given_file = given_file
        self.signals = self.signals or saved.signals
        self._replaying = self._restore(saved)
        until, state = saved.judged_until, self.monitor.state if self.monitor else "no-data"
        if not self._replaying and saved.memory:
            until = max(until or 0, saved.memory["last_time"])
        self._past = Past(until, state=state) if until else None
        return given_file not in (None, saved.given_file)

    def replay(self) -> None:
        """Catch up with the samples stored since the checkpoint. Their results are stored too."""
        stored = self._ledger.store.samples_from(self.name, self.position)
        try:
            for position, block in stored:
                self.position = position + len(block.times)
                if self._replaying and block.tags == self.signals:
                    self._feed(block.times, block.values)
                elif self._past:
                    self._past.until = max(self._past.until, int(block.times.max()))
        finally:  # the position must be right even if the detector fails
            for position, block in stored:
                self.position = position + len(block.times)
        if self._past and self.monitor and self.monitor.last_time >= self._past.until:
            self._past = None
        self._replaying = False
        self.checkpoint()

    def _restore(self, saved: Checkpoint) -> bool:
        """Whether the pipeline is now as it was."""
        memory, period = saved.memory, self.config.period or saved.period
        same = saved.signals == self.signals and saved.period in (None, period)
        if self.signals:
            self._start(period)
        if memory and not same:
            log.warning(
                "%s: its signals or period changed, so it starts afresh; what is stored stays",
                self.name,
            )
        if memory and same and self.monitor:
            if saved.model_file:
                self._use(saved.model_file)
            if self.model_file == saved.model_file:
                self.monitor.recall(memory)
        return same and self.model_file == saved.model_file

    def _start(self, period: float | None) -> None:
        config = self.config
        if self.given_file:
            about = from_shelf(self._ledger.store, self.given_file).about
            period = config.period or about.period
            config = config.model_copy(update={"running": config.running or about.learning.running})
        else:
            # Even the default counts as set, so that taking the key out restores it.
            config = config.model_copy(update={"sensitivity": config.sensitivity})
        if period:
            self.monitor = Monitor(self.name, self.signals, period, config)
            self.learn_units()

    def adopt_signals(self, tags: tuple[str, ...]) -> None:
        self.signals = tags
        self._start(self.config.period)
        if self.given_file and self.monitor:
            self._use(self.given_file)
            if not self.model_file:
                raise CmkitError(self.note)
        self.checkpoint()

    def reconcile(self, stored: list[Episode]) -> None:
        """Make the store's open episodes of this asset those of its pipeline."""
        if self._past:
            self._past.episodes = stored
            return
        own = list(self.monitor.episodes.open.values()) if self.monitor else []
        self._ledger.reconcile(stored, own, self.newest or time.time_ns())

    # Running

    def take(self, times: Times, values: Floats) -> None:
        if (floor := self.floor) and times.min() < floor:
            fresh = times >= floor
            self.dropped["late"] += len(times) - int(fresh.sum())
            times, values = times[fresh], values[fresh]
        if len(times):
            block = Block(self.signals, times, values)
            self._ledger.batch.samples.append((self.name, self.position, block))
            self.position += len(times)
            self._feed(times, values)

    def finish(self) -> None:
        """The source has ended."""
        if not self.monitor and self._head:
            self._start_from_head()
        if self.monitor:
            self._record(self.monitor.flush())
            self.checkpoint()

    def break_off(self, problem: str) -> None:
        """After an error in the pipeline: go on from here, and never replay what caused it."""
        self.failure, self.score, self._replaying, self._head = problem, None, False, []
        if self.monitor:
            self.dropped["detector"] += self.monitor.drop_backlog()
            self._record(Update(changes=self.monitor.episodes.take_changes()))
        self.checkpoint()

    def _feed(self, times: Times, values: Floats) -> None:
        if self.monitor:
            self._record(self.monitor.push(times, values))
            return
        self._head.append((times, values))
        head = np.concatenate([times for times, _ in self._head])
        if len(np.unique(head)) >= _TIMES_FOR_PERIOD * values.shape[1]:
            self._start_from_head()

    def _start_from_head(self) -> None:
        times, values = (np.concatenate(part) for part in zip(*self._head, strict=True))
        first = times <= np.unique(times)[: _TIMES_FOR_PERIOD * values.shape[1]][-1]
        self._start(estimate_period(times[first], values[first]))
        self._head = []
        self._feed(times, values)

    def _record(self, update: Update) -> None:
        if (past := self._past) and self.monitor:
            past.note(update)
            if self._replaying or self.monitor.last_time < past.until:
                return
            self._past = None
            self._ledger.reconcile(past.episodes, past.left_open(self.monitor, update), past.until)
            update = past.after(update, round(self.monitor.aligner.period))
            self.checkpoint()
        if update.parts and len((verdicts := update.verdicts).times):
            self.score = verdicts.score[-1]
            if not self._replaying:
                scores = (self.name, verdicts.times, verdicts.score, verdicts.limit[0])
                self._ledger.batch.scores.append(scores)
        if (update.changes or update.states) and not self._replaying:
            self._ledger.record(update.changes)
            self._ledger.batch.states += [(self.name, *change) for change in update.states]

    def learn_units(self) -> None:
        if self.monitor and self._source_units:
            layout, known = self.monitor.layout, self._source_units
            pairs = zip(self.signals, self.tags, strict=True)
            layout.units = {s: known[tag] for s, tag in pairs if tag in known} | layout.units

    # Models

    def train(self, trainer: Trainer) -> None:
        """Call while `waiting`: starts training when there is room, and takes up its result."""
        assert self.monitor
        if self._training is None and trainer.free:
            log.info("%s: training on %d rows", self.name, self.monitor.sample.rows)
            self._training = trainer.start(self.name, self.monitor.lesson())
        if self._training is None or not self._training.done():
            return
        training, self._training = self._training, None
        if error := training.exception():
            self.note = f"goes on learning: {describe(error)}"
            self.failure = "" if isinstance(error, TooLittleDataError) else describe(error)
            log.warning("%s: %s", self.name, self.note, exc_info=error)
        else:
            self._use(training.result())
        if not self.monitor.model:
            self.monitor.learn_longer()
        self._record(self.monitor.resume())
        self.checkpoint()

    def offer(self, file: str | None) -> None:
        """Change to the model that the store has as active, if that is another one."""
        known = (self.model_file, self._refused_file)
        if file and file not in known and self.monitor and not self._training:
            self._use(file)
            self._record(self.monitor.resume())
            self.checkpoint()

    def _use(self, file: str) -> None:
        assert self.monitor
        try:
            model = from_shelf(self._ledger.store, file)
            self.monitor.use(model)
        except CmkitError as error:
            instead = "keeps its model" if self.monitor.model else "learns anew"
            self.note, self._refused_file = f"{instead}, since {error}", file
            log.warning("%s: %s", self.name, self.note)
            return
        self.model_file, self.failure = file, ""
        notes = model.about.columns.notes()
        notes += [f"{s} is not in the model" for s in self.signals if s not in model.signals]
        self.note = "; ".join(notes)
        log.info(
            "%s: model %s: %s", self.name, model.id, "; ".join([model.about.summary(), *notes])
        )

    # Reporting

    @property
    def checkpoint_due(self) -> bool:
        return self._schedule.is_due(self.position)

    def checkpoint(self) -> int:
        """Returns its size. None is made while rows are held back, as it would lack them."""
        monitor = self.monitor
        if self._head or (monitor and monitor.backlog):
            return 0
        period, memory = (monitor.period, monitor.memory()) if monitor else (None, None)
        until = self._past.until if self._past else None
        files = self.model_file, self.given_file
        packed = Checkpoint(self.signals, period, *files, memory, until).packed()
        self._ledger.batch.checkpoints[self.name] = self.position, packed
        self._schedule.done(self.position)
        return len(packed)

    def status(self) -> AssetStatus:
        monitor = self.monitor
        if not monitor:
            state: AssetState = "learning" if self._head else "no-data"
            return AssetStatus(state, self.newest, signals=self.signals, note=self.note)
        model, learned = monitor.model, monitor.sample.rows
        return AssetStatus(
            state=monitor.state,
            last_data=self.newest,
            score=self.score,
            limit=model.limit if model else None,
            progress=None if model else learned / (learned + monitor.rows_to_learn),
            model=model.id if model else None,
            signals=self.signals,
            units=monitor.layout.units,
            period=monitor.period,
            note="training" if self.waiting else self.note,
        )
