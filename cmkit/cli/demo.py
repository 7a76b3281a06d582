"""`cmkit demo`."""

import signal
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import click

from cmkit.cli.common import print_table
from cmkit.errors import CmkitError

QUERY = "SELECT id, asset, kind, started_at, mode FROM fault_history ORDER BY started_at"


@click.command()
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Leave the config and the database in this new folder.",
)
@click.option(
    "--serve/--no-serve",
    default=None,
    help="Go on in real time and serve the review page.  [default: at a terminal]",
)
def demo(keep: Path | None, serve: bool | None) -> None:
    """Watch simulated pumps learn, fail, recognise a fault, and forecast wear."""
    with ExitStack() as stack:
        folder = keep or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="cmkit-demo-"))
        )
        if folder.exists() and any(folder.iterdir()):
            raise CmkitError(f"{folder} is not empty; choose a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        _play(folder, sys.stdin.isatty() and sys.stdout.isatty() if serve is None else serve)


def _play(folder: Path, serve: bool) -> None:
    from sqlalchemy import text

    from cmkit.cli.demo_plant import FIRST_FAULT_OVER, HOURS, WEARING, write_config
    from cmkit.daemon.daemon import Daemon
    from cmkit.review.verdicts import name_fault
    from cmkit.store import Actions, Store
    from cmkit.times import now

    def show_faults(store: Store, after: int) -> int:
        new = {n: store.episode(n)[0] for n in range(after + 1, store.last_episode_id() + 1)}
        for number, episode in sorted(new.items(), key=lambda item: item[1].started_at):
            if episode.asset == WEARING:
                continue
            unknown = " (an unknown fault)" * (episode.mode == "unknown")
            click.echo(f"   #{number} {episode.started_at:%H:%M} UTC  {episode.message}{unknown}")
        return store.last_episode_id()

    today = now()
    _heading("1. Five simulated pumps learn what is normal. Hours later, one misbehaves.")
    config = write_config(folder, today, FIRST_FAULT_OVER)
    Daemon(config).run()
    with Store(config.state) as store:
        first = show_faults(store, 0)
        _heading("2. A technician finds the cause, and names it once.")
        click.echo(f"   $ cmkit label cmkit.toml {first} cavitation")
        *_, taught = name_fault(config, Actions(store, "demo"), first, "cavitation").apply()
        click.echo(f"   {taught}")
        _heading("3. The day goes on, and the fault comes back.")
        Daemon(write_config(folder, today, HOURS)).run()
        show_faults(store, first)
        _heading("4. A sixth pump has been wearing for months. There is time to plan its repair.")
        for number, _, episode in store.open_episodes():
            if episode.asset == WEARING:
                click.echo(f"   #{number} {episode.message}")
        _heading("5. It is all in SQL.")
        click.echo(f"{QUERY};\n")
        with store.reading() as db:
            rows = db.execute(text(QUERY))
            print_table(list(rows.keys()), rows)
    if not serve:
        click.echo("\nNext, try your own data: cmkit scan FILE --report report.html")
        return
    address = _free_address()
    daemon = Daemon(write_config(folder, today, None, address))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: daemon.stop())
    _heading(f"6. The pumps go on in real time. Open http://{address} (Ctrl-C ends the demo).")
    daemon.run()


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _free_address() -> str:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", 8765))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"
