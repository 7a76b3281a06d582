"""The maintenance planner's commands. All of them work with or without the daemon."""

import getpass
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cmkit.cli.common import config_argument, note, print_table, printable
from cmkit.errors import CmkitError
from cmkit.store.states import STATES

if TYPE_CHECKING:
    from cmkit.config import Config
    from cmkit.contracts.episode import Severity
    from cmkit.store import Actions, Store

KINDS = ("machine", "sensor", "connection", "trend")
SEVERITIES = ("advisory", "warning", "danger")
VERDICTS = ("confirmed", "false-alarm", "planned-work")
_TABLE_ROWS = 100

id_argument = click.argument("episode_id", metavar="ID", type=int)
ids_argument = click.argument("episode_ids", metavar="ID...", type=int, nargs=-1, required=True)
note_option = click.option("--note", "remark", metavar="TEXT", help="Kept with the action.")
by_option = click.option("--by", metavar="NAME", help="Who does it.  [default: the OS user]")


@click.command()
@config_argument
@click.option("--asset", "assets", multiple=True, metavar="NAME", help="* stands for any text.")
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS))
@click.option("--severity", type=click.Choice(SEVERITIES), help="This or worse.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(["open", "attention", *STATES]),
    metavar="STATE",
    help=f"open (not ended), attention (waits to be acknowledged), {', '.join(STATES)}.",
)
@click.option("--verdict", "verdicts", multiple=True, type=click.Choice(VERDICTS))
@click.option(
    "--search",
    default="",
    metavar="WORDS",
    help="In the message, fault, work order, signals or notes.",
)
@click.option("--worst-first", is_flag=True, help="Ongoing first, then by severity and size.")
@click.option("--since", metavar="TIME", help="2026-03-02T06:00 (UTC), or 7d for a week ago.")
@click.option("--until", metavar="TIME", help="Likewise.")
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"The first N.  [default: {_TABLE_ROWS} in a table, else all]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="JSON and CSV have every column of fault_history. CSV is safe in a spreadsheet.",
)
def faults(
    config_path: Path,
    since: str | None,
    until: str | None,
    limit: int | None,
    form: str,
    severity: "Severity | None",
    search: str,
    worst_first: bool,
    **choices: tuple[str, ...],
) -> None:
    """List the fault history, newest first."""
    from cmkit.config import load_config
    from cmkit.review.faults import Filter, assets_like, find, parse_moment, plain, write_csv
    from cmkit.store import Store

    start, end = (parse_moment(text) if text else None for text in (since, until))
    if start and end and start > end:
        raise CmkitError("--since is later than --until")
    most = limit or (_TABLE_ROWS if form == "table" else None)
    config, rows = load_config(config_path), []
    if _has_run(config):
        # Read in full first: a pager would otherwise hold the database's log open.
        with Store(config.state, config.box) as store, store.reading() as db:
            assets = assets_like(db, choices["assets"], [*config.assets, *config.sources])
            wanted = Filter(
                assets,
                choices["kinds"],
                choices["states"],
                start,
                end,
                severity,
                choices["verdicts"],
                search,
            )
            rows = list(find(db, wanted, most, worst_first=worst_first))
    if form == "csv":
        write_csv(sys.stdout.buffer, rows)
    elif form == "json":
        click.echo(json.dumps([row._asdict() for row in rows], default=plain, indent=1))
    elif rows:
        _print_faults(rows)
        if len(rows) == most and not limit:
            note(f"These are the first {most}; --limit shows more.")
    else:
        click.echo("No faults." if _has_run(config) else "No faults: the daemon has not run yet.")


def _print_faults(rows: Iterable[Any]) -> None:
    from cmkit.review.render import duration

    print_table(
        ["ID", "Started (UTC)", "Lasted", "Kind", "Severity", "State", "Fault", "What"],
        (
            [
                row.id,
                f"{row.started_at:%Y-%m-%d %H:%M:%S}",
                duration(row.duration_s) if row.ended_at else "ongoing",
                row.kind,
                row.severity + ", escalated" * bool(row.escalated_at),
                row.verdict or row.state,
                row.fault_name or row.mode,
                row.message,
            ]
            for row in rows
        ),
    )


@click.command()
@config_argument
@ids_argument
@click.option("--work-order", metavar="NUMBER", help="From your maintenance system.")
@note_option
@by_option
def ack(
    config_path: Path,
    episode_ids: list[int],
    work_order: str | None,
    remark: str | None,
    by: str | None,
) -> None:
    """Acknowledge episodes: someone has seen them."""
    with acting(config_path, by) as (_, actions):
        for episode_id in episode_ids:
            actions.store.episode(episode_id)  # a mistyped id stops all, not just the rest
        _say(*(actions.acknowledge(episode_id, remark, work_order) for episode_id in episode_ids))


@click.command("note")
@config_argument
@id_argument
@click.argument("text")
@by_option
def add_note(config_path: Path, episode_id: int, text: str, by: str | None) -> None:
    """Add a note to an episode, in any state."""
    with acting(config_path, by) as (_, actions):
        _say(actions.note(episode_id, text))


@click.command()
@config_argument
@id_argument
@click.option("--until", "--for", metavar="TIME", help="2026-03-02T06:00 (UTC), or 8h from now.")
@click.option("--release", is_flag=True, help="End the shelving now.")
@note_option
@by_option
def shelve(
    config_path: Path,
    episode_id: int,
    until: str | None,
    release: bool,
    remark: str | None,
    by: str | None,
) -> None:
    """Keep an alarm and its repeats quiet until a time.

    They are still recorded. If the fault still stands then, it is announced again.
    """
    from cmkit.review.faults import parse_moment

    if release == bool(until):
        raise click.UsageError("give either --until or --release")
    with acting(config_path, by) as (_, actions):
        if until:
            _say(actions.shelve(episode_id, parse_moment(until, ahead=True), remark))
        else:
            _say(actions.unshelve(episode_id, remark))


@click.command()
@config_argument
@ids_argument
@click.option("--verdict", type=click.Choice(VERDICTS), required=True)
@click.option("--name", "fault_name", metavar="NAME", help="What the fault was. Also teaches it.")
@click.option("--work-order", metavar="NUMBER", help="From your maintenance system.")
@click.option("--learn", is_flag=True, help="Learn this false alarm's behaviour as healthy.")
@note_option
@by_option
def close(
    config_path: Path, episode_ids: list[int], remark: str | None, by: str | None, **finding: Any
) -> None:
    """Close episodes with a verdict.

    Close again to correct it: what the earlier verdict taught or learned is undone. An empty
    name, work order or note removes it.
    """
    from cmkit.review.verdicts import close_episodes

    with acting(config_path, by) as (config, actions):
        _say(*close_episodes(config, actions, episode_ids, note=remark, **finding).apply())


@click.command()
@config_argument
@id_argument
@click.argument("name")
@by_option
def label(config_path: Path, episode_id: int, name: str, by: str | None) -> None:
    """Name an episode's fault, so that it is recognised next time.

    The mode is taught from the data kept with the episode, to its asset and to all that share its
    library. A running daemon picks it up by itself. Label it again to correct the name, or with
    "" to remove it.

    \b
    cmkit label plant.toml 17 cavitation
    """
    from cmkit.review.verdicts import name_fault

    with acting(config_path, by) as (config, actions):
        _say(*name_fault(config, actions, episode_id, name).apply())


@click.command()
@config_argument
@click.argument("asset")
@click.argument("direction", type=click.Choice(["out", "in"]))
@note_option
@by_option
def service(
    config_path: Path, asset: str, direction: str, remark: str | None, by: str | None
) -> None:
    """Take an asset out of service, or put it back in.

    While it is out, its episodes are recorded but not announced.
    """
    with acting(config_path, by) as (_, actions):
        out, back = actions.take_out_of_service, actions.return_to_service
        _say((out if direction == "out" else back)(asset, remark))


@click.command()
@config_argument
@click.option(
    "--http",
    metavar="HOST:PORT",
    help="Where to listen. Any address but loopback needs `password` in the config.  "
    "[default: the config's http, else 127.0.0.1:8765]",
)
def review(config_path: Path, http: str | None) -> None:
    """Serve the review page without the daemon."""
    from cmkit.config import load_config
    from cmkit.review.server import serve
    from cmkit.store import Store

    config = load_config(config_path)
    with Store(config.state, config.box) as store:
        address = http or config.http or "127.0.0.1:8765"
        server = serve(store, address, config.password, config=lambda: config)
        click.echo(f"The review page is at {server.url} (Ctrl-C stops it)")
        server.wait()


def _has_run(config: "Config") -> bool:
    return (config.state / "cmkit.db").exists()


@contextmanager
def opened(config_path: Path, create: bool = False) -> Iterator[tuple["Config", "Store"]]:
    from cmkit.config import load_config
    from cmkit.store import Store

    if not _has_run(config := load_config(config_path)) and not create:
        raise CmkitError(f"{config.state} has no history yet; `cmkit run` makes it")
    with Store(config.state, config.box) as store:
        yield config, store


@contextmanager
def acting(config_path: Path, by: str | None) -> Iterator[tuple["Config", "Actions"]]:
    from cmkit.store import Actions

    with opened(config_path) as (config, store):
        yield config, Actions(store, by or _os_user())


def _os_user() -> str:
    """The person, also behind `sudo -u cmkit`."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def _say(*sentences: str) -> None:
    for sentence in sentences:
        click.echo(printable(sentence))
