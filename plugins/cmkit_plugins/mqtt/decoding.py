"""A payload's bytes to JSON values, as lenient as the firmware that prints them."""

import re
from typing import Any

from pydantic_core import from_json

_WORD = r'[^\s"\[\]{},:]'
_LITERAL = rf"(?:-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:[eE][-+]?\d++)?|true|false|null)(?!{_WORD})"
_STRING = r'"(?:[^"\\]++|\\.?)*+"?'
_JSON_THEN_WORD = re.compile(rf"((?:[\s\[\]{{}},:]++|{_STRING}|{_LITERAL})*+)({_WORD}*+)")


def decode(payload: bytes) -> Any:
    """A word that is no JSON, such as nan, True or +.5, comes as text. Raises ValueError."""
    payload = payload.removeprefix(b"\xef\xbb\xbf")
    try:
        return from_json(payload)  # it takes NaN and Infinity, and refuses nesting deeper than 200
    except ValueError as error:
        text = payload.decode(errors="replace").strip("\0\t\n\r ")
        if not text.startswith(("{", "[")):
            return text
        try:
            return from_json(_JSON_THEN_WORD.sub(_quote_word, text))
        except ValueError:
            raise ValueError(f"not JSON ({error})") from None


def _quote_word(match: re.Match[str]) -> str:
    return f'{match[1]}"{match[2]}"' if match[2] else match[1]
