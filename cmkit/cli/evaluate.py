"""`cmkit evaluate`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cmkit.cli.common import (
    FILE,
    job_options,
    note,
    parse_choice,
    print_table,
    progress_bar,
    settings_options,
)
from cmkit.cli.files import reading_options
from cmkit.times import spell_duration

if TYPE_CHECKING:
    from cmkit.evaluation import Evaluation, Grade
    from cmkit.files import ReadOptions

HEADER = (
    *("detector", "caught", "median delay", "false episodes", "per month"),
    *("faulty rows found", "false-alarm rows", "F1", "blind rows"),
)


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--label", metavar="COLUMN", help="A column that is not 0 during a fault.")
@click.option("--events", type=FILE, metavar="LIST.csv", help="Known faults: start,end,file.")
@click.option(
    "--nab",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="CHECKOUT",
    help="Take the faults from this NAB checkout's labels.",
)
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
    """Backtest detectors on recordings with known faults.

    Shows the faults caught, the delay, false episodes per month of running and row-level rates,
    beside plain limits and alarming always or never.

    \b
    cmkit evaluate pump.csv --events repairs.csv --early 2d --learn 7d
    cmkit evaluate *.csv --label fault --detector innovation --detector pca
    """
    from cmkit import evaluation
    from cmkit.evaluation import truth

    if sum(source is not None for source in (label, events, nab)) != 1:
        raise click.UsageError("say where the known faults are: one of --label, --events or --nab")
    if models and (detectors or scorers):
        raise click.UsageError("--model and --detector judge different rows; train a model of each")

    known: Sequence[str | list[truth.Fault]] = [label or ""] * len(files)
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
        _print_tables(result, each)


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
    click.echo(json.dumps({"totals": totals, "runs": runs}, indent=1))


def _print_tables(result: Evaluation, each: bool) -> None:
    if each:
        rows = ([run.recording, run.detector, *_cells(run.grade)] for run in result.runs)
        print_table(["file", *HEADER], rows)
        click.echo()
    totals = result.totals
    print_table(HEADER, ([name, *_cells(grade)] for name, grade in totals.items()))
    running = max(grade.running_seconds for grade in totals.values())
    click.echo(f"\nJudged {spell_duration(running)} of running time.")


def _cells(grade: Grade) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    delay = grade.median_delay
    return [
        f"{grade.caught}/{grade.faults}",
        "-" if delay is None else spell_duration(abs(delay)) + " early" * (delay < 0),
        str(grade.false_episodes),
        shown(grade.false_per_month, ".1f"),
        shown(grade.found_rate, ".1%"),
        shown(grade.false_rate, ".1%"),
        shown(grade.f1, ".2f"),
        shown(grade.blind_rate, ".1%"),
    ]
