"""Replaces an asset's baseline: after an overhaul, after a false alarm, or back again."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from cmkit.baselines import comparison, stored, versions
from cmkit.baselines.library import carry_over
from cmkit.batch.replay import Recordings, training_set_from
from cmkit.config import Config
from cmkit.contracts.source import Floats
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.training import TrainingSet, train
from cmkit.errors import CmkitError
from cmkit.models.repository import register
from cmkit.settings.asset import Settings
from cmkit.store import Actions, ModelRecord, Store
from cmkit.times import to_ns

_LAST = 2**62


def stored_training_set(
    config: Config, store: Store, asset: str, since: datetime, until: datetime | None
) -> TrainingSet:
    settings, model = _settings_to_learn(config, store, asset)
    start, end = (min(max(to_ns(t), 0), _LAST) if t else _LAST for t in (since, until))
    training_set = stored.lesson_of(store.samples(asset, start, end), settings, model)
    if not training_set.rows:
        raise CmkitError(f"no samples of {asset} running are kept from that time")
    return training_set


def recorded_training_set(
    config: Config, store: Store, asset: str, recordings: Recordings
) -> TrainingSet:
    """The recordings must use the asset's signal names."""
    settings, model = _settings_to_learn(config, store, asset)
    like = stored.lesson_of([], settings, model)
    return replace(training_set_from(recordings, settings, like), units=like.units)


def _settings_to_learn(config: Config, store: Store, asset: str) -> tuple[Settings, Model]:
    """And the active model. An asset that was given a model file learns as that model did."""
    settings = versions.asset_config(config, asset)
    model = versions.current(store, asset)
    learning = dict(model.about.learning) if settings.model else {}
    running = settings.running or learning.get("running")
    update = learning | {"period": model.about.period, "running": running}
    return settings.model_copy(update=update), model


def activate(config: Config, actions: Actions, record: ModelRecord, force: bool) -> str:
    """Unless forced, refuses a baseline that would miss a stored fault."""
    store, asset = actions.store, record.asset
    settings = versions.asset_config(config, asset)
    with versions.editing(store):
        old = versions.current(store, asset)
        if old.id == record.id:
            raise CmkitError(f"baseline {record.id} is active already")
        new = carry_over(store, asset, settings, old, versions.load(store, record))
        if not force and (missed := _missed(store, asset, settings, old, new)):
            raise CmkitError(f"baseline {new.id} would miss {missed}; --force accepts that")
        versions.rewrite(store, record, new)
        store.activate_model(asset, record.id, actions.actor)
    return f"{asset}: baseline {new.id} is now active, in place of {old.id}."


def accept_false_alarm(config: Config, store: Store, episode_id: int, actor: str) -> str:
    """Make the behaviour of an episode, closed as a false alarm, part of the healthy baseline.

    Nothing changes unless the new baseline is mostly quiet on it and catches the stored faults.
    """
    episode, _ = store.episode(episode_id)
    asset, settings = episode.asset, versions.asset_config(config, episode.asset)
    with versions.editing(store):
        old = versions.current(store, asset)
        data = stored.episode_data(store, episode_id, stored.signals_of(settings, old))
        training_set = data.training_set(old, settings)
        if not (before := data.share_in_alarm(old, settings)):
            return f"Baseline {old.id} takes this behaviour as healthy already."
        new = carry_over(store, asset, settings, old, train(_widened(old, training_set)))
        if (left := data.share_in_alarm(new, settings)) > before / 2:
            raise CmkitError("a baseline that includes it would still raise the alarm")
        if missed := _missed(store, asset, settings, old, new):
            raise CmkitError(f"a baseline that includes it would miss {missed}")
        register(store, asset, new, "candidate", f"{old.id} and false alarm {episode_id}")
        store.activate_model(asset, new.id, actor)
    done = f"Learned as healthy: baseline {new.id} is now active, in place of {old.id}."
    return done + f" It still alarms for {left:.0%} of this episode." * bool(left)


def _missed(store: Store, asset: str, settings: Settings, old: Model, new: Model) -> str:
    lost = [
        recall for recall in comparison.recalls(store, asset, settings, old, new) if recall.lost
    ]
    return ", ".join(f"episode {r.episode_id} ({r.name or 'confirmed'})" for r in lost)


def _widened(model: Model, extra: TrainingSet) -> TrainingSet:
    """What `model` learned from, and `extra`."""
    columns, signals = model.about.columns, extra.signals
    sources = {name: name for name in columns.modelled} | columns.duplicate

    def full(run: Floats) -> Floats:
        rows = np.full((len(run), len(signals)), np.nan)
        for name, source in sources.items():
            rows[:, signals.index(name)] = run[:, columns.modelled.index(source)]
        for name, (low, _) in columns.constant.items():
            rows[:, signals.index(name)] = low
        return rows

    # The limit comes from held-out time, so each fit must have seen one copy of the new rows.
    runs = [*extra.runs, *map(full, model.load_sample()), *extra.runs]
    rows = np.concatenate(runs)
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    for name, (_, high) in columns.constant.items():
        most[signals.index(name)] = max(high, most[signals.index(name)])
    return replace(
        extra,
        runs=runs,
        learning=model.about.learning,
        extremes=(least, most),
        rows=model.about.learned_rows + (extra.rows or 0),
    )
