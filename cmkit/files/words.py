"""The words in a column: a machine's states, or else remarks, names and status texts."""

import math
import re
from collections import Counter

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.contracts.states import state_code
from cmkit.files import spelling

STATE = (
    r"(?:.* )?(?:state|status|mode|step|stage|phase|condition|operation|activity"
    r"|\w*(?:zustand|modus|schritt)|betriebsart|état|etat|estado|stato)(?: (?:name|text|\d+))?"
)
"""A column of states may be called so."""
_NOT_A_STATE = (
    r"(?:.* )?(?:notes?|comments?|remarks?|messages?|description|operator|user|author|shift|crew"
    r"|batch|lot|order|job|serial|file|id|number|no|name|units?|labels?|class|target|anomaly"
    r"|(?:week)?day|month|\w*kommentar|bemerkung|bediener|schicht|charge)"
)
_MOST_STATES = 100


class Words:
    """Tallies the words of one column, batch after batch."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.spelled: dict[float, str] = {}
        """Each code's word, as first written."""
        self._too_many = False
        self._changes = 0
        self._last = math.nan

    @property
    def has_switch(self) -> bool:
        """An on/off word is among them."""
        return 0 in self.spelled or 1 in self.spelled

    def code(self, text: str, count: int) -> float:
        """NaN if the text is no word, or the column has too many to be one of states."""
        if text not in self.counts and len(self.counts) >= _MOST_STATES:
            self._too_many = True
            return math.nan
        if not math.isnan(code := state_code(text)):
            self.counts[text] += count
            self.spelled.setdefault(code, text)
        return code

    def follow(self, codes: Floats) -> None:
        """codes: (n,), the next cells in order."""
        if len(codes := codes[~np.isnan(codes)]):
            self._changes += int(np.count_nonzero(np.diff(codes, prepend=self._last)))
            self._last = codes[-1]

    def are_states(self, name: str, rows: int) -> bool:
        """States are few, fill their column and come back. Remarks and batch names do not."""
        name, different = spelling.words(name), len(self.spelled)
        if self._too_many or not different:
            return False
        if self.spelled.keys() <= {0.0, 1.0} or re.fullmatch(STATE, name):
            return True
        if re.fullmatch(_NOT_A_STATE, name):
            return False
        if self.has_switch:
            return True
        come_back = self._changes >= 1.5 * different or not any(map(_is_numbered, self.counts))
        total = self.counts.total()
        return different > 1 and come_back and total > max(rows / 2, 2 * different)


def _is_numbered(word: str) -> bool:
    return any(map(str.isdigit, word))
