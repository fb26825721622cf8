"""The MPC policy."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from controllers.mpc.planners import PLANNERS, Planner
from controllers.mpc.receding import RecedingHorizon
from controllers.mpc.series import read_forecast, read_reference
from controllers.mpc.stalling import StallDetector
from controllers.mpc.targets import Targets
from controllers.mpc.task import Task
from controllers.mpc.terminal import CostToGo, TerminalCost
from controllers.mpc.terms import GoalTerms, Terms, TorchTerms, traced_stage
from controllers.mpc.tracking import PlanTracker
from mbrl.core.errors import Array, InputError, as_count, check_names
from mbrl.core.storage import given
from mbrl.models.base import ForwardModel
from mbrl.optim.base import Result
from mbrl.optim.sqp import Constraints
from mbrl.system.costs import (
    Cost,
    GoalCost,
    Goals,
    QuadraticCost,
    SaturatingCost,
    check_cost,
    cost_at,
)
from mbrl.system.spec import SystemSpec


class MPC(RecedingHorizon, kind="MPC"):
    """Minimises Σ cost(xₜ, uₜ) over the horizon, plus a terminal cost, and sends the first action.

    Args:
        model: a fitted `Dynamics`. When it is fitted again, the next step uses the new fit.
        cost: a built-in cost, or a torch function of states (..., n) and actions (..., m).
            If that has a third parameter, it gets each stage's time (...) [s] since `reset`.
        planner: "sqp" improves the last plan locally, and "sampling" needs no gradient of the
            cost. "auto" is SQP, with sampling to find what that misses, such as a swing-up.
            With discrete actions it is sampling alone.
        settings: `state_limits`, `rate_limits` and the others that `Settings` describes.

    Attributes:
        plan: the last `Plan` that was found, with its `states` and `actions`.
        status: not `ok`, with a `reason`, after a failed solve or an unreadable observation, when
            a state limit is broken or about to be, outside the model's data, and while the plant
            stays far from a goal that the plans reach.
    """

    _stall: StallDetector | None

    _trace: tuple[Any, int, Any] = None, 0, None  # a cost, the state's size, and their trace

    def __init__(
        self,
        model: ForwardModel,
        cost: Cost,
        horizon: int | None = None,
        *,
        planner: Literal["auto", "sqp", "sampling"] = "auto",
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self.cost, self.planner, self.seed = cost, planner, as_count("seed", seed, 0)
        self.reference: dict[str, Array] = {}
        self.forecast: dict[str, Array] = {}
        super().__init__(model, horizon=horizon, **settings)
        self._make_planner = choose_planner(planner, cost, self.spec)
        for output in cost.outputs.values() if isinstance(cost, GoalCost) else ():
            output.function(self._predictor.origin)  # this loads its compiled code
        if not self._has_goal:
            self._traced_cost()
        self.reset()

    def set_goal(self, goal: Goals) -> None:
        """Change these goals from the next plan on. They replace any reference of theirs."""
        before, self.cost = self._built_in(), self._built_in().with_goal(goal)
        if self._built_in().goal != before.goal or {*goal} & {*self.reference}:
            self._stall = None
        self.reference = {name: rest for name, rest in self.reference.items() if name not in goal}

    def set_reference(self, reference: Mapping[str, ArrayLike]) -> None:
        """Follow a series of goals for each name, and hold the last. It replaces any other.

        Entry 0 is the goal at the next observation, entry 1 that of a step later, and so on. The
        plan sees `horizon` entries ahead. `reset` starts the series again.
        """
        self.reference = read_reference(self._built_in(), reference)
        self._stall, self._reference_began = None, self._clock

    def set_forecast(self, forecast: Mapping[str, ArrayLike]) -> None:
        """Plan with these series of `context` states, each timed as a reference is.

        It replaces any other forecast. Context without one is taken to stay as it was last read.
        """
        self.forecast, self._forecast_began = read_forecast(self.spec, forecast), self._clock

    def reset(self) -> None:
        super().reset()
        self._planner = self._make_planner(self.seed)
        self._reference_began = self._forecast_began = 0

    def _forget(self) -> None:
        super()._forget()
        self._targets: Targets | None = None
        self._torch_terms: TorchTerms | None = None
        self._cost_to_go: CostToGo | None = None
        self._stall = None

    def _apply_forecast(self, guess: Array) -> Array:
        none = super()._apply_forecast(guess)
        if not self.forecast:
            return none
        places = self.spec.index(self.forecast)
        for place, series in zip(places, self.forecast.values(), strict=True):
            guess[1:, place] = series.take(self._steps[1:] - self._forecast_began, mode="clip")
            guess[:, [place]] = self._space.coordinate(place).unwrap(guess[:, [place]])
        return np.diff(guess[:, places], axis=0) @ self._predictor.enter[:, places].T

    @property
    def _steps(self) -> np.ndarray:
        """(H + 1,): the control step of each stage, since the reset."""
        return self._clock + self._lead + self.stride * np.arange(self._timing.stages + 1)

    def _traced_cost(self) -> Any:
        """It outlasts a reset or a new model, since tracing takes longer than a control step."""
        if self._trace[0] is not self.cost or self._trace[1] != self._predictor.size:
            try:
                stage = traced_stage(self.cost, self._predictor)
            except InputError:
                stage = None
            self._trace = self.cost, self._predictor.size, stage
        return self._trace[2]

    def _terms(self, guess: Array, constraints: Constraints) -> tuple[Terms, TerminalCost | None]:
        if not self._has_goal:
            if self._torch_terms is None:
                self._torch_terms = TorchTerms(self._predictor, self.cost, self._traced_cost())
            return self._torch_terms.at(self._steps * self.spec.dt), None
        cost = self._built_in()
        self._targets = self._targets or Targets(self._predictor, cost, self._timing.stages + 1)
        clock = self._clock + self._lead - self._reference_began
        targets, outputs = self._targets.at(self._predictor, cost, self.reference, clock, guess)
        both = self._limits.admissible(
            np.concatenate([targets, self._targets.rest[None]]), constraints
        )
        targets, rest = both[:-1], both[-1]
        own = self._targets
        terms = GoalTerms(
            self._predictor, targets, own.weights, own.typical, own.saturating, outputs
        )
        if outputs or not self.settings.terminal_cost:
            return terms, None
        if self._cost_to_go is None:
            self._cost_to_go = CostToGo(self._predictor, self._targets, self._timing)
        return terms, self._cost_to_go.at(self._predictor, rest)

    def _solve(self, task: Task) -> Result:
        result = self._planner(task)
        if result.ok and isinstance(terms := task.terms, GoalTerms):
            if self._stall is None:
                assert self._targets is not None
                self._stall = StallDetector(self._fine, self._targets, self._timing)
            self._stall.update(self._clock, result.x.reshape(task.guess.shape), terms)
        return result

    def _steer(self, tracker: PlanTracker) -> Array:
        if better := self._planner.idle():  # the next solve starts from it
            self._path = better.x.reshape(-1, len(self._predictor.scale))
        return tracker.action

    @property
    def _terminal_suffices(self) -> bool:
        plain = type(self.cost) is QuadraticCost and not (self.spec.angles or self.cost.outputs)
        return plain and self.settings.terminal_cost and not self.settings.state_limits

    def _reasons(self) -> list[str | None]:
        return [*super()._reasons(), self._stall.trouble if self._stall else None]

    @property
    def _has_goal(self) -> bool:
        """Whether the cost is a built-in one. A subclass may have changed its formula."""
        return type(self.cost) in (QuadraticCost, SaturatingCost)

    def _built_in(self) -> GoalCost:
        if not self._has_goal:
            raise InputError(
                "Only a QuadraticCost or a SaturatingCost has a goal that MPC can move. "
                "A cost of your own can read its goal from a variable that you change."
            )
        assert isinstance(self.cost, GoalCost)
        return self.cost

    def state(self) -> dict[str, Any]:
        own = {"cost": given("cost", self.cost), "planner": self.planner, "seed": self.seed}
        return {
            "settings": {"model": self.model} | vars(self.settings) | own,
            "reference": self.reference,
            "forecast": self.forecast,
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        mpc = cls(**state["settings"])
        mpc.reference, mpc.forecast = state["reference"], state.get("forecast", {})
        return mpc


def choose_planner(planner: str, cost: Cost, spec: SystemSpec) -> Callable[[int], Planner]:
    """Refuse an unknown planner, or a cost that it can't use."""
    check_names("planner", [planner], PLANNERS)
    if planner == "sqp":
        spec.actuators.check_continuous('Unlike "sampling", the planner "sqp"')
    elif spec.actuators.levels:
        planner = "sampling"
    if planner == "sqp" or isinstance(cost, GoalCost):
        check_cost(cost, spec, timed=True)
        return PLANNERS[planner]
    sloped = []

    def with_a_slope(states: torch.Tensor, actions: torch.Tensor) -> Any:
        if not isinstance(value := cost_at(cost, states, actions, 0.0), torch.Tensor):
            return value
        sloped.append(value.requires_grad)
        return value + 0 * states.sum()

    check_cost(with_a_slope, spec)
    return PLANNERS[planner if all(sloped) else "sampling"]
