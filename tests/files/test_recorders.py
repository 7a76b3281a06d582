"""TDMS, MATLAB, NumPy, UFF and LabVIEW files, written by other libraries where one exists."""

import gzip
import random
import sys

import hdf5storage
import numpy as np
import pytest
import pyuff
from nptdms import ChannelObject, GroupObject, TdmsWriter
from scipy.io import savemat

from cmkit import CmkitError, state_code
from cmkit.files import ReadOptions, open_table
from cmkit.files.formats import guards
from support.files import ROUNDS, ns, survives, whole

A, B = np.random.default_rng(0).normal(size=(2, 100)).round(4)
(START,) = ns("2026-03-02T06:00:00")
STEPS = np.arange(100) * 1_000_000


def opened(path, **options):
    return whole(open_table(path, ReadOptions(**options)))


def assert_holds(found, names, start=0, units=()):
    """A and B at 1 kHz."""
    assert found.table.signals == names
    np.testing.assert_array_equal(found.times, start + STEPS)
    np.testing.assert_allclose(found.values, np.c_[A, B][:, : len(names)], atol=1e-6)
    assert tuple(found.table.units.values()) == units
    assert not found.table.warnings


def tdms(folder, *objects, segments=1):
    with TdmsWriter(folder / "data") as writer:
        for _ in range(segments):
            writer.write_segment(objects)
    return folder / "data"


def waveform(unit, step=0.001, start="2026-03-02T06:00:00"):
    return {"wf_increment": step, "wf_start_time": np.datetime64(start, "us"), "unit_string": unit}


def test_tdms_has_a_rate_a_start_in_utc_and_units(tmp_path):
    channels = ChannelObject("P", "a", A, waveform("g")), ChannelObject("P", "b", B, waveform("A"))
    path = tdms(tmp_path, *channels)
    assert_holds(opened(path, timezone="Asia/Tokyo"), ("a", "b"), START, ("g", "A"))
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert_holds(opened(path), ("a", "b"), START, ("g", "A"))
    undated = ChannelObject("P", "a", A, waveform("", start="1904-01-01"))
    assert_holds(opened(tdms(tmp_path, undated)), ("a",))
    plain = GroupObject("P", {"Sample Rate": 1000}), ChannelObject("P", "a", A)
    assert_holds(opened(tdms(tmp_path, *plain)), ("a",))


def test_tdms_channels_keep_their_own_rates_and_groups(tmp_path):
    slow = ChannelObject("Motor", "a", B[:10], waveform("g", 0.01))
    spectrum = ChannelObject("Motor", "fft", B, {"wf_increment": 1.0, "wf_xunit_string": "Hz"})
    path = tdms(tmp_path, ChannelObject("Pump", "a", A, waveform("g")), slow, spectrum, segments=2)
    found = opened(path)
    assert found.table.signals == ("Motor/a", "Pump/a")
    assert found.signal("Pump/a") == [*A, *A]
    np.testing.assert_array_equal(found.values[::10, 0], [*B[:10], *B[:10]])
    assert found.says("'fft' is a spectrum")
    assert opened(path, sheet="Motor").table.signals == ("a",)
    path.write_bytes(path.read_bytes()[:-100])
    assert opened(path).says("cut short")


def test_a_tdms_channel_of_times_outranks_a_default_rate(tmp_path):
    columns = {"Stamp": (START + STEPS).astype("M8[ns]"), "a": A, "mode": ["Auto", "Hand"] * 50}
    channels = [ChannelObject("Log", *pair, {"wf_increment": 1.0}) for pair in columns.items()]
    found = opened(tdms(tmp_path, *channels), timezone="Asia/Tokyo")
    np.testing.assert_allclose(found.times - START, STEPS, atol=1000)
    assert found.signal("mode")[:2] == [state_code("Auto"), state_code("Hand")]


VARIABLES = {
    "vectors": ({"a": A, "b": B[:, None], "Fs": 1000, "rpm": 1772}, ("a", "b")),
    "a matrix": ({"x": np.c_[A, B], "sample_rate": 1e3}, ("x 1", "x 2")),
    "a matrix on its side": ({"x": np.array([A, B]), "dt": 0.001}, ("x 1", "x 2")),
    "a rate for each": ({"a": A, "a_fs": 1000, "b_fs": 50}, ("a",)),
    "a rate for one": ({"a": A, "a_fs": 1000, "b": B}, ("a",)),
    "a shaft's rate": ({"gs": A, "rate": 25, "sr": 1000}, ("gs",)),
    "a vector of times": ({"a": A, "b": B, "time_s": STEPS / 1e9}, ("a", "b")),
    "times in a matrix": ({"x": np.c_[STEPS / 1e9, A], "fs": 1000}, ("x 2",)),
    "times and a rate": ({"t": STEPS / 1e9, "a": A, "fs": 1000}, ("a",)),
}


def save(path, kind, variables):
    if kind == "npz":
        with path.open("wb") as file:
            np.savez_compressed(file, **variables)
    elif kind == "7.3":
        hdf5storage.savemat(str(path), variables, appendmat=False, store_python_metadata=False)
    else:
        savemat(path, variables, appendmat=False, format=kind, do_compression=kind == "5")
    return path


@pytest.mark.parametrize("kind", ["4", "5", "7.3", "npz"])
@pytest.mark.parametrize("case", VARIABLES)
def test_variables(case, kind, tmp_path):
    variables, names = VARIABLES[case]
    found = opened(save(tmp_path / "data", kind, variables))
    if case == "a rate for one":
        assert "'b' has no rate" in found.table.warnings.pop()
    assert_holds(found, names)


@pytest.mark.parametrize("kind", ["5", "7.3"])
def test_matlab_structs_with_names_units_and_a_start(kind, tmp_path):
    def cell(*items):
        return np.array(items, object)

    settings = {"SampleFrequency": "1000", "start_time": "2026-03-02 07:00:00"}
    fields = [(name, object) for name in ("Name", "Data", "Unit")]
    layouts = [
        {"data": np.c_[A, B], "names": cell("a", "b"), "units": cell("g", "A"), "head": settings},
        {"a": {"data": A, "unit": "g", "name": "a"}, "b": {"data": B, "unit": "A", "name": "b"}}
        | {"fs": 1000.0, "t0": 740043 + 7 / 24},
        {"a": A, "b": B, "a_unit": "g", "b_unit": "A", "fs": 1000.0, "t0": START / 1e9},
        {"Y": np.array([("a", A, "g"), ("b", B, "A")], fields)} | settings,
    ]  # fmt: skip
    for number, variables in enumerate(layouts):
        found = opened(save(tmp_path / f"{number}", kind, variables), timezone="+01:00")
        assert_holds(found, ("a", "b"), START, ("g", "A"))
    signal = {
        "x_values": {"start_value": 0.0, "increment": 0.001, "quantity": {"label": "s"}},
        "y_values": {"values": np.c_[A, B], "quantity": {"label": "g"}},
        "function_record": {"name": cell("a", "b")},
    }
    assert_holds(
        opened(save(tmp_path / "lab", kind, {"Signal": signal})), ("a", "b"), 0, ("g", "g")
    )


def test_an_ambiguous_start_is_not_guessed(tmp_path):
    path = save(tmp_path / "data", "5", {"a": A, "fs": 1000, "Start_time": "02/03/2026 06:00"})
    assert opened(path).says("is unclear and was not used; see --date-order")
    assert_holds(opened(path, date_order="dmy"), ("a",), START)


def test_matlab_days_are_times(tmp_path):
    found = opened(save(tmp_path / "data", "5", {"t": 740043.25 + STEPS / 864e11, "a": A}))
    assert_holds(found, ("a",), START)


def test_arrays_without_a_rate_ask_for_one(tmp_path):
    path = save(tmp_path / "data", "5", {"X097_DE_time": A, "orders": A[:4], "z": A + 1j})
    with pytest.raises(CmkitError, match="--rate"):
        opened(path)
    found = opened(path, rate=1000)
    assert found.table.signals == ("X097_DE_time",)
    assert found.says("'z' is complex")
    assert found.says("'orders' is shorter")
    assert opened(save(path, "5", {"a": A, "orders": A[:4], "fs": 9})).table.signals == ("a",)


def test_npy(tmp_path):
    path = tmp_path / "data.npy"
    np.save(path, np.c_[A, B].astype(">f4"))
    assert_holds(opened(path, rate=1000), ("channel 1", "channel 2"))
    times = (START + STEPS).astype("M8[ns]")
    np.save(path, np.rec.fromarrays([times, A, B], names="when,a,b"))
    assert_holds(opened(path), ("a", "b"), START)
    for array, why in ((np.array([{}]), "pickled"), (np.ones((99, 256)), "is 99 by 256")):
        np.save(path, array)
        with pytest.raises(CmkitError, match=why):
            opened(path, rate=1000)


def test_matlab_7_3_names_its_extra(tmp_path, monkeypatch):
    path = save(tmp_path / "data", "7.3", {"a": A})
    monkeypatch.setitem(sys.modules, "pymatreader", None)
    with pytest.raises(CmkitError, match=r"cmkit\[matlab\]"):
        opened(path)


def record(title, data, unit="", **fields):
    return {
        "type": 58, "binary": 0, "func_type": 1, "id1": title, "id3": "02-Mar-26 06:00:00",
        "rsp_ent_name": "DE", "rsp_node": 1, "rsp_dir": 1, "ref_ent_name": "NONE", "ref_node": 0,
        "ref_dir": 0, "abscissa_spacing": 1, "abscissa_spec_data_type": 17,
        "ordinate_spec_data_type": 12, "orddenom_spec_data_type": 0,
        "ordinate_axis_units_lab": unit, "x": STEPS / 1e9, "data": data,
    } | fields  # fmt: skip


def uff(folder, *records):
    (folder / "data").write_bytes(b"")
    pyuff.UFF(str(folder / "data")).write_sets(list(records))
    return folder / "data"


@pytest.mark.parametrize("fields", [{}, {"binary": 1}, {"abscissa_spacing": 0}], ids=str)
def test_uff(fields, tmp_path):
    later = {"id3": "02-Mar-26 06:00:01"}
    path = uff(tmp_path, record("a", A, "g", **fields), record("b", B, "A", **fields, **later))
    assert_holds(opened(path, timezone="+01:00"), ("a", "b"), START - 3600 * 10**9, ("g", "A"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(CmkitError, match="cut short"):
        opened(path)


def test_uff_records_are_points_of_one_measurement_or_later_ones(tmp_path):
    path = uff(tmp_path, record("Time", A), record("Time", B, rsp_dir=-3))
    assert_holds(opened(path), ("Time DE+X", "Time DE-Z"), START)
    spectrum = record("fft", B, func_type=2, abscissa_spec_data_type=18)
    found = opened(uff(tmp_path, record("a", A), spectrum, record("a", B, id3="03-Mar-26 06:00")))
    assert found.signal("a") == [*A, *B]
    assert [found.times[100]] == ns("2026-03-03T06:00")
    assert found.says("'fft' is a spectrum")
    with pytest.raises(CmkitError, match="no signal over time: 'fft' is a spectrum"):
        opened(uff(tmp_path, spectrum))


def lvm(folder, x_columns, parts=1, restamp=False):
    def row(name, a, b):
        return "\t".join([name, a, *[""] * (x_columns == "Multi"), b, ""])

    lines = ["LabVIEW Measurement\t", "Separator\tTab", "Decimal_Separator\t."]
    lines += [
        f"X_Columns\t{x_columns}",
        "Date\t2026/03/01",
        "Time\t00:00:00",
        "***End_of_Header***",
    ]
    for rows in np.split(np.arange(100), parts):
        x0 = str(rows[0] / 1000)
        time = f"06:00:0{rows[0] / 1000 * restamp:.18f}"
        lines += ["\t", row("Channels", "2", ""), row("Date", "2026/03/02", "2026/03/02")]
        lines += [row("Time", time, time), row("Y_Unit_Label", "°C", "g"), row("X0", x0, x0)]
        lines += [row("Delta_X", "0.001", "0.001"), "***End_of_Header***"]
        form = {"No": "\t{1}\t{2}", "One": "{0}\t{1}\t{2}", "Multi": "{0}\t{1}\t{0}\t{2}"}[
            x_columns
        ]
        lines += ["X_Value" * (x_columns == "No") + form.format("X_Value", "a", "b") + "\tComment"]
        lines += [form.format(i / 1000, A[i], B[i]) + "\tcheck" * (i == 7) for i in rows.tolist()]
    (folder / "data").write_bytes("\r\n".join([*lines, ""]).encode("cp1252"))
    return folder / "data"


@pytest.mark.parametrize(("parts", "restamp"), [(1, False), (4, False), (4, True)])
@pytest.mark.parametrize("x_columns", ["No", "One", "Multi"])
def test_labview(x_columns, parts, restamp, tmp_path):
    path = lvm(tmp_path, x_columns, parts, restamp)
    plain = path.read_bytes()
    commas = plain.replace(b"\t", b",").replace(b",Tab", b",Comma")
    for content in (
        plain,
        plain.replace(b".", b","),
        commas,
        plain.replace(b"\r", b"  \r") + b"\n\n",
    ):
        path.write_bytes(content)
        assert_holds(opened(path), ("a", "b"), START, ("°C", "g"))
    assert list(tmp_path.iterdir()) == [path]  # no pickle


def test_a_labview_log_that_was_appended_to(tmp_path):
    path = lvm(tmp_path, "No")
    path.write_bytes(path.read_bytes() + path.read_bytes().replace(b"03/02", b"03/03"))
    found = opened(path)
    assert found.signal("a") == [*A, *A]
    assert [found.times[100]] == ns("2026-03-03T06:00")


@pytest.mark.parametrize("kind", ["5", "7.3", "npz"])
def test_sizes_are_checked_before_unpacking(kind, tmp_path, monkeypatch):
    path = save(tmp_path / "data", kind, {"a": np.zeros(500_000), "fs": 1.0})
    monkeypatch.setattr(guards, "MAX_ARRAYS", 2 * 10**6)
    with pytest.raises(CmkitError, match=r"holds 4 MB, and the limit for \w+ is 2 MB"):
        opened(path)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "write",
    [
        lambda folder: tdms(folder, ChannelObject("P", "a", A[:9], waveform("g"))),
        lambda folder: save(folder / "data", "5", {"a": A[:9], "fs": 1000}),
        lambda folder: save(folder / "data", "npz", {"a": A[:9], "fs": 1000}),
        lambda folder: uff(folder, record("a", A[:9], x=STEPS[:9] / 1e9)),
        lambda folder: lvm(folder, "No"),
    ],
    ids=["TDMS", "MATLAB", "NumPy", "UFF", "LabVIEW"],
)
def test_a_damaged_file_gives_data_or_a_message(write, tmp_path):
    sample = write(tmp_path).read_bytes()
    for seed in range(ROUNDS):
        dice, content = random.Random(seed), bytearray(sample)
        for _ in range(dice.choice([1, 3])):
            content[dice.randrange(min(900, len(content)))] = dice.randrange(256)
        survives(tmp_path, bytes(content[: dice.choice([None, dice.randrange(len(content))])]))
