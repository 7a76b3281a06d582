import os

import pytest

from cmkit import CmkitError
from cmkit.registry import Registry
from support.common import cmkit

HOOK = "from cmkit import hookimpl\n@hookimpl\ndef cmkit_sinks():\n    return {}\n"


def test_a_broken_installed_plugin_is_reported_and_the_others_work(tmp_path):
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[cmkit]\nacme = acme\nclash = clash\n")
    (tmp_path / "acme.py").write_text("import no_such_driver")
    (tmp_path / "clash.py").write_text(HOOK.format({"log": "x:Y"}))
    done = cmkit("plugins", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    shown = done.stdout + done.stderr
    assert "no_such_driver" in shown and "already named 'log'" in shown and "simulator" in shown


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        ("no_such_module:Sink", "is broken: ModuleNotFoundError"),
        ("pathlib:Path", "must subclass cmkit.Sink"),
        ("cmkit:Sink", "must define send"),
    ],
)
def test_a_class_is_checked_when_it_is_first_used(tmp_path, offer, message):
    (tmp_path / "mine.py").write_text(HOOK.format({"mine": offer}))
    registry = Registry()
    registry.add_file(tmp_path / "mine.py")
    assert registry.names("sink") == ["mine"]
    with pytest.raises(CmkitError, match=message):
        registry.load("sink", "mine")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (HOOK.replace("sinks", "sink"), "unknown hook 'cmkit_sink'"),
        (HOOK.format("[dict]"), "mine.py: cmkit_sinks must return a dict"),
        ("import os\nclass Mine:\n    a = Field()", r"NameError: .*\(mine.py, line 3\)"),
    ],
)
def test_a_mistake_in_a_plugin_file_is_named(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(CmkitError, match=message):
        Registry().add_file(tmp_path / "mine.py")
