"""What a diagnosis says."""

from typing import Literal, NamedTuple

Fault = Literal[
    "outer-race", "inner-race", "rolling-element", "cage", "unbalance", "misalignment", "looseness"
]


class Finding(NamedTuple):
    fault: Fault
    order: float
    """Of the fundamental, as measured."""
    over_floor: float
    """Of the highest line, in dB."""
    message: str
    """As in "outer race: 3.58x with 4 harmonics, 22 dB over the floor"."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
