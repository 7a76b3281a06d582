"""Finds the installed plugins. A broken one is reported, and the others still work."""

import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, Self

import pluggy

from cmkit.contracts.episode import stable_id
from cmkit.errors import CmkitError, suggestion
from cmkit.settings.validation import validate

PluginKind = Literal["source", "detector", "scorer", "sink"]
Offer = Mapping[str, str | type]
"""What a hook returns: for each name, a class or its "module:Class" address."""

_BASES: dict[PluginKind, str] = {
    "source": "cmkit.contracts.source:Source",
    "detector": "cmkit.contracts.detector:Detector",
    "scorer": "cmkit.contracts.detector:Scorer",
    "sink": "cmkit.contracts.sink:Sink",
}
KINDS = tuple(_BASES)
hookspec = pluggy.HookspecMarker("cmkit")


class Hooks:
    """Hooks only say what exists; none runs per sample."""

    @hookspec
    def cmkit_sources(self) -> Offer | None: ...

    @hookspec
    def cmkit_detectors(self) -> Offer | None: ...

    @hookspec
    def cmkit_scorers(self) -> Offer | None: ...

    @hookspec
    def cmkit_sinks(self) -> Offer | None: ...


def _cause(error: BaseException) -> str:
    """Why a plugin did not load, with the line in the module that was being imported."""
    if isinstance(error, CmkitError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    module = next((frame.filename for frame in frames if frame.name == "<module>"), "")
    lines = [frame.lineno for frame in frames if frame.filename == module]
    place = f" ({Path(module).name}, line {lines[-1]})" if lines else ""
    return f"{type(error).__name__}: {error}{place}"


class Registry:
    def __init__(self) -> None:
        self.broken: dict[str, str] = {}
        """Why each plugin that could not be registered failed."""
        self.files: list[Path] = []
        self._offers: dict[PluginKind, dict[str, str | type]] = {kind: {} for kind in KINDS}

    @classmethod
    @cache
    def installed(cls) -> Self:
        """The process's registry, filled from the entry-point group `cmkit`."""
        registry = cls()
        points = entry_points(group="cmkit")
        # Ours come first, so that a name clash breaks the newcomer.
        for point in sorted(points, key=lambda p: not p.module.startswith("cmkit_plugins.")):
            try:
                registry.add(point.load())
            except (Exception, SystemExit) as error:
                registry.broken[point.name] = _cause(error)
        return registry

    def add(self, plugin: object, replace: bool = False) -> None:
        """Register a module or object that implements hooks: all that it offers, or nothing."""
        manager = pluggy.PluginManager("cmkit")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        offers: dict[tuple[PluginKind, str], str | type] = {}
        for kind in KINDS:
            for offer in getattr(manager.hook, f"cmkit_{kind}s")():
                if not isinstance(offer, Mapping):
                    raise CmkitError(f'cmkit_{kind}s must return a dict, as in {{"name": MyClass}}')
                offers |= {(kind, name): target for name, target in offer.items()}
        if not offers:
            raise CmkitError("it offers nothing; mark `cmkit_sources` or its like with @hookimpl")
        for kind, name in offers:
            if name in self._offers[kind] and not replace:
                raise CmkitError(f"another {kind} is already named {name!r}")
        for (kind, name), target in offers.items():
            self._offers[kind][name] = target

    def add_file(self, path: Path) -> None:
        """Register a single `.py` file that is not installed."""
        name = f"cmkit_file_{stable_id(str(path.resolve()))}"
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise CmkitError(f"plugin {path} is not a Python file")
        known = path.resolve() in self.files
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
            self.add(module, replace=known)
        except (Exception, SystemExit) as error:
            raise CmkitError(f"plugin {path}: {_cause(error)}") from error
        if not known:
            self.files.append(path.resolve())

    def names(self, kind: PluginKind) -> list[str]:
        return sorted(self._offers[kind])

    def load(self, kind: PluginKind, name: str) -> Any:
        """The plugin's class. Only now are its dependencies imported."""
        if name not in self._offers[kind]:
            broken = "".join(f" Plugin {n} is broken: {why}." for n, why in self.broken.items())
            hint = suggestion(name, self.names(kind))
            if not hint.endswith("?"):
                hint += " For a plugin in one file, put `plugins` atop the config or give --plugin."
            raise CmkitError(f"no {kind} is named {name!r}{hint}{broken}")
        target = self._offers[kind][name]
        try:
            found = pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise CmkitError(f"{kind} {name!r} is broken: {_cause(error)}") from error
        base = pkgutil.resolve_name(_BASES[kind])
        if not (isinstance(found, type) and issubclass(found, base)):
            raise CmkitError(f"{kind} {name!r} is broken: it must subclass cmkit.{base.__name__}")
        if missing := sorted(getattr(found, "__abstractmethods__", ())):
            raise CmkitError(f"{kind} {name!r} is broken: it must define {', '.join(missing)}")
        return found

    def create(self, kind: PluginKind, name: str, given: Mapping[str, Any] | None = None) -> Any:
        plugin = self.load(kind, name)
        return plugin(validate(plugin.config_class(), given or {}))
