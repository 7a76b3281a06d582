"""The fault modes of a daemon's assets. Assets that share a library change together."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from cmkit.baselines import stored, versions
from cmkit.config import Config
from cmkit.engine.learn.model import Model
from cmkit.engine.modes import teaching
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.settings.asset import Settings
from cmkit.store import ModelRecord, Store
from cmkit.store.models import mode_names

log = logging.getLogger(__name__)


def spelled(store: Store, episode_id: int, name: str) -> str:
    """A name for an episode's fault, written as its asset's library has it."""
    episode, _ = store.episode(episode_id)
    return teaching.checked_name(name, _known(store, episode.asset))


def _known(store: Store, asset: str) -> list[str]:
    with store.reading() as db:
        return mode_names(db, asset)


def teach(config: Config, store: Store, episode_id: int, name: str) -> str:
    """Teach a mode from the data kept with an episode, in place of what that taught before."""
    episode, _ = store.episode(episode_id)
    if episode.kind != "machine":
        return f"Episode {episode_id} is named, and not taught, since it is a {episode.kind} fault."
    asset, settings = episode.asset, versions.asset_config(config, episode.asset)
    teacher = versions.current(store, asset)
    data = stored.episode_data(store, episode_id, stored.signals_of(settings, teacher))
    if episode.model not in (None, teacher.id) and not data.stands_out_from(teacher, settings):
        # From before an overhaul: the fault is a departure from the baseline of its own day.
        teacher = versions.load(store, versions.find(store, asset, episode.model))
        data = stored.episode_data(store, episode_id, stored.signals_of(settings, teacher))
    case, doubts = data.case(name, teacher, settings)
    taught, failures = edit(config, store, asset, lambda m: teaching.with_cases(m, [case], teacher))
    alike = teaching.lookalikes(versions.current(store, asset), name)
    assets = taught[0] if len(taught) == 1 else f"{len(taught)} assets"
    done = f'Taught "{name}" from episode {episode_id} to {assets}'
    return "; ".join([done, *doubts, *alike, *failures]) + "."


def forget(config: Config, store: Store, episode_id: int) -> list[str]:
    """Take back what an episode has taught, if anything, and say so."""
    asset, source = store.episode(episode_id)[0].asset, stored.source_of(episode_id)
    cases = versions.current(store, asset).modes.cases if _known(store, asset) else ()
    if not (names := [case.mode for case in cases if case.source == source]):
        return []
    _, failures = edit(config, store, asset, lambda model: teaching.without(model, source=source))
    return [f'Episode {episode_id} is no longer a case of "{names[0]}".', *failures]


def edit(
    config: Config, store: Store, asset: str, change: Callable[[Model], Model]
) -> tuple[list[str], list[str]]:
    """Change the modes of all assets with this one's library. -> those changed, and failures."""
    changed, failures = [], []
    with versions.editing(store):
        for record in sharing(config, store, asset):
            try:
                versions.rewrite(store, record, change(versions.load(store, record)))
                changed.append(record.asset)
            except CmkitError as error:
                if record.asset == asset:
                    raise
                failures.append(f"{record.asset} was left as it is: {error}")
    return changed, failures


def adopt_library(config: Config, store: Store, asset: str, model: Model) -> Model:
    """A new baseline of `asset`, with the modes that its library has been taught so far."""
    for record in sharing(config, store, asset):
        try:
            if (donor := versions.load(store, record)).modes.cases:
                return teaching.with_cases(model, donor.modes.cases, donor)
        except CmkitError as error:  # watching without names is better than not watching
            log.warning("%s: cannot take over the modes of %s: %s", asset, record.asset, error)
    return model


def carry_over(store: Store, asset: str, settings: Settings, old: Model, new: Model) -> Model:
    """`new` with the modes of `old` in place of its own.

    The asset's episodes are studied afresh where they can be: a baseline with one more operating
    point sees a fault that resembles it quite differently.
    """
    new = teaching.with_cases(
        replace(new, modes=replace(new.modes, cases=())), old.modes.cases, old
    )
    names = {case.source: case.mode for case in old.modes.cases}
    for episode_id, _, _ in store.labelled_episodes(asset):
        if name := names.get(stored.source_of(episode_id)):
            data = stored.episode_data(store, episode_id, stored.signals_of(settings, new))
            if data.stands_out_from(new, settings):
                with suppress(TooLittleDataError):
                    new = teaching.with_cases(new, [data.case(name, new, settings)[0]])
    return new


def sharing(config: Config, store: Store, asset: str) -> Iterator[ModelRecord]:
    """The active baselines of `asset`, first, and of the other assets with its library."""
    library = versions.asset_config(config, asset).library
    others = [name for name, other in config.assets.items() if library and other.library == library]
    records = (versions.latest(store, name, "active") for name in dict.fromkeys([asset, *others]))
    return filter(None, records)
