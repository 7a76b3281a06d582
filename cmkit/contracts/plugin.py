"""What all four kinds of plugin share: validated options and the registration marker."""

from pathlib import Path
from typing import Annotated, Any, get_type_hints

import pluggy
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from cmkit.times import parse_duration

hookimpl = pluggy.HookimplMarker("cmkit")


class Options(BaseModel):
    """Base of every config class. A docstring under a field becomes its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,  # the input may be a password
        defer_build=True,
    )


def _seconds(value: object) -> object:
    return parse_duration(value) if isinstance(value, str) else value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


Seconds = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=3.2e9)]
"""A duration, written as "5min" or as a number of seconds."""

ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
"""A path; a relative one starts at the config file's folder."""


class Plugin:
    """Annotate `config` with your own `Options` class to declare the plugin's settings."""

    config: Any

    def __init__(self, config: Options | None = None) -> None:
        self.config = self.config_class()() if config is None else config

    @classmethod
    def config_class(cls) -> type[Options]:
        declared = get_type_hints(cls)["config"]
        return Options if declared is Any else declared
