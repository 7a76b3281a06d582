"""Learns a false alarm as healthy, and undoes that when its verdict is corrected."""

import re
from dataclasses import replace

import numpy as np

from cmkit.baselines import comparison, stored, versions
from cmkit.baselines.library import carry_over
from cmkit.config import Config
from cmkit.contracts.source import Floats
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.training import TrainingSet, train
from cmkit.engine.recognition import derived
from cmkit.errors import CmkitError
from cmkit.models.repository import register
from cmkit.store import ModelRecord, Store

# The `origin` of a baseline that was made from another one: that one's id, and what was added.
_DERIVED = re.compile(r"(?P<parent>\w+) and (false alarm (?P<episode>\d+)|.*)")


def accept(config: Config, store: Store, episode_id: int, actor: str) -> str:
    """Make the behaviour of an episode, closed as a false alarm, part of the healthy baseline.

    Nothing changes unless the new baseline is mostly quiet on it and catches the stored faults.
    """
    asset = store.episode(episode_id)[0].asset
    with versions.editing(store):
        old = versions.current(store, asset)
        new, left = _including(config, store, episode_id, old)
        if new is old:
            return f"Baseline {old.id} takes this behaviour as healthy already."
        store.activate_model(asset, new.id, actor)
    done = f"Learned as healthy: baseline {new.id} is now active, in place of {old.id}."
    return done + f" It still alarms for {left:.0%} of this episode." * bool(left)


def withdraw(config: Config, store: Store, episode_id: int, actor: str) -> str | None:
    """Return to the baseline from before an episode was learned as healthy, if it was.

    The false alarms that were learned since are learned again on top of that.
    """
    asset = store.episode(episode_id)[0].asset
    with versions.editing(store):
        learned = _learned_false_alarms(store, asset)
        if episode_id not in learned:
            return None
        old, record = versions.current(store, asset), learned[episode_id]
        settings = versions.asset_config(config, asset)
        new = carry_over(store, asset, settings, old, versions.load(store, record))
        versions.rewrite(store, record, new)
        newest_first, lost = list(learned), []
        for later in reversed(newest_first[: newest_first.index(episode_id)]):
            try:
                new, _ = _including(config, store, later, new)
            except CmkitError as error:
                lost.append(f" False alarm {later} is no longer learned either: {error}.")
        store.activate_model(asset, new.id, actor)
    done = f"No longer counts as healthy: baseline {new.id} is now active, in place of {old.id}."
    return done + "".join(lost)


def _learned_false_alarms(store: Store, asset: str) -> dict[int, ModelRecord]:
    """The episodes in the active baseline, newest first, each with the baseline before it."""
    records = {record.id: record for record in store.models(asset)}
    record, found = versions.latest(store, asset, "active"), {}
    while record and (origin := _DERIVED.fullmatch(record.summary.get("origin", ""))):
        record = records.pop(origin["parent"], None)
        if record and origin["episode"]:
            found[int(origin["episode"])] = record
    return found


def _including(config: Config, store: Store, episode_id: int, old: Model) -> tuple[Model, float]:
    """-> a stored candidate, or `old` if that is quiet already; and its share in alarm."""
    episode = store.episode(episode_id)[0]
    asset, origin = episode.asset, f"{old.id} and false alarm {episode_id}"
    settings = versions.asset_config(config, asset)
    if episode.subject:  # a new state or a changed rhythm, which no detector judged
        traits = old.about.traits.accepting(episode.evidence[0])
        if traits == old.about.traits:
            return old, 0.0
        new = replace(old, about=old.about.model_copy(update={"traits": traits}))
        register(store, asset, new, "candidate", origin)
        return new, 0.0
    data = stored.episode_data(store, episode_id, stored.signals_of(settings, old))
    training_set = data.training_set(old, settings)
    if not (before := data.share_in_alarm(old, settings)):
        return old, 0.0
    new = carry_over(store, asset, settings, old, train(_widened(old, training_set)))
    if (left := data.share_in_alarm(new, settings)) > before / 2:
        raise CmkitError("a baseline that includes it would still raise the alarm")
    if missed := comparison.missed(store, asset, settings, old, new):
        raise CmkitError(f"a baseline that includes it would miss {missed}")
    register(store, asset, new, "candidate", origin)
    return new, left


def _widened(model: Model, extra: TrainingSet) -> TrainingSet:
    """What `model` learned from, and `extra`."""
    extra = derived(extra, model.about.traits)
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
        traits=model.about.traits,
        rows=model.about.learned_rows + (extra.rows or 0),
    )
