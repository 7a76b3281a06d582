"""What a user is told that a baseline can see, and the flags that bound what it learns."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import cmkit
from cmkit.cli import cli
from support.wear import fan

UNITS = {"temp": {"unit": "°C"}, "energy": {"unit": "kWh"}}


def run(*args, code=0):
    done = CliRunner().invoke(cli, list(map(str, args)))
    assert done.exit_code == code, done.output
    return done


def cells(text, signal):
    return re.split(r"  +", re.search(rf"^{signal}  .*", text, re.MULTILINE)[0])[1:]


@pytest.fixture
def pump():
    """One row a minute. The meter counts 120 kWh an hour."""
    random, rows = np.random.default_rng(0), 3000
    values = {
        "temp": random.normal(60, 0.5, rows),
        "flow": random.normal(50, 1, rows),
        "energy": random.normal(2, 0.05, rows).cumsum(),
    }
    return pd.DataFrame(values, pd.date_range("2025-07-01", periods=rows, freq="min", name="time"))


@pytest.mark.parametrize(("column", "rows"), [("sudden", 12), ("lasting", 900)])
@pytest.mark.parametrize(("factor", "alarms"), [(1.6, True), (0.3, False)])
def test_the_stated_change_is_the_one_that_alarms(pump, column, rows, factor, alarms):
    stated = cmkit.scan(pump, 2000, grow=False).detectable.loc["temp", column]
    pump.iloc[2050 : 2050 + rows, 0] += factor * stated
    assert bool(cmkit.scan(pump, 2000, grow=False).episodes) == alarms


def test_the_figures_are_in_the_signals_units_and_follow_the_settings(pump):
    plain = cmkit.scan(pump, 2000, signals=UNITS, context=["flow"]).detectable
    assert list(plain.unit) == ["°C", "", "kWh per hour"]
    assert 100 < plain.learned_low["energy"] < 120 < plain.learned_high["energy"] < 140
    assert 0.3 < plain.lasting["energy"] <= plain.sudden["energy"] < 30
    assert np.isnan(plain.sudden["flow"])
    assert plain.learned_high["flow"] == pytest.approx(pump.flow[:2000].max())

    least = {"temp": {"least_change": 9}, "energy": {"least_change": 40}}
    bounded = cmkit.scan(pump, 2000, signals=least, context=["flow"]).detectable
    assert list(bounded.lasting.dropna()) == pytest.approx([9, 40])
    finer = cmkit.scan(pump, 2000, sensitivity=2, context=["flow"]).detectable
    assert finer.sudden["temp"] == pytest.approx(0.7 * plain.sudden["temp"], rel=0.02)


def test_train_and_scan_print_them(pump, tmp_path):
    pump.to_csv(file := tmp_path / "pump.csv")
    stated = cmkit.score(cmkit.train(pump), pump, grow=False).detectable.loc["temp"]
    sudden, lasting, learned = cells(run("train", file, "-o", tmp_path / "m").stdout, "temp")
    shown = [sudden.split()[-1], lasting.split()[-1], *learned.split(" to ")]
    assert list(map(float, shown)) == pytest.approx(list(stated.iloc[:4]), rel=0.05)

    done = run("scan", file)
    assert cells(done.stderr, "energy")[-1] == "per hour" and len(done.stdout.splitlines()) == 1


def test_the_baseline_commands_print_them(pump, tmp_path):
    pump.to_csv(file := tmp_path / "pump.csv")
    (config := tmp_path / "cmkit.toml").write_text(
        'sources.file = { type = "csv", path = "pump.csv" }\n[assets.pump]\nsource = "file"\n'
        'signals = { temp = { least_change = 9 }, flow = "flow" }'
    )
    for command in (["learn", config, "pump", file], ["list", config, "pump"]):
        assert cells(run("baseline", *command).stdout, "temp")[:2] == ["off by 9", "off by 9"]


def test_exclude_goes_by_the_time_zone(pump, tmp_path):
    pump.loc["2025-07-01 10:00":"2025-07-01 11:00", "flow"] += 15
    pump.to_csv(file := tmp_path / "pump.csv")
    train = ["train", file, "-o", tmp_path / "m", "--context", "flow", "--timezone", "Asia/Tokyo"]

    def highest(span):
        run(*train, "--exclude", span)
        return cmkit.load_model(tmp_path / "m").about.ranges["flow"][1]

    assert highest("2025-07-01T10:00..2025-07-01T11:00") < 56
    assert highest("2025-07-01T01:00Z..2025-07-01T02:00Z") < 56
    assert highest("2025-07-01T10:00Z..2025-07-01T11:00Z") > 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--exclude March", "is not like"),
        ("--exclude 2025-07-02..2025-07-02", "does not end after it begins"),
        ("--exclude 2025-07-01..2025-07-02 --timezone Mars", "--timezone"),
    ],
)
def test_a_bad_time_to_exclude_gets_its_cause(flags, message):
    assert message in run("scan", "pump.csv", *flags.split(), code=2).stderr


def test_no_grow_keeps_the_first_baseline(tmp_path):
    fan(25, lambda day: 0).to_csv(file := tmp_path / "fan.csv")
    assert "grown" in run("scan", file, "--learn", "7d").stdout
    assert "grown" not in run("scan", file, "--learn", "7d", "--no-grow").stdout
