import pytest

from cmkit import CmkitError
from cmkit.config import file_name, load_config
from cmkit.settings.secrets import from_environment, redact
from cmkit.times import parse_duration, spell_duration

BASE = """
[sources.sim]
type = "simulator"

[assets.pump]
source = "sim"
"""


def load(tmp_path, text):
    (tmp_path / "cmkit.toml").write_text(text, encoding="utf-8")
    config = load_config(tmp_path / "cmkit.toml")
    config.check()
    return config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stat = "x"' + BASE, "stat: unknown key; did you mean 'state'"),
        (BASE + 'Period = "1s"', "assets.pump.Period: unknown key; did you mean 'period'"),
        (BASE + 'learn = "a week"', "assets.pump.learn: 'a week' is not a duration"),
        (
            BASE + 'running = {signal = "a", abve = 2}',
            "running.abve: unknown key; did you mean 'above'",
        ),
        (BASE + "signals = {a = {hihg = 2}}", "signals.a.hihg: unknown key; did you mean 'high'"),
        (
            BASE + 'signals = {flow = "f"}\ncontext = ["flw"]',
            "no signal is named 'flw'; did you mean",
        ),
        (BASE + 'detector = "pcaa"', "no detector is named 'pcaa'; did you mean 'pca'"),
        (BASE + 'detector = {type = "pca", rnk = 2}', "rnk: unknown key; did you mean 'rank'"),
        (BASE + 'detector = "pca"\nadapt = true', "pca cannot adapt"),
        (BASE + 'model = "absent.cmk"', "absent.cmk: no such model file"),
        (BASE + 'template = "t"', "no template is named 't'"),
        (BASE.replace('"sim"', '"sin"'), "no source is named 'sin'; did you mean 'sim'"),
        (
            BASE.replace('tor"', 'tor"\nsed = 1'),
            "sources.sim: sed: unknown key; did you mean 'seed'",
        ),
        (BASE + '[sinks.l]\ntype = "log"\nformat = "${NOT_SET_}"', "NOT_SET_ is not set"),
        (BASE + '[sinks.l]\ntype = "log"\nkind = ["sensor"]', "did you mean 'kinds'"),
        ('http = "8765"' + BASE, "http: write the address and the port"),
        (BASE + "learn = 7d", r"not valid TOML: .*line 7"),
        (BASE + "learn = 7d\n", "put text in quotes"),
        (BASE + "learn = \u201c7d\u201d", "curly quotes"),
        (BASE + 'learn =\xa0"7d"', "a special space"),
        (BASE + 'model = "C:\\data\\pump.cmk"', "Windows path .* single quotes"),
        (BASE + "sensitivity = 1,5", "decimal point"),
        (BASE + "adapt = True", "lower case"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("", "nothing to watch"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(CmkitError, match=f"cmkit.toml: .*{message}"):
        load(tmp_path, text)


def test_paths_start_at_the_config_and_a_byte_order_mark_does_no_harm(tmp_path):
    assert load(tmp_path, "\ufeff" + BASE).state == tmp_path / "state"


def test_a_template_fills_in_each_asset(tmp_path):
    config = load(
        tmp_path,
        BASE
        + """
[templates.pump]
source = "sim"
learn = "2d"
signals = { flow = { tag = "{line}/{asset}/flow", high = 90 }, amps = "{line}/{asset}/amps" }

[assets.p1]
template = "pump"
vars = { line = "north" }
signals.flow.high = 70
""",
    )
    asset = config.assets["p1"]
    assert asset.tags == {"flow": "north/p1/flow", "amps": "north/p1/amps"}
    assert (asset.learn, asset.signals["flow"].high) == (2 * 86400, 70)


def test_a_secret_fits_into_a_url_and_is_kept_out_of_text(monkeypatch):
    monkeypatch.setenv("DB", "p@ss/word")
    url = from_environment("postgresql://cmkit:${DB}@db/x")
    assert url == "postgresql://cmkit:p%40ss%2Fword@db/x"
    assert from_environment({"a": ["${DB}", "$${DB}"]}) == {"a": ["p@ss/word", "${DB}"]}
    assert redact(f"no p@ss/word at {url}") == "no *** at postgresql://cmkit:***@db/x"
    assert redact("mqtt://me:typed@host") == "mqtt://me:***@host"


def test_a_name_stays_one_part_of_a_path():
    names = {file_name(name) for name in ("../x", "___x", "X", "x", "", "a" * 999)}
    assert len(names) == 6 and all(0 < len(name) < 80 and "/" not in name for name in names)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("5min", 300), ("1h 30m", 5400), ("7 Days", 604800), ("250ms", 0.25), ("25.6kHz", 1 / 25600)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)
    assert parse_duration(spell_duration(seconds)) == pytest.approx(seconds, rel=0.01)


def test_a_template_can_build_on_another_but_not_on_itself(tmp_path):
    (path := tmp_path / "c.toml").write_text(
        text := """
        sources.s = "simulator"
        templates.machine = { source = "s", period = "1s", signals.current = "{asset}/amps" }
        templates.pump = { template = "machine", period = "2s", signals.flow = "{asset}/flow" }
        assets.p1.template = "pump"
        """
    )
    asset = load_config(path).assets["p1"]
    assert (asset.period, asset.tags) == (2, {"current": "p1/amps", "flow": "p1/flow"})
    for parent, problem in (("pump", "circle: pump -> pump"), ("machin", "mean 'machine'")):
        path.write_text(text.replace('"machine"', f'"{parent}"'))
        with pytest.raises(CmkitError, match=rf"templates\.pump\.template: .*{problem}"):
            load_config(path)
