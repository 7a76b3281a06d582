"""Names and verdicts that also teach the model. What a person said is recorded either way."""

from collections.abc import Callable
from dataclasses import dataclass

from cmkit.config import Config
from cmkit.contracts.episode import Verdict
from cmkit.errors import CmkitError
from cmkit.store import Actions


@dataclass(frozen=True)
class Teacher:
    """Each method returns sentences that say what was done."""

    actions: Actions
    config: Config

    def name(self, episode_id: int, fault_name: str) -> list[str]:
        return [self.actions.name(episode_id, fault_name), *self._teach(episode_id)]

    def close(
        self,
        episode_id: int,
        verdict: Verdict,
        fault_name: str | None = None,
        note: str | None = None,
        work_order: str | None = None,
        learn: bool = False,
    ) -> list[str]:
        """`learn` is the say-so for adding a false alarm's behaviour to the healthy baseline."""
        if learn and verdict != "false-alarm":
            raise CmkitError("only a false alarm can be learned as healthy")
        done = [self.actions.close(episode_id, verdict, fault_name, note, work_order)]
        if learn:
            from cmkit.baselines import accept_false_alarm

            done.append(self._attempt("Not learned as healthy", accept_false_alarm, episode_id))
        elif fault_name and verdict == "confirmed":
            done += self._teach(episode_id)
        return done

    def _teach(self, episode_id: int) -> list[str]:
        from cmkit.baselines import label_episode

        episode, review = self.actions.store.episode(episode_id)
        if episode.kind != "machine":
            return []
        failure = "The name is recorded, but was not taught"
        return [self._attempt(failure, label_episode, episode_id, review.fault_name)]

    def _attempt(self, failure: str, lesson: Callable[..., str], *what: object) -> str:
        try:
            return lesson(self.config, self.actions.store, *what, self.actions.actor)
        except CmkitError as error:
            return f"{failure}: {error}"
