"""Names and verdicts, and keeping what the models know in line with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from cmkit.baselines import library
from cmkit.baselines.false_alarms import accept, withdraw
from cmkit.config import Config
from cmkit.contracts.episode import Review, Verdict
from cmkit.errors import CmkitError
from cmkit.store import Actions


@dataclass
class ModelChanges:
    """What is left to do once names or verdicts are recorded. It can take seconds."""

    config: Config
    actions: Actions
    recorded: list[str] = field(default_factory=list)
    """What has been done so far, in words."""
    unlearn: list[int] = field(default_factory=list)
    reteach: list[int] = field(default_factory=list)
    learn: list[int] = field(default_factory=list)

    def apply(self) -> list[str]:
        """-> all that was done, in words. A step that fails does not keep the others from it."""
        said, failures = list(self.recorded), []
        for episode_ids, step, failure in self._steps():
            try:
                outcomes = step()
                said += dict.fromkeys(outcomes.values())
            except CmkitError as error:
                failures.append(f"{failure}: {error}")
                outcomes = dict.fromkeys(episode_ids, failures[-1])
            for episode_id, outcome in outcomes.items():
                self.actions.record_learning(episode_id, outcome)
        if failures:  # what a person said stays recorded, and the error must not hide that
            raise CmkitError(f"{'; '.join(said)}, but {'; '.join(failures)}")
        return said

    def _steps(self) -> list[tuple[list[int], Callable[[], dict[int, str]], str]]:
        """Unlearning comes first, since a fault that counts as healthy cannot be taught."""
        config, store, actor = self.config, self.actions.store, self.actions.actor

        def one(change: Callable[..., str | None], episode_id: int) -> dict[int, str]:
            outcome = change(config, store, episode_id, actor)
            return {episode_id: outcome} if outcome else {}

        names = {i: _name_to_teach(store.episode(i)[1]) for i in self.reteach}
        teach = partial(library.teach, config, store, names)
        untaught = "the name was not taught" if any(names.values()) else "its name is still taught"
        return [
            *(([i], partial(one, withdraw, i), "it still counts as healthy") for i in self.unlearn),
            (self.reteach, teach, untaught),
            *(([i], partial(one, accept, i), "it was not learned as healthy") for i in self.learn),
        ]


def name_fault(config: Config, actions: Actions, episode_id: int, fault_name: str) -> ModelChanges:
    """An empty name removes it."""
    name = fault_name.strip() and library.spelled(actions.store, episode_id, fault_name)
    recorded = [actions.name(episode_id, name)]
    _, review = actions.store.episode(episode_id)
    if name and not _name_to_teach(review):
        recorded.append(f"It is not taught, since the verdict is {review.verdict}.")
    return ModelChanges(config, actions, recorded, reteach=[episode_id])


def close_episodes(
    config: Config,
    actions: Actions,
    episode_ids: Sequence[int],
    verdict: Verdict,
    fault_name: str | None = None,
    note: str | None = None,
    work_order: str | None = None,
    learn: bool = False,
) -> ModelChanges:
    """`learn` is the say-so for adding a false alarm's behaviour to the healthy baseline."""
    store, changes = actions.store, ModelChanges(config, actions)
    before = {episode_id: store.episode(episode_id) for episode_id in episode_ids}
    if learn and any((verdict, e.kind) != ("false-alarm", "machine") for e, _ in before.values()):
        raise CmkitError("only a false alarm of the machine can be learned as healthy")
    for episode_id, (_, review) in before.items():
        name = fault_name and fault_name.strip() and library.spelled(store, episode_id, fault_name)
        changes.recorded.append(actions.close(episode_id, verdict, name, note, work_order))
        if name or _name_to_teach(review) != _name_to_teach(store.episode(episode_id)[1]):
            changes.reteach.append(episode_id)
    changes.unlearn = [] if verdict == "false-alarm" else list(before)
    changes.learn = list(before) if learn else []
    return changes


def _name_to_teach(review: Review) -> str | None:
    return review.fault_name if review.verdict in (None, "confirmed") else None
