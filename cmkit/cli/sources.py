"""`cmkit browse` and `cmkit check`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cmkit.cli.common import config_argument, note, print_table, printable
from cmkit.errors import CmkitError, blamed_on, suggestion

if TYPE_CHECKING:
    from cmkit.config import Config
    from cmkit.daemon.probe import Look

_SECONDS = click.FloatRange(0, 86400, min_open=True)


@click.command()
@config_argument
@click.argument("source", required=False)
@click.option("--match", metavar="TEXT", default="", help="Only tags whose id or name holds TEXT.")
@click.option(
    "--wait",
    type=_SECONDS,
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long to listen to a source that cannot list its tags, such as MQTT.",
)
def browse(config_path: Path, source: str | None, match: str, wait: float) -> None:
    """List a source's tags, ready to paste into the config.

    The lines go under [assets.NAME.signals]. CONFIG needs no assets yet, and SOURCE may be left
    out if it has only one.
    """
    from cmkit.config import load_config
    from cmkit.daemon.probe import list_tags, signal_names

    logging.getLogger("cmkit.source").disabled = True  # problems are printed below
    config = load_config(config_path)
    name = source or (next(iter(config.sources)) if len(config.sources) == 1 else "")
    if name not in config.sources:
        raise CmkitError(
            f"{config_path}: name one of its sources{suggestion(name, config.sources)}"
        )
    with blamed_on(f"{config_path}: sources.{name}"):
        tags, problems = list_tags(config, name, wait)
    for subject, problem in problems.items():
        note(f"{subject}: {problem}")
    tags = [tag for tag in tags if match.lower() in f"{tag.tag} {tag.name}".lower()]
    if not tags:
        raise CmkitError(f"{name} showed no tags" + (f" that hold {match!r}" if match else ""))
    for key, tag in zip(signal_names(tags), tags, strict=True):
        value = "" if tag.value is None else f"{tag.value:g}"
        remark = f"  # {value} {tag.unit}".rstrip("# ")
        text = json.dumps(tag.tag, ensure_ascii=False)
        click.echo(printable(f"{key} = {text}{remark}"))


@click.command()
@config_argument
@click.option("--test-alarm", is_flag=True, help="Also send a test alarm through every sink.")
@click.option(
    "--wait",
    type=_SECONDS,
    metavar="SECONDS",
    help="How long to wait for values.  [default: two periods, from 10 s to 2 min]",
)
@click.option("--offline", is_flag=True, help="Only validate; connect to nothing.")
def check(config_path: Path, test_alarm: bool, wait: float | None, offline: bool) -> None:
    """Validate CONFIG, connect, and show each signal's value.

    It can run beside the daemon. Exits with 1 if a source, signal or sink is in trouble.
    """
    from concurrent.futures import ThreadPoolExecutor

    from cmkit.config import load_config
    from cmkit.daemon.probe import look_at, try_sink

    if offline and test_alarm:
        raise click.UsageError("--test-alarm cannot be sent --offline")
    logging.getLogger("cmkit.source").disabled = True  # problems are printed below
    config = load_config(config_path)
    config.check()
    click.echo(printable(f"{config_path} is valid"))
    if offline:
        return
    slowest = max(
        (p or 0 for a in config.assets.values() for p in (a.period, *a.periods(a.source).values())),
        default=0,
    )
    seconds = wait or min(max(2 * slowest, 10), 120)
    with ThreadPoolExecutor(32) as pool:
        used = filter(config.users_of, config.sources)
        looks = {name: pool.submit(look_at, config, name, seconds) for name in used}
        past = dict.fromkeys(asset.history for asset in config.assets.values() if asset.history)
        histories = {name: pool.submit(look_at, config, name, seconds, True) for name in past}
        sinks = {name: pool.submit(try_sink, config, name, test_alarm) for name in config.sinks}
        troubles = 0
        for name, look in looks.items():
            click.echo(printable(f"source {name}: {look.exception() or 'connected'}"))
            troubles += 1 if look.exception() else _show_signals(config, name, look.result())
        for name, look in histories.items():
            click.echo(printable(f"history {name}: {look.exception() or 'connected'}"))
            troubles += 1 if look.exception() else _show_history(look.result())
        fine = "test alarm sent" if test_alarm else "ready (--test-alarm tries it)"
        for name, sink in sinks.items():
            click.echo(printable(f"sink {name}: {sink.exception() or fine}"))
            troubles += bool(sink.exception())
    if troubles:
        raise CmkitError(
            f"{troubles} {'thing needs' if troubles == 1 else 'things need'} attention"
        )


def _show_signals(config: "Config", source: str, look: "Look") -> int:
    """Returns how many are in trouble."""
    from cmkit.daemon.probe import Latest
    from cmkit.engine.spec import check_signals
    from cmkit.settings.asset import Signal
    from cmkit.times import spell_duration

    context, rows = look.source.context, []
    for subject, problem in context.problems.items():
        if subject not in context.tags:
            click.echo(printable(f"  {subject}: {problem}"))
    for reason, count in context.counts.items():
        click.echo(printable(f"  left out: {count} ({reason})"))
    for asset, own in config.users_of(source).items():
        if not own.signals and look.latest:
            with blamed_on(f"{config.path}: assets.{asset}"):
                check_signals(tuple(look.latest), own)
        tags = own.tags_on(source) if own.signals else {tag: tag for tag in look.latest}
        for name, tag in tags.items():
            signal = own.signals.get(name) or Signal()
            latest, value, age = look.latest.get(tag, Latest()), None, None
            if latest.value is not None:
                unit = signal.unit or ("" if signal.is_scaled else context.units.get(tag, ""))
                value = f"{latest.value * signal.scale + signal.offset:g} {unit}"
            if latest.age is not None and look.source.live:
                age = "-" * (latest.age < 0) + spell_duration(round(abs(latest.age), 3))
            rows.append([asset, name, value, age, look.quality(tag, signal), tag])
    print_table(["asset", "signal", "value", "age", "quality", "tag"], rows)
    if any(row[4] == "no data" for row in rows):
        click.echo("For no data, compare the tag with `cmkit browse`, or --wait longer.")
    return sum(row[4] != "good" for row in rows) if rows else 1


def _show_history(look: "Look") -> int:
    """Returns how many of its tags are missing."""
    context = look.source.context
    missing = [tag for tag in context.tags if tag not in look.latest]
    click.echo(f"  it has {len(context.tags) - len(missing)} of {len(context.tags)} tags")
    for tag in missing:
        click.echo(printable(f"  {tag}: {context.problems.get(tag, 'no data')}"))
    return len(missing)
