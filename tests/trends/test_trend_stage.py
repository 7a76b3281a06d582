"""The trend stage, on deviations whose true course is known."""

import re
from itertools import product

import numpy as np
import pytest

from cmkit.engine.checkpoint import pack, unpack
from cmkit.engine.trend.courses import fit_courses
from cmkit.engine.trend.drift import LONGEST, find_drifts
from cmkit.engine.trend.means import HOUR
from cmkit.times import DAY, to_ns
from support.wear import SHAPES, START, Rig, days, ramp

LIMITED = {"signals": {"dp": {"high": 6}}}


def test_a_clogging_filter_is_one_advisory_that_its_change_ends_and_then_another():
    day = days(420)
    seen = Rig(**LIMITED).play(day, np.where(day < 210, ramp(day, 20, 0.01), ramp(day, 210, 0.01)))
    (_, raised), (_, cleared), (_, again) = seen.told()
    assert abs(raised - 160) <= 3 and cleared == 213 and abs(again - 350) <= 3
    first = seen.changes[0].episode
    assert (first.kind, first.severity, first.top_signal) == ("trend", "advisory", "dp")
    pattern = r"fan: dp is rising 0.3 mbar a month, and reaches 6 mbar between \d+ \w+ and \d+ Aug"
    assert re.match(pattern, first.message)
    assert abs(to_ns(first.forecasts[0].reaches_limit_at) - START - 220 * DAY) < 3 * DAY
    slopes = seen.slopes()
    assert np.isnan(slopes[:25]).all() and np.isnan(slopes[213:224]).all()
    assert np.allclose(slopes[np.r_[70:210, 260:419]], 0.3, rtol=0.2)


def test_without_a_limit_it_forecasts_the_tolerance_and_then_says_that_it_passed():
    day = days(160)
    seen = Rig().play(day, ramp(day, 0, -0.004))
    assert [kind for kind, _ in seen.told()] == ["raised"]
    first, last = (seen.changes[place].episode for place in (0, -1))
    assert "falling 0.12 mbar a month, and reaches 3.5 mbar (the least that" in first.message
    assert last.message.endswith("has passed 3.5 mbar (the least that is normal)")
    assert last.forecasts[0].days_left == 0


def test_after_the_warning_limit_the_same_episode_forecasts_the_danger():
    day = days(200)
    seen = Rig(signals={"dp": {"warn_high": 5, "high": 7}}).play(day, ramp(day, 0, 0.01))
    assert len(seen.told()) == 1
    kinds = [change.episode.forecasts[0].limit_kind for change in seen.changes]
    assert (kinds[0], kinds[-1]) == ("warn_high", "high")


@pytest.mark.parametrize("settings", [{"horizon": 0}, {"signals": {"dp": {"direction": "down"}}}])
def test_a_trend_can_be_kept_from_raising_an_episode(settings):
    seen = Rig(**settings).play(days(120), ramp(days(120), 0, 0.004))
    assert seen.slopes()[-1] > 0 and not seen.changes


def test_no_date_is_given_far_beyond_what_was_seen():
    seen = Rig(signals={"dp": {"high": 20}}).play(days(100), ramp(days(100), 0, 0.01))
    [forecast] = seen.days[-1].forecasts
    assert forecast.per_month > 0 and forecast.reaches_limit_at is forecast.days_left is None


NO_TRENDS = {
    "noise": lambda day: 0 * day,
    "a small step": lambda day: 0.15 * (day > 80),
    "a large step": lambda day: 3.0 * (day > 80),
    "a bad week": lambda day: 2.0 * (abs(day - 80) < 4),
    "bad days": lambda day: 5.0 * (day % 30 < 1),
    "too small to matter": lambda day: day / 4000,
    "the weeks": lambda day: 0.3 * (day % 7 < 2),
}


@pytest.mark.parametrize("name", NO_TRENDS)
def test_what_is_no_lasting_drift_is_no_trend(name):
    seen = Rig().play(days(250), NO_TRENDS[name](days(250)))
    assert np.isnan(seen.slopes()).all()


def test_a_drift_that_levels_off_is_let_go():
    day = days(220)
    seen = Rig(**LIMITED).play(day, np.minimum(ramp(day, 0, 0.01), 1.6))
    (_, raised), (_, cleared) = seen.told()
    assert raised < 160 and 174 <= cleared <= 195
    assert np.isnan(seen.slopes()[182:]).all()


def test_weekends_a_long_stop_and_a_sudden_fault_do_not_break_a_trend():
    day = days(200)
    deviation = ramp(day, 0, 0.01) + 5 * (abs(day - 170.7) < 0.6)
    deviation[(day % 7 >= 5) | (day % 1 > 0.3) & (day < 100) | (abs(day - 120) < 10)] = np.nan
    seen = Rig(**LIMITED).play(day, deviation)
    assert [kind for kind, _ in seen.told()] == ["raised"]
    assert np.nanmax(abs(seen.slopes()[100:] - 0.3)) < 0.03


def test_signals_that_wear_together_share_an_episode_and_another_gets_its_own():
    day = days(260)
    shared = np.repeat(np.random.default_rng(1).normal(0, 0.04, 260), 24)
    wear = [ramp(day, 0, 0.005) + shared, ramp(day, 30, 0.004) + shared, ramp(day, 120, 0.004)]
    seen = Rig(("a", "b", "c")).play(day, np.column_stack(wear))
    latest = {change.episode.subject: change.episode for change in seen.changes}
    assert [[f.signal for f in e.forecasts] for e in latest.values()] == [["a", "b"], ["c"]]


@pytest.mark.parametrize(("root", "goes_on"), [("first", True), ("second", False)])
def test_a_refit_keeps_a_trend_and_a_new_baseline_starts_anew(root, goes_on):
    day, rig = days(175), Rig(**LIMITED)
    rig.play(day, ramp(day, 0, 0.01), rows=day < 170)
    rig.stage.baseline = rig.stage.baseline._replace(id=root)
    seen = rig.play(day, ramp(day, 0, 0.01), rows=day >= 170)
    assert (seen.slopes()[170:] > 0).all() == goes_on
    assert [kind for kind, _ in seen.told()] == ["raised", "cleared"][: 2 - goes_on]


def test_a_clock_that_was_years_ahead_for_a_while_costs_no_trend():
    day = days(120)
    wrong = np.where(abs(day - 101) < 1, day + 4000, day)
    seen = Rig().play(wrong, ramp(day, 0, 0.01), cuts=np.flatnonzero(abs(np.diff(wrong)) > 1) + 1)
    assert all(len(one.forecasts) == 1 for one in seen.days[-15:])


def test_hours_are_the_means_of_their_judged_rows():
    random = np.random.default_rng(0)
    day = np.arange(3 * 1440) / 1440
    deviation = random.normal(size=(len(day), 2))
    deviation[random.random(deviation.shape) < 0.3] = deviation[600:800] = np.nan
    seen = Rig(("a", "b")).play(day, deviation, noise=0, cuts=[1, 2, 59, 60, 61, 700, 3000])
    starts, actual, expected, rows = map(np.concatenate, zip(*seen.hours, strict=True))
    assert ((starts - START) // HOUR).tolist() == [h for h in range(71) if h not in (10, 11, 12)]
    for start, found, count in zip(starts, actual - expected, rows, strict=True):
        own = deviation[(start - START) // HOUR * 60 :][:60]
        assert np.allclose(found, np.nanmean(own, axis=0))
        assert (count == 3600 * np.isfinite(own).sum(axis=0)).all()
    assert np.allclose(seen.days[1].deviations, np.median((actual - expected)[21:45], axis=0))


def test_neither_blocks_nor_a_restart_nor_later_rows_change_anything():
    day = days(200)
    names = tuple("abcdefgh")
    deviation = np.outer(ramp(day, 40, 0.004), np.arange(8) == 2)
    whole = Rig(names).play(day, deviation)
    before, after = Rig(names), Rig(names)
    cuts = np.unique(np.random.default_rng(0).integers(1, 4000, 900))
    before.play(day, deviation, cuts=cuts, rows=slice(4500))
    saved = pack(before.stage.snapshot())
    assert len(saved) < 10_000
    after.stage.restore(unpack(saved))
    after.episodes.restore(unpack(pack(before.episodes.snapshot())))
    after.seen = before.seen
    parts = after.play(day, deviation, rows=slice(4500, 4700))
    assert len(parts.changes) > 50
    assert parts.changes == whole.changes[: len(parts.changes)]
    assert np.array_equal(parts.slopes("c"), whole.slopes("c")[:195], equal_nan=True)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_range_holds_the_true_day_in_about_four_cases_of_five(shape):
    random, held = np.random.default_rng(0), []
    for (noise, memory), _ in product([(0.01, 0), (0.03, 0), (0.02, 0.6)], range(80)):
        life, left = random.uniform(90, 330), random.uniform(10, 60)
        used = np.maximum(1 - (left + np.arange(LONGEST)[::-1]) / life, 0)
        shocks = random.normal(0, noise * np.sqrt(1 - memory**2), LONGEST + 20)
        deviations = SHAPES[shape](used) + np.convolve(shocks, memory ** np.arange(21), "valid")
        for _, span, _ in find_drifts(deviations[:, None], np.array([6 * noise])):
            if courses := fit_courses(deviations, span, 1e-5):
                earliest, _, latest = courses.days_until(1, 0)
                held.append(earliest <= left <= latest)
    assert len(held) > 225 and 0.7 <= np.mean(held) <= 0.9
