"""The daemon's TOML file. Loading it imports no plugin and needs no secret until one is used."""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, PrivateAttr, field_validator

from cmkit.contracts.episode import Event, EventType, Kind, stable_id
from cmkit.contracts.plugin import ConfigPath, Options, Seconds
from cmkit.engine.settings import Choice, Settings
from cmkit.errors import CmkitError, blamed_on, suggestion
from cmkit.registry import PluginKind, Registry
from cmkit.secrets import describe, from_environment, map_texts
from cmkit.store.retention import Retention
from cmkit.validation import validate

if TYPE_CHECKING:
    from cmkit import Sink, Source, SourceContext

MOST_BYTES = 10_000_000
_TYPING_SLIPS = {
    "[\xa0\u200b\u202f\u3000]": "the line has a special space, as pasted text may; type it again",
    "[\u2018-\u201e]": 'the line has curly quotes; use plain ones (")',
    r'"[^"]*\\': "put a Windows path or other text with \\ in single quotes",
    r"= *\d+,\d+\s*(#|$)": "write the number with a decimal point",
    r"= *(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"= *(?!true|false)\d*\.?\d*[A-Za-z]": 'put text in quotes, as in "7d"',
}


class AssetConfig(Settings):
    source: str
    """The name of the source that has its signals."""
    model: ConfigPath | None = None
    """A file from `cmkit train`, to start from instead of learning."""
    silence: Annotated[Seconds, Field(gt=0)] | None = None
    """How long without data is a fault. Default: 20 s or five periods; 15 min for a waveform."""
    library: str | None = None
    """Assets with the same library share their taught fault modes."""

    @property
    def tags(self) -> dict[str, str]:
        return {name: signal.tag or name for name, signal in self.signals.items()}

    def known_period(self) -> float | None:
        if self.period or not self.model:
            return self.period
        from cmkit.model_file import read_description

        return read_description(self.model).period


class SinkConfig(Choice):
    """Any sink takes these filters beside its own options."""

    assets: tuple[str, ...] = ("*",)
    """Names of assets, with `*` for any text. A connection episode has its source's name."""
    kinds: tuple[Kind, ...] = ("machine", "sensor", "connection")
    """Kinds of episode."""
    events: tuple[EventType, ...] | None = None
    """Types of event. Default: all but `updated`."""

    def wants(self, event: Event, mirrors: bool) -> bool:
        if event.muted and not mirrors and event.actor is None:
            return False
        chosen = event.type in self.events if self.events else mirrors or event.type != "updated"
        return (
            chosen
            and (event.episode is None or event.episode.kind in self.kinds)
            and any(event.asset == name or fnmatchcase(event.asset, name) for name in self.assets)
        )


class Config(Options):
    state: ConfigPath = Field(default=Path("state"), validate_default=True)
    """The folder that holds `cmkit.db` and the models. It must be on a local disk."""
    http: str | None = None
    """Where to serve the review page, `/healthz` and `/metrics`, as "127.0.0.1:8765"."""
    http_names: tuple[str, ...] = ()
    """Host names by which the page may be opened, beside addresses and the machine's own name."""
    given_password: Annotated[str | None, Field(alias="password", repr=False)] = None
    """The page's password. Any address but loopback needs one."""
    box: str | None = None
    """This installation's name in events and in a central database. Default: a generated one."""
    plugins: tuple[ConfigPath, ...] = ()
    """Plugins that are single `.py` files."""
    retention: Retention = Retention()
    """How long data stays in the database."""
    sources: dict[str, Choice] = Field(default={}, repr=False)
    assets: dict[str, AssetConfig] = {}
    sinks: dict[str, SinkConfig] = Field(default={}, repr=False)
    _path: Path = PrivateAttr(Path("cmkit.toml"))

    @field_validator("http")
    @classmethod
    def _is_an_address(cls, http: str) -> str:
        if not (match := re.fullmatch(r"[^/\s]+:(\d+)", http)) or int(match[1]) > 65535:
            raise ValueError('write the address and the port, as in "127.0.0.1:8765"')
        return http

    @property
    def path(self) -> Path:
        return self._path

    @property
    def password(self) -> str | None:
        with blamed_on(f"{self.path}: password"):
            password: str | None = from_environment(self.given_password, secret=True)
        return password

    def assets_of(self, source: str) -> dict[str, AssetConfig]:
        return {name: asset for name, asset in self.assets.items() if asset.source == source}

    def source_context(self, name: str) -> "SourceContext":
        from cmkit import SourceContext

        assets = self.assets_of(name).values()
        groups = [tuple(asset.tags.values()) for asset in assets]
        periods = [asset.known_period() for asset in assets]
        slowest_first = sorted(
            zip(periods, groups, strict=True), key=lambda pair: -(pair[0] or inf)
        )
        tags = {tag: period for period, group in slowest_first for tag in group}
        folder = self.state / "sources" / file_name(name)
        return SourceContext(name, tags if all(groups) else {}, [g for g in groups if g], folder)

    def create_source(self, name: str, context: "SourceContext | None" = None) -> "Source":
        context = context or self.source_context(name)
        source: Source = self._create("source", name, self.sources[name], context)
        for asset_name, asset in self.assets_of(name).items():
            if source.live and not source.fixed_tags and not asset.signals:
                raise CmkitError(
                    f"{self.path}: assets.{asset_name}.signals: a live source needs each signal's "
                    f"tag; `cmkit browse` lists them"
                )
        return source

    def create_sink(self, name: str) -> "Sink":
        sink: Sink = self._create("sink", name, self.sinks[name])
        return sink

    def check(self) -> None:
        """Validate all that loading left alone: plugins, their options, secrets and model files."""
        from cmkit.engine.layout import Layout
        from cmkit.engine.monitor import Monitor
        from cmkit.engine.training import with_plugins
        from cmkit.model_file import load_model

        if not self.assets:
            raise CmkitError(f"{self.path}: there is nothing to watch; add an [assets.NAME] table")
        model_in = lru_cache(maxsize=8)(partial(load_model, lean=True))
        for name, asset in self.assets.items():
            with blamed_on(f"{self.path}: assets.{name}"):
                with_plugins(asset.learning)
                if model := asset.model and model_in(asset.model):
                    Monitor.of(model, name, tuple(asset.signals) or model.signals, asset)
                elif asset.signals:
                    Layout(tuple(asset.signals), asset, {})
        for name in self.sources:
            self.create_source(name)
        for name in self.sinks:
            self.create_sink(name)

    def _create(self, kind: PluginKind, name: str, choice: Choice, *more: object) -> Any:
        with blamed_on(f"{self.path}: {kind}s.{name}"):
            plugin = Registry.installed().load(kind, choice.type)
            given, folder = from_environment(choice.options), self.path.absolute().parent
            options = validate(plugin.config_class(), given, folder, [*type(choice).model_fields])
            try:
                return plugin(options, *more)
            except CmkitError:
                raise
            except Exception as error:
                raise CmkitError(describe(error)) from error


def file_name(name: str) -> str:
    """A user's name for something, made safe and still unique as one part of a path."""
    safe = re.sub(r"[^a-z0-9_-]", "_", name.lower())[:60]
    return safe if safe and safe == name else f"{safe}-{stable_id(name)[:8]}"


def load_config(path: str | Path) -> Config:
    path = Path(path)
    with blamed_on(path):
        given = _read(path)
        templates = given.pop("templates", {})
        if isinstance(assets := given.get("assets"), dict):
            given["assets"] = {name: _expand(name, own, templates) for name, own in assets.items()}
        for key in given.keys() & {"state", "http", "box"}:
            given[key] = from_environment(given[key])
        config = validate(Config, given, path.absolute().parent)
        config._path = path
        for name, asset in config.assets.items():
            if asset.source not in config.sources:
                hint = suggestion(asset.source, config.sources)
                raise CmkitError(f"assets.{name}.source: no source is named {asset.source!r}{hint}")
        for plugin in config.plugins:
            Registry.installed().add_file(plugin)
    return config


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise CmkitError(f"a config may have at most {MOST_BYTES // 10**6} MB")
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CmkitError(error.strerror) from error
    except UnicodeDecodeError as error:
        raise CmkitError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise CmkitError(f"not valid TOML: {error}{_likely_cause(text, error)}") from error


def _likely_cause(text: str, error: Exception) -> str:
    """The line itself is not shown, because it may hold a password."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    return next(
        (f"; {cause}" for sign, cause in _TYPING_SLIPS.items() if re.search(sign, line)), ""
    )


def _expand(name: str, own: Any, templates: Any) -> Any:
    """Lay an asset's keys over its template's, and fill `{asset}` and its `vars` into the texts."""
    if not isinstance(own, dict) or "template" not in own:
        return own
    known = templates if isinstance(templates, dict) else {}
    template = str(own.pop("template"))
    if not isinstance(known.get(template), dict):
        hint = suggestion(template, known)
        raise CmkitError(f"assets.{name}.template: no template is named {template!r}{hint}")
    merged = _merge(known[template], own)
    variables = merged.pop("vars", {})
    if not isinstance(variables, dict):
        raise CmkitError(f'assets.{name}.vars: write a table, as in {{ line = "2" }}')

    def value_of(placeholder: re.Match[str]) -> str:
        if placeholder[1] not in {"asset", *variables}:
            raise CmkitError(f"assets.{name}.vars: the template needs a value for {placeholder[0]}")
        return str(variables.get(placeholder[1], name))

    return map_texts(merged, lambda text: re.sub(r"\{([A-Za-z_]\w*)\}", value_of, text))


def _merge(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merge(base.get(key), value) for key, value in own.items()}
    return own
