"""What a servo makes of one frame, by whatever means."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mbrl.core.errors import Array


@dataclass(frozen=True)
class Measurement:
    """The error from the goal as a quadratic in the effort u, and how far to believe it.

    Attributes:
        match: how well the target was recognised, up to 1.
        gram: G (m + 1, m + 1) of the squared error [u, 1]ᵀ G [u, 1]. Without it the target is lost.
        penalty: (m, m) on the effort.
        offset: how far to the right and down the target is from its place [image sides].
        converged: whether the error is surely next to nothing.
        ambiguity: why this may not be the target.
    """

    match: float
    gram: Array | None = None
    penalty: Array | float = 0.0
    offset: tuple[float, float] = (0.0, 0.0)
    converged: bool = False
    ambiguity: str = ""


class Sensor(Protocol):
    """Compares one frame after another with a goal."""

    def prepare(self) -> None:
        """Do now what needs only the goal, so that the first measurement is quicker."""

    def measure(self, frame: np.ndarray, effort: Array) -> Measurement:
        """`effort` (m,) is what has taken effect since the last frame."""
