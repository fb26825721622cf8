"""The model that imagines steps: one that is quick to fit, and a measure of whether to trust it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.lagrangian.terms import is_mechanism
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.system.decoding import Decoding
from mbrl.system.discovery import discover
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

FIT_STEPS, PIECE, INDUCING = 1500, 50, 100  # a model learns so many steps, in pieces of this length
EXACT, GOOD, USABLE = 0.005, 0.02, 0.15  # errors, as shares of the states' changes
QUANTILE = 0.8  # of the steps' errors: no smooth model foresees an impact
GROWTH = 1.6  # the factor on the number of real steps after which a model is fitted again


@dataclass
class DynaModel(Saveable, kind="QWorld"):
    """A one-step `model` of the states that `decoding` finds in the observations.

    Attributes:
        steps: how many the plant had taken when it was fitted.
    """

    decoding: Decoding
    model: Dynamics
    steps: int

    @classmethod
    def fit(
        cls,
        spec: SystemSpec,
        episodes: Sequence[Episode],
        discovers: bool,
        steps: int,
        rng: np.random.Generator,
    ) -> Self:
        """A small GP, or else a mechanism. Neither searches for lags, so a fit takes a second."""
        decoding = discover(spec, episodes) if discovers else Decoding.identity(spec)
        pieces = [
            Episode(e.observations[t : t + PIECE + 1], e.actions[t : t + PIECE], derived=e.derived)
            for e in episodes
            for t in range(0, len(e), PIECE)
        ]
        pieces = [decoding.episode(pieces[i]) for i in rng.permutation(len(pieces))]
        pieces = pieces[: 1 + np.searchsorted(np.cumsum([*map(len, pieces)]), FIT_STEPS)]
        own = decoding.spec
        plain = (None, None) if own.body else (GaussianProcess(INDUCING), Memory(own))
        fits = [cls(decoding, Dynamics(own, *plain).fit(pieces), steps)]
        if is_mechanism(own) and fits[0].error(episodes) > GOOD:
            fits.append(cls(decoding, Dynamics(own, *plain, rigid_body=True).fit(pieces), steps))
        return min(fits, key=lambda fit: fit.error(episodes))

    def is_due(self, episodes: Sequence[Episode], steps: int) -> bool:
        """Whether a new fit is worth its time, once the plant has taken so many `steps`."""
        return steps >= GROWTH * self.steps and self.error(episodes) > EXACT

    def error(self, episodes: Sequence[Episode]) -> float:
        """A high quantile of its one-step errors, as shares of the states' RMS change."""
        paths, spec = [self.decoding.decode(e.observations) for e in episodes], self.model.spec
        before, after = np.vstack([x[:-1] for x in paths]), np.vstack([x[1:] for x in paths])
        guess = self.step(before, np.vstack([e.actions for e in episodes]))
        change = np.sqrt(np.square(spec.difference(after, before)).mean(0))
        change[spec.index(spec.context)] = 0
        misses = spec.difference(after, guess)[:, change > 0] / change[change > 0]
        shares = np.sqrt(np.square(misses).mean(1)) if change.any() else 1.0
        return float(np.quantile(np.nan_to_num(shares, nan=1), QUANTILE))

    def step(self, states: Array, actions: Array) -> Array:
        """The next states (b, n), after `states` (b, n) and `actions` (b, m)."""
        memory, step = self._control
        extended = states if memory.size == states.shape[1] else memory.at_rest(states, actions)
        return step(extended, actions)[:, : states.shape[1]]

    @cached_property
    def _control(self) -> tuple[Memory, MeanStep]:
        control = self.model.for_control(coarse=False)
        return control.memory, MeanStep(control.transition())
