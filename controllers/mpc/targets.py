"""What a built-in cost aims at in each stage: its goal, a reference, and the action that holds."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from controllers.mpc.output_goals import OutputGoal, curvature, following
from controllers.mpc.predictor import Predictor
from mbrl.core.errors import Array
from mbrl.search.equilibrium import Equilibria
from mbrl.system import rotations
from mbrl.system.costs import GoalCost, SaturatingCost
from mbrl.system.rotations import Values, like
from mbrl.system.spec import SystemSpec

STILL = 1e-6  # of a state's scale: a goal that drifts less in a step needs no holding
SETTLING = 6  # Gauss-Newton steps for a new goal; one a step keeps up after that
SETTLED = 1e-3  # of their scale: equilibria that such a step moves less are kept
NEGLIGIBLE = 0.15  # of the noise's sd: a smaller change of the disturbance doesn't move them
DAMPING = 0.02  # [s]: a joint's speed costs as much as the error that it makes in this time
EFFORT = (1e-4, 0.3)  # the least and the most that a full action costs, as shares of a bad stage


class _Query(NamedTuple):
    """What equilibria were sought for: near `points` (k, n + m), under this `disturbance`."""

    predictor: Predictor
    points: Array
    disturbance: Array


class Roles(NamedTuple):
    """Which of the states and actions (n + m,) have a goal, and which an equilibrium may choose.

    The places that are `planned` take their values from the plan: the context, and any joints
    without a goal of their own.
    """

    named: np.ndarray
    free: np.ndarray
    planned: list[int]


class Targets:
    """Fills in what a goal leaves open.

    A velocity without a goal follows its position's reference. An action without a goal is measured
    from the value that holds the plant at the goal: measured from zero, it would trade an offset
    for less effort. Joints that a link's goal leaves free are damped.

    Attributes:
        weights: (w,) the cost's, with those that it leaves open.
        implied: (w,) the weights on states that those on its outputs amount to.
        typical: about what a stage costs in a poor state.
        rest: (w,) the equilibrium at the last stage's goal, with the states that it leaves open.
    """

    def __init__(self, predictor: Predictor, cost: GoalCost, stages: int) -> None:
        self._stages, self._spec = stages, (spec := predictor.spec)
        n, size, m, scale = spec.n_states, predictor.size, spec.n_actions, predictor.scale
        self._columns = np.r_[:n, size : size + m]
        self.weights = np.zeros(size + m)
        self.weights[self._columns] = cost.weight
        near = predictor.origin + scale * np.random.default_rng(0).uniform(-0.3, 0.3, (8, size + m))
        self.implied = curvature(OutputGoal.all_of(cost, {}, np.arange(len(near) + 2)), near)
        moved = {place for output in cost.outputs.values() for place in output.places}
        self._joints = {p: v for p, v in map(spec.index, spec.velocities.items()) if p in moved}
        for p, v in self._joints.items():
            if spec.states[v] not in cost.weights:
                usual = self.implied @ scale**2 / len(self._joints)
                self.weights[v] = usual * (DAMPING / scale[p]) ** 2
        for p, v in map(spec.index, spec.velocities.items()) if predictor.is_arm else ():
            # Undamped, a plan would be deadbeat in moves whose inertia is small and least known.
            if spec.states[v] not in cost.weights:
                self.weights[v] += cost.weight[p] * DAMPING**2
        self.saturating = isinstance(cost, SaturatingCost)
        unnamed = np.array([name not in cost.weights for name in spec.actions])
        effort = _effort(predictor, cost, cost.weight[:n] + self.implied[:n])
        self.weights[size:] += unnamed * effort / scale[size:] ** 2
        # Generous action limits say nothing of a usual action, so states count where they can.
        parts = (self.weights + self.implied) * scale**2
        distance = float(parts[:size].sum() or parts[size:].sum())
        self.typical = min(distance, 1.0) if self.saturating else distance
        self._roles: dict[frozenset[str], Roles] = {}
        self._equilibria = Equilibria(predictor.fit.memory)
        self._held = self._points = self.rest = np.zeros(0)
        self._query: _Query | None = None

    def roles(self, names: Iterable[str]) -> Roles:
        """Where these `names` have goals."""
        if (key := frozenset(names)) not in self._roles:
            spec = self._spec
            named = np.array([name in key for name in (*spec.states, *spec.actions)])
            free = ~named & np.append(self.weights[: spec.n_states] == 0, [True] * spec.n_actions)
            planned = [*spec.index(spec.context), *(p for p in self._joints if free[p])]
            free[planned] = False
            self._roles[key] = Roles(named, free, planned)
        return self._roles[key]

    def at(
        self,
        predictor: Predictor,
        cost: GoalCost,
        reference: Mapping[str, Array],
        clock: int,
        guess: Array,
    ) -> tuple[Array, list[OutputGoal]]:
        """The targets (stages, w) and the outputs' goals, from step `clock` of `reference` on.

        They are for plans near `guess` (stages, w).
        """
        spec, n = self._spec, self._spec.n_states
        times = clock + predictor.fit.stride * np.arange(-1, self._stages + 1)
        outputs = OutputGoal.all_of(cost, reference, times)
        named, free, planned = self.roles([*cost.goal, *reference])
        goals = self._goals(cost, reference, times, named)
        goals[:, :n] = spec.space.aligned(goals[:, :n], guess[-1, :n])
        if any(goal.name in reference for goal in outputs) and self._joints:
            self._follow(goals, outputs, guess, predictor, cost, reference)
        if planned:
            goals[:, planned] = guess[:, planned]
        if predictor.is_arm and not free[spec.index(spec.velocities)].any():
            # An arm can stand anywhere, so no equilibrium need be sought.
            goals[:, n:] = np.where(free[n:], predictor.steady_actions(guess), goals[:, n:])
            rest = goals[-1]
        else:
            varies = reference or (planned and np.ptp(goals[:, planned], axis=0).any())
            self._settle(predictor, cost, goals if varies else goals[:1], free, guess[0])
            goals[:, n:], rest = self._points[:, n:], self._points[-1]
        self.rest = rest @ self._equilibria.to_rows
        targets = np.zeros((self._stages, len(self.weights)))
        targets[:, self._columns] = goals
        return targets, outputs

    def _settle(
        self, predictor: Predictor, cost: GoalCost, wanted: Array, free: np.ndarray, row: Array
    ) -> None:
        """Find the equilibria at `wanted` (k, n + m) that are nearest to the state in `row`."""
        spec, n = self._spec, self._spec.n_states
        home = np.concatenate([row[:n], spec.actuators.clip(cost.target[n:])])
        query = _Query(predictor, np.where(free, home, wanted), predictor.disturbance)
        if self._still_hold(query, free):
            return
        before, self._points = self._points, wanted.copy()
        if free.any() and self._drifts(predictor, wanted):
            self._points = self._hold(predictor, query.points, free).copy()
        alike, scale = before.shape == wanted.shape, predictor.scale[self._columns]
        settled = alike and (abs(self._points - before) < SETTLED * scale).all()
        self._query = query if settled else None

    def _goals(
        self, cost: GoalCost, reference: Mapping[str, Array], times: np.ndarray, named: np.ndarray
    ) -> Array:
        """(stages, n + m), where velocities that aren't `named` follow the reference."""
        spec, n = self._spec, self._spec.n_states
        goals, moving = cost.target[None].repeat(len(times), 0), set[int]()
        for name, series in reference.items():
            if name not in cost.outputs:
                places = [cost.names.index(name)] if name in cost.names else spec.space.attitude
                goals[:, places] = series.take(times, 0, mode="clip").reshape(len(times), -1)
                moving.update(places)
        if not moving:
            return goals[1:-1]
        path, goals = spec.unwrap(goals[:, :n]), goals[1:-1]
        rates = (path[2:] - path[:-2]) / ((times[2] - times[0]) * spec.dt)
        for v, speed in speeds(spec, cost, path[1:-1], rates, moving).items():
            goals[:, v] = goals[:, v] if named[v] else speed
        return goals

    def _follow(
        self,
        goals: Array,
        outputs: Sequence[OutputGoal],
        guess: Array,
        predictor: Predictor,
        cost: GoalCost,
        reference: Mapping[str, Array],
    ) -> None:
        """Set the joints' speeds in `goals` to the least that keep up with `outputs`."""
        names, joints = self._spec.states, list(self._joints)
        changes = following(outputs, guess, joints, predictor.scale[joints])
        for (p, v), change in zip(self._joints.items(), changes.T, strict=True):
            if not {names[p], names[v]} & {*reference} and names[v] not in cost.goal:
                goals[:, v] = change / (predictor.fit.stride * self._spec.dt)

    def _still_hold(self, query: _Query, free: np.ndarray) -> bool:
        """Whether the last equilibria still hold, which spares two linearisations."""
        last, (predictor, points, disturbance) = self._query, query
        if last is None or last.predictor is not predictor or last.points.shape != points.shape:
            return False
        change = (disturbance - last.disturbance)[: len(predictor.noise)]
        near = abs(points - last.points) <= free * predictor.scale[self._columns] / 4
        return bool(near.all() and (change**2 <= NEGLIGIBLE**2 * predictor.noise).all())

    def _drifts(self, predictor: Predictor, points: Array) -> bool:
        """Whether the model moves away from any of `points` (k, n + m)."""
        rows = points @ self._equilibria.to_rows
        own = slice(self._spec.n_states + predictor.fit.memory.hidden)
        drift = predictor.advance(rows)[:, own] - rows[:, own]
        return bool((abs(drift) > STILL * predictor.scale[own]).any())

    def _hold(self, predictor: Predictor, wanted: Array, free: np.ndarray) -> Array:
        """The equilibria (k, n + m) at `wanted`, from the last step's if those are near."""
        scale, held = predictor.scale[self._columns], self._held
        warm = held.shape == wanted.shape and (abs(held - wanted) < scale / 4)[:, ~free].all()
        start = (held, 1) if warm else (wanted, SETTLING)
        self._held = self._equilibria.nearest(predictor.step, wanted, free, scale, *start)
        return self._held


def speeds(
    spec: SystemSpec, cost: GoalCost, goals: Values, rates: Values, moving: Container[int]
) -> dict[int, Values]:
    """The velocities (...,), by place, that keep up with `goals` (..., n) that change at `rates`.

    Of the positions in `spec.velocities`, only those at the places in `moving` count.
    """
    found = {v: rates[..., p] for p, v in map(spec.index, spec.velocities.items()) if p in moving}
    if body := spec.places:
        q, travel = goals[..., body.attitude], rates[..., body.position]
        spin = 2 * rotations.product(q * like(q, rotations.CONJUGATE), rates[..., body.attitude])
        found |= {v: spin[..., 1 + i] for i, v in enumerate(body.spin)}
        if not body.in_world:
            if len(body.position) < 3 or "attitude" not in cost.weights:
                return found
            travel = (travel[..., None, :] @ rotations.matrix(q))[..., 0, :]
        last = range(-min(len(body.velocity), len(body.position)), 0)  # the vertical comes last
        found |= {body.velocity[i]: travel[..., i] for i in last}
    return found


def _effort(predictor: Predictor, cost: GoalCost, weights: Array) -> Array:
    """What a full action costs if the cost doesn't name it: as much as ten times the noise does.

    Were it free, the best plan would answer the sensors' noise with full force. The
    `weights` (n,) are on the states.
    """
    n = predictor.spec.n_states
    typical = weights @ predictor.scale[:n] ** 2
    if isinstance(cost, SaturatingCost):
        typical = min(typical, 1.0)
    noise = weights @ predictor.noise
    return np.clip(10**2 * noise, *np.multiply(EFFORT, typical))
