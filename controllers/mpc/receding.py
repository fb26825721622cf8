"""What MPC and the safety filter share: plan, follow its start, and keep the rest in hand."""

import copy
import math
import time
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from controllers.mpc.limits import PathLimits
from controllers.mpc.monitor import USUAL, Monitor
from controllers.mpc.predictor import Predictor
from controllers.mpc.settings import Settings
from controllers.mpc.task import Task
from controllers.mpc.terminal import TerminalCost
from controllers.mpc.terms import Terms
from controllers.mpc.timing import Timing
from controllers.mpc.tracking import PlanTracker
from mbrl.core.errors import Array, InputError
from mbrl.models.base import ForwardModel
from mbrl.models.estimator import tracker_of
from mbrl.optim import riccati
from mbrl.optim.base import Result
from mbrl.optim.sqp import Constraints
from mbrl.policies.base import NoDecision, StatePolicy, Status
from mbrl.policies.rates import Rates

JUMP = 1.0  # a state this many scales from where the plan had it makes the plan useless


@dataclass(frozen=True)
class Plan:
    """What the model expects: `states` (H + 1, n) and `actions` (H, m), one each control step.

    The first state is the one that the first action meets, after any delay that is filtered out.
    """

    states: Array
    actions: Array

    @classmethod
    def of(cls, path: Array, predictor: Predictor, horizon: int) -> Self:
        """A coarse `path`'s actions are held, and its states are joined by straight lines."""
        stride, states = predictor.fit.stride, path[:, : predictor.spec.n_states]
        actions = path[:-1, predictor.size :].repeat(stride, 0)[:horizon]
        if stride == 1:
            return cls(states.copy(), actions)
        return cls(_between(states, np.arange(horizon + 1) / stride), actions)


class RecedingHorizon(StatePolicy, kind="RecedingHorizon"):
    """A policy that solves a problem on `model` again and again, with feedback in between."""

    halts_at_limits = False
    plans_backups: ClassVar[bool] = False  # whether its plans are backup trajectories

    plan: Plan | None
    _clock: int  # the steps since a reset
    _path: Array | None  # the last solve's, from which the next one starts
    _age: int  # the steps since that solve
    _tracking: PlanTracker | None  # if that solve is still to be followed
    _trouble: str  # what that solve found wrong with the limits or the model
    _unsent: Array  # the last plan's actions that haven't been sent
    _state: Array | None
    _epistemic_sd: Array  # the model's (n,) about the last plan's first stage
    _last_action: Array | None

    def __init__(self, model: ForwardModel, **settings: Any) -> None:
        if not hasattr(model, "transition"):
            raise InputError(f"The model must be a fitted Dynamics, not a {type(model).__name__}.")
        super().__init__(model.memory)
        self.model, self.settings = model, Settings.read(self.spec, **settings)
        self._rates = Rates(self.actuators, self.settings.rate_limits)
        self._adopt_fit()
        self._warm_up()
        RecedingHorizon.reset(self)

    @abstractmethod
    def _terms(self, guess: Array, constraints: Constraints) -> tuple[Terms, TerminalCost | None]:
        """This solve's cost, for plans near `guess` (H + 1, w)."""

    @abstractmethod
    def _solve(self, task: Task) -> Result:
        """The best flat path that can be found."""

    @abstractmethod
    def _steer(self, tracker: PlanTracker) -> Array | None:
        """The action of a step between two solves, or `None` if it needs one too."""

    @property
    def horizon(self) -> int:
        """The control steps that a plan covers."""
        return self._timing.horizon

    @property
    def stride(self) -> int:
        """The control steps for which a plan holds each action."""
        return self._timing.stride

    def __call__(self, observation: Any) -> Array:
        if self.model.fitted is not self._adopted:
            self._adopt_fit()
        action = super().__call__(observation)
        self._clock, self._age = self._clock + 1, self._age + 1
        if self._missed:  # the safe action went out, so the plan no longer starts from here
            self._unsent, self._state, self._tracking = self._unsent[:0], None, None
        return action

    @np.errstate(all="ignore")  # a wild reading fails the solve, and is reported by it
    def act(self, state: Array) -> Array:
        deadline = time.perf_counter() + (self.settings.time_limit or math.inf)
        # Every part of a plan keeps to one of the quaternion's signs.
        near = self._space.zero if self._path is None else self._path[0, : len(state)]
        self._observe_step(state := self._space.aligned(self._limits.spec.in_turn(state), near))
        if (action := self._follow(state)) is None:
            self._replan(self._task(state, deadline))
        if reasons := "; ".join(filter(None, self._reasons())):
            self.status = Status(False, reasons)
        if not len(self._unsent):
            raise NoDecision(self.status)
        planned, self._unsent = self._unsent[0], self._unsent[1:]
        reachable = self._rates.reachable(self._last_action)
        return (planned if action is None else action).clip(*reachable)

    def reset(self) -> None:
        super().reset()
        self.plan, self._clock, self._unsent = None, 0, np.zeros((0, len(self.actuators)))
        self._last_action = self._rates.first
        self._forget()

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._last_action = np.array(action, dtype=np.float64)

    @property
    def keeps_limits(self) -> bool:
        if self._missed or self._trouble or self.status.halt or self.status.non_finite:
            return False
        return bool((self._monitor.model_error <= USUAL * self._epistemic_sd).all())

    @property
    def _terminal_suffices(self) -> bool:
        """Whether a terminal cost stands for all that a longer plan would see."""
        return False

    def _reasons(self) -> list[str | None]:
        """Why the status isn't ok."""
        return [self._trouble]

    def _follow(self, state: Array) -> Array | None:
        """The action that keeps to the last plan, or `None` if it is time for a new one."""
        tracker, sent = self._tracking, self._last_action
        if tracker is None or sent is None or self._age >= self._timing.interval:
            return None
        if not self._trouble and self._limits.trouble(state[None]):
            return None
        return self._steer(tracker) if tracker.advance(state, sent) else None

    def _replan(self, task: Task) -> None:
        result = self._solve(task)
        path = result.x.reshape(task.guess.shape)
        self._path = path if math.isfinite(result.value) else None
        self._tracking, self._age = None, 0
        if result.ok:
            self.plan = Plan.of(path, self._predictor, self.horizon)
            self._unsent = self.plan.actions.copy()
            if self._timing.interval > 1:
                self._tracking = PlanTracker(task, path, self._fine)
            unknown = self._fine.beyond_data(path[0], self._epistemic_sd / self.stride)
            reasons = [self._limits.trouble(path), unknown]
        else:
            rest = "the last plan goes on" if len(self._unsent) else "no plan is left"
            reasons = [f"the solve failed ({result.message}), and {rest}"]
            reasons.append(self._limits.trouble(task.guess[:1]))
        self._trouble = "; ".join(filter(None, reasons))

    def _warm_up(self) -> None:
        """Load the compiled code now, so that the first step on the plant doesn't wait for it."""
        size, path = self.memory.size, np.tile(self._predictor.origin, (2, 1))
        _, jacobians = self._predictor.step(path[:1, :size], path[:1, size:])
        laws = riccati.feedback(jacobians, path[:1, :size], path, np.eye(path.shape[1]))
        riccati.responses(jacobians, path[:1, :size], laws)
        riccati.costates(jacobians, laws, path)
        riccati.propagate(*np.zeros((3, 1, size, size)))
        tracker = tracker_of(self.memory, self.estimator)
        for _ in range(2):
            tracker.observe(path[0, : self.spec.n_states], self.memory.derived)
            tracker.applied(path[0, size:])

    def _adopt_fit(self) -> None:
        """Follow a model that was fitted again."""
        fine, coarse = self.model.for_control(coarse=False), self.model.for_control()
        if fine.estimator or self.estimator or fine.memory != self.memory:
            self.memory, self.estimator = fine.memory, fine.estimator
            self._tracker = tracker_of(self.memory, self.estimator)
        self._adopted, self._space = self.model.fitted, self.memory.space
        self._lead = self._adopted.delay - fine.fitted.delay  # steps that the estimator predicts
        stride, far = coarse.fitted.stride, not self._terminal_suffices
        self._timing = Timing.choose(Predictor(fine), stride, self.settings, far)
        self._planned, self._window = fine, Predictor(fine, self._timing.interval)
        self._coarse = coarse if coarse.fitted.stride == self.stride > 1 else None
        self._predict_with(fine)
        self._limits = PathLimits(
            self._predictor, self.settings, self._timing.stages, self.plans_backups
        )
        self._forget()

    def _predict_with(self, fine: ForwardModel) -> None:
        self._fine = Predictor(fine)
        self._predictor = copy.copy(self._fine)  # it has a disturbance of its own
        if self.stride > 1:
            self._predictor = Predictor(fine, self.stride, self._coarse)

    def _forget(self) -> None:
        self._path = self._state = self._tracking = None
        self._age, self._trouble = 0, ""
        self._epistemic_sd = np.zeros(self.spec.n_states)
        self._monitor = Monitor(self._window, self._predictor, self.settings.offset_free)
        self._predictor.disturbance = np.zeros(self.memory.size)

    def _task(self, state: Array, deadline: float) -> Task:
        guess, fresh = self._guess(state)
        drift = self._apply_forecast(guess)
        epistemic_sd = self._predictor.epistemic_sd(
            guess[:-1] if self._limits.tightens else guess[:1]
        )
        self._epistemic_sd = epistemic_sd[0]
        epistemic_sd = np.maximum(epistemic_sd, self._monitor.model_error)
        constraints = self._limits.constraints(self._predictor, guess, epistemic_sd)
        terms, terminal = self._terms(guess, constraints)
        unit = max(terms.typical, abs(terms.values(guess)).max()) or 1.0
        if terminal:  # it mustn't outweigh the limits
            unit = max(unit, float(terminal.values(guess)) / len(guess))
        parts = self._predictor, self._limits, terms, terminal, constraints, guess, fresh
        return Task(*parts, self._last_action, unit, deadline, self._timing.interval - 1, drift)

    def _apply_forecast(self, guess: Array) -> Array:
        """Set the context in `guess`. It returns what that adds to each step, (H, size)."""
        if context := self.spec.index(self.spec.context):
            guess[1:, context] = guess[0, context]
        return np.zeros((len(guess) - 1, self._predictor.size))

    def _observe_step(self, state: Array) -> None:
        before, self._state, action = self._state, state, self._last_action
        if before is None or action is None:
            self._monitor.interrupt()
        elif self._monitor.update(self._fine, np.append(before, action), state, self._epistemic_sd):
            self._predictor.disturbance = self._monitor.disturbance
            self._learn(before, action, state)

    def _learn(self, before: Array, action: Array, after: Array) -> None:
        """Once for each solve, the control step that the plant just took."""

    def _guess(self, state: Array) -> tuple[Array, bool]:
        """The last plan if it leads here, and else standing still; and whether it is the latter."""
        size, path = len(state), self._path
        if path is not None:
            path = shifted(path, size, self._age / self.stride)
            gap = state - path[0, :size]
            miss = self._space.wrap(gap)
            path[:, :size] += gap - miss  # whole turns
            if (abs(miss) > JUMP * self._predictor.scale[:size])[: self.spec.n_states].any():
                path = None
        if fresh := path is None:
            row = np.append(state, self._predictor.idle)
            path = np.tile(row, (self._timing.stages + 1, 1))
        assert path is not None
        path[0, :size] = state
        path[:, size:] = self._limits.rates.obey(path[:, size:], self._last_action)
        return path, fresh


def shifted(path: Array, size: int, stages: float) -> Array:
    """`path` (H + 1, w), so many `stages` later. The last row's action moves nothing, and stays."""
    places = np.arange(len(path), dtype=np.float64) + stages
    later = _between(path, places)
    later[:-1, size:], later[-1, size:] = _between(path[:-1, size:], places[:-1]), path[-1, size:]
    return later


def _between(rows: Array, places: Array) -> Array:
    """`rows` (T, k) at fractional `places`, by linear interpolation. The last row holds on."""
    whole = places.astype(int)
    before, shares = rows.take(whole, 0, mode="clip"), places - whole
    if not np.count_nonzero(shares):
        return before
    return before + shares[:, None] * (rows.take(whole + 1, 0, mode="clip") - before)
