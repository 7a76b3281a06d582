"""The manual must work as written. `make docs` rewrites its generated tables."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import click
import pytest

from cmkit.cli import cli
from cmkit.config import AssetConfig, Config, SinkConfig, load_config
from cmkit.daemon.metrics import METRICS
from cmkit.registry.reference import options
from support.common import cmkit

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def table(header, rows):
    lines = [header, ["---"] * len(header), *([f"`{name}`", *rest] for name, *rest in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def regenerated(text):
    def keys(config, without):
        rows = [row for row in options(config) if not re.match(without, row.name)]
        return table(["Key", "Type", "Default", "Meaning"], rows)

    tables = {
        "box": keys(Config, "sources|assets|sinks"),
        "asset": keys(AssetConfig, r".*\.type").replace("`signals.", "`signals.NAME."),
        "sink": keys(SinkConfig, "type"),
        "metrics": table(
            ["Metric", "Labels", "Meaning"],
            [(f"cmkit_{name}", *about) for name, about in METRICS.items()],
        ),
    }
    return GENERATED.sub(lambda match: match[1] + tables[match[2]] + match[3], text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_is_current_and_its_links_and_commands_are_real(page):
    text = page.read_text()
    assert text == regenerated(text), "run: make docs"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in headings]
    for script in blocks(page, "sh"):
        for line in re.findall(
            r"^(?:\.venv/bin/)?cmkit (.*)", script.replace("\\\n", ""), re.MULTILINE
        ):
            command, words = cli, shlex.split(re.split(r" [>|&] ?", line)[0], comments=True)
            while (
                isinstance(command, click.Group)
                and words
                and words[0] in command.list_commands(None)
            ):
                command = command.get_command(None, words.pop(0))
            assert command is not cli or words[0].startswith("-"), line
            if not isinstance(command, click.Group):
                command.make_parser(click.Context(command)).parse_args(words)


@pytest.mark.parametrize("config", blocks("docs/configuration.md", "toml"), ids=len)
def test_the_sample_configs_are_valid(tmp_path, monkeypatch, config):
    monkeypatch.setenv("DB_PASSWORD", "secret")
    (tmp_path / "cmkit.toml").write_text(config)
    loaded = load_config(tmp_path / "cmkit.toml")
    loaded.check()
    assert all("{" not in tag for asset in loaded.assets.values() for tag in asset.tags.values())


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("docs/python.md", "python")), {})
    assert re.match(r"raised pump: vibration .*, expected 2.3\n", capsys.readouterr().out)


def test_the_readme_finds_the_failure_in_nabs_machine_temperature(
    data, tmp_path, monkeypatch, capsys
):
    shutil.copy(data / "nab/data/realKnownCause/machine_temperature_system_failure.csv", tmp_path)
    (tmp_path / "cmkit.toml").write_text(blocks("README.md", "toml")[0])
    cmkit("run", "cmkit.toml", cwd=tmp_path)
    with closing(sqlite3.connect(tmp_path / "state/cmkit.db")) as db:
        faults = db.execute(blocks("README.md", "sql")[0]).fetchall()
    assert len(faults) <= 15
    assert any(start < "2014-02-10" and (end or "open") > "2014-02-08" for start, end, *_ in faults)

    monkeypatch.chdir(tmp_path)
    exec(blocks("README.md", "python")[0], {})
    assert "2014-02-0" in capsys.readouterr().out


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path.read_text()))
