import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.pump import run

PAGE = (Path(__file__).parents[2] / "docs/paper.md").read_text(encoding="utf-8")


def test_the_python_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example)


def test_the_commands_run_and_name_the_fault(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2024-01-01", periods=400, freq="s", name="time")
    for seed, (name, shift) in enumerate({"healthy": 0, "fault": 9, "today": 9}.items()):
        rows = np.random.default_rng(seed).normal([shift, 0], size=(400, 2))
        pd.DataFrame(rows, times, ["vibration", "flow"]).to_csv(tmp_path / f"{name}.csv")
    for command in re.findall(r"^cmkit (.*)", PAGE.split("```")[1], re.MULTILINE):
        printed = run(*shlex.split(command))
    assert printed.splitlines()[-1].endswith("1,cavitation,vibration")
