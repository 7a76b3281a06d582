"""Sends the samples that the store has kept through the pipeline again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cmkit.contracts.episode import UNKNOWN, Episode
from cmkit.contracts.source import Block, Floats, Times
from cmkit.engine.learn.learner import Collector
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.training import TrainingSet
from cmkit.engine.modes.cases import Case
from cmkit.engine.modes.teaching import study
from cmkit.engine.results import Verdicts
from cmkit.engine.runner import Runner
from cmkit.engine.spec import AssetSpec, resolve
from cmkit.engine.vibration.signals import in_features
from cmkit.errors import CmkitError
from cmkit.settings.asset import Settings
from cmkit.store import Store
from cmkit.times import SECOND, to_ns


class Outcome(NamedTuple):
    """What a baseline makes of a stored episode."""

    share: float
    """Of the episode's windows, those in alarm."""
    mode: str
    alarmed_before: bool
    """It takes most of the healthy time before the episode for a fault too."""


class EpisodeData(NamedTuple):
    """The samples around an episode: times (n,) and values (n, len(signals))."""

    id: int
    episode: Episode
    signals: tuple[str, ...]
    times: Times
    values: Floats

    def during(self, model: Model) -> Block:
        """From the first row of the window that raised the alarm, until the alarm cleared."""
        lead = round((model.shape.window - 0.5) * model.about.period * SECOND)
        inside = self.times >= to_ns(self.episode.started_at) - lead
        if self.episode.ended_at:
            inside &= self.times <= to_ns(self.episode.ended_at)
        return Block(self.signals, self.times[inside], self.values[inside])

    def training_set(self, model: Model, settings: Settings) -> TrainingSet:
        if not len((block := self.during(model)).times):
            raise CmkitError("the episode's samples are no longer kept")
        return training_set_of([block], settings, model, settled_at=int(block.times[0]))

    def judged_by(self, model: Model, settings: Settings) -> Outcome | None:
        """None if the episode's own samples are gone."""
        if not len(own := self.during(model).times):
            return None
        runner = Runner(
            AssetSpec(self.episode.asset, self.signals, resolve(settings, model)), model
        )
        runner.preprocessor.gate.assume_settled(int(self.times[0]))
        seen = Verdicts.join(runner.push(self.times, self.values).parts + runner.flush().parts)
        before = seen.alarm[seen.times < own[0]]
        during = seen.select(
            (seen.times >= to_ns(self.episode.started_at)) & (seen.times <= own[-1])
        )
        names = Counter(filter(None, during.mode))
        share = names.total() / max(1, len(during.mode))
        mode = max(names, key=names.__getitem__, default=UNKNOWN)
        return Outcome(share, mode, 2 * before.sum() > len(before))

    def share_in_alarm(self, model: Model, settings: Settings) -> float:
        outcome = self.judged_by(model, settings)
        return outcome.share if outcome else 0.0

    def stands_out_from(self, model: Model, settings: Settings) -> bool:
        """Whether the model finds the episode abnormal, and the time before it healthy."""
        outcome = self.judged_by(model, settings)
        return bool(outcome and outcome.share and not outcome.alarmed_before)

    def case(self, name: str, model: Model, settings: Settings) -> tuple[Case, list[str]]:
        """Like `teaching.study`."""
        began = to_ns(self.episode.started_at)
        case, doubts = study(model, name, self.training_set(model, settings), began)
        return case._replace(source=source_of(self.id)), doubts

    def levelled(self, model: Model) -> "EpisodeData":
        """As if the machine had run at the model's levels before the fault."""
        before = self.values[self.times < self.during(model).times[0]]
        values = self.values.copy()
        for name, centre in zip(model.about.columns.modelled, model.centre, strict=True):
            column = before[:, self.signals.index(name)]
            if model.about.traits.kind(name) == "level" and not np.isnan(column).all():
                values[:, self.signals.index(name)] += centre - np.nanmedian(column)
        return self._replace(values=values)


def episode_data(store: Store, episode_id: int, signals: Sequence[str]) -> EpisodeData:
    nothing = np.empty(0, np.int64), np.empty((0, len(signals)))
    times, values = zip(nothing, *_widened(store.episode_data(episode_id), signals), strict=True)
    episode, _ = store.episode(episode_id)
    return EpisodeData(
        episode_id, episode, tuple(signals), np.concatenate(times), np.concatenate(values)
    )


def source_of(episode_id: int) -> str:
    """How the case that was taught from an episode is known."""
    return f"episode {episode_id}"


def signals_of(settings: Settings, model: Model) -> tuple[str, ...]:
    """All that the daemon has read for an asset."""
    return tuple(dict.fromkeys((*model.signals, *in_features(resolve(settings, model)).signals)))


def training_set_of(
    blocks: Iterable[Block], settings: Settings, like: Model, settled_at: int | None = None
) -> TrainingSet:
    """A bounded sample of stored rows, aligned and gated as they are for the model `like`."""
    collector = Collector(spec_of(settings, like))
    collector.add(_widened(blocks, collector.spec.signals), settled_at)
    return collector.training_set()


def spec_of(settings: Settings, model: Model) -> AssetSpec:
    """The asset as the daemon has run it with `model`."""
    learned, about = resolve(settings, model), model.about
    resolved = settings.model_copy(update={"running": learned.running, "layout": learned.layout})
    return AssetSpec("", signals_of(settings, model), resolved, about.units, about.period)


def _widened(blocks: Iterable[Block], signals: Sequence[str]) -> Iterator[tuple[Times, Floats]]:
    return ((block.times, block.columns(signals)) for block in blocks)
