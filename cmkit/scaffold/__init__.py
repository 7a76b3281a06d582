"""Writes a new source plugin from the files in `template`."""

import re
from pathlib import Path
from string import Template

from cmkit.errors import CmkitError
from cmkit.registry import Registry

_PLACES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "cmkit.toml": "cmkit.toml",
    "hook.py": "$package/__init__.py",
    "source.py": "$package/source.py",
    "test_source.py": "tests/test_source.py",
}


def write_plugin(name: str, parent: Path) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(?:[-_][A-Za-z0-9]+)*", name) or len(name) > 40:
        raise CmkitError(
            f"{name!r} is no name for a plugin; use letters, digits and hyphens, as in acme-press"
        )
    folder = parent / name
    parts = re.split("[-_]", re.sub(r"^cmkit[-_](?=[a-z])", "", name.lower()))
    source = re.sub(r"^cmkit[-_](?=[A-Za-z])", "", name)
    if source in Registry.installed().names("source") or source == "plugins":
        raise CmkitError(f"the name {source!r} is taken; choose another")
    if folder.exists():
        raise CmkitError(f"{folder} exists already")
    words = {
        "source": source,
        "project": "-".join(["cmkit", *parts]),
        "package": "_".join(["cmkit", *parts]),
        "Name": "".join(map(str.title, parts)),
    }
    for template, place in _PLACES.items():
        text = (Path(__file__).parent / "template" / f"{template}.in").read_text(encoding="utf-8")
        path = folder / Template(place).substitute(words)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(Template(text).substitute(words), encoding="utf-8")
