"""The model's recent error beyond its noise, by which the margins from the limits grow.

A model fitted on a small corner of a plant's states can be sure of itself far outside it.
"""

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.black_box import WILD

WINDOW, REPEATS = 8, 3  # an error counts once it has come this often in so many steps
USUAL = 2.0  # standard deviations: a smaller error is noise


class ModelError:
    """A kick makes one large error and a bad reading makes two, so neither counts."""

    def __init__(self, noise: Array) -> None:
        """`noise` (n,) is the variance of the errors where the model is right."""
        self._noise = noise
        self._errors = np.zeros((WINDOW, len(noise)))
        self.size = np.zeros(len(noise))

    def update(self, error: Array, epistemic_sd: Array) -> None:
        """Set `size` (n,), given the newest error (n,) and the model's epistemic sd (n,) there."""
        credible = (np.square(error) <= WILD**2 * (self._noise + epistemic_sd**2)).all()
        self._errors[:-1] = self._errors[1:]
        self._errors[-1] = abs(error) if credible else 0
        repeated = np.sort(self._errors, axis=0)[-REPEATS]
        self.size = np.maximum(repeated - USUAL * np.sqrt(self._noise), 0)
