"""A user's equations of motion as a model's prior mean, with their parameters fitted."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError, NumericalError, as_array
from mbrl.core.progress import report
from mbrl.core.storage import Saveable, given
from mbrl.models.kinematics import Kinematics
from mbrl.models.open_loop import open_loop
from mbrl.models.steps import Function, Transitions
from mbrl.system.memory import Memory

LONGEST_DELAY = 4  # [steps]
STARTS = 400  # of the stretches that the parameters are fitted on
HORIZON = 10  # [steps] over these, a parameter's error adds up and the sensors' noise doesn't
SUBSTEPS = 1, 2, 4, 8, 16, 32
INTEGRATION_ERROR = 0.01  # as a share of the usual change in a step
GUESS_SD = 1.0  # of a parameter's logarithm; it decides only what the data leaves open


class Physics(Saveable, kind="Physics"):
    """Equations of motion for `Dynamics(spec, physics=...)`, whose regressor learns what they miss.

    Args:
        equations: `f(states, actions, **parameters)`, in torch, from (..., n) and (..., m) to the
            states' rates of change (..., n). Angles may reach it wrapped.
        parameters: a first guess for each number to fit. A fitted value keeps its guess's sign; a
            guess of 0 leaves the sign open.

    Attributes:
        parameters, delay, substeps: as fitted, in `model.physics`. The equations get each action
            `delay` steps late, and are integrated in `substeps` parts of a step.
    """

    def __init__(
        self,
        equations: Callable[..., Tensor],
        parameters: Mapping[str, float] | None = None,
    ) -> None:
        if not callable(equations):
            raise InputError("The equations must be a function f(states, actions, **parameters).")
        self.equations = equations
        self.guesses = {
            name: float(as_array(f"The parameter {name!r}", value, ()))
            for name, value in (parameters or {}).items()
        }
        self.parameters, self.delay, self.substeps = dict(self.guesses), 0, 1

    def advance(self, states: Tensor, actions: Tensor, dt: float) -> Tensor:
        """The states (..., n) after `dt` [s], by the classical Runge-Kutta method."""
        parameters = {name: states.new_tensor(value) for name, value in self.parameters.items()}
        h = dt / self.substeps
        for _ in range(self.substeps):
            a = self.equations(states, actions, **parameters)
            b = self.equations(states + h / 2 * a, actions, **parameters)
            c = self.equations(states + h / 2 * b, actions, **parameters)
            d = self.equations(states + h * c, actions, **parameters)
            states = states + h / 6 * (a + 2 * (b + c) + d)
        return states

    def mean(self, memory: Memory, kinematics: Kinematics) -> Function:
        """The equations as a map from a regressor's inputs to its targets."""
        return partial(self._targets, memory, kinematics)

    def _targets(self, memory: Memory, kinematics: Kinematics, inputs: Tensor) -> Tensor:
        n, m, size = memory.spec.n_states, memory.spec.n_actions, memory.size
        sent = size - m * (memory.actions - self.delay + 1) if self.delay else size
        drift, to_targets = kinematics.drift.T, kinematics.uncoupling[kinematics.learned].T
        states = memory.space.extended(m).from_features(inputs)[..., :n]
        change = self.advance(states, inputs[..., sent : sent + m], memory.spec.dt) - states
        return (change - states @ states.new_tensor(drift)) @ states.new_tensor(to_targets)

    @torch.no_grad()
    def fit(self, steps: Transitions, longest_delay: int = LONGEST_DELAY) -> Self:
        """A copy with the parameters and the delay that best predict short stretches of `steps`."""
        self._check(steps)
        length = max(map(len, steps.runs(steps.actions[steps.rows])))
        deep = steps.remembering(0, min(longest_delay, length // 4))
        horizon = max(1, min(HORIZON, max(map(len, deep.runs(deep.actions[deep.rows]))) // 2))
        starts = deep.rows[deep.starts(horizon)]
        stretches = starts[:: -(-len(starts) // STARTS)] + np.arange(horizon)[:, None]
        best = self._at(np.zeros(len(self.guesses)), 0)._resolved(steps)
        lowest = np.inf
        start = None
        for delay in range(deep.memory.actions + 1):
            report("Fitting the physics", delay / (deep.memory.actions + 1))
            start, loss = best._solve(deep, stretches, delay, start)
            if loss > 0.9 * lowest:  # a longer delay must clearly help
                break
            best, lowest = best._at(start, delay)._resolved(steps), loss
        return best

    def _resolved(self, steps: Transitions) -> Self:
        """A copy with the fewest substeps that integrate well. Stiff friction needs many."""
        spec, rows = steps.memory.spec, steps.rows[:: -(-len(steps.rows) // STARTS)]
        states = torch.tensor(steps.states[rows, : spec.n_states])
        actions, coarse, fine = torch.tensor(steps.actions[rows]), copy.copy(self), copy.copy(self)
        for count in SUBSTEPS:
            coarse.substeps, fine.substeps = count, 2 * count
            gap = coarse.advance(states, actions, spec.dt) - fine.advance(states, actions, spec.dt)
            errors = gap.square().mean(0).sqrt().numpy()
            if (errors <= INTEGRATION_ERROR * steps.rms_change)[steps.rms_change > 0].all():
                break
        return coarse

    def _solve(
        self, steps: Transitions, stretches: np.ndarray, delay: int, start: Array | None
    ) -> tuple[Array, float]:
        """The point for `_at` with the least robust error on `stretches` (horizon, count)."""
        n, dt = steps.memory.spec.n_states, steps.memory.spec.dt
        first = steps.states[stretches[0], :n]
        actions = steps.actions[np.maximum(stretches - delay, 0)]
        seen = steps.after[stretches]
        motion = np.sqrt(np.square(seen - first).mean(1, keepdims=True))
        weight = np.divide(10, motion, out=np.zeros_like(motion), where=motion > 0)

        def residuals(point: Array) -> Array:
            advance = partial(self._at(point, delay).advance, dt=dt)
            errors = (open_loop(advance, first, actions) - seen) * weight
            return np.append(np.nan_to_num(errors, nan=1e3).clip(-1e3, 1e3), point / GUESS_SD)

        if not self.guesses:
            return np.zeros(0), float(np.sum(np.sqrt(1 + residuals(np.zeros(0)) ** 2) - 1))
        start = np.zeros(len(self.guesses)) if start is None else start
        with np.errstate(over="ignore", invalid="ignore"):
            result = scipy.optimize.least_squares(
                residuals, start, loss="soft_l1", ftol=1e-4, max_nfev=30
            )
        return result.x, result.cost

    def _at(self, point: Array, delay: int) -> Self:
        """A copy whose parameters are guess · exp(point), or the point itself for a guess of 0."""
        physics, pairs = copy.copy(self), zip(self.guesses.items(), point, strict=True)
        physics.parameters = {k: float(g * np.exp(z) if g else z) for (k, g), z in pairs}
        physics.delay = delay
        return physics

    def _check(self, steps: Transitions) -> None:
        spec = steps.memory.spec
        states = torch.tensor(steps.states[steps.rows[:64], None, : spec.n_states])
        actions = torch.tensor(steps.actions[steps.rows[:64], None])
        guesses = {name: states.new_tensor(value) for name, value in self.guesses.items()}
        contract = (
            f"They take torch tensors of states (..., {spec.n_states}) and actions "
            f"(..., {spec.n_actions}) and each parameter by name, and return the states' rates of "
            "change. Index the states as states[..., 0]."
        )
        try:
            rates = self.equations(states, actions, **guesses)
        except Exception as error:
            raise InputError(f"The equations failed with {error!r}. {contract}") from error
        if not isinstance(rates, Tensor) or rates.shape != states.shape:
            found = getattr(rates, "shape", type(rates).__name__)
            raise InputError(f"For {states.shape} the equations returned {found}. {contract}")
        if not rates.isfinite().all():
            raise NumericalError("The equations aren't finite on the data. Check the guesses.")

    def state(self) -> dict[str, Any]:
        names = "guesses", "substeps", "parameters", "delay"
        equations = given("equations", self.equations)
        return {"equations": equations, **{name: getattr(self, name) for name in names}}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        physics = cls(state["equations"], state["guesses"])
        vars(physics).update(state)
        return physics
