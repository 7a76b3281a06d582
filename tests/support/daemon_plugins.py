"""Plugins that a test steers by creating files in the daemon's folder."""

import time

import numpy as np

import cmkit
from cmkit.times import SECOND, to_ns


def obey(switch):
    """Throw while `<switch>.throw` exists, and hang while `<switch>.hang` does."""
    while switch.with_suffix(".hang").exists():
        time.sleep(0.05)
    if switch.with_suffix(".throw").exists():
        raise RuntimeError(f"{switch.name} was told to throw")


class Steered(cmkit.Options):
    switch: cmkit.ConfigPath


class Wire(cmkit.Source):
    """Live noise around 10 on every wanted tag. `<tag>.high`, `.mute`, `.future` change one tag."""

    config: Steered

    def open(self):
        self.random = np.random.default_rng()
        obey(self.config.switch)

    def read(self, timeout):
        time.sleep(0.05)
        obey(self.config.switch)
        now, told = cmkit.now(), {path.name for path in self.config.switch.parent.iterdir()}
        for tag in self.context.tags:
            if f"{tag}.clocks" in told:
                yield cmkit.Reading(tag, now.replace(year=1970, day=1), 30)
                yield cmkit.Reading(tag, now.replace(year=2099, day=1), 30)
                yield cmkit.Block((tag,), np.array([to_ns(now) + 7200 * SECOND]), np.array([[30]]))
            if f"{tag}.mute" not in told:
                yield cmkit.Reading(
                    tag, now, self.random.normal(100 if f"{tag}.high" in told else 10)
                )


class Queue(cmkit.Source):
    """Like a broker: gives a recording's rows again until they are acknowledged."""

    config: Steered

    def open(self):
        self.rows = np.load(self.config.switch.with_suffix(".npz"))
        self.times, self.values = self.rows["times"], self.rows["values"]
        self.acknowledged = self.config.switch.with_suffix(".acked")
        self.acknowledged.touch()
        self.at = int((self.acknowledged.read_text().split("\n")[:-1] or [0])[-1])
        self.random = np.random.default_rng()

    def read(self, timeout):
        if self.at >= len(self.times):
            raise cmkit.EndOfData
        time.sleep(0.01)
        rows = slice(self.at, stop := self.at + self.random.integers(1, 40))
        self.at = stop

        def acknowledge():
            with self.acknowledged.open("a") as file:
                file.write(f"{stop}\n")

        block = cmkit.Block(("flow", "pressure", "current"), self.times[rows], self.values[rows])
        return [block, cmkit.Receipt(acknowledge, urgent=True)]


class Lines(cmkit.Sink):
    config: Steered

    def send(self, event):
        obey(self.config.switch)
        with self.config.switch.open("a") as file:
            file.write(event.model_dump_json() + "\n")


class Moody(cmkit.Detector):
    config: Steered
    default_scorer = None
    residuals = False

    def fit(self, healthy):
        pass

    def score(self, windows):
        obey(self.config.switch)
        size = np.abs(windows.view).mean(axis=1)
        return cmkit.Scores(size.mean(axis=1), size)


@cmkit.hookimpl
def cmkit_sources():
    return {"wire": Wire, "queue": Queue}


@cmkit.hookimpl
def cmkit_sinks():
    return {"lines": Lines}


@cmkit.hookimpl
def cmkit_detectors():
    return {"moody": Moody}
