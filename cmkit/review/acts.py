"""The page's actions, on one episode or on many."""

import logging
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Row

from cmkit.config import Config
from cmkit.contracts.episode import Verdict, stable_id
from cmkit.errors import CmkitError
from cmkit.review.faults import parse_moment
from cmkit.review.verdicts import ModelChanges, close_episodes, name_fault
from cmkit.store import Actions, Store, history

log = logging.getLogger(__name__)

MOST_EPISODES = 200
_PATIENCE = 1.0
"""Seconds for which the answer waits for teaching and learning, which then go on by themselves."""


class ActionRequest(BaseModel):
    """A text that is left out stays as it is, and an empty one is removed."""

    action: Literal["acknowledge", "note", "shelve", "unshelve", "name", "close", "out", "in"]
    actor: str
    episodes: Annotated[dict[int, str | None], Field(max_length=MOST_EPISODES)] = {}
    """Each episode with its `version` as the person saw it."""
    asset: str = ""
    note: str | None = None
    until: str = ""
    verdict: Verdict | None = None
    fault_name: str | None = None
    work_order: str | None = None
    learn: bool = False


class OutdatedError(CmkitError):
    """The person acted on something that has changed since."""

    def __init__(self, message: str, versions: dict[int, str]) -> None:
        super().__init__(message)
        self.versions = versions


def version(row: Row[Any]) -> str:
    """Its first part changes with an escalation, and its second with what people have found."""
    parts = [row.escalated_at], [row.verdict, row.fault_name, row.work_order]
    return ".".join(stable_id(*part)[:8] for part in parts)


class Acts:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._turn = threading.Lock()
        self._teacher = ThreadPoolExecutor(1, "teaching")

    def carry_out(self, config: Config, asked: ActionRequest) -> dict[str, Any]:
        """-> what was done, in words, and the episodes' new versions."""
        with self._turn:
            self._refuse_outdated(asked)
            done = _record(config, Actions(self.store, asked.actor), asked)
            versions = {row.id: version(row) for row in self._rows(asked)}
        return {"done": done if isinstance(done, list) else self._apply(done), "versions": versions}

    def _rows(self, asked: ActionRequest) -> list[Row[Any]]:
        with self.store.reading() as db:
            return [history.find(db, episode_id) for episode_id in asked.episodes]

    def _refuse_outdated(self, asked: ActionRequest) -> None:
        news, versions = [], {}
        for row in self._rows(asked):
            versions[row.id] = version(row)
            worse, found = versions[row.id].split(".")
            seen = asked.episodes[row.id] or versions[row.id]
            if not seen.startswith(worse) and asked.action not in ("note", "unshelve"):
                news.append(f"Episode {row.id} has become worse: {row.message}.")
            elif not seen.endswith(found) and asked.action in ("name", "close"):
                news.append(f"Someone has changed episode {row.id} meanwhile: {_finding(row)}.")
        if news:
            advice = "Nothing was saved. Press the button again to go ahead all the same."
            raise OutdatedError("\n".join([*news[:5], advice]), versions)

    def _apply(self, changes: ModelChanges) -> list[str]:
        work = self._teacher.submit(changes.apply)
        try:
            return work.result(_PATIENCE)
        except TimeoutError:
            work.add_done_callback(_log_failure)
            return [
                *changes.recorded,
                "The models are being updated; the log will show the result.",
            ]


def _record(config: Config, actions: Actions, asked: ActionRequest) -> list[str] | ModelChanges:
    numbers, note = list(asked.episodes), asked.note
    if asked.action in ("out", "in"):
        act = actions.take_out_of_service if asked.action == "out" else actions.return_to_service
        return [act(asked.asset, note)]
    if not numbers or (asked.action == "name" and len(numbers) > 1):
        raise CmkitError("choose an episode")
    match asked.action:
        case "acknowledge":
            return [actions.acknowledge(number, note) for number in numbers]
        case "note":
            if note is None:
                raise CmkitError("write the note first")
            return [actions.note(number, note) for number in numbers]
        case "shelve":
            until = parse_moment(asked.until, ahead=True)
            return [actions.shelve(number, until, note) for number in numbers]
        case "unshelve":
            return [actions.unshelve(number, note) for number in numbers]
        case "name":
            return name_fault(config, actions, numbers[0], asked.fault_name or "")
    if not asked.verdict:
        raise CmkitError("choose a verdict")
    finding = asked.verdict, asked.fault_name, note, asked.work_order
    return close_episodes(config, actions, numbers, *finding, asked.learn)


def _finding(row: Row[Any]) -> str:
    parts = {"verdict": row.verdict, "name": row.fault_name, "work order": row.work_order}
    return ", ".join(f"{what} {text or 'none'}" for what, text in parts.items())


def _log_failure(work: Future[list[str]]) -> None:
    if error := work.exception():
        log.warning("%s", error, exc_info=None if isinstance(error, CmkitError) else error)
