"""Quality columns. A number alone never says what is good: 0 is good in OPC UA and bad in WinCC."""

import re
from collections.abc import Collection

from cmkit.errors import CmkitError
from cmkit.files.options import setting
from cmkit.files.spelling import MISSING, words

_QUALITY = r"(?:opc ?)?(?:quality|qualität|qual|qc|q)(?: ?(?:code|flag|detail|text))?|valid(?:ity)?"
_STATUS = r"status(?: ?code)?|flags?|questionable"
_GOOD = r"(?i:good.*|ok|okay|valid|gut|normal|g|true|yes)"
_BAD = (
    r"(?i:(?:bad|uncertain|questionable|doubtful|invalid|stale|schlecht|comm).*|false|no|error"
    r"|.*time ?out|no data)|[ESUD]"
)


def is_quality_name(name: str, with_status: bool) -> bool:
    pattern = f"{_QUALITY}|{_STATUS}" if with_status else _QUALITY
    return bool(re.fullmatch(rf"(?:.* )?(?:{pattern})(?: \d+)?", words(name)))


def speaks_of_quality(name: str, labels: Collection[str]) -> bool:
    """Whether a column beside other signals is about their values, and not about the machine."""
    filled = [label for label in labels if label]
    if any(re.match("(?i)good|bad|uncertain", label) for label in filled):
        return is_quality_name(name, with_status=True)
    numbers = {_number(label) for label in filled}
    coded = (192 in numbers and len(numbers) < 10) or ("valid" in words(name) and numbers <= {0, 1})
    return coded and is_quality_name(name, with_status=False)


def _number(label: str) -> int | None:
    found = re.fullmatch(r"(-?\d{1,10})(?:[.,]0+)?|0[xX]([\da-fA-F]{1,8})", label)
    return None if not found else int(found[1]) if found[1] else int(found[2], 16)


class Quality:
    def __init__(self, column: int, name: str, labels: Collection[str], good: Collection[str]):
        """`labels` are the column's values, as far as seen; `good` are those the user vouches for."""
        self.column, self._name = column, name
        self._good = {label.casefold() for label in good}
        self._codes = {code for label in labels if (code := _number(label)) is not None}

    def is_good(self, label: str) -> bool:
        if self._good:
            codes = {_number(good) for good in self._good} - {None}
            return label.casefold() in self._good or _number(label) in codes
        name = words(self._name)
        if (code := _number(label)) is not None:
            return self._is_good_code(code, name)
        if "questionable" in name:
            return label.lower() not in ("true", "yes")
        if label.lower() in MISSING or re.fullmatch(_GOOD, label):
            return True
        # An unknown status may be the machine's, and hiding those rows would hide its faults.
        return not is_quality_name(name, with_status=False) and not re.fullmatch(_BAD, label)

    def _is_good_code(self, code: int, name: str) -> bool:
        if "valid" in name:
            return code == 1
        if 192 in self._codes or "opc" in name:  # OPC Classic
            return 192 <= code < 256
        if any(abs(known) >= 1 << 30 for known in self._codes):  # OPC UA
            return 0 <= code < 1 << 30
        if self._codes == {code}:
            return True
        seen = ", ".join(map(str, sorted(self._codes | {code})[:6]))
        raise CmkitError(
            f"the column {self._name!r} holds {seen}, and systems differ on which is good; give "
            f"{setting('good_quality', 'VALUE')}, or leave the column out with --ignore"
        )
