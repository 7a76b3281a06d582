"""A state in words, such as "Standby", travels as a number that is the same in every source."""

import math
import re
import unicodedata
import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ON = r"on|true|yes|run(?:ning)?|started|open(?:ed)?|active|enabled|ein|an|wahr|ja|vrai|oui"
_OFF = r"off|false|no|stop(?:ped)?|closed|inactive|disabled|aus|falsch|nein|faux|non"
# What historians and spreadsheets write where they have no value.
_NO_VALUE = (
    r"na|n/a|na[nt]|null|none|undefined|unknown|invalid|[-+]?inf(?:inity)?"
    r"|bad.*|uncertain.*|stale|.*\btime ?out|no (?:data|result|sample|value)"
    r"|comm\w* (?:fail|error|lost|loss)\w*|(?:over|under|out of) ?(?:range|flow)|not connect\w*"
    r"|pt created|intf shut|scan off|calc (?:failed|off)|configure|arc off-line|keine daten"
)
_WORD = r"(?:\d{1,3} ?[-:_] ?)?[^\W\d_][^=]*"  # perhaps after its number, as in "3: Fault"
_LONGEST = 40
"""Characters. Longer text is a message and not a state."""

# Far from real measurements, below any run gate's threshold, and exact in float32.
_HIGHEST_CODE, _LOWEST_CODE = -16_000_000, -(1 << 24)
_MOST_REMEMBERED = 10_000
_words: dict[float, str] = {}


def state_code(word: str) -> float:
    """The value to hand over for a word, whatever its case and spacing.

    On/off words give 1 and 0. A status such as "I/O Timeout" and text that is no word give NaN.
    Any other word gives a whole number from -16,000,000 down, by its checksum.
    """
    word = " ".join(unicodedata.normalize("NFKC", word).split()).rstrip(".")
    folded = word.casefold()
    if switch := re.fullmatch(f"({_ON})|{_OFF}", folded):
        return float(bool(switch[1]))
    is_word = len(word) <= _LONGEST and word.isprintable() and re.fullmatch(_WORD, word)
    if not is_word or re.fullmatch(_NO_VALUE, folded):
        return math.nan
    code = float(_HIGHEST_CODE - zlib.crc32(folded.encode()) % (_HIGHEST_CODE - _LOWEST_CODE))
    if len(_words) >= _MOST_REMEMBERED:
        _words.clear()
    _words.setdefault(code, word)
    return code


def state_word(code: float) -> str | None:
    """The word behind a code that this process has made. 1 and 0 are "on" and "off"."""
    return {1.0: "on", 0.0: "off"}.get(code) or _words.get(code)


def is_state_code(values: ArrayLike) -> NDArray[np.bool_]:
    """Which values stand for a word other than on and off. The result has their shape."""
    codes = np.asarray(values)
    in_range = (codes <= _HIGHEST_CODE) & (codes > _LOWEST_CODE)
    found: NDArray[np.bool_] = in_range & (codes == np.rint(codes))
    return found
