"""A plant's forward model as users fit and query it: a mean, and a regressor on what is left."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, InputError, NotReadyError, as_array
from mbrl.core.storage import PathLike, Saveable, given
from mbrl.models.base import Prediction, Regressor
from mbrl.models.black_box import BlackBox
from mbrl.models.estimator import Estimator
from mbrl.models.fitted import DynamicsFit
from mbrl.models.grey_box import GreyBox
from mbrl.models.mechanics.arm.proposal import check_arm
from mbrl.models.mechanics.posterior import MechanismPosterior
from mbrl.models.open_loop import open_loop
from mbrl.models.physics import LONGEST_DELAY, Physics
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.selection.cross_validation import log_error_ratio
from mbrl.models.selection.fitting import select
from mbrl.models.selection.forms import Structure
from mbrl.models.selection.mechanism import MechanismFit
from mbrl.models.steps import Transitions
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

ALL_INDUCING = 3600  # points of the default GP, over all states: each step costs that many terms
ADEQUATE = 0.05  # a mechanism that misses less than this share of the accelerations is kept at once
# How many times a mechanism's held-out error may be a black box's. Held-out steps lie near the
# others, where its better extrapolation doesn't show. The form in use gains the second factor.
ALLOWANCE, CLEAR = 1.25, 1.25


class Dynamics(Saveable, kind="Dynamics"):
    """Predicts the next state from the state and the action.

    A fit chooses a mean (a mechanism, a linear model with lags, or none), finds a delay or hidden
    states, leaves outliers out, and calibrates the variances, each by the error on held-out steps.

    Args:
        regressor: learns the change of state; a `GaussianProcess` by default. It is copied.
        memory: what the model remembers of earlier steps. By default the data decides.
        physics: equations of motion to start from. The regressor then learns only what they miss.
        rigid_body: whether to try a mechanism as the mean. By default it is tried unless one of the
            three above is given.
        networks: whether an `Ensemble` may take the GP's place, where contacts or many states call
            for one. By default it may, unless a regressor is given.
        urdf: an arm's file, if the spec doesn't name it. The mean is then that arm, with its
            inertias, payload, friction and delay identified. `spec` becomes a copy that holds it.
    """

    networks = False

    def __init__(
        self,
        spec: SystemSpec,
        regressor: Regressor | None = None,
        memory: Memory | None = None,
        physics: Physics | None = None,
        *,
        rigid_body: bool | None = None,
        networks: bool | None = None,
        urdf: PathLike | None = None,
    ) -> None:
        if not isinstance(physics, Physics | None):
            raise InputError("Wrap your equations: physics=mbrl.Physics(equations, parameters).")
        if isinstance(regressor, type) or not isinstance(regressor, Regressor | None):
            raise InputError("A regressor is an object with `fit(x, y)` and `predict(x)`.")
        if spec.body and (memory or physics or regressor or rigid_body is False):
            raise InputError(
                "A free body's model is always its equations of motion, which keep the attitude a "
                "rotation. It takes no regressor, memory, physics or `rigid_body=False`."
            )
        if rigid_body is None:
            rigid_body = regressor is None and memory is None and physics is None
        if urdf is not None:
            if not rigid_body or memory or physics or regressor:
                raise InputError(
                    "With a `urdf`, the model is that arm's equations of motion. It takes no "
                    "regressor, memory, physics or `rigid_body=False`."
                )
            spec = replace(spec, urdf=urdf)
        if spec.tree and rigid_body:
            check_arm(spec)
        self.spec, self.rigid_body = spec, rigid_body
        self.networks = regressor is None if networks is None else networks
        self._memory, self._physics = memory, physics
        inducing = int(np.clip(ALL_INDUCING // spec.n_states, 50, 300))
        self._regressor = GaussianProcess(inducing) if regressor is None else regressor
        self._core: BlackBox | GreyBox | None = None

    @property
    def core(self) -> BlackBox | GreyBox:
        """The form that the fit chose."""
        if self._core is None:
            raise NotReadyError("The model hasn't been fitted yet: call `fit(episodes)` first.")
        return self._core

    @property
    def fitted(self) -> DynamicsFit:
        return self.core.fitted

    @property
    def memory(self) -> Memory:
        return self.fitted.memory

    @property
    def delay(self) -> int:
        """How many steps pass before an action has a marked effect, as the fit found."""
        return self.fitted.delay

    @property
    def mechanism(self) -> MechanismPosterior | None:
        """The identified mechanism, if that is the mean. Its `parameters(spec)` are physical."""
        return self._core.mechanism if isinstance(self._core, GreyBox) else None

    @property
    def form(self) -> str:
        """The choice: "mechanism" or "linear", either with " + GP"; "regressor"; "networks"."""
        return self.core.form

    @property
    def regressor(self) -> Regressor:
        """As fitted. Where a mechanism needs no residual, as it was given."""
        if isinstance(self._core, GreyBox):
            return self._core.residual or self._regressor
        return self._core.regressor if self._core else self._regressor

    @property
    def physics(self) -> Physics | None:
        return self._core.physics if isinstance(self._core, BlackBox) else self._physics

    @property
    def estimator(self) -> Estimator | None:
        return self.core.estimator

    def for_spec(self, spec: SystemSpec) -> "Dynamics":
        """An unfitted model of another spec, with the same settings."""
        if self.spec.tree and not spec.tree and spec.velocities == self.spec.velocities:
            spec = replace(spec, urdf=self.spec.tree)
        memory = self._memory and Memory(spec, self._memory.changes, self._memory.actions)
        tried: dict[str, Any] = {"rigid_body": self.rigid_body, "networks": self.networks}
        return Dynamics(spec, self._regressor, memory, self._physics, **tried)

    def fit(self, episodes: Episode | Sequence[Episode], *, keep_form: bool = False) -> Self:
        """Learn from these episodes alone. After an error the model is as it was.

        With `keep_form`, the last fit's form and memory stay, unless the evidence is clear.
        """
        steps, former = self._transitions(episodes), self._core if keep_form else None
        residual = GaussianProcess(100, zero_mean=True)
        if self.spec.body or (self.spec.tree and self.rigid_body):
            self._core = GreyBox.of(MechanismFit.fit(steps, residual))
            return self
        settled = former is not None and former.form == "networks"
        grey = MechanismFit.attempt(steps, residual) if self.rigid_body and not settled else None
        if grey is not None:
            proven = CLEAR * former.error_share if isinstance(former, GreyBox) else 0
            if grey.error_share < max(ADEQUATE, proven) and 2 * grey.terms < len(steps.rows):
                self._core = GreyBox.of(grey)
                return self

        physics, memory = self._physics, steps.memory
        if self._memory is None and memory.derived:
            # Such a velocity is the mean over the last step, so that step's action still counts.
            steps = steps.remembering(changes=0, actions=1)
        if physics is not None:
            physics = physics.fit(steps, LONGEST_DELAY if self._memory is None else memory.actions)
            steps = steps.remembering(memory.changes, max(steps.memory.actions, physics.delay))
        mean = physics.mean if physics else None
        choices: dict[str, Any] = {"choose_memory": self._memory is None, "networks": self.networks}
        if isinstance(former, BlackBox):
            actions = max(former.memory.actions, steps.memory.actions)
            kept = Structure(former.form, former.memory.changes, actions)
            choices |= {"former": kept, "last": former.regressor}
        black = select(self._regressor, steps, mean, **choices)
        allowance = ALLOWANCE * (
            CLEAR ** (1 if isinstance(former, GreyBox) else -1) if former else 1
        )
        if grey is not None and log_error_ratio(grey, black.candidate) < np.log(allowance):
            self._core = GreyBox.of(grey)
        else:
            self._core = BlackBox.of(black, physics)
        return self

    def _transitions(self, episodes: Episode | Sequence[Episode]) -> Transitions:
        episodes, memory = as_episodes(episodes, self.spec), self._memory or Memory(self.spec)
        episodes = [episode.completed(self.spec, memory.derived) for episode in episodes]
        return Transitions.of(episodes, replace(memory, derived=episodes[0].derived))

    def predict(self, states: ArrayLike, actions: ArrayLike) -> Prediction:
        """The next state after states (batch, n) and actions (batch, m). Angles stay unwrapped.

        A model with memory takes that state and action to have held before, too, and its variance
        grows by what that assumption cost on the training data.
        """
        batch = ("batch",) if np.ndim(states) != 1 else ()
        x = as_array("states", states, (*batch, self.spec.n_states))
        u = as_array("actions", actions, (*x.shape[:-1], self.spec.n_actions))
        step = self.step(self.memory.at_rest(x, u), u)
        mean = self.as_read(step.mean[None], x)[0]
        return Prediction(mean, step.variance + self.fitted.unknown_past)

    def predict_episode(self, episode: Episode) -> Prediction:
        """Each of an episode's observations after the first, (T, n), from the steps before it."""
        episode, space = episode.completed(self.spec, self.memory.derived), self.spec.space
        states, seen = self.estimate(episode)[:-1], episode.observations[:-1]
        own = states[:, : self.spec.n_states]
        own[:] = space.nearest(own, seen)
        step = self.step(states, episode.actions)
        return Prediction(self.as_read(step.mean[None], seen)[0], step.variance)

    def simulate(self, start: ArrayLike | Episode, actions: ArrayLike) -> Array:
        """The states (H, n) after each of `actions` (H, m), from a state or the episode so far."""
        plan = as_array("actions", actions, ("steps", self.spec.n_actions))
        first = self.extended_start(start, plan)[None]
        path = open_loop(self.transition(), first, plan)
        return self.as_read(path, first[:, : self.spec.n_states])[:, 0]

    def extended_start(self, start: ArrayLike | Episode, actions: Array) -> Array:
        """The extended state (size,) at a bare state that `actions` follow, or an episode's end."""
        if isinstance(start, Episode):
            state, n = self.estimate(start)[-1], self.spec.n_states
            state[:n] = self.spec.space.nearest(
                state[:n], start.completed(self.spec).observations[-1]
            )
            return state
        state = as_array("start", start, (self.spec.n_states,))
        return self.memory.at_rest(state, actions[0] if len(actions) else None)

    def error(self, episode: Episode) -> float:
        """The one-step RMS error over that of predicting no change, averaged over the states."""
        episode = episode.completed(self.spec, self.memory.derived)
        before, after = episode.observations[:-1], episode.observations[1:]
        error, change = (
            np.linalg.norm(self.spec.space.difference(after, guess), axis=0)
            for guess in (self.predict_episode(episode).mean, before)
        )
        change[self.spec.index(self.spec.context)] = 0
        return float(np.mean(error[change > 0] / change[change > 0])) if change.any() else 0.0

    # The rest of the `ForwardModel` protocol.

    def step(self, states: Array, actions: Array) -> Prediction:
        """As `predict`, from extended states (..., size)."""
        return self.core.step(states, actions)

    def transition(self) -> Transition:
        """The mean step, in torch."""
        return self.core.transition()

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        """A step for `count` particles, each through its own draw if the model can draw."""
        return self.core.draw(count, rng)

    def epistemic_sd(self, rows: Array) -> Array:
        return self.core.epistemic_sd(rows)

    def estimate(self, episode: Episode) -> Array:
        return self.core.estimate(episode)

    def as_read(self, path: Array, last: Array) -> Array:
        return self.core.as_read(path, last)

    def for_control(self, *, coarse: float = True) -> BlackBox | GreyBox:
        return self.core.for_control(coarse=coarse)

    def updated(self, before: Array, action: Array, after: Array) -> Self:
        if (core := self.core.updated(before, action, after)) is self.core:
            return self
        model = copy.copy(self)
        model._core = core
        return model

    def state(self) -> dict[str, Any]:
        # A fitted black box holds the regressor and the physics, and serves as their template.
        held = isinstance(self._core, BlackBox) and self._core.form != "networks"
        own = {"_memory": self._memory, "_physics": None if held else self._physics}
        own["_regressor"] = None if held else given("regressor", self._regressor)
        tried = {"rigid_body": self.rigid_body, "networks": self.networks}
        return own | tried | {"spec": self.spec, "_core": self._core}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        model = cls.__new__(cls)
        vars(model).update(state)
        if isinstance(core := model._core, BlackBox) and core.form != "networks":
            model._regressor, model._physics = core.regressor, core.physics
        return model
