from math import nan

import numpy as np
import pytest

from cmkit import CmkitError
from support.files import read


def column(folder, cells, separator="\t", **options):
    rows = "".join(f"2026-03-15 06:00:{i:02}{separator}{cell}\n" for i, cell in enumerate(cells))
    return read(folder, f"time{separator}x\n{rows}", **options)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["+1.5E+02", " .5 ", "+ 23.4", "5."], [150, 0.5, 23.4, 5]),
        (["\u22121.5", "(2.5)", "3.5-", "\uff14\uff12", '="7"'], [-1.5, -2.5, -3.5, 42, 7]),
        (["1,234.5", "1,234", "1,234,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "2,345"], [1234.5, 1234, 2.345]),
        (["1 234,5", "1'234,5", "1,5E3"], [1234.5, 1234.5, 1500]),
        (["0,125", "1,125"], [0.125, 1.125]),
        (["950 W", "1.2 kW", "12", "3 V", "5 W"], [950, 1200, 12, nan, 5]),
        (["1", "2", "404 Error", "<0.5", "1.2.3"], [1, 2, nan, nan, nan]),
        (["0x1A", "0x1A", "7"], [nan, nan, 7]),
        (["On", "OFF", "Running", "false", "I/O Timeout"], [1, 0, 1, 0, nan]),
        (["2.5", "Off", "2.5"], [2.5, nan, 2.5]),
        (["2.5", "-9999", "9.9E37", "inf", "NaN", "n/a", ""], [2.5, *[nan] * 6]),
        (["-9998", "-9999"], [-9998, -9999]),
    ],
)
def test_spellings(cells, values, tmp_path):
    np.testing.assert_allclose(column(tmp_path, cells).values[:, 0], values, rtol=1e-15)


def test_status_text_is_counted_by_text(tmp_path):
    table = column(tmp_path, ["I/O Timeout"] * 3 + ["1.5", "Bad Input", "null"]).table
    assert table.bad == {"x": {"I/O Timeout": 3, "Bad Input": 1}}
    assert table.warnings == ["bad values left out: 4, such as 'I/O Timeout' in 'x'"]


def test_a_comma_before_three_digits_is_not_guessed(tmp_path):
    cells = ["987", "1,234"]
    with pytest.raises(CmkitError, match=r"line 3: .*'1,234'.* --decimal"):
        column(tmp_path, cells)
    assert column(tmp_path, cells, decimal=".").signal("x") == [987, 1234]
    assert column(tmp_path, cells, decimal=",").signal("x") == [987, 1.234]
    assert column(tmp_path, cells, separator=";").signal("x") == [987, 1.234]


def test_each_tag_has_its_own_kind_and_unit(tmp_path):
    rows = ["t,61.5 °C", "p,3 bar", "run,on", "t,off", "p,900 mbar", "run,off"]
    timed = "".join(f"2026-03-15 06:00:0{i},{row}\n" for i, row in enumerate(rows))
    found = read(tmp_path, f"time,tag,value\n{timed}")
    assert [found.signal(tag) for tag in ("t", "p", "run")] == [[61.5], [3, 0.9], [1, 0]]
