"""What follows from a velocity being the rate of a position, and so needn't be learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.spec import SystemSpec

NEGLIGIBLE = 0.005  # an integration error below this share of the motion isn't worth a model


@dataclass
class Kinematics(Saveable, kind="Kinematics"):
    """The change of state as Δx = drift x + effect y, where y is what the regressor learns.

    A position changes by dt (v + β Δv). β is ½, the trapezoid rule, unless the data clearly shows
    a simulator's Euler step (0), or its semi-implicit one or a velocity from differences (1).
    Context stays as it is. y holds the changes of all other states, and the rule's error where
    that is more than noise.
    """

    drift: Array  # (n, n)
    coupling: Array  # (n, n): the identity, and β dt from each velocity to its position
    learned: np.ndarray  # (n,): which states have an entry in y

    @classmethod
    def fit(cls, spec: SystemSpec, states: Sequence[Array]) -> Self:
        """From each episode's states (T + 1, n), with unwrapped angles."""
        n = spec.n_states
        drift, coupling, learned = np.zeros((n, n)), np.eye(n), np.ones(n, bool)
        learned[spec.index(spec.context)] = False
        for pair in spec.velocities.items():
            p, v = spec.index(pair)

            def errors(share: float, p: int = p, v: int = v) -> list[Array]:
                return [
                    np.diff(x[:, p]) - spec.dt * (x[:-1, v] + share * np.diff(x[:, v]))
                    for x in states
                ]

            size = {share: np.square(np.concatenate(errors(share))).mean() for share in (0.5, 1, 0)}
            share = min(size, key=lambda share: size[share] * (1 if share == 0.5 else 4))
            drift[p, v], coupling[p, v] = spec.dt, share * spec.dt
            motion = np.concatenate([np.diff(x[:, p]) for x in states])
            _, lasting = split_noise(errors(share))
            chance = 5 / np.sqrt(len(motion)) * size[share]  # about 3.5 sd of that estimate
            learned[p] = lasting > max(chance, NEGLIGIBLE**2 * np.square(motion).mean())
        return cls(drift, coupling, learned)

    @property
    def effect(self) -> Array:
        """(n, o)."""
        return self.coupling[:, self.learned]

    @property
    def uncoupling(self) -> Array:
        """(n, n): the coupling's inverse."""
        return 2 * np.eye(len(self.drift)) - self.coupling

    def targets(self, states: Array) -> Array:
        """What the rule leaves open in each step of `states` (T + 1, n): (T, n), y among it."""
        return (np.diff(states, axis=0) - states[:-1] @ self.drift.T) @ self.uncoupling.T


def split_noise(errors: Sequence[Array], momentum: Array | float = 0.0) -> tuple[Array, Array]:
    """The variances of sensor noise and of lasting error, from runs (T, ...) of one-step errors.

    A prediction that adds the share ρ = `momentum` of the last change to the last reading turns
    a sensor's errors e into eₜ₊₁ − (1 + ρ) eₜ + ρ eₜ₋₁. Their covariance at lag 1 is
    −(1 + ρ)² var e, which gives var e away, and their variance is 2 (1 + ρ + ρ²) var e.
    """
    total = np.square(np.concatenate(errors)).mean(0)
    products = np.concatenate([run[1:] * run[:-1] for run in errors])
    covariance = products.sum(0) / max(len(products), 1)
    gain = 2 * (1 + momentum + momentum**2)
    sensor = np.clip(-covariance / (1 + momentum) ** 2, 0, total / gain)
    return sensor, np.maximum(total - gain * sensor, 0)
