from typing import Literal

from pydantic import Field

from cmkit import Options


class AutoencoderOptions(Options):
    loss: Literal["mae", "spa"] | None = None
    """`spa` adds a principal-angle term to the mean absolute error. By default it is used
    when the scorer is `spa`."""

    code: int = Field(16, ge=1, le=256)
    """Numbers that a window is squeezed into."""

    steps: int = Field(2000, ge=1)
    """The most training steps. Training ends sooner once held-out time stops improving."""

    spa_weight: float = Field(0.05, gt=0, le=1000)
    """The weight of the principal-angle term in the `spa` loss."""

    mode_weight: float = Field(1.0, gt=0, le=1000)
    """The weight of the term that parts the modes' codes, when training is given fault modes."""

    device: Literal["auto", "cpu"] = "auto"
    """`auto` trains on a CUDA GPU if there is one. Scoring always uses the CPU."""
