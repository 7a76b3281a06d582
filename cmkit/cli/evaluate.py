"""`cmkit evaluate`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import groupby, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cmkit.cli.common import (
    FILE,
    job_options,
    note,
    parse_choice,
    print_table,
    printable,
    progress_bar,
    settings_options,
)
from cmkit.cli.files import reading_options
from cmkit.times import spell_duration

if TYPE_CHECKING:
    from cmkit.evaluation import Evaluation, Grade, Smallest
    from cmkit.files import ReadOptions

HEADER = (
    *("detector", "caught", "by chance", "median delay", "false episodes", "per month"),
    *("in alarm", "faulty rows found", "false-alarm rows", "F1", "blind rows"),
)
HEALTHY_HEADER = ("detector", "false episodes", "per month", "in alarm", "blind rows")
SIGNIFICANT = 0.05
"""Catches that chance matches more often than this get a warning."""


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--label", metavar="COLUMN", help="A column that is not 0 during a fault.")
@click.option(
    "--events", type=FILE, metavar="LIST.csv", help="Known faults: start,end,file,signals."
)
@click.option(
    "--nab",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="CHECKOUT",
    help="Take the faults from this NAB checkout's labels.",
)
@click.option(
    "--add-faults",
    is_flag=True,
    help="The files are healthy: find the smallest added step and drift that is caught.",
)
@click.option("--step-for", metavar="TIME", help="How long an added step lasts.")
@click.option("--drift-over", metavar="TIME", help="How long an added drift takes to grow.")
@click.option("--early", metavar="TIME", help="An alarm this long before a fault catches it.")
@click.option(
    "--learn",
    metavar="N|P%|TIME",
    default="30%",
    show_default=True,
    help="Each file's healthy start, as in `cmkit scan`.",
)
@click.option(
    "--detector",
    "detectors",
    metavar="NAME",
    multiple=True,
    help="A detector to compare, as in pca or pca:rank=3. Can be repeated.",
)
@click.option(
    "--scorer", "scorers", metavar="NAME", multiple=True, help="Tried with each detector."
)
@click.option(
    "--model",
    "models",
    type=FILE,
    multiple=True,
    help="A trained model to compare; it judges whole files. Can be repeated.",
)
@click.option("--each", is_flag=True, help="Also show each file on its own.")
@click.option("--json", "as_json", is_flag=True, help="Print all counts and episodes as JSON.")
@settings_options(learning=True, leave_out=("detector", "scorer"))
@reading_options
@job_options
def evaluate(
    files: Sequence[str],
    label: str | None,
    events: Path | None,
    nab: Path | None,
    add_faults: bool,
    step_for: str | None,
    drift_over: str | None,
    early: str | None,
    learn: str,
    detectors: Sequence[str],
    scorers: Sequence[str],
    models: Sequence[Path],
    each: bool,
    as_json: bool,
    settings: dict[str, Any],
    reading: ReadOptions,
    jobs: int,
    scheduler: str | None,
) -> None:
    """Backtest detectors on recordings, with known faults or with added ones.

    Shows the faults caught, the delay, false episodes per month of running and row-level rates,
    beside plain limits and alarming always or never.

    \b
    cmkit evaluate pump.csv --events repairs.csv --early 2d --learn 7d
    cmkit evaluate healthy.csv --add-faults
    cmkit evaluate *.csv --label fault --detector innovation --detector pca
    """
    from cmkit import evaluation
    from cmkit.evaluation import truth

    if sum(source is not None for source in (label, events, nab)) + add_faults != 1:
        raise click.UsageError(
            "say where the known faults are, with one of --label, --events or --nab; "
            "or, for healthy files, give --add-faults"
        )
    if (step_for or drift_over) and not add_faults:
        raise click.UsageError("--step-for and --drift-over need --add-faults")
    if models and (detectors or scorers):
        raise click.UsageError("--model and --detector judge different rows; train a model of each")

    known: Sequence[str | list[truth.Fault]] = [[] if label is None else label] * len(files)
    notes: list[str] = []
    if events:
        known, notes = truth.read_events(events, files)
    elif nab:
        known = truth.nab_faults(nab, files)
    recordings = [evaluation.Recording(*pair, learn) for pair in zip(files, known, strict=True)]
    compared = {str(path): settings | {"model": path} for path in models}
    with progress_bar("Evaluating") as progress:
        result = evaluation.evaluate(
            recordings,
            compared or _combinations(detectors, scorers, settings),
            early=early,
            add_faults=evaluation.AddedFaults(step_for, drift_over) if add_faults else None,
            reading=reading,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    for text in (*notes, *result.notes):
        note(text)
    if as_json:
        _print_json(result)
    else:
        _print_grades(result, each, HEALTHY_HEADER if add_faults else HEADER)
        _print_smallest(result.smallest)


def _combinations(
    detectors: Sequence[str], scorers: Sequence[str], settings: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    combined, unnamed = {}, "adapt" if settings.get("adapt") else "default"
    for detector, scorer in product(detectors or [""], scorers or [""]):
        chosen = {kind: text for kind, text in (("detector", detector), ("scorer", scorer)) if text}
        keys = {kind: parse_choice(text) for kind, text in chosen.items()}
        combined[" + ".join(chosen.values()) or unnamed] = settings | keys
    return combined


def _print_json(result: Evaluation) -> None:
    runs = [
        {"file": run.recording, "detector": run.detector, **run.grade.as_dict()}
        | {"episodes": [episode.model_dump(mode="json") for episode in run.episodes]}
        for run in result.runs
    ]
    totals = {name: grade.as_dict() for name, grade in result.totals.items()}
    smallest = [found._asdict() for found in result.smallest]
    click.echo(json.dumps({"totals": totals, "runs": runs, "smallest": smallest}, indent=1))


def _print_grades(result: Evaluation, each: bool, header: Sequence[str]) -> None:
    def row(name: str, grade: Grade) -> list[str]:
        cells = dict(zip(HEADER, [name, *_cells(grade)], strict=True))
        return [cells[column] for column in header]

    if each:
        rows = ([run.recording, *row(run.detector, run.grade)] for run in result.runs)
        print_table(["file", *header], rows)
        click.echo()
    totals = result.totals
    print_table(header, (row(name, grade) for name, grade in totals.items()))
    running = max(grade.running_seconds for grade in totals.values())
    click.echo(f"\nJudged {spell_duration(running)} of running time.")
    for name, grade in totals.items():
        if grade.caught and grade.p_value > SIGNIFICANT and name != "always alarm":
            click.echo(
                f"The catches of {printable(name)} may be luck: shifted in time, "
                f"its alarms catch as many in {grade.p_value:.0%} of the shifts."
            )


def _print_smallest(smallest: Sequence[Smallest]) -> None:
    def row(found: Smallest) -> list[str]:
        sizes = (found.step_up, found.step_down, found.drift_up, found.drift_down)
        absent = "not caught" if found.tried else "alarms anyway"
        return [found.signal, found.unit, *(absent if s is None else f"{s:g}" for s in sizes)]

    for (file, detector), group in groupby(smallest, lambda s: (s.file, s.detector)):
        signals = list(group)
        step, drift = map(spell_duration, (signals[0].step_seconds, signals[0].drift_seconds))
        click.echo(
            f"\nThe smallest faults that {printable(detector)} catches in {printable(file)}: "
            f"steps that last {step}, and drifts over {drift}."
        )
        header = ["signal", "unit", "step up", "step down", "drift up", "drift down"]
        print_table(header, map(row, signals))


def _cells(grade: Grade) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    delay = grade.median_delay
    return [
        f"{grade.caught}/{grade.faults}",
        f"{grade.caught_by_chance:.1f}",
        "-" if delay is None else spell_duration(abs(delay)) + " early" * (delay < 0),
        str(grade.false_episodes),
        shown(grade.false_per_month, ".1f"),
        shown(grade.alarm_rate, ".1%"),
        shown(grade.found_rate, ".1%"),
        shown(grade.false_rate, ".1%"),
        shown(grade.f1, ".2f"),
        shown(grade.blind_rate, ".1%"),
    ]
