"""No wrong time blinds an asset, moves its time for good, or deletes its history."""

import numpy as np
import pytest

from cmkit import Block
from cmkit.times import SECOND
from support.simulated import DAY, HOUR, LEVELS, SIGNALS, config

YEARS = 3 * 365 * DAY
MACHINE, CLOCK = "kind = 'machine'", "message LIKE '%clock%' OR message LIKE '%its time%'"


def assert_watched(site):
    """A fault is raised at the right time, and no sensor has been blamed."""
    site.fault["vib"] = 12
    site.run(12)
    assert site.episodes(MACHINE) == [("machine", "vibration", None)]
    assert abs(site.asset.newest - site.now) <= 2 * SECOND
    assert not site.episodes("kind = 'sensor' AND top_signal IS NOT NULL")


@pytest.mark.parametrize("ahead_for", [85, 400])
def test_a_box_that_is_years_ahead_for_a_while_loses_nothing(site, ahead_for):
    with site:
        site.dated = False
        site.learn()
        site.asset.checkpoint()
        site.daemon.store._upkeep._filed_at = -np.inf
        scores = site.run(2).sql("SELECT time FROM score_history")
        site.box_skew = YEARS
        site.run(ahead_for - 10, at_once=5)
        site.daemon.store._upkeep._filed_at = -np.inf
        site.run(10)
        site.box_skew = 0
        site.run(420 if ahead_for > 300 else 30, at_once=5)
        assert_watched(site)
        assert set(scores) <= set(site.sql("SELECT time FROM score_history"))
        assert site.stored().times[0] == site.now - (site.second - 1) * SECOND
        assert "box's clock has stepped 1095d forward" in str(site.episodes(CLOCK, "message"))
        assert site.sql("SELECT max(duration_s) < 2000 FROM coverage") == [(1,)]


@pytest.mark.parametrize(("rows", "restart"), [(1, False), (3, False), (3, True)])
def test_first_messages_from_tomorrow_do_not_move_time_for_good(site, rows, restart):
    with site:
        site.run(30, at_once=5).stop()
        site.start().skew = dict.fromkeys(LEVELS, 20 * HOUR)
        site.run(rows).skew = {}
        if restart:
            site.stop()
            site.start()
        site.run(10)
        assert_watched(site)


@pytest.mark.parametrize("after", [2, 30])
def test_one_array_in_a_slow_tag_does_not_make_the_next_hour_late(site, after):
    with site:
        site.run(after).send("temp", site.now + SECOND * np.arange(1, 4097), np.full(4096, 60))
        site.run(45)
        site.fault["vib"] = 12
        assert site.run(12).episodes(MACHINE) == [("machine", "vibration", None)]
        assert abs(site.asset.newest - site.now) <= 2 * SECOND


@pytest.mark.parametrize("stopped", [False, True])
def test_a_sender_that_steps_back_is_judged_on_and_named(site, stopped):
    site.write(config(SIGNALS | {"amps": '"amps"'}, running='{ signal = "amps", above = 5 }'))
    with site:
        site.run(20).fault = {"amps": 0} if stopped else {}
        site.run(10).skew = dict.fromkeys(LEVELS, -HOUR)
        site.run(10).fault = {}
        assert_watched(site)
        ((message, end),) = site.episodes(CLOCK, "message, end_reason")
        assert "is wrong; its times are moved 1h forward" in message and not end
        site.skew = {}
        assert site.run(30).episodes(CLOCK, "end_reason") == [("recovered",)]


@pytest.mark.parametrize("skew", [30, -30, YEARS, -YEARS * 18])
@pytest.mark.parametrize("after", [0, 20])
def test_of_two_senders_the_one_with_the_wrong_clock_is_named(site, skew, after):
    with site:
        site.run(after).skew = {"temp": skew}
        site.run(25)
        assert_watched(site)
        ((message,),) = site.episodes("ended_at IS NULL AND kind = 'sensor'", "message")
        assert "the clock of temperature is wrong" in message


def test_a_box_that_boots_behind_takes_the_backlog(site):
    with site:
        site.run(30, at_once=5).stop()
        site.second, site.box_skew = site.second + 2 * DAY, -2 * DAY
        site.start()
        times = np.arange(site.now - 250 * SECOND, site.now + 1, SECOND)
        for tag, (level, _) in LEVELS.items():
            site.send(tag, times, level + np.sin(times) / 10)
        site.run(10).box_skew = 0
        site.run(20)
        assert set(times) <= set(site.stored().times)
        assert_watched(site)


def test_a_clock_that_stands_still_is_judged_on(site):
    with site:
        frozen = site.run(20).second
        site.fault["vib"] = 12
        for _ in range(25):
            site.skew = dict.fromkeys(LEVELS, frozen - site.second - 1)
            site.run(1)
        assert site.episodes(MACHINE) == [("machine", "vibration", None)]
        assert site.episodes(CLOCK)


def test_a_limit_holds_on_late_rows_but_not_twice_on_rows_delivered_again(site):
    with site:
        site.fault["vib"] = 12
        site.run(10).fault = {}
        site.run(30)
        site.blocks.append(site.stored()._replace(tags=site.asset.tags))
        assert site.run(10).episodes() == [("machine", "vibration", "recovered")]
        stored = site.asset.position
        site.send("vib", site.now - HOUR * SECOND + SECOND * np.arange(5), [12] * 5)
        _, (message,) = site.run(2).episodes(columns="message")
        assert "vibration 12, above its limit of 7, in late or misdated samples" in message
        assert not site.run(30).episodes("ended_at IS NULL")
        assert site.asset.position == stored + 32 == site.second


def test_a_slow_redelivery_is_no_clock_problem(site):
    with site:
        site.run(100, at_once=10)
        block = site.stored()
        site.mute = set(LEVELS)
        for row in range(15):
            site.blocks.append(Block(site.asset.tags, block.times[[row]], block.values[[row]]))
            site.run(1)
        site.mute = set()
        assert site.run(5).episodes() == [] and site.asset.position == 105
