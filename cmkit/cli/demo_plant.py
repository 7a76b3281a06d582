"""The demo's plant: a few simulated pumps whose last day ends now, and one with months of wear."""

from datetime import datetime, timedelta
from pathlib import Path

from cmkit.config import Config, load_config
from cmkit.times import iso

HOURS = 24
FIRST_FAULT_OVER = 13
"""Hours until the first pump's first fault has come and gone."""

_PUMPS = {
    "pump-101": """faults = [
  { preset = "cavitation", at = "11h", lasts = "40min" },
  { preset = "cavitation", at = "20h", lasts = "25min" },
]""",
    "pump-102": 'faults = [{ preset = "bearing-wear", at = "22h" }]',
    "pump-103": 'faults = [{ sensor = "pressure", gain = 0, bias = 4, at = "17h", lasts = "1h" }]',
    "pump-104": 'stops = [{ at = "21h" }]',
    "pump-105": "",
}
_PUMP = """
[sources.{name}]
type = "simulator"
seed = {seed}
period = "5s"
start = {start}
{end}
{story}

[assets.{name}]
source = "{name}"
period = "5s"
learn = "{learn}"
library = "pumps"
running = {{ signal = "current", above = 10, settle = "5min" }}
"""
WEARING = "pump-106"
_WEARING_PUMP = """
[sources.{name}]
type = "simulator"
seed = 5
period = "30min"
start = {start}
{end}
loads = [1.0, 0.8, 0.9]
dwell = "41h"
faults = [{{ sensor = "vibration", drift = 0.015, noise = 0.12, at = "40d" }}]

[assets.{name}]
source = "{name}"
period = "30min"
learn = "30d"
grow = false
context = ["speed"]
[assets.{name}.signals]
speed = "speed"
current = "current"
vibration = {{ high = 4.5 }}
"""
_WEARING_DAYS = 150


def write_config(folder: Path, now: datetime, hours: int | None, http: str | None = None) -> Config:
    """The plant's first `hours`; with None it goes on in real time."""
    start = iso(now.replace(microsecond=0) - timedelta(hours=HOURS))
    end = f'duration = "{hours}h"' if hours else "realtime = true"
    text = 'box = "demo"\n' + (f'http = "{http}"\n' if http else "")
    for seed, (name, story) in enumerate(_PUMPS.items()):
        learn = "8h" if story else "3d"
        text += _PUMP.format(name=name, seed=seed, start=start, end=end, story=story, learn=learn)
    if hours != FIRST_FAULT_OVER:
        start = iso(now.replace(microsecond=0) - timedelta(days=_WEARING_DAYS))
        end = f'duration = "{_WEARING_DAYS}d"' if hours else end
        text += _WEARING_PUMP.format(name=WEARING, start=start, end=end)
    (folder / "cmkit.toml").write_text(text)
    return load_config(folder / "cmkit.toml")
