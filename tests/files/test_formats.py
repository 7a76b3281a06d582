import gzip
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xlwt
from scipy.io import wavfile

from cmkit import CmkitError
from cmkit.files import CsvWriter, ReadOptions, frame_table, open_table
from cmkit.files.formats import guards
from cmkit.times import iso, to_datetime
from support.files import read, whole

FRAME = pd.DataFrame(
    {"temp": [20.125, np.nan, 1.234], "run": [True, False, True], "note": ["a", "b", None]},
    pd.date_range("2026-03-05", periods=3, freq="1500ms", name="time"),
)


def same_as_frame(table):
    found = whole(table)
    assert table.signals == ("temp", "run")
    np.testing.assert_array_equal(found.times, FRAME.index.as_unit("ns").asi8)
    np.testing.assert_array_equal(found.values, FRAME[["temp", "run"]].astype(float))


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.rename_axis(None),
        FRAME.reset_index(),
        FRAME.convert_dtypes(),
        FRAME.astype({"note": "category"}),
        FRAME.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        FRAME.reset_index().astype(str),
        FRAME[::-1],
    ],
)
def test_frames_and_parquet(frame, tmp_path):
    same_as_frame(frame_table(frame))
    frame.to_parquet(tmp_path / "data")
    same_as_frame(open_table(tmp_path / "data"))


def test_a_frame_without_times_needs_a_rate_and_keeps_a_ramp():
    frame = pd.DataFrame(np.c_[np.arange(20), np.ones(20)])
    with pytest.raises(CmkitError, match=r"DataFrame: .*rate"):
        frame_table(frame)
    assert frame_table(frame, ReadOptions(rate=10)).signals == ("0", "1")


def test_a_workbook_with_a_title_and_a_sheet_of_notes(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["pump 7"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Pump 7"
    same_as_frame(open_table(path))
    with pytest.raises(CmkitError, match="did you mean 'Data'"):
        open_table(path, ReadOptions(sheet="Dat"))


@pytest.mark.parametrize(
    ("kind", "samples"),
    [("i2", [0, 16384]), ("i4", [0, 2**30]), ("u1", [128, 192]), ("f4", [0, 0.5])],
)
def test_wav_is_scaled_to_full_scale(kind, samples, tmp_path):
    wavfile.write(tmp_path / "a.wav", 12000, np.array([samples] * 3, kind))
    found = whole(open_table(tmp_path / "a.wav"))
    assert found.times.tolist() == [0, 83333, 166667]
    assert found.signal("channel 2") == [0.5] * 3


def test_other_encodings_by_name(tmp_path):
    content = "Время;Давление\n2026-03-05 06:00;1,5\n".encode("cp1251")
    assert read(tmp_path, content, encoding="cp1251").table.signals == ("Давление",)


@pytest.mark.parametrize(
    ("name", "encoding"), [("Давление", "cp1251"), ("軸受温度(℃)", "shift_jis"), ("温度", "gbk")]
)
def test_names_are_never_garbled(name, encoding, tmp_path):
    with pytest.raises(CmkitError, match="--encoding"):
        read(tmp_path, f"time,{name}\n2026-03-05 06:00,1.5\n".encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(encoding, tmp_path):
    rows = "".join(f"{second},flow,1.5\n" for second in range(30_000))
    content = f"time [s],tag,value\n{rows}30000,Kühlwasser,20\n".encode(encoding)
    assert read(tmp_path, content).table.signals == ("flow", "Kühlwasser")


def test_an_old_workbook(tmp_path):
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD.MM.YY hh:mm:ss")
    book.add_sheet("Notes").write(0, 0, "pump 7")
    sheet = book.add_sheet("Data")
    rows = [("Pump 7",), ("time", "temp", "run", "note"), *FRAME.fillna({"note": ""}).itertuples()]
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            style = dated if isinstance(cell, pd.Timestamp) else xlwt.Style.default_style
            cell = cell.value / 864e11 + 25569 if style is dated else cell
            sheet.write(row, column, None if pd.isna(cell) else cell, style)
    book.save(tmp_path / "data.xls")
    same_as_frame(open_table(tmp_path / "data.xls"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_file_is_decoded_wherever_its_characters_fall(encoding, tmp_path):
    rows = "".join(f"{second:04},1 °C\n" for second in range(6000))
    for padding in range(11):
        content = f"time [s],Süd{' ' * padding}\n{rows}".encode(encoding)
        assert read(tmp_path, content).table.signals == ("Süd",)


def test_a_file_that_unpacks_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(guards, "_ALWAYS_UNPACKED", 0)
    with pytest.raises(CmkitError, match="unpacks to more than"):
        read(tmp_path, gzip.compress(bytes(10**7)))


def test_the_writer_is_read_back_exactly_in_bounded_memory(tmp_path):
    random = np.random.default_rng(0)
    times = 1_772_690_400 * 10**9 + np.arange(400_000) * 250_000_000
    values = random.normal(size=(len(times), 8)) * 10.0 ** random.integers(-9, 9, 8)
    values[5, 2] = np.nan
    with (tmp_path / "big.csv").open("wb") as file:
        CsvWriter(file, ["time", *"abcdefgh"]).write([times, *values.T])
    tracemalloc.start()
    table = open_table(tmp_path / "big.csv")
    rows = sum(len(block.times) for block in table.blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * values.nbytes
    assert (rows, table.progress) == (len(times), 1)
    found = whole(table)
    np.testing.assert_array_equal(found.times, times)
    np.testing.assert_array_equal(found.values, values)


def test_the_writer_spells_times_as_everything_else_does():
    times = np.random.default_rng(0).integers(-(2**60), 2**62, 500)
    times[::2] -= times[::2] % 10**9
    out = io.StringIO()
    CsvWriter(out, ["time"]).write([times])
    assert out.getvalue().split()[1:] == [iso(to_datetime(time)) for time in times]


def test_the_writer_keeps_text_as_text():
    out = io.StringIO()
    columns = ['a "b", c', ["=1+1", ""], np.array([-1.5, np.nan]), np.array([True, False])]
    CsvWriter(out, ["file", "@mode", "score", "alarm"]).write(columns)
    assert (
        out.getvalue() == 'file,\'@mode,score,alarm\n"a ""b"", c",\'=1+1,-1.5,1\n"a ""b"", c",,,0\n'
    )
