"""Learns a false alarm as healthy, and undoes that when its verdict is corrected."""

import re
from dataclasses import replace
from typing import NamedTuple

from cmkit.baselines import comparison, stored, versions
from cmkit.baselines.library import carry_over
from cmkit.config import Config
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.training import TrainingSet, relearning, train
from cmkit.engine.recognition import derived
from cmkit.errors import CmkitError
from cmkit.models.repository import register
from cmkit.store import ModelRecord, Store

# The `origin` of a baseline that was made from another one: that one's id, and what was added.
_DERIVED = re.compile(r"(?P<parent>\w+) and (false alarm (?P<episode>\d+)|.*)")


class _Step(NamedTuple):
    parent: ModelRecord
    false_alarm: int
    """The episode that it learned, or 0."""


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
        steps = _steps_since(store, asset, episode_id)
        if not steps:
            return None
        old, settings = versions.current(store, asset), versions.asset_config(config, asset)
        new = carry_over(store, asset, settings, old, versions.load(store, steps[0].parent))
        versions.rewrite(store, steps[0].parent, new)
        lost = []
        for later in (step.false_alarm for step in steps[1:] if step.false_alarm):
            try:
                new, _ = _including(config, store, later, new)
            except CmkitError as error:
                lost.append(f" False alarm {later} is no longer learned either: {error}.")
        store.activate_model(asset, new.id, actor)
    done = f"No longer counts as healthy: baseline {new.id} is now active, in place of {old.id}."
    return done + "".join(lost)


def _steps_since(store: Store, asset: str, episode_id: int) -> list[_Step]:
    """From learning an episode up to the active baseline. Empty unless that includes it."""
    records = {record.id: record for record in store.models(asset)}
    child, steps = versions.latest(store, asset, "active"), list[_Step]()
    while child and (origin := _DERIVED.fullmatch(child.summary.get("origin", ""))):
        if not (parent := records.pop(origin["parent"], None)):
            break
        steps.insert(0, _Step(parent, int(origin["episode"] or 0)))
        if steps[0].false_alarm == episode_id:
            return steps
        child = parent
    return []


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
    accepted = [origin._replace(accepted=True) for origin in extra.origins]
    # The limit comes from held-out time, so each fit must have seen one copy of the new rows.
    return relearning(model, replace(extra, origins=accepted), copies=2)
