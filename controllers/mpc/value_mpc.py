"""Planning by sampling, with a learned value at the end of each plan."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from controllers.mpc.settings import Settings
from controllers.mpc.stage_model import StageModel
from controllers.mpc.value_fitting import DISCOUNT
from mbrl.core.errors import Array
from mbrl.optim.sampling import CrossEntropy
from mbrl.policies.base import StatePolicy, Status
from mbrl.policies.rates import Rates
from mbrl.values.actor_critic import ActorCritic

STAGES = 6
SEARCH = CrossEntropy(samples=64, iterations=2, spread=0.3)
LEVEL_SEARCH = replace(SEARCH, spread=0.6)  # a smaller correction would change no discrete action
FADE = 0.8  # of a plan's corrections, with each stage


class ValueMPC(StatePolicy, kind="ValueMPC"):
    """Minimises Σ γᵗ c(sₜ₊₁, uₜ) + γᴴ V(s_H) as each stage begins, and holds the first action.

    A plan is a series of corrections to the actor, uₜ = π(sₜ) + δₜ, so every sample has feedback
    in it and begins from what has been learned (Wang and Ba, ICLR 2020; Hansen et al., ICML 2022).

    Attributes:
        horizon, stride: the control steps in a plan, and in a stage.
        status: not `ok` after an unreadable observation or a plan that ran out of time, when a
            state limit is broken or about to be, and outside the model's data.
    """

    halts_at_limits = False

    def __init__(
        self, world: StageModel, networks: ActorCritic, seed: int, settings: dict[str, Any]
    ) -> None:
        super().__init__(world.control.memory, world.control.estimator)
        self.world, self.networks, self.seed = world, networks, seed
        self.model, self.stride, self.settings = world.model, world.stride, Settings(**settings)
        self._stages = math.ceil((self.settings.horizon or STAGES * self.stride) / self.stride)
        self.horizon = self._stages * self.stride
        self._rates = Rates(self.actuators, self.settings.rate_limits)
        self._limited = replace(self.spec, state_limits=self.settings.state_limits)
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._corrections: Array = np.zeros((self._stages, self.spec.n_actions))
        self._held, self._last = self.actuators.resting_action, self._rates.first
        self._left, self._plans, self._trouble = 0, 0, ""

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._last = action.copy()
        if self._missed:  # the safe action went out, so the plan no longer starts from here
            self._left = 0

    @np.errstate(all="ignore")
    def act(self, state: Array) -> Array:
        if not self._left:
            self._plan(state)
        self._left -= 1
        reasons = self._limited.broken_limit(self._tracker.present), self._beyond_data(state)
        if reason := "; ".join(filter(None, [*reasons, self._trouble])):
            self.status = Status(False, reason)
        return self._held.clip(*self._rates.reachable(self._last))

    def _plan(self, state: Array) -> None:
        start = FADE * np.vstack([self._corrections[1:], 0 * self._corrections[:1]])
        deadline = time.perf_counter() + (self.settings.time_limit or math.inf)
        seed = self.seed + self._plans
        search = LEVEL_SEARCH if self.actuators.levels else SEARCH
        search = replace(search, series=self._stages, seed=seed, deadline=deadline)
        result = search.minimize(
            lambda points: self._outlook(*self._follow(state, points)),
            start.ravel(),
            (np.full(start.size, -2.0), np.full(start.size, 2.0)),
        )
        self._corrections = result.x.reshape(start.shape)
        first = self.networks.actions(state[None])[0] + self._corrections[0]
        self._held = self.world.actions(first.clip(-1, 1))
        self._trouble = "" if result.ok else f"planning stopped early: {result.message}"
        if self.settings.state_limits and result.ok:
            path = self._follow(state, result.x[None])[0][:, 0, : self.spec.n_states]
            if broken := next(filter(None, map(self._limited.broken_limit, path)), None):
                self._trouble = f"the best plan breaks a limit: {broken}"
        self._left, self._plans = self.stride, self._plans + 1

    def _follow(self, state: Array, points: Array) -> tuple[Array, Array]:
        """Each stage's last states (H, k, size) and its actions (H, k, m), for k flat plans."""
        states, last = np.tile(state, (len(points), 1)), self._last
        rates, path, taken = self._rates if len(self._rates.limited) else None, [], []
        for t, change in enumerate(points.reshape(len(points), self._stages, -1).swapaxes(0, 1)):
            taken.append(np.clip(self.networks.actions(states) + change, -1, 1))
            states, last = self.world.advance(states, taken[-1], self._plans + t, rates, last)
            path.append(states)
        return np.array(path), np.array(taken)

    def _outlook(self, path: Array, shares: Array) -> Array:
        total = DISCOUNT ** np.arange(len(path)) @ self.world.costs(path, shares)
        if self.settings.terminal_cost:
            total += DISCOUNT ** len(path) * self.networks.values(path[-1])
        return total

    def _beyond_data(self, state: Array) -> str | None:
        low, high = self.world.bounds
        beyond = np.flatnonzero(((state < low) | (state > high))[: self.spec.n_states])
        if not len(beyond):
            return None
        return f"{self.spec.states[beyond[0]]} = {state[beyond[0]]:.4g} is outside the model's data"

    def state(self) -> dict[str, Any]:
        own = {"world": self.world, "networks": self.networks, "seed": self.seed}
        return own | {"settings": vars(self.settings)}
