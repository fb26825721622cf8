"""What is believed of a mechanism's coefficients before a fit, in the data's own scales."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.mechanics.form import Form

# The squared standard errors from zero at which a term is kept.
USUAL, POSSIBLE, UNUSUAL = 1.0, 4.0, 9.0
SMALL = 100  # terms that a fit can begin with, knowing nothing


@dataclass(frozen=True)
class Prior:
    """coefficients = `mean` + weights `basis`, for weights (c,) of about 1 that are mostly 0.

    Attributes:
        price: (c,) the evidence that each weight needs to be kept.
        positive: (c,) the weights that can't be negative.
        switches: (c,) those for which 0 means "off", so that no slope shows their worth.
        core: (c,) those that a fit begins with.
        root: (c, r) of the `mean`'s own covariance, if an earlier fit has settled that.
    """

    mean: Array
    basis: Array
    price: Array
    positive: np.ndarray
    switches: np.ndarray
    core: np.ndarray
    root: Array | None = None


class Guess(NamedTuple):
    """Weights (c,), their prior variances and a delay [steps]. A `blind` one knows no data yet."""

    weights: Array
    variance: Array
    delay: int
    blind: bool = False


class Proposal(NamedTuple):
    """Where the identification of one kind of mechanism begins."""

    form: Form
    prior: Prior
    guesses: list[Guess]
    lengths: tuple[int, int] = (1, 1)  # [steps] of a segment at least: at first, and in the end
    idle: Array | None = None  # as a `Memory`'s
