"""The shape of a mechanism's equations: which terms they have, and where each coefficient is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.system.spec import SystemSpec

Forces = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From states (..., n) and the motors' outputs (..., m) to ẋ, with M v̇ in place of v̇, and M."""


class Terms(Protocol):
    """What is particular to one kind of mechanism.

    It is a NamedTuple of numbers and arrays, and its module gives `equations.forces` its compiled
    form. Its own coefficients come first.
    """

    def size(self, form: "Form") -> int:
        """The number of those."""

    def compact(self, form: "Form", used: np.ndarray) -> tuple[Self, np.ndarray]:
        """The terms that the `used` ones (size,) need, and a mask of those that they keep."""

    def forces(self, form: "Form", coefficients: Tensor) -> Forces:
        """In torch, for all of the coefficients, (c,) or (p, c)."""

    def drift(self, form: "Form") -> Array:
        """(n, n): about how fast each velocity moves each of the other states."""

    def parameters(self, form: "Form", spec: SystemSpec, sets: Array) -> dict[str, Array]:
        """Physical terms by name, (p,) for sets of all the coefficients (p, c)."""


class Form(NamedTuple):
    """For n states, k of them velocities, and m actions. It holds only what compiled code can take.

    The states are the spec's, and then any hidden velocities. Context states stay as they are.
    """

    terms: Terms
    n_states: int
    positions: np.ndarray  # (k,): the place of the state that each velocity is the rate of, or −1
    velocities: np.ndarray  # (k,)
    attitude: np.ndarray  # (4,): a quaternion's places, or (0,)
    dt: float  # [s]
    substeps: int  # of the classical Runge-Kutta method
    scale: Array  # (n + m,): of the state and the action
    least_inertia: float  # the smallest pivot of M, in the velocities' scales
    softness: float = 1.0  # above 1, friction and dead zones are rounded off, for linearising

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions whose rate is a state, and those rates."""
        return self.positions[self.positions >= 0], self.velocities[self.positions >= 0]

    def on_states(self, values: Array) -> Array:
        """`values` (k,) in the velocities' places, among zeros (n,)."""
        return np.eye(self.n_states)[:, self.velocities] @ values

    def compact(self, coefficients: Array) -> tuple["Form", np.ndarray]:
        """The form that these `coefficients` (p, c) need, and the places of those it keeps."""
        size, used = self.terms.size(self), np.asarray(coefficients.any(0))
        terms, kept = self.terms.compact(self, used[:size])
        return self._replace(terms=terms), np.append(
            np.flatnonzero(kept), np.arange(size, len(used))
        )


class Layout(NamedTuple):
    """The places of the coefficients that every mechanism has, after those of its `Terms`."""

    dry: np.ndarray  # (k,): Coulomb friction
    dead_zone: np.ndarray  # (m,)
    saturation: np.ndarray  # (m,): 1 / the largest action that counts, or 0
    lag: np.ndarray  # (m,) [s]

    @classmethod
    def of(cls, form: Form) -> Self:
        k, m = len(form.velocities), len(form.scale) - form.n_states
        places = form.terms.size(form) + np.arange(k + 3 * m)
        return cls(places[:k], *places[k:].reshape(3, m))

    @property
    def size(self) -> int:
        return int(self.lag[-1]) + 1


def scale_of(spec: SystemSpec, spread: Array) -> Array:
    """A `Form.scale`, for a plant whose states vary by `spread` (n,)."""
    space = spec.space.extended(len(spread) - spec.n_states)
    scale = np.append(space.select(1.0, spread), spec.actuators.reach)
    return np.where(scale > 0, scale, 1)


def paired_drift(form: Form) -> Array:
    """The `Terms.drift` of the form's `pairs`."""
    drift = np.zeros((form.n_states,) * 2)
    drift[form.pairs] = 1
    return drift
