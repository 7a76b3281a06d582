"""Reads the TOML file and expands its templates. It imports no plugin and needs no secret."""

import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from cmkit.config.schema import AssetConfig, Config
from cmkit.errors import CmkitError, blamed_on, suggestion
from cmkit.registry import Registry
from cmkit.settings.secrets import from_environment, map_texts
from cmkit.settings.validation import validate

MOST_BYTES = 10_000_000
_TYPING_SLIPS = {
    "[\xa0\u200b\u202f\u3000]": "the line has a special space, as pasted text may; type it again",
    "[\u2018-\u201e]": 'the line has curly quotes; use plain ones (")',
    r'"[^"]*\\': "put a Windows path or other text with \\ in single quotes",
    r"= *\d+,\d+\s*(#|$)": "write the number with a decimal point",
    r"= *(True|False|TRUE|FALSE)\b": "write true and false in lower case",
    r"= *(?!true|false)\d*\.?\d*[A-Za-z]": 'put text in quotes, as in "7d"',
}


def load_config(path: str | Path) -> Config:
    path = Path(path)
    with blamed_on(path):
        return config_from(_read(path), path)


def config_from(given: dict[str, Any], path: Path) -> Config:
    """`given` is the TOML of a file at `path`, which need not exist."""
    with blamed_on(path):
        templates, named = given.pop("templates", {}), {}
        if isinstance(assets := given.get("assets"), dict):
            named = {name: own.get("template") for name, own in assets.items() if type(own) is dict}
            given["assets"] = {name: _expand(name, own, templates) for name, own in assets.items()}
        for key in given.keys() & {"state", "http", "box"}:
            given[key] = from_environment(given[key])
        config = validate(Config, given, path.absolute().parent)
        config._path = path
        config._templates_of = {name: str(own) for name, own in named.items() if own}
        for name, asset in config.assets.items():
            _check_sources(f"assets.{name}", asset, config.sources)
        for plugin in config.plugins:
            Registry.installed().add_file(plugin)
    return config


def _check_sources(place: str, asset: AssetConfig, known: Collection[str]) -> None:
    named = {"source": asset.source, "history": asset.history}
    named |= {f"signals.{name}.source": signal.source for name, signal in asset.signals.items()}
    for key, source in named.items():
        if source is not None and source not in known:
            hint = suggestion(source, known)
            raise CmkitError(f"{place}.{key}: no source is named {source!r}{hint}")
    if asset.signals and not asset.tags_on(asset.source):
        raise CmkitError(f"{place}.source: none of its signals comes from {asset.source!r}")
    if asset.history and (not asset.signals or asset.asks_for_features):
        raise CmkitError(f"{place}.history: it needs the asset's `signals`, and takes no waveforms")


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
    merged, place, used = own, f"assets.{name}", list[str]()
    while "template" in merged:
        template = str(merged.pop("template"))
        if not isinstance(known.get(template), dict):
            hint = suggestion(template, known)
            raise CmkitError(f"{place}.template: no template is named {template!r}{hint}")
        if template in used:
            circle = " -> ".join([*used, template])
            raise CmkitError(f"{place}.template: the templates form a circle: {circle}")
        merged, place = _merge(known[template], merged), f"templates.{template}"
        used.append(template)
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
