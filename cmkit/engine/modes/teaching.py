"""Turns a recording of a fault into a case of a mode, and edits a model's library of them."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cmkit.contracts.episode import UNKNOWN
from cmkit.contracts.source import Floats
from cmkit.engine.detect.adaptive import abnormal_rows
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.roles import complete_runs
from cmkit.engine.learn.training import TrainingSet
from cmkit.engine.modes.cases import ALIKE, FITS, Case
from cmkit.engine.modes.signature import Reference, Signature, rearranged
from cmkit.engine.recognition import derived
from cmkit.errors import CmkitError, TooLittleDataError, suggestion

LONGEST_NAME = 100
LEAST_ROWS = 16
MOST_DIRECTIONS, MOST_DEPTH = 160, 64
"""They bound the cost of a signature, which grows with the cube of its directions."""
MOST_STRETCHES, MOST_EXAMPLES = 128, 12
"""Of one recording: how many stretches are looked at, and how many are kept."""
MOST_HEALTHY_STRETCHES = 32
MOST_BYTES = 2**28
SAME = 0.98
"""The cosine from which one signature can stand for another."""


def checked_name(text: str, known: Iterable[str] = ()) -> str:
    """A known name keeps its spelling, since a tablet capitalises what is typed."""
    name = " ".join(text.split())
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise CmkitError(f"a fault's name takes 1 to {LONGEST_NAME} printable characters")
    if name.lower() == UNKNOWN:
        raise CmkitError(f'"{UNKNOWN}" is what cmkit says of a fault without a name; pick another')
    return next((other for other in known if other.casefold() == name.casefold()), name)


def study(model: Model, mode: str, recording: TrainingSet, time: int) -> tuple[Case, list[str]]:
    """-> the case that a recording, begun at `time`, makes for `mode`, and any doubts about it."""
    mode, reference = checked_name(mode, model.modes.names), _reference(model)
    whole = modelled_runs(model, recording)
    least = max(LEAST_ROWS, reference.depth, model.modes.lead)
    runs = [model.standardise(run) for run in whole if len(run) >= least]
    if not runs:
        raise TooLittleDataError(
            f"teaching needs {least} rows in a row with all signals, while the machine runs"
        )

    doubts = []
    judged = [run for run in runs if len(run) >= model.shape.window]
    if not (spells := _abnormal_spells(model, judged, least)) and judged:
        doubts.append("the modelled signals show nothing abnormal, so it may never be named")

    found = _signatures(reference, spells or runs, model.modes.length, least)
    if spells:  # the fault may also be there while it is too weak to raise the alarm
        others = _signatures(reference, runs, model.modes.length, least)
        found += [other for other in others if found[0].distance_to(other) < FITS]
    source = hashlib.blake2b(mode.encode() + np.concatenate(whole).tobytes(), digest_size=8)
    return _case(mode, source.hexdigest(), time, found), doubts


def modelled_runs(model: Model, training_set: TrainingSet) -> list[Floats]:
    """The stretches (n, q) that have all of the model's signals, in their own units."""
    columns = [training_set.signals.index(name) for name in model.about.columns.modelled]
    return complete_runs(
        [run[:, columns] for run in derived(training_set, model.about.traits).runs]
    )


def with_cases(model: Model, cases: Sequence[Case], taught_on: Model | None = None) -> Model:
    """Add cases. Those taught on another baseline say how this one's machine would depart too."""
    if not cases:
        return model
    reference = _reference(model)
    if taught_on:
        theirs = taught_on.about.columns.modelled
        columns = [theirs.index(s) if s in theirs else -1 for s in model.about.columns.modelled]
        if max(columns) < 0 or abs(taught_on.about.period / model.about.period - 1) > 0.05:
            raise CmkitError("a mode carries over only with the same signal names and period")
        if theirs != model.about.columns.modelled or _reference(taught_on).depth != reference.depth:
            cases = [
                c._replace(
                    signatures=rearranged(c.signatures, columns, len(theirs), reference.depth)
                )
                for c in cases
            ]
    by_source = {case.source: case for case in (*model.modes.cases, *cases)}
    if sum(case.signatures.nbytes for case in by_source.values()) > MOST_BYTES:
        raise CmkitError(f"the fault modes would exceed {MOST_BYTES >> 20} MB; remove some first")
    modes = replace(model.modes, cases=tuple(by_source.values()), reference=reference)
    if not modes.healthy:
        runs = [run for run in model.healthy.runs if len(run) >= reference.depth]
        least = max(LEAST_ROWS, reference.depth)
        found = _signatures(reference, runs, modes.length, least, MOST_HEALTHY_STRETCHES)
        modes = replace(modes, healthy=_case(UNKNOWN, "", 0, found))
    return replace(model, modes=modes)


def renamed(model: Model, old: str, new: str) -> Model:
    """If `new` is taught already, the two modes become one."""
    new = checked_name(new, set(model.modes.names) - {old})
    return _keeping(
        model, (c._replace(mode=new) if c.mode == old else c for c in model.modes.cases)
    )


def without(model: Model, mode: str | None = None, source: str | None = None) -> Model:
    """Forget a whole mode, or the one case from `source`."""
    return _keeping(model, (c for c in model.modes.cases if c.mode != mode and c.source != source))


def require_mode(name: str, known: Sequence[str]) -> None:
    if name not in known:
        raise CmkitError(f"no mode is named {name!r}{suggestion(name, known)}")


def lookalikes(model: Model, mode: str | None = None) -> list[str]:
    """A warning for each two modes that are too near, or only for those that include `mode`."""
    return [
        f'"{first}" and "{second.mode}" cannot be told apart with these signals '
        f"(distance {second.distance:.2f})"
        for first, second in model.modes.pairs()
        if second.distance < ALIKE and mode in (None, first, second.mode)
    ]


def _keeping(model: Model, cases: Iterable[Case]) -> Model:
    return replace(model, modes=replace(model.modes, cases=tuple(cases)))


def _reference(model: Model) -> Reference:
    if model.modes.reference:
        return model.modes.reference
    if not model.fitted:
        raise CmkitError("every watched signal was constant in learning, so faults have no pattern")
    healthy, length = model.healthy, model.modes.length
    signals, longest = len(model.centre), max(map(len, healthy.runs))
    affordable = min(MOST_DIRECTIONS, healthy.rows // 4) // signals
    depth = max(1, min(affordable, MOST_DEPTH, length // 16, longest // 2))
    return Reference.fit([run for run in healthy.runs if len(run) >= depth], depth)


def _abnormal_spells(model: Model, runs: Sequence[Floats], least: int) -> list[Floats]:
    """The parts that an alarm would cover, so that a recording may include healthy time."""
    on = model.delays.on
    spells = []
    for run in runs:
        ends = abnormal_rows(model, run)[0] + 1
        for spell in np.split(ends, np.flatnonzero(np.diff(ends) > model.modes.length) + 1):
            if len(spell):
                raised = spell[min(on, len(spell)) - 1]
                first = max(0, raised - model.modes.lead) if spell[0] > model.shape.window else 0
                spells.append(run[first : max(spell[-1], first + least)])
    longest = max(map(len, spells), default=0)
    return [spell for spell in spells if len(spell) >= max(least, longest / 4)]


def _case(mode: str, source: str, time: int, found: Sequence[Signature]) -> Case:
    matrices, strictness, _ = zip(*_typical(found), strict=True)
    impulses = [signature.impulsiveness for signature in found]
    extremes = np.array([np.fmin.reduce(impulses), np.fmax.reduce(impulses)])
    return Case(mode, source, time, np.array(matrices, np.float32), np.array(strictness), extremes)


def _signatures(
    reference: Reference,
    runs: Sequence[Floats],
    length: int,
    least: int,
    most: int = MOST_STRETCHES,
) -> list[Signature]:
    stretches = list(_stretches(runs, length, least))
    step = -(-len(stretches) // most)
    return [reference.signature(stretch) for stretch in stretches[::step]]


def _stretches(spells: Sequence[Floats], length: int, least: int) -> Iterator[Floats]:
    """The longest spell, then what `ModeLibrary.fitting` would see as each alarm grew."""
    yield max(spells, key=len)
    for spell in spells:
        beginning = (length // part for part in (8, 4, 2) if length // part >= least)
        for end in (*beginning, *range(length, len(spell) + length // 2, length // 2)):
            yield spell[:end][-length:]


def _typical(signatures: Sequence[Signature]) -> list[Signature]:
    """The first, and the few others that best stand for the rest."""
    flat = np.array([signature.matrix.ravel() for signature in signatures])
    likeness = (flat @ flat.T).clip(0, SAME)
    kept = [0]
    while len(kept) < MOST_EXAMPLES:
        gains = (likeness - likeness[kept].max(axis=0)).clip(0).sum(axis=1)
        if not gains.any():
            break
        kept.append(int(gains.argmax()))
    return [signatures[i] for i in kept]
