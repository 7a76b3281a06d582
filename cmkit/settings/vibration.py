"""What a user can say about a rotating machine: its speed and its bearings."""

import math
import re
from collections.abc import Container
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cmkit.contracts.plugin import Options
from cmkit.times import parse_duration

Order = Annotated[float, Field(gt=0, le=100)]
Length = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_FEATURE = re.compile(
    r"(.+?)_(velocity|rms|crest|kurtosis|[12]x|(\d+|over)_\d+k?hz|(bpfo|bpfi|bsf|ftf)\d?)"
)
_ORDERS = ("bpfo", "bpfi", "bsf", "ftf")


class Bearing(Options):
    """Either the defect frequencies from the maker's catalogue, or the geometry."""

    name: str = ""
    """Shown in messages, to tell several bearings apart."""
    bpfo: Order | None = None
    """Ball pass frequency of the outer race, as a multiple of the shaft speed."""
    bpfi: Order | None = None
    """Ball pass frequency of the inner race, likewise."""
    bsf: Order | None = None
    """Ball spin frequency, likewise. Halve a catalogue's "rolling element defect frequency"."""
    ftf: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Cage frequency, likewise."""
    elements: Annotated[int, Field(ge=3, le=200)] | None = None
    """The number of balls or rollers in one row."""
    element_diameter: Length | None = None
    """In any unit."""
    pitch_diameter: Length | None = None
    """Of the circle through the elements' centres, in the same unit."""
    contact_angle: Annotated[float, Field(ge=0, le=90)] = 0.0
    """In degrees."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        geometry = [self.elements, self.element_diameter, self.pitch_diameter]
        catalogued = any(getattr(self, name) for name in _ORDERS)
        if any(geometry) if catalogued else not all(geometry):
            raise ValueError(
                "give either bpfo, bpfi, bsf and ftf, or elements, element_diameter and "
                "pitch_diameter"
            )
        if (self.element_diameter or 0) >= (self.pitch_diameter or math.inf):
            raise ValueError("`element_diameter` must be less than `pitch_diameter`")
        if (self.bpfo or 0) > (self.bpfi or math.inf):
            raise ValueError("`bpfo` cannot exceed `bpfi`; are they swapped?")
        return self

    @property
    def orders(self) -> dict[str, float]:
        """Those of bpfo, bpfi, bsf and ftf that are known. The inner ring turns with the shaft."""
        if not (self.elements and self.element_diameter and self.pitch_diameter):
            return {name: order for name in _ORDERS if (order := getattr(self, name))}
        ratio = self.element_diameter / self.pitch_diameter
        reach = ratio * math.cos(math.radians(self.contact_angle))
        cage = (1 - reach) / 2
        return {
            "bpfo": self.elements * cage,
            "bpfi": self.elements * (1 - cage),
            "bsf": (1 - reach**2) / (2 * ratio),
            "ftf": cage,
        }


def is_feature(name: str, waveforms: Container[str]) -> bool:
    return bool((match := _FEATURE.fullmatch(name)) and match[1] in waveforms)


def _several(given: object) -> object:
    return (given,) if isinstance(given, dict | Bearing) else given


def _rpm_or_signal(given: object) -> object:
    try:
        rpm = float(given.lower().removesuffix("rpm") if isinstance(given, str) else given)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return given
    if not 1 <= rpm <= 1e6:
        raise ValueError("a speed is from 1 to 1,000,000 rpm, or the name of a signal")
    return rpm


def _hertz(given: object) -> object:
    timed = isinstance(given, str) and given.strip()[-1:].isalpha()
    return round(1 / (parse_duration(str(given)) or math.inf), 6) if timed else given


def _rising(zones: tuple[float, float]) -> tuple[float, float]:
    if zones[0] >= zones[1]:
        raise ValueError("zone C begins below zone D")
    return zones


Hertz = Annotated[float, BeforeValidator(_hertz), Field(ge=100, le=1e7)]
Zones = Annotated[tuple[Length, Length], AfterValidator(_rising)]
Bearings = Annotated[tuple[Bearing, ...], BeforeValidator(_several), Field(max_length=8)]
Speed = Annotated[float | str, BeforeValidator(_rpm_or_signal)]


class Waveform(Options):
    signal: str
    rate: float
    size: int
    """Samples in a frame."""
    unit: str = ""


class Layout(Options):
    """How an asset's waveforms become features. A model keeps it, to get the same ones again."""

    waveforms: tuple[Waveform, ...]
    period: float
    """Seconds from one row of features to the next."""
    learn: float
    """The default time to learn from."""
    speed: float | str | None = None
    bearing: tuple[Bearing, ...] = ()
