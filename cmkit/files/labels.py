"""The label windows of the Numenta Anomaly Benchmark (NAB)."""

import json
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from cmkit.errors import CmkitError, suggestion
from cmkit.times import to_ns


def nab_windows(checkout: Path) -> dict[str, list[tuple[int, int]]]:
    """Each series, as "folder/name.csv", with the first and last time (ns) of its anomalies."""
    path = checkout / "labels" / "combined_windows.json"
    try:
        return {
            series: [(_time(start), _time(end)) for start, end in windows]
            for series, windows in json.loads(path.read_bytes()).items()
        }
    except OSError as error:
        raise CmkitError(f"{checkout} is not a NAB checkout: {path}: {error.strerror}") from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise CmkitError(f"{path} does not hold NAB's label windows: {error}") from None


def _time(text: str) -> int:
    return to_ns(datetime.fromisoformat(text))


def nab_series(name: str, known: Collection[str]) -> str:
    """The full name of a series, given with or without its folder and extension."""
    stems = {Path(series).stem: series for series in known}
    if name not in known and Path(name).stem not in stems:
        raise CmkitError(f"NAB has no series {name!r}{suggestion(Path(name).stem, stems)}")
    return name if name in known else stems[Path(name).stem]
