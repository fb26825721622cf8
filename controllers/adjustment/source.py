"""The behaviour to be moved: a policy of any kind, with episodes in which it worked."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.episode import Episode, as_episodes
from mbrl.errors import Array, InputError, as_array
from mbrl.models.inverse import transitions
from mbrl.policies.base import Policy, Status
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.spec import SystemSpec
from mbrl.storage import Saveable, given


@dataclass(eq=False)
class Source(Saveable):
    """The source policy as a function from states (n,) to the actions that its own robot got.

    Attributes:
        policy: a callable, or a model with Stable-Baselines3's `predict`.
        spec: the target's states, with the range of the source's actions.
        columns: the states that the policy reads: all, unless its robot measured fewer.
        bounds: (2, m) where its robot was seen to clip actions, and infinite elsewhere.
    """

    policy: Any
    episodes: list[Episode]
    spec: SystemSpec
    columns: list[int]
    bounds: Array

    @classmethod
    def read(cls, target: SystemSpec, policy: Any, episodes: Episode | Sequence[Episode]) -> Self:
        """Check a user's policy and episodes against each other, and against the target's spec."""
        if not (callable(policy) or hasattr(policy, "predict")):
            raise InputError(
                "source_policy must be callable, or a Stable-Baselines3 model, "
                f"not a {type(policy).__name__}."
            )
        listed = list(episodes) if isinstance(episodes, Iterable) else [episodes]
        spec, columns = _describe(target, listed)
        listed = copy.deepcopy([e for e in as_episodes(listed, spec) if len(e)])
        _check_period(spec, policy, listed)
        unbounded = np.outer([-np.inf, np.inf], np.ones(spec.n_actions))
        source = cls(policy, listed, spec, columns, unbounded).fresh()
        states, sent, _ = transitions(listed)
        wanted = source.replay(listed)
        if (broken := ~np.isfinite(wanted).all(1)).any():
            raise InputError(
                f"The source policy returns NaN or an infinity for {states[broken][0].tolist()}, "
                "a state of its own episodes. Repair it before it drives a robot."
            )
        # Many policies ask for more than their motor gives, and rely on being clipped.
        for bound, side in zip(source.bounds, (-1, 1), strict=True):
            extreme = (side * sent).max(0)
            clipped = (side * sent == extreme) & (side * wanted > extreme + 1e-6 * np.ptp(sent, 0))
            bound[:] = np.where(clipped.sum(0) > 1, side * extreme, bound)
        return source

    def __call__(self, state: Array) -> Array:
        """(m,), and NaN where the policy fails."""
        observation = state[self.columns]
        if hasattr(self.policy, "predict"):
            action = self.policy.predict(observation, deterministic=True)[0]
        else:
            action = self.policy(observation)
        action = as_array("The source policy's action", np.ravel(action), finite=False)
        if action.size != self.spec.n_actions:
            raise InputError(
                f"The source policy returns {action.size} actions, but the source episodes hold "
                f"{self.spec.n_actions}. Give episodes that this policy ran."
            )
        sound = np.isfinite(action).all() and "non-finite" not in self.status.reason
        return np.clip(action, *self.bounds) if sound else np.full_like(action, np.nan)

    @property
    def status(self) -> Status:
        return self.policy.status if isinstance(self.policy, Policy) else Status()

    @property
    def is_network(self) -> bool:
        """Whether the policy is a `NetworkPolicy` of the present state alone, for `in_torch`."""
        return (
            isinstance(self.policy, NetworkPolicy)
            and not (self.policy.memory.depth or self.policy.memory.derived)
            and len(self.columns) == self.policy.spec.n_states == self.spec.n_states
            and self.policy.spec.n_actions == self.spec.n_actions
        )

    def in_torch(self, states: Tensor) -> Tensor:
        """The actions (..., m) in states (..., n), of a source that `is_network`."""
        return self.policy.squash(self.policy.drive(states)).clamp(*torch.from_numpy(self.bounds))

    def reset(self) -> None:
        getattr(self.policy, "reset", lambda: None)()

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

    def fresh(self) -> Self:
        """A copy with a memory of its own. A user's code may not be copyable, so it is shared."""
        ours = isinstance(self.policy, Policy) and not isinstance(self.policy, FunctionPolicy)
        return dataclasses.replace(self, policy=copy.deepcopy(self.policy) if ours else self.policy)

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


def _check_period(spec: SystemSpec, policy: Any, episodes: Sequence[Episode]) -> None:
    """A step of another length is another motion, however well it is reproduced."""
    periods = [policy.spec.dt] if isinstance(getattr(policy, "spec", None), SystemSpec) else []
    before, _, after = transitions(episodes)
    for p, v in map(spec.index, spec.velocities.items()):
        moved, speed = spec.difference(after, before)[:, p], (before + after)[:, v] / 2
        if len(moved) > 10 and (moved @ speed) ** 2 > 0.9 * (moved @ moved) * (speed @ speed):
            periods.append(moved @ speed / (speed @ speed))
    for period in periods:
        if not 0.7 < period / spec.dt < 1.4:
            raise InputError(
                f"The source moves by steps of {period:.3g} s, but the target's spec has dt = "
                f"{spec.dt:g}. Both robots need the same control period, and units of state."
            )
