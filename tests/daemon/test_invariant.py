"""Random sequences of all that can happen to a daemon, under one invariant.

A gross fault on a watched signal reaches a sink as a new or escalated episode, or else an open
episode says that the signal is not watched. `CMKIT_SEQUENCES=200` runs it at length.
"""

import os
import random
from collections import defaultdict
from datetime import timedelta

import pytest

from cmkit.store import Actions
from cmkit.times import SECOND, now
from support.simulated import DAY, HOUR, LEVELS, Site, config

GROSS = {"vib": 12, "temp": 110, "flow": 0.5, "amps": 60}
GRACE = 45
"""Seconds in which a fault, or the loss of its signal, must be announced."""
STEPS = [-2 * DAY, -HOUR, -30, 30, 20 * HOUR, 3 * 365 * DAY]


class Plant:
    """Does random things to a site, and keeps what should follow from them."""

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.names = {tag: tag for tag in ("vib", "temp", "flow")}
        """The config's signals, by tag."""
        self.period, self.in_service, self.log = 1, True, []
        self.unannounced = {}
        """For the tag of each standing fault that no sink has had: the events before it."""
        self.checked = 0
        """The events up to the latest check. Faults that begin together may share an episode."""
        self.tag_of = dict(self.names)
        self.parts = defaultdict(set)
        """The tags of the faults that each episode has covered."""
        self.dismissed = set()
        """The tags of shelved episodes, which cover a repeat of their fault."""

    def text(self):
        limits = {"vib": ", high = 7"}
        signals = {n: f'{{ tag = "{tag}"{limits.get(tag, "")} }}' for tag, n in self.names.items()}
        return config(signals, period=f'"{self.period}s"')

    def happen(self):
        kinds = [self.fault] * 4 + [self.clock, self.edit] * 2
        event = self.random.choice([*kinds, self.dropout, self.restart, self.act, self.mend])
        self.log.append((self.site.second, event.__name__, event()))

    def fault(self):
        site, tag = self.site, self.random.choice(sorted(self.names))
        if tag in site.fault:
            del site.fault[tag]
            self.unannounced.pop(tag, None)
            return f"{tag} recovers"
        learning = not site.asset.runner.model and tag != "vib"
        if learning or tag in self.dismissed or tag in self.in_open_episodes():
            return None
        site.fault[tag], self.unannounced[tag] = GROSS[tag], self.checked
        return tag

    def clock(self):
        site, step, tag = self.site, self.random.choice(STEPS), self.random.choice(sorted(LEVELS))
        which = self.random.choice(["box", "all", "one", "stray", "undated"])
        if which == "box":
            site.box_skew = 0 if site.box_skew else step
        elif which == "undated":
            site.dated = not site.dated
        elif which == "stray":
            site.send(tag, [site.now + step * SECOND], [site.fault.get(tag, LEVELS[tag][0])])
        else:
            site.skew = dict.fromkeys(LEVELS if which == "all" else [tag], step)
        return which, step, tag

    def dropout(self):
        self.site.mute = set(self.random.sample(sorted(LEVELS), self.random.choice([1, 1, 4])))
        return self.site.mute

    def mend(self):
        self.site.mute, self.site.skew, self.site.box_skew = set(), {}, 0

    def edit(self):
        tag = self.random.choice(sorted(LEVELS))
        change = self.random.choice(["reorder", "rename", "add or remove", "period"])
        if change == "reorder":
            self.names = dict(self.random.sample(sorted(self.names.items()), len(self.names)))
        elif change == "period":
            self.period = 3 - self.period
        elif change == "rename" and tag in self.names:
            self.names[tag] = f"{tag}{self.site.second}"
        elif tag not in self.names:
            self.names[tag] = tag
        elif len(self.names) > 2:
            del self.names[tag]
            self.site.fault.pop(tag, None)
            self.unannounced.pop(tag, None)
        self.tag_of |= {name: tag for tag, name in self.names.items()}
        if killed := self.random.random() < 0.3:
            self.site.kill()
            self.site.write(self.text())
            self.site.start()
        else:
            self.site.reload(self.text())
        return change, tag, killed

    def restart(self):
        site, how = self.site, self.random.choice(["stop", "kill", "lose model", "lose checkpoint"])
        site.stop() if how == "stop" else site.kill()
        if how == "lose checkpoint":
            site.sql("UPDATE checkpoints SET state = x'00'")
        for model in site.folder.glob("state/models/*") if how == "lose model" else ():
            model.unlink()
        site.second += self.random.choice([0, 3, 600])
        site.start()
        return how

    def act(self):
        actions = Actions(self.site.daemon.store, "planner")
        deed = self.random.choice(["acknowledge", "close", "shelve", "service"])
        waiting = self.site.episodes(
            "ended_at IS NULL AND state = 'unacknowledged'", "id, top_signal"
        )
        if deed == "service":
            change = actions.take_out_of_service if self.in_service else actions.return_to_service
            self.in_service = not self.in_service
            change("pump")
        elif waiting:
            number, signal = self.random.choice(waiting)
            if deed == "shelve":
                self.dismissed |= self.open_tags("machine")
                actions.shelve(number, now() + timedelta(hours=1))
            elif deed == "close":
                actions.close(number, "false-alarm")
            else:
                actions.acknowledge(number)
            return deed, signal
        return deed

    def open_episodes(self, *kinds):
        return [e for _, _, e in self.site.daemon.store.open_episodes() if e.kind in kinds]

    def open_tags(self, kind):
        episodes = self.open_episodes(kind)
        return {self.tag_of[e.signal] for episode in episodes for e in episode.evidence}

    def in_open_episodes(self):
        """A fault that returns while its episode is still open is no new one."""
        for _, uid, episode in self.site.daemon.store.open_episodes():
            if episode.kind == "machine":
                yield from self.parts[uid] | {self.tag_of[e.signal] for e in episode.evidence}

    def check(self):
        events = self.site.delivered()
        subjects = {e.subject for e in self.open_episodes("sensor", "connection")}
        blind = subjects & {"(link)", "(all signals)", "(detector)", "sample period"}
        for tag in self.site.fault:
            own = {
                uid
                for _, uid, episode in self.site.daemon.store.open_episodes()
                if episode.kind == "machine"
                and tag in [self.tag_of[e.signal] for e in episode.evidence]
            }
            told = any(
                event["type"] in ("raised", "escalated", "in-service")
                and event["episode_uid"] in own
                for event in events[self.unannounced.get(tag, len(events)) :]
            )
            standing = bool(own)
            for uid in own:
                self.parts[uid].add(tag)
            if told or (standing and not self.in_service):
                self.unannounced.pop(tag, None)
            announced = standing and tag not in self.unannounced
            learning = self.site.state == "learning" and tag != "vib"
            unwatched = blind or tag in self.open_tags("sensor")
            sent = [f"{e['time']} {e['type']} {e['episode_id']} {e['message']}" for e in events]
            story = "\n".join(map(str, [tag, *self.log, *sent, *self.open_episodes("machine")]))
            assert announced or unwatched or learning or not self.in_service, story
        self.checked = len(events)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CMKIT_SEQUENCES", 3))))
def test_a_gross_fault_is_announced_or_its_signal_is_said_to_be_unwatched(
    tmp_path, monkeypatch, seed
):
    site = Site(tmp_path, monkeypatch, seed=seed)
    plant = Plant(site, seed)
    site.write(plant.text())
    with site:
        site.run(plant.random.choice([20, 340, 340]), at_once=20).run(2)
        for _ in range(12):
            for _ in range(plant.random.randint(1, 3)):
                plant.happen()
                site.run(plant.random.choice([1, 4, 12]), at_once=2)
            site.run(GRACE, at_once=3)
            plant.check()
