"""The behaviour to be moved: a policy of any kind, with episodes in which it worked."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError, as_array
from mbrl.core.storage import Saveable, given
from mbrl.models.inverse import transitions
from mbrl.policies.base import Policy, Status
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.light import LightPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.trained import as_function
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec

FOREIGN = 0.3  # the share of an action's spread by which a replay may differ from its episodes


@dataclass(eq=False)
class Source(Saveable, kind="Source"):
    """The source policy as a function from states (n,) to the actions that its own robot got.

    Attributes:
        policy: a callable, or a model with Stable-Baselines3's `predict`.
        spec: the target's states, with the range of the source's actions.
        columns: the states that the policy reads: all, unless its robot measured fewer.
        bounds: (2, m) where its robot was seen to clip actions, and infinite elsewhere.
        dtype: of the observations that its robot gave it.
    """

    policy: Any
    episodes: list[Episode]
    spec: SystemSpec
    columns: list[int]
    bounds: Array
    dtype: str = "float64"

    def __post_init__(self) -> None:
        self.policy = self.policy.full if isinstance(self.policy, LightPolicy) else self.policy
        self._act = as_function("source_policy", self.policy)

    @classmethod
    def read(cls, target: SystemSpec, policy: Any, episodes: Episode | Sequence[Episode]) -> Self:
        """Check a user's policy and episodes against each other, and against the target's spec."""
        as_function("source_policy", policy)
        listed = list(episodes) if isinstance(episodes, Iterable) else [episodes]
        spec, columns = _describe(target, listed)
        listed = copy.deepcopy([e for e in as_episodes(listed, spec) if len(e)])
        _check_period(spec, policy, listed)
        unbounded = np.outer([-np.inf, np.inf], np.ones(spec.n_actions))
        source = cls(policy, listed, spec, columns, unbounded).fresh()
        states, sent, _ = transitions(listed)
        wanted = source._first_replay(states)
        if (broken := ~np.isfinite(wanted).all(1)).any():
            raise InputError(
                f"The source policy returns NaN or an infinity for {states[broken][0].tolist()}, "
                "a state of its own episodes. Repair it before it drives a robot."
            )
        _check_author(wanted, sent)
        # Many policies ask for more than their motor gives, and rely on being clipped.
        for bound, side in zip(source.bounds, (-1, 1), strict=True):
            extreme = (side * sent).max(0)
            clipped = (side * sent == extreme) & (side * wanted > extreme + 1e-6 * np.ptp(sent, 0))
            bound[:] = np.where(clipped.sum(0) > 1, side * extreme, bound)
        return source

    def __call__(self, state: Array) -> Array:
        """(m,), and NaN where the policy fails."""
        action = self._act(state[self.columns].astype(float if self._is_ours else self.dtype))
        action = as_array("The source policy's action", np.ravel(action), finite=False)
        if action.size != self.spec.n_actions:
            raise InputError(
                f"The source policy returns {action.size} actions, but the source episodes hold "
                f"{self.spec.n_actions}. Give episodes that this policy ran."
            )
        sound = np.isfinite(action).all() and not self.status.non_finite
        return np.clip(action, *self.bounds) if sound else np.full_like(action, np.nan)

    @property
    def status(self) -> Status:
        return self.policy.status if isinstance(self.policy, Policy) else Status()

    @property
    def is_network(self) -> bool:
        """Whether the policy is a `NetworkPolicy` of the present state alone, for `in_torch`."""
        return (
            isinstance(self.policy, NetworkPolicy)
            and not self.policy.memory.derived
            and len(self.columns) == self.policy.memory.size == self.spec.n_states
            and self.policy.spec.n_actions == self.spec.n_actions
        )

    @property
    def _is_ours(self) -> bool:
        return isinstance(self.policy, Policy) and not isinstance(self.policy, FunctionPolicy)

    def in_torch(self, states: Tensor) -> Tensor:
        """The actions (..., m) in states (..., n), of a source that `is_network`."""
        return self.policy.squash(self.policy.pre_tanh(states)).clamp(
            *torch.from_numpy(self.bounds)
        )

    def reset(self) -> None:
        getattr(self._act, "reset", lambda: None)()

    def replay(self, episodes: Sequence[Episode]) -> Array:
        """What it would do at each step of `episodes`, (T, m). In order, as it may remember."""
        if self.is_network:
            return self.in_torch(torch.tensor(transitions(episodes)[0])).numpy(force=True)
        actions: list[Array] = []
        for episode in episodes:
            self.reset()
            actions += map(self, episode.observations[:-1])
        self.reset()
        return np.array(actions)

    def _first_replay(self, states: Array) -> Array:
        """`replay` of its own episodes, whose `states` (T, n) also settle `dtype`.

        Episodes hold float64. If float32 loses nothing of them, that is what the robot gave,
        unless it gave round numbers to a float64 network.
        """
        observed = states[:, self.columns]
        if (observed.astype(np.float32) == observed).all():
            self.dtype = "float32"
            with contextlib.suppress(RuntimeError, TypeError):
                return self.replay(self.episodes)
        self.dtype = "float64"
        return self.replay(self.episodes)

    def fresh(self) -> Self:
        """A copy with a memory of its own. A user's code may not be copyable, so it is shared."""
        policy = copy.deepcopy(self.policy) if self._is_ours else self.policy
        return dataclasses.replace(self, policy=policy)

    def state(self) -> dict[str, Any]:
        return {**super().state(), "policy": given("source_policy", self.policy)}


def _describe(target: SystemSpec, episodes: Sequence[Episode]) -> tuple[SystemSpec, list[int]]:
    """The source's spec, and which of its states were observed."""
    if not all(isinstance(e, Episode) and not e.has_images for e in episodes) or not any(
        map(len, episodes)
    ):
        raise InputError(
            "source_episodes must be a list of mbrl.Episode with vectors of states, at least one "
            "step in all. Record some on the source: mbrl.run_episode(env, source_policy)."
        )
    shapes = {(e.observations.shape[1], e.actions.shape[1]) for e in episodes}
    (width, _), *others = sorted(shapes)
    if others:
        raise InputError(
            f"The source episodes differ in their (observation, action) sizes: {sorted(shapes)}."
        )
    if (lacking := target.lacking(width)) is None:
        raise InputError(
            f"The source episodes' observations have {width} columns, but the target's spec names "
            f"{target.n_states} states: {', '.join(target.states)}. Both robots must be observed "
            "in the same way."
        )
    sent = as_array("The source episodes' actions", np.vstack([e.actions for e in episodes]))
    ranges = zip(sent.min(0), sent.max(0) + (np.ptp(sent, 0) == 0), strict=True)
    actions = {f"source action {i}": pair for i, pair in enumerate(ranges)}
    spec = dataclasses.replace(target, actions=actions, safe_action=None, state_limits={})
    return spec, [i for i, name in enumerate(target.states) if name not in lacking]


def _check_author(wanted: Array, sent: Array) -> None:
    """Refuse a policy whose actions (T, m) in its episodes' states aren't those that were sent."""
    errors = wanted - sent
    for side in -1, 1:  # where its robot may have clipped them
        extreme = (side * sent).max(0)
        could_be_limit = (extreme > 0) | (np.ptp(sent, 0) > 0)
        errors[(side * sent == extreme) & could_be_limit & (side * errors > 0)] = 0
    # An action that hardly varies is measured against its size.
    spread = np.maximum(sent.std(0), 0.05 * abs(sent).max(0))
    shares = np.sqrt(np.square(errors).mean(0)) / np.maximum(spread, 1e-9)
    if shares.max() > FOREIGN:
        raise InputError(
            "The source policy didn't make the source episodes: in their states, its action "
            f"{shares.argmax()} differs from theirs by {shares.max():.2g} times its spread. "
            "Record them with mbrl.run_episode(env, source_policy), without exploration noise. A "
            "model trained under VecNormalize needs it back: load(path, env=vec_normalize)."
        )


def _check_period(spec: SystemSpec, policy: Any, episodes: Sequence[Episode]) -> None:
    """A step of another length is another motion, however well it is reproduced."""
    periods = [policy.spec.dt] if isinstance(getattr(policy, "spec", None), SystemSpec) else []
    before, _, after = transitions(episodes)
    for p, v in map(spec.index, spec.velocities.items()):
        moved, speed = spec.space.difference(after, before)[:, p], (before + after)[:, v] / 2
        if len(moved) > 10 and (moved @ speed) ** 2 > 0.9 * (moved @ moved) * (speed @ speed):
            periods.append(moved @ speed / (speed @ speed))
    for period in periods:
        if not 0.7 < period / spec.dt < 1.4:
            raise InputError(
                f"The source moves by steps of {period:.3g} s, but the target's spec has dt = "
                f"{spec.dt:g}. Both robots need the same control period, and units of state."
            )
