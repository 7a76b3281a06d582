"""Checks settings against an `Options` class, and words what is wrong for the user."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cmkit.errors import CmkitError, suggestion

Settings = TypeVar("Settings", bound=BaseModel)


def validate(
    kind: type[Settings], given: Mapping[str, Any], folder: Path = Path(), also: Sequence[str] = ()
) -> Settings:
    """`also`: keys that the host took out of the same table, to suggest beside the class's own."""
    try:
        return kind.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it is told first.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise CmkitError("\n".join(_describe(kind, p, also) for p in problems[:10])) from None


def _describe(kind: type[BaseModel], problem: ErrorDetails, also: Sequence[str]) -> str:
    path = problem["loc"]
    place = ".".join(map(str, path))
    if problem["type"] == "extra_forbidden":
        known = [*_keys_beside(kind, path), *(also if len(path) == 1 else ())]
        return f"{place}: unknown key{suggestion(str(path[-1]), known)}"
    if problem["type"] == "missing":
        return f"{place}: this key is required"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def _keys_beside(kind: type[BaseModel], path: Sequence[str | int]) -> list[str]:
    for step in path[:-1]:
        if field := kind.model_fields.get(str(step)):
            kind = next(tables_in(field.annotation), kind)
    return [field.alias or name for name, field in kind.model_fields.items()]


def tables_in(annotation: object) -> Iterator[type[BaseModel]]:
    """The classes of the tables that an option of this type can hold."""
    if (
        isinstance(annotation, type)
        and not get_origin(annotation)
        and issubclass(annotation, BaseModel)
    ):
        yield annotation
    for argument in get_args(annotation):
        yield from tables_in(argument)
