"""Keeps history single when an asset starts afresh, as after a change of its signals.

Its source may then deliver old rows again. The new pipeline learns from them, but their results
are already on record.
"""

from dataclasses import dataclass, field

from cmkit.contracts.episode import AssetState, Episode
from cmkit.daemon.write_buffer import identity
from cmkit.engine.results import Update
from cmkit.engine.runner import Runner
from cmkit.times import to_ns


@dataclass
class ReplayCutoff:
    until: int
    """The time of the last row that the earlier pipeline judged."""
    episodes: list[Episode] = field(default_factory=list)
    """What it left open. They stay so until the new pipeline has caught up."""
    state: AssetState = "no-data"
    """The new pipeline's, as far as it has come towards `until`."""

    def left_open(self, runner: Runner, update: Update) -> list[Episode]:
        """The new pipeline's episodes that were open at `until`, which `update` has passed."""
        later = (change.episode for change in update.changes if change.time > self.until)
        return list(
            {
                identity(episode): episode.model_copy(update={"ended_at": None})
                for episode in (*later, *runner.episodes.open.values())
                if to_ns(episode.started_at) <= self.until
            }.values()
        )

    def note(self, update: Update) -> None:
        self.state = next((s for at, s in update.states[::-1] if at <= self.until), self.state)

    def after(self, update: Update, step: int) -> Update:
        """What is new in `update`. `step` is the period in nanoseconds."""
        states = [change for change in update.states if change[0] > self.until]
        verdicts = update.verdicts
        return Update(
            [verdicts.select(verdicts.times > self.until)],
            [change for change in update.changes if change.time > self.until],
            [(self.until + step, self.state), *states],
        )
