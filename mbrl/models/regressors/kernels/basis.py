"""The terms that a machine's equations of motion are made of.

In M(q) q̈ + C(q, q̇) q̇ + g(q) + friction(q̇) = u, each term is a function of the positions times
one *factor*: 1, an action or acceleration, a speed, a product of two speeds, or a speed's sign.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from mbrl.core.storage import Saveable
from mbrl.models.expansion import rbf_values
from mbrl.models.scaling import Scaling
from mbrl.system.space import SINE_SD
from mbrl.system.spec import SystemSpec

STEEP = 20.0  # tanh(STEEP · speed / its usual size) stands for the speed's sign
ONE = -1  # where the constant is, among the values that factors are products of


class Terms(NamedTuple):
    """The basis at some points."""

    z: Tensor  # (..., i): the standardised inputs
    factors: Tensor  # (..., j)
    products: Tensor  # (..., k): each factor times 1, and times each position, sine and cosine


@dataclass
class Basis(Saveable, kind="Basis"):
    """Terms for the features of (state, pushes), where pushes are actions or changes of state.

    Attributes:
        lead: [s] positions are taken this far ahead, along their velocities.
        pairs: (j, 2) each factor's two places in (z, tanh(STEEP z), 1).
        inverse_lengthscale: (c, i) of the c RBFs: over each position, all of them, and all inputs.
    """

    spec: SystemSpec
    lead: float
    scaling: Scaling
    pairs: Tensor
    positions: list[int]
    inverse_lengthscale: Tensor

    @classmethod
    def of(cls, spec: SystemSpec, lead: float, x: Tensor, least: Tensor | None = None) -> Self:
        """A basis scaled to inputs (n, i), and at `least` (i,) this wide.

        A state of unknown role is a position and a speed.
        """
        width = x.shape[1]
        velocities, cosines = spec.index(spec.velocities.values()), _cosines(spec, width)
        groups = [
            [i, cosines[i]] if i in cosines else [i]
            for i in range(spec.n_states)
            if i not in velocities
        ]
        positions = [i for group in groups for i in group]
        speeds = [
            i for i, s in enumerate(spec.states) if s not in spec.velocities and i not in cosines
        ]
        signs = [width + i for i in velocities]
        singles = [ONE, *range(spec.n_states, width - len(cosines)), *speeds, *signs]
        pairs = [*((i, ONE) for i in singles), *itertools.combinations_with_replacement(speeds, 2)]

        scaling, circle = Scaling.of(_ahead(spec, lead, x)), [*cosines, *cosines.values()]
        scaling.sd[velocities] = x[:, velocities].square().mean(0).sqrt()
        scaling.sd.clamp_(min=0 if least is None else least)
        scaling.mean[velocities + circle], scaling.sd[circle] = 0, SINE_SD
        spans = [*groups, positions, list(range(width))]
        inverse_lengthscale = x.new_zeros(len(spans), width)
        for row, span in zip(inverse_lengthscale, spans, strict=True):
            row[span] = len(span) ** -0.5
        return cls(
            spec, lead, scaling, torch.tensor(pairs), positions, inverse_lengthscale.unique(dim=0)
        )

    def __call__(self, x: Tensor) -> Terms:
        z = self.scaling(_ahead(self.spec, self.lead, x))
        one = torch.ones_like(z[..., :1])
        values = torch.cat([z, (STEEP * z).tanh(), one], -1)
        factors = values[..., self.pairs[:, 0]] * values[..., self.pairs[:, 1]]
        places = torch.cat([one, z[..., self.positions]], -1)
        return Terms(z, factors, (places[..., :, None] * factors[..., None, :]).flatten(-2))

    def rbf_values(self, z: Tensor, centres: Tensor) -> Tensor:
        """exp(−½ |(z − centre) / lengthscale|²) for (..., i) and (n, i): (..., c, n)."""
        return rbf_values(
            z[..., None, :] * self.inverse_lengthscale, centres * self.inverse_lengthscale[:, None]
        )


def _cosines(spec: SystemSpec, width: int) -> dict[int, int]:
    """For each angle's column, where its sine is, the column of its cosine."""
    angles = spec.space.angles
    return {i: width - len(angles) + k for k, i in enumerate(angles)}


def _ahead(spec: SystemSpec, lead: float, x: Tensor) -> Tensor:
    columns, cosines = list(x.unbind(-1)), _cosines(spec, x.shape[-1])
    for p, v in map(spec.index, spec.velocities.items()):
        if p in cosines:
            angle = torch.atan2(columns[p], columns[cosines[p]]) + lead * columns[v]
            columns[p], columns[cosines[p]] = angle.sin(), angle.cos()
        else:
            columns[p] = columns[p] + lead * columns[v]
    return torch.stack(columns, -1)
