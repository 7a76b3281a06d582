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
from cmkit.daemon.micro_batcher import LONGEST_WAIT
from cmkit.daemon.replay_cutoff import ReplayCutoff
from cmkit.daemon.trainer import Trainer
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.engine.align.grid import estimate_period
from cmkit.engine.results import Update
from cmkit.engine.runner import Runner
from cmkit.engine.spec import AssetSpec, resolve
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.models.repository import from_repository
from cmkit.settings.secrets import describe
from cmkit.store import AssetStatus
from cmkit.times import spell_duration

log = logging.getLogger(__name__)

_TIMES_FOR_PERIOD = 32
_MOST_GAPS = 20


class Asset:
    def __init__(
        self, name: str, config: AssetConfig, writes: WriteBuffer, source_units: Mapping[str, str]
    ) -> None:
        self.name, self.config, self._writes = name, config, writes
        self._source_units = source_units
        self.signals = tuple(config.signals)
        """Empty until the first block, when the config names none."""
        self.runner: Runner | None = None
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
        self._cutoff: ReplayCutoff | None = None
        self._schedule = Schedule()

    @property
    def newest(self) -> int | None:
        if self.runner:
            return self.runner.preprocessor.aligner.newest
        return max((int(times.max()) for times, _ in self._head), default=None)

    @property
    def judged_until(self) -> int | None:
        return self._cutoff.until if self._cutoff else self.newest

    @property
    def floor(self) -> int | None:
        """Rows before this time are of no more use."""
        return self.runner.preprocessor.aligner.too_late if self.runner else None

    @property
    def decisive_time(self) -> int:
        """Rows before this time cannot raise an alarm, and are soon followed by more."""
        runner, silence = self.runner, self.config.silence or np.inf
        if runner and runner.spec.period < LONGEST_WAIT < silence / 4:
            return runner.decisive_time
        return 0

    @property
    def tags(self) -> tuple[str, ...]:
        tags = self.config.tags
        return tuple(tags.get(signal, signal) for signal in self.signals)

    @property
    def waiting(self) -> bool:
        """Whether rows are being held back until its model is trained."""
        return self.runner is not None and self.runner.wants_model

    @property
    def starving(self) -> str:
        """Why rows come and yet nothing is judged, if that is so."""
        runner = self.runner
        if (
            not (runner and runner.model)
            or runner.states.scoring
            or runner.states.short_runs < _MOST_GAPS
        ):
            return ""
        return (
            f"its data has too many gaps: the model needs {runner.model.shape.window} rows in a "
            f"row, {spell_duration(runner.spec.period)} apart"
        )

    # Starting

    def restore(self, given_file: str | None) -> bool:
        """Go back to the checkpoint. `given_file` is the shelved copy of the config's `model`.

        Returns whether that file is new to the asset.
        """
        store = self._writes.store
        self.position, packed = store.checkpoint(self.name) or (0, None)
        saved = (Checkpoint.unpacked(packed) if packed else None) or Checkpoint()
        self.given_file = given_file
        self.signals = self.signals or saved.signals
        self._replaying = self._restore(saved)
        until, state = saved.judged_until, self.runner.state if self.runner else "no-data"
        if not self._replaying and saved.stages:
            until = max(until or 0, saved.stages["states"]["last_time"])
        self._cutoff = ReplayCutoff(until, state=state) if until else None
        return given_file not in (None, saved.given_file)

    def replay(self) -> None:
        """Catch up with the samples stored since the checkpoint. Their results are stored too."""
        stored = self._writes.store.samples_from(self.name, self.position)
        try:
            for position, block in stored:
                self.position = position + len(block.times)
                if self._replaying and block.tags == self.signals:
                    self._feed(block.times, block.values)
                elif self._cutoff:
                    self._cutoff.until = max(self._cutoff.until, int(block.times.max()))
        finally:  # the position must be right even if the detector fails
            for position, block in stored:
                self.position = position + len(block.times)
        if self._cutoff and self.runner and self.runner.states.last_time >= self._cutoff.until:
            self._cutoff = None
        self._replaying = False
        self.checkpoint()

    def _restore(self, saved: Checkpoint) -> bool:
        """Whether the pipeline is now as it was."""
        memory, period = saved.stages, self.config.period or saved.period
        same = saved.signals == self.signals and saved.period in (None, period)
        if self.signals:
            self._start(period)
        if memory and not same:
            log.warning(
                "%s: its signals or period changed, so it starts afresh; what is stored stays",
                self.name,
            )
        if memory and same and self.runner:
            if saved.model_file:
                self._use(saved.model_file)
            if self.model_file == saved.model_file:
                self.runner.restore(memory)
        return same and self.model_file == saved.model_file

    def _start(self, period: float | None) -> None:
        given = from_repository(self._writes.store, self.given_file) if self.given_file else None
        settings = resolve(self.config, given)
        if period := settings.period or period:
            self.runner = Runner(AssetSpec(self.name, self.signals, settings, period=period))
            self.learn_units()

    def adopt_signals(self, tags: tuple[str, ...]) -> None:
        self.signals = tags
        self._start(self.config.period)
        if self.given_file and self.runner:
            self._use(self.given_file)
            if not self.model_file:
                raise CmkitError(self.note)
        self.checkpoint()

    def reconcile(self, stored: list[Episode]) -> None:
        """Make the store's open episodes of this asset those of its pipeline."""
        if self._cutoff:
            self._cutoff.episodes = stored
            return
        own = list(self.runner.episodes.open.values()) if self.runner else []
        self._writes.reconcile(stored, own, self.newest or time.time_ns())

    # Running

    def take(self, times: Times, values: Floats) -> None:
        if (floor := self.floor) and times.min() < floor:
            fresh = times >= floor
            self.dropped["late"] += len(times) - int(fresh.sum())
            times, values = times[fresh], values[fresh]
        if len(times):
            block = Block(self.signals, times, values)
            self._writes.batch.samples.append((self.name, self.position, block))
            self.position += len(times)
            self._feed(times, values)

    def finish(self) -> None:
        """The source has ended."""
        if not self.runner and self._head:
            self._start_from_head()
        if self.runner:
            self._record(self.runner.flush())
            self.checkpoint()

    def break_off(self, problem: str) -> None:
        """After an error in the pipeline: go on from here, and never replay what caused it."""
        self.failure, self.score, self._replaying, self._head = problem, None, False, []
        if self.runner:
            self.dropped["detector"] += self.runner.drop_backlog()
            self._record(Update(changes=self.runner.episodes.take_changes()))
        self.checkpoint()

    def _feed(self, times: Times, values: Floats) -> None:
        if self.runner:
            self._record(self.runner.push(times, values))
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
        if (cutoff := self._cutoff) and self.runner:
            cutoff.note(update)
            if self._replaying or self.runner.states.last_time < cutoff.until:
                return
            self._cutoff = None
            self._writes.reconcile(
                cutoff.episodes, cutoff.left_open(self.runner, update), cutoff.until
            )
            update = cutoff.after(update, round(self.runner.preprocessor.aligner.period))
            self.checkpoint()
        if update.parts and len((verdicts := update.verdicts).times):
            self.score = verdicts.score[-1]
            if not self._replaying:
                scores = (self.name, verdicts.times, verdicts.score, verdicts.limit[0])
                self._writes.batch.scores.append(scores)
        if (update.changes or update.states) and not self._replaying:
            self._writes.record(update.changes)
            self._writes.batch.states += [(self.name, *change) for change in update.states]

    def learn_units(self) -> None:
        if self.runner and self._source_units:
            layout, known = self.runner.spec, self._source_units
            pairs = zip(self.signals, self.tags, strict=True)
            layout.units = {s: known[tag] for s, tag in pairs if tag in known} | layout.units

    # Models

    def train(self, trainer: Trainer) -> None:
        """Call while `waiting`: starts training when there is room, and takes up its result."""
        assert self.runner
        if self._training is None and trainer.free:
            log.info("%s: training on %d rows", self.name, self.runner.learner.reservoir.rows)
            self._training = trainer.start(self.name, self.runner.training_set())
        if self._training is None or not self._training.done():
            return
        training, self._training = self._training, None
        if error := training.exception():
            self.note = f"goes on learning: {describe(error)}"
            self.failure = "" if isinstance(error, TooLittleDataError) else describe(error)
            log.warning("%s: %s", self.name, self.note, exc_info=error)
        else:
            self._use(training.result())
        if self.runner.wants_model:
            self.runner.postpone()
        self._record(self.runner.resume())
        self.checkpoint()

    def offer(self, file: str | None) -> None:
        """Change to the model that the store has as active, if that is another one."""
        known = (self.model_file, self._refused_file)
        if file and file not in known and self.runner and not self._training:
            self._use(file)
            self._record(self.runner.resume())
            self.checkpoint()

    def _use(self, file: str) -> None:
        assert self.runner
        try:
            model = from_repository(self._writes.store, file)
            self.runner.use(model)
        except CmkitError as error:
            instead = "keeps its model" if self.runner.model else "learns anew"
            self.note, self._refused_file = f"{instead}, since {error}", file
            log.warning("%s: %s", self.name, self.note)
            return
        self.model_file, self.failure = file, ""
        notes = model.about.notes()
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
        runner = self.runner
        if self._head or (runner and runner.backlog):
            return 0
        period, memory = (runner.spec.period, runner.snapshot()) if runner else (None, None)
        until = self._cutoff.until if self._cutoff else None
        files = self.model_file, self.given_file
        packed = Checkpoint(self.signals, period, *files, memory, until).packed()
        self._writes.batch.checkpoints[self.name] = self.position, packed
        self._schedule.done(self.position)
        return len(packed)

    def status(self) -> AssetStatus:
        runner = self.runner
        if not runner:
            state: AssetState = "learning" if self._head else "no-data"
            return AssetStatus(state, self.newest, signals=self.signals, note=self.note)
        model, learned = runner.model, runner.learner.reservoir.rows
        return AssetStatus(
            state=runner.state,
            last_data=self.newest,
            score=self.score,
            limit=model.limit if model else None,
            progress=None if model else learned / (learned + (runner.learner.rows_left or 0)),
            model=model.id if model else None,
            signals=self.signals,
            units=runner.spec.units,
            period=runner.spec.period,
            note="training" if self.waiting else self.note,
        )
