"""Names and verdicts that also teach the model. Each function returns what was done, in words."""

from collections.abc import Iterator
from contextlib import contextmanager

from cmkit.baselines import library
from cmkit.config import Config
from cmkit.contracts.episode import Verdict
from cmkit.errors import CmkitError
from cmkit.store import Actions


def name_fault(config: Config, actions: Actions, episode_id: int, fault_name: str) -> list[str]:
    name = library.spelled(actions.store, episode_id, fault_name)
    done = actions.name(episode_id, name)
    with _after(done, "the name was not taught"):
        return [done, library.teach(config, actions.store, episode_id, name)]


def close_episode(
    config: Config,
    actions: Actions,
    episode_id: int,
    verdict: Verdict,
    fault_name: str | None = None,
    note: str | None = None,
    work_order: str | None = None,
    learn: bool = False,
) -> list[str]:
    """`learn` is the say-so for adding a false alarm's behaviour to the healthy baseline."""
    store = actions.store
    episode, before = store.episode(episode_id)
    if learn and (verdict, episode.kind) != ("false-alarm", "machine"):
        raise CmkitError("only a false alarm of the machine can be learned as healthy")
    name = library.spelled(store, episode_id, fault_name) if fault_name else None
    said = [done := actions.close(episode_id, verdict, name, note, work_order)]
    if verdict == "confirmed" and name:
        with _after(done, "the name was not taught"):
            said.append(library.teach(config, store, episode_id, name))
    if verdict == "false-alarm" and before.fault_name:
        with _after(done, "what it taught was not forgotten"):
            said += library.forget(config, store, episode_id)
    if learn:
        from cmkit.baselines.relearning import accept_false_alarm

        with _after(done, "it was not learned as healthy"):
            said.append(accept_false_alarm(config, store, episode_id, actions.actor))
    return said


@contextmanager
def _after(done: str, failure: str) -> Iterator[None]:
    """What a person said stays recorded, and an error must not hide that."""
    try:
        yield
    except CmkitError as error:
        raise CmkitError(f"{done}, but {failure}: {error}") from error
