"""How much worse than it claims the model has lately been. Margins from the limits grow by that.

A model fitted on a small corner of a plant's states can be sure of itself far outside it.
"""

import numpy as np

from mbrl.core.errors import Array

WINDOW, REPEATS = 8, 3  # an error counts once it has come this often in so many steps
USUAL, WILD = 2.0, 30.0  # standard deviations: noise below the one, a bad reading above the other


class Misfit:
    """A kick makes one large error and a bad reading makes two, so neither counts."""

    def __init__(self, noise: Array) -> None:
        """`noise` (n,) is the variance of the errors where the model is right."""
        self._noise = noise
        self._errors = np.zeros((WINDOW, len(noise)))
        self.size = np.zeros(len(noise))

    def update(self, error: Array, doubt: Array) -> None:
        """Set `size` (n,), given the newest error (n,) and the model's own doubt (n,) about it."""
        credible = (np.square(error) <= WILD**2 * (self._noise + doubt**2)).all()
        self._errors = np.vstack([self._errors[1:], np.where(credible, abs(error), 0)])
        repeated = np.sort(self._errors, axis=0)[-REPEATS]
        self.size = np.maximum(repeated - USUAL * np.sqrt(self._noise), 0)
