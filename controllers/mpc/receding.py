"""What MPC and the safety filter share: plan, send the first action, and keep the rest in hand."""

import math
import time
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from controllers.mpc.disturbance import DisturbanceObserver
from controllers.mpc.limits import PathLimits
from controllers.mpc.model_error import USUAL, ModelError
from controllers.mpc.predictor import Predictor
from controllers.mpc.settings import Settings
from controllers.mpc.terms import Terms
from mbrl.core.errors import Array, InputError
from mbrl.models.base import ForwardModel
from mbrl.models.estimator import tracker_of
from mbrl.optim import riccati
from mbrl.optim.base import Result
from mbrl.optim.sqp import SQP, Constraints, PathProblem, Quadratic
from mbrl.policies.base import NoDecision, StatePolicy, Status

JUMP = 1.0  # a state this many scales from where the plan had it makes the plan useless
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Plan:
    """What the model expects: `states` (H + 1, n) from the present one on, and `actions` (H, m)."""

    states: Array
    actions: Array


@dataclass(frozen=True)
class Task:
    """One step's problem. `guess` (H + 1, w) is the last plan moved on, unless it is `fresh`."""

    predictor: Predictor
    limits: PathLimits
    terms: Terms
    constraints: Constraints
    guess: Array
    fresh: bool
    last_action: Array | None
    unit: float  # of the cost
    deadline: float

    def refine(self, path: Array, iterations: int) -> Result:
        """The nearest minimum to `path`, by SQP."""

        def cost(path: Array) -> Quadratic:
            value, gradients, hessians = self.terms.expand(path)
            return Quadratic(value / self.unit, gradients / self.unit, hessians / self.unit)

        model = self.predictor
        problem = PathProblem(model.size, model.step, cost, model.scale, self.constraints)
        solver = SQP(iterations, TOLERANCE, self.deadline)
        return solver.minimize(problem, path.ravel(), self.limits.bounds(self.last_action))


class RecedingHorizon(StatePolicy, kind="RecedingHorizon"):
    """A policy that solves a problem on `model` at each step."""

    halts_at_limits = False
    plans_backups: ClassVar[bool] = False  # whether its plans are backup trajectories

    plan: Plan | None
    _clock: int  # the steps since a reset
    _path: Array | None  # the guess for the next step
    _unsent: list[Array]  # the last plan's actions that haven't been sent
    _state: Array | None
    _epistemic_sd: Array  # the model's (n,) about the step from `_state`
    _last_action: Array | None

    def __init__(self, model: ForwardModel, **settings: Any) -> None:
        if not hasattr(model, "transition"):
            raise InputError(f"The model must be a fitted Dynamics, not a {type(model).__name__}.")
        super().__init__(model.memory)
        self.model, self.settings = model, Settings.read(self.spec, **settings)
        self._adopt_fit()
        self._warm_up()
        RecedingHorizon.reset(self)

    @abstractmethod
    def _terms(self, state: Array, constraints: Constraints) -> Terms:
        """This step's cost."""

    @abstractmethod
    def _solve(self, task: Task) -> Result:
        """The best flat path that can be found."""

    def __call__(self, observation: Any) -> Array:
        if self.model.fitted is not self._adopted:
            self._adopt_fit()
        action = super().__call__(observation)
        self._clock += 1
        if self._missed:  # the safe action went out, so the plan no longer starts from here
            self._unsent, self._state = [], None
        if self._path is not None:
            self._path = np.vstack([self._path[1:], self._path[-1]])
            self._path[-2, self.memory.size :] = self._path[-3:][0, self.memory.size :]
        return action

    def act(self, state: Array) -> Array:
        with np.errstate(all="ignore"):  # a wild reading fails the solve, and is reported by it
            task = self._task(self._limits.spec.in_turn(state))
            result = self._solve(task)
        path, size = result.x.reshape(task.guess.shape), self.memory.size
        self._path = path if math.isfinite(result.value) else None
        if result.ok:
            self.plan = Plan(path[:, : self.spec.n_states].copy(), path[:-1, size:].copy())
            self._unsent = list(self.plan.actions)
            unknown = self._predictor.beyond_data(path[0], self._epistemic_sd)
            reasons = [self._limits.trouble(path), unknown]
        else:
            rest = "the last plan goes on" if self._unsent else "no plan is left"
            reasons = [f"the solve failed ({result.message}), and {rest}"]
            reasons.append(self._limits.trouble(task.guess[:1]))
        if any(reasons):
            self.status = Status(False, "; ".join(filter(None, reasons)))
        if not self._unsent:
            raise NoDecision(self.status)
        return np.clip(self._unsent.pop(0), *self._limits.rates.reachable(self._last_action))

    def reset(self) -> None:
        super().reset()
        self.plan, self._clock, self._unsent = None, 0, []
        self._last_action = self._limits.rates.first
        self._forget()

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._last_action = np.array(action, dtype=np.float64)

    @property
    def keeps_limits(self) -> bool:
        return self.status.ok and bool((self._model_error.size <= USUAL * self._epistemic_sd).all())

    def _warm_up(self) -> None:
        """Load the compiled code now, lest the first step on the plant wait for it."""
        size, path = self.memory.size, np.tile(self._predictor.origin, (2, 1))
        _, jacobians = self._predictor.step(path[:1, :size], path[:1, size:])
        laws = riccati.feedback(jacobians, path[:1, :size], path, np.eye(path.shape[1]))
        riccati.responses(jacobians, path[:1, :size], laws)
        riccati.costates(jacobians, laws, path)

    def _adopt_fit(self) -> None:
        """Follow a model that was fitted again."""
        self._adopted, self._planned = self.model.fitted, self.model.for_control(coarse=False)
        self._predictor, planned = Predictor(self._planned), self._planned
        if planned.estimator or self.estimator or planned.memory != self.memory:
            self.memory, self.estimator = planned.memory, planned.estimator
            self._tracker = tracker_of(self.memory, self.estimator)
        self._space = self.memory.space
        self._limits = PathLimits(self._predictor, self.settings, self.plans_backups)
        self._forget()

    def _forget(self) -> None:
        self._path = self._state = None
        fit = self._predictor.fit
        self._observer = DisturbanceObserver(self._predictor.noise)
        self._model_error = ModelError(fit.calibration * fit.noise)
        self._predictor.disturbance = np.zeros(self.memory.size)

    def _task(self, state: Array) -> Task:
        deadline = time.perf_counter() + (self.settings.time_limit or math.inf)
        before, self._state = self._state, state
        if before is not None and self._last_action is not None:
            self._observe(before, self._last_action, state)
        guess, fresh = self._guess(state)
        epistemic_sd = self._predictor.epistemic_sd(
            guess[:-1] if self._limits.tightens else guess[:1]
        )
        self._epistemic_sd, epistemic_sd = (
            epistemic_sd[0],
            np.maximum(epistemic_sd, self._model_error.size),
        )
        constraints = self._limits.constraints(self._predictor, guess, epistemic_sd)
        terms = self._terms(state, constraints)
        unit = max(terms.typical, abs(terms.values(guess)).max()) or 1.0
        parts = self._predictor, self._limits, terms, constraints, guess, fresh, self._last_action
        return Task(*parts, unit, deadline)

    def _observe(self, before: Array, action: Array, after: Array) -> None:
        """Learn from the step that the plant just took."""
        predictor, n = self._predictor, self.spec.n_states
        expected = predictor.advance(np.append(before, action)[None])[0]
        error = self.spec.difference(after[:n], expected[:n])
        self._model_error.update(predictor.fit.kinematics.uncoupling @ error, self._epistemic_sd)
        if self.settings.offset_free:
            predictor.disturbance = predictor.enter @ self._observer.update(
                error + predictor.disturbance[:n]
            )

    def _guess(self, state: Array) -> tuple[Array, bool]:
        """The last plan if it leads here, and else standing still; and whether it is the latter."""
        size, path = len(state), self._path
        if path is not None:
            gap = state - path[0, :size]
            miss = self._space.wrap(gap)
            path[:, :size] += gap - miss  # whole turns
            if (abs(miss) > JUMP * self._predictor.scale[:size])[: self.spec.n_states].any():
                path = None
        if fresh := path is None:
            row = np.append(state, self.actuators.resting_action)
            path = np.tile(row, (self.settings.horizon + 1, 1))
        assert path is not None
        path[0, :size] = state
        path[:, size:] = self._limits.rates.obey(path[:, size:], self._last_action)
        return path, fresh
