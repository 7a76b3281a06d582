"""What a detector must beat to be worth running."""

from collections.abc import Iterable

from cmkit.batch.replay import Replay
from cmkit.contracts.episode import AssetState, Episode
from cmkit.engine.runner import Runner
from cmkit.engine.spec import AssetSpec
from cmkit.evaluation.grading import END, Conduct
from cmkit.evaluation.truth import Span
from cmkit.settings.asset import Signal
from cmkit.times import to_ns

NAMES = ("3-sigma limits", "always alarm", "never alarm")
_SEEN: dict[AssetState, AssetState] = {"learning": "normal"}


def episode_spans(episodes: Iterable[Episode]) -> list[Span]:
    # An episode's end is the first moment without it.
    return [(to_ns(e.started_at), to_ns(e.ended_at) - 1 if e.ended_at else END) for e in episodes]


def baselines(replay: Replay, start: int) -> dict[str, Conduct]:
    """On the recording of a finished replay, from `start` on."""
    limits = _plain_limits(replay, start)

    def steady(shown: AssetState) -> list[tuple[int, AssetState]]:
        return [(t, shown if s in ("normal", "alarm") else s) for t, s in limits.states]

    always, never = Conduct(steady("alarm"), [(start, END)]), Conduct(steady("normal"), [])
    return dict(zip(NAMES, (limits, always, never), strict=True))


def _plain_limits(replay: Replay, start: int) -> Conduct:
    """The same pipeline with no model, and limits three healthy spreads to either side."""
    like, model = replay.runner.spec, replay.runner.model
    assert model
    signals = dict(like.settings.signals)
    modelled = zip(model.about.columns.modelled, model.centre, 3 * model.spread, strict=True)
    for name, centre, width in modelled:
        if name not in model.about.learning.context:
            limits = {"low": centre - width, "high": centre + width}
            signals[name] = signals.get(name, Signal()).model_copy(update=limits)
    settings = like.settings.model_copy(update={"signals": signals})
    runner = Runner(AssetSpec(replay.name, like.signals, settings, period=like.period), asks=False)
    updates = [
        runner.push(times[times >= start], values[times >= start])
        for _, times, values in replay.table.blocks(like.signals)
    ]
    updates.append(runner.flush())
    latest = {
        (c.episode.subject, c.episode.started_at): c.episode for u in updates for c in u.changes
    }
    states = [(time, _SEEN.get(state, state)) for u in updates for time, state in u.states]
    return Conduct(states, episode_spans(latest.values()))
