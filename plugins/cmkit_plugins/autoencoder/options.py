from typing import Literal

from pydantic import Field

from cmkit import Options


class AutoencoderOptions(Options):
    loss: Literal["mae", "spa"] | None = None
    """`spa` adds a principal-angle term to the mean absolute error. By default it is used
    when the scorer is `spa`."""

    code: int = Field(16, ge=1, le=256)
    """Numbers that a window is squeezed into."""

    steps: int = Field(1000, ge=1)
    """The most training steps. Training ends sooner once held-out time stops improving."""

    spa_measure: Literal["smallest", "chordal"] = "smallest"
    """The term in the `spa` loss: the paper's smallest principal angle, or the chordal distance."""

    spa_weight: float = Field(1.0, gt=0, le=1000)
    """The weight of the principal-angle term in the `spa` loss."""

    mode_measure: Literal["gap", "chordal"] = "chordal"
    """How the modes' codes are parted: by the paper's gap, or by the chordal distance."""

    rank: int = Field(2, ge=1, le=16)
    """Dimensions of the subspaces that `smallest` and `gap` compare."""

    mode_weight: float = Field(1.0, gt=0, le=1000)
    """The weight of the term that parts the modes' codes, when training is given fault modes."""

    device: Literal["auto", "cpu"] = "auto"
    """`auto` trains on a CUDA GPU if there is one. Scoring always uses the CPU."""
