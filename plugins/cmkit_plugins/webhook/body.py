"""A JSON body with `{field}` in its texts. Values enter after parsing, so they stay text."""

import json
import re
from collections.abc import Callable
from typing import Any, get_args

from pydantic import BaseModel, JsonValue

from cmkit import Event

_FIELD = re.compile(r"\{(\w+(?:\.\w+)*)\}")


def check(template: JsonValue) -> None:
    """Raise ValueError for a field that no event has."""
    for path in _FIELD.findall(json.dumps(template, ensure_ascii=False)):
        _check_field(path)


def fill(template: JsonValue, event: Event) -> JsonValue:
    """A text that is one field and nothing else takes that field's type, or null."""
    fields = event.model_dump(mode="json")

    def as_text(match: re.Match[str]) -> str:
        value = pick(fields, match[1])
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False)

    def filled(text: str) -> JsonValue:
        whole = _FIELD.fullmatch(text)
        return pick(fields, whole[1]) if whole else _FIELD.sub(as_text, text)

    return _map_texts(template, filled)


def pick(value: JsonValue, path: str) -> JsonValue:
    """What lies at a path such as "items.0.id", or None."""
    for step in path.split("."):
        if isinstance(value, list):
            value = {str(place): item for place, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _check_field(path: str) -> None:
    kind: Any = Event
    for step in path.split("."):
        if step.isdigit() and ... in get_args(kind):
            kind = get_args(kind)[0]
            continue
        options = () if ... in get_args(kind) else (kind, *get_args(kind))
        models = [one for one in options if type(one) is type(BaseModel)]
        known = models[0].model_fields if models else {}
        if step not in known:
            choices = f"; there are {', '.join(known)}" if known else ""
            raise ValueError(f"{{{path}}}: an event has no {step!r} there{choices}")
        kind = known[step].annotation


def _map_texts(value: JsonValue, change: Callable[[str], Any]) -> JsonValue:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
