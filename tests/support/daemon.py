"""Starts `cmkit run` as a user would, and looks at what it leaves."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from support.common import COMMAND, wait_for

PLUGINS = Path(__file__).with_name("daemon_plugins.py")


class Box:
    """A folder with a config. As a context manager, it ends the daemon that it started."""

    def __init__(self, folder, config):
        self.folder, self.config, self.process = folder, folder / "cmkit.toml", None
        folder.mkdir(exist_ok=True)
        self.write(config)

    def write(self, config):
        self.config.write_text(f"plugins = [{json.dumps(str(PLUGINS))}]\n{config}")

    def start(self, **options):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*COMMAND, "run", self.config], stderr=log, **options)
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.wait()

    def wait(self):
        code = self.process.wait(120)
        assert "Traceback" not in self.log, self.log
        return code

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.process.kill()
        self.process.wait()
        if failure:
            print(self.log[-2000:])

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def connect(self):
        database = f"file:{self.folder}/state/cmkit.db?mode=rw"
        return closing(sqlite3.connect(database, uri=True, isolation_level=None, timeout=30))

    def sql(self, query):
        with self.connect() as db:
            return db.execute(query).fetchall()

    def until(self, query, seconds=90):
        """The first rows that the query gives."""

        def rows():
            with suppress(sqlite3.OperationalError):  # not created yet
                return self.sql(query)

        return wait_for(rows, seconds)

    def events(self, name="events"):
        path = self.folder / name
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []
