"""What a built-in cost aims at in each stage: its goal, a reference, and the action that holds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array, InputError, as_array
from mbrl.search.equilibrium import Equilibria
from mbrl.system.costs import GoalCost, SaturatingCost

STILL = 1e-6  # of a state's scale: a goal that drifts less in a step needs no holding
SETTLING = 6  # Gauss-Newton steps for a new goal; one a step keeps up after that
SETTLED = 1e-3  # of their scale: equilibria that such a step moves less are kept
FLICKER = 0.15  # of the noise's sd: a smaller change of the disturbance doesn't move them
EFFORT = (1e-4, 0.3)  # the least and the most that a full action costs, as shares of a bad stage


def read_reference(cost: GoalCost, reference: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Check a series of goals for each name."""
    if not isinstance(reference, Mapping):
        raise InputError('Give a reference by name, like {"x": [0.0, 0.1, 0.2]}.')
    cost.with_goal(dict.fromkeys(reference, 0.0))
    series = {n: as_array(f"The reference of {n!r}", reference[n], ("steps",)) for n in reference}
    if empty := [name for name in series if not len(series[name])]:
        raise InputError(f"The reference of {empty[0]!r} is empty. Give at least one value.")
    return series


class _Asked(NamedTuple):
    """What equilibria were sought for: near `points` (k, n + m), under this `disturbance`."""

    predictor: Predictor
    points: Array
    disturbance: Array


class Targets:
    """Fills in what a goal leaves open.

    A velocity without a goal follows its position's reference. An action without a goal is measured
    from the value that holds the plant at the goal: measured from zero, it would trade an offset
    for less effort.

    Attributes:
        rest: (w,) the equilibrium at the last stage's goal, with the states that it leaves open.
    """

    def __init__(self, predictor: Predictor, cost: GoalCost, stages: int) -> None:
        self._stages, self._spec = stages, predictor.spec
        n, size, m = self._spec.n_states, predictor.size, self._spec.n_actions
        self._columns = np.r_[:n, size : size + m]
        self.weights = np.zeros(size + m)
        self.weights[self._columns] = cost.weight
        unnamed = np.array([name not in cost.weights for name in self._spec.actions])
        self.weights[size:] += unnamed * _effort(predictor, cost) / predictor.scale[size:] ** 2
        self._equilibria = Equilibria(predictor.fit.memory)
        self._held = self._points = self.rest = np.zeros(0)
        self._asked: _Asked | None = None

    def at(
        self,
        predictor: Predictor,
        cost: GoalCost,
        reference: Mapping[str, Array],
        clock: int,
        state: Array,
    ) -> Array:
        """The targets (stages, w) from step `clock` of `reference` on, seen from `state`."""
        spec, n = self._spec, self._spec.n_states
        goals = np.tile(cost.target, (self._stages, 1))
        named = np.array([name in cost.goal or name in reference for name in cost.names])
        times = clock + predictor.fit.stride * np.arange(-1, self._stages + 1)
        for name, series in reference.items():
            values = series.take(times, mode="clip")
            goals[:, cost.names.index(name)] = values[1:-1]
            if (rate := spec.velocities.get(name)) and not named[v := spec.states.index(rate)]:
                path = spec.unwrap(np.tile(values[:, None], n))[:, spec.states.index(name)]
                goals[:, v] = (path[2:] - path[:-2]) / (2 * predictor.fit.stride * spec.dt)

        free = ~named & np.append(cost.weight[:n] == 0, np.ones(spec.n_actions, bool))
        wanted = goals if reference else goals[:1]
        home = np.append(state[:n], spec.actuators.clip(cost.target[n:]))
        asked = _Asked(predictor, np.where(free, home, wanted), predictor.disturbance)
        if not self._answered(asked, free):
            before, self._points = self._points, wanted.copy()
            if free.any() and self._drifts(predictor, wanted):
                self._points = self._hold(predictor, asked.points, free).copy()
            rest, scale = self._points[-1], predictor.scale[self._columns]
            self.rest = np.append(predictor.fit.memory.at_rest(rest[:n], rest[n:]), rest[n:])
            alike = before.shape == wanted.shape
            settled = alike and (abs(self._points - before) < SETTLED * scale).all()
            self._asked = asked if settled else None
        goals[:, n:] = self._points[:, n:]
        targets = np.zeros((self._stages, len(self.weights)))
        targets[:, self._columns] = goals
        return targets

    def _answered(self, asked: _Asked, free: np.ndarray) -> bool:
        """Whether the last equilibria still hold, which spares two linearisations."""
        last, (predictor, points, disturbance) = self._asked, asked
        if last is None or last.predictor is not predictor or last.points.shape != points.shape:
            return False
        change = (disturbance - last.disturbance)[: len(predictor.noise)]
        near = abs(points - last.points) <= free * predictor.scale[self._columns] / 4
        return bool(near.all() and (change**2 <= FLICKER**2 * predictor.noise).all())

    def _drifts(self, predictor: Predictor, points: Array) -> bool:
        """Whether the model moves away from any of `points` (k, n + m)."""
        drift, _ = self._equilibria.drift(predictor.step, points)
        return bool((abs(drift) > STILL * predictor.scale[: drift.shape[1]]).any())

    def _hold(self, predictor: Predictor, wanted: Array, free: np.ndarray) -> Array:
        """The equilibria (k, n + m) at `wanted`, from the last step's if those are near."""
        scale, held = predictor.scale[self._columns], self._held
        warm = held.shape == wanted.shape and (abs(held - wanted) < scale / 4)[:, ~free].all()
        start = (held, 1) if warm else (wanted, SETTLING)
        self._held = self._equilibria.nearest(predictor.step, wanted, free, scale, *start)
        return self._held


def _effort(predictor: Predictor, cost: GoalCost) -> Array:
    """What a full action costs if the cost doesn't name it: as much as ten times the noise does.

    Were it free, the best plan would answer every flicker of a sensor with full force.
    """
    n = predictor.spec.n_states
    typical = cost.weight[:n] @ predictor.scale[:n] ** 2
    if isinstance(cost, SaturatingCost):
        typical = min(typical, 1.0)
    noise = cost.weight[:n] @ predictor.noise
    return np.clip(10**2 * noise, *np.multiply(EFFORT, typical))
