import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit.engine.vibration.defects import defects_of
from cmkit.engine.vibration.features import Features
from cmkit.engine.vibration.framing import Framer
from cmkit.settings.vibration import Bearing
from cmkit_plugins.simulator.bearing import BEARING

G = 9806.65


def features(samples, unit="g", rate=25600, speed=24.7, bearings=(BEARING,)):
    made = Features(rate, unit, defects_of([Bearing(**b) for b in bearings]), 0.03)
    return dict(zip(made.units, made.of(samples, speed), strict=True))


def sine(hertz, rms=1.0, rate=25600):
    return rms * np.sqrt(2) * np.sin(2 * np.pi * hertz * np.arange(rate) / rate + 1)


@pytest.mark.parametrize(
    ("unit", "velocity"),
    [
        ("g", G / (2 * np.pi * 80.3)),
        ("m/s²", 1000 / (2 * np.pi * 80.3)),
        ("m/s^2", 1000 / (2 * np.pi * 80.3)),
        ("mm/s", 1),
        ("in/sec", 25.4),
        ("µm", 2 * np.pi * 80.3 / 1000),
    ],
)
def test_a_sine_has_the_textbook_figures(unit, velocity):
    found = features(5 + sine(80.3), unit)
    expected = {"velocity": velocity, "rms": 1, "crest": 2**0.5, "kurtosis": 1.5, "0_300hz": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.005)
    assert found["300_1000hz"] < 1e-4


def test_velocity_covers_10_to_1000_hz():
    inside = sine(14.5, 3) + sine(990.5, 4)
    found = features(inside + sine(6.2, 9) + sine(1010.5, 9), "mm/s")
    assert found["velocity"] == pytest.approx(5, rel=0.005)


def test_noise_is_shared_among_the_bands_by_their_width():
    found = features(np.random.default_rng(0).normal(size=25600 * 8))
    widths = {"0_300hz": 300, "1_3khz": 2000, "3_10khz": 7000, "over_10khz": 2800}
    for name, width in widths.items():
        assert found[name] == pytest.approx(np.sqrt(width / 12800), rel=0.05)
    assert found["kurtosis"] == pytest.approx(3, abs=0.05)


def test_shaft_lines_are_measured_off_the_stated_speed():
    found = features(sine(25.2, 2) + sine(50.4, 0.5) + sine(75.6), "mm/s")
    assert (found["1x"], found["2x"]) == pytest.approx((2, 0.5), rel=0.02)


def test_the_envelope_gives_the_modulation_at_each_defect_frequency():
    carrier = np.sqrt(2) * sine(3500, 0.5)
    found = features(carrier * (1 + sine(24.7 * 5.415, 0.3)) + sine(24.7 * 3.585))
    assert found["bpfi"] == pytest.approx(0.3, rel=0.02)
    assert max(found["bpfo"], found["bsf"], found["ftf"]) < 0.005


def test_what_cannot_be_known_is_left_out():
    found = features(sine(80, rate=2000), "V", 2000, np.nan, [BEARING, {"bpfo": 4.1}])
    assert list(found) == [
        *("rms", "crest", "kurtosis", "0_300hz", "300_1000hz", "1x", "2x"),
        *("bpfo", "bpfi", "bsf", "ftf", "bpfo2"),
    ]
    assert np.isnan([found["1x"], found["bpfo"]]).all()
    dead = features(np.full(4096, 7.0))
    assert dead["rms"] == 0 and np.isnan(dead["crest"])


def test_geometry_gives_the_catalogues_orders():
    bearing = Bearing(elements=9, element_diameter=7.94, pitch_diameter=39.04)
    assert bearing.orders == pytest.approx(BEARING, abs=0.001)


@given(st.lists(st.integers(0, 3000), max_size=8))
def test_frames_do_not_depend_on_the_blocks(cuts):
    ticks = np.r_[0:100, 102:700, 699:1300, 5000:5300, 9000:9100, 20000:21000]
    times, values = ticks * 10**6, ticks * 0.5
    framer = Framer(1000, 400, 500)
    parts = zip(np.split(times, sorted(cuts)), np.split(values, sorted(cuts)), strict=True)
    frames = [frame for part in parts for frame in framer.push(*part)]
    spans = [(0, 399), (500, 899), (5000, 5299), (20000, 20399), (20500, 20899)]
    assert [(frame.start // 10**6, frame.end // 10**6) for frame in frames] == spans
    for frame, (first, last) in zip(frames, spans, strict=True):
        assert np.array_equal(frame.samples, np.arange(first, last + 1) * 0.5)
