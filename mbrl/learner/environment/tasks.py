"""The spec and the cost that an environment states, as they hold outside its wrappers."""

import itertools
from dataclasses import dataclass, replace
from typing import NoReturn

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError, check_names
from mbrl.learner.environment.spaces import (
    action_bounds,
    actuators_of,
    as_box,
    entries,
    is_discrete,
)
from mbrl.learner.environment.wrappers import (
    keeps_observations,
    keeps_rewards,
    layers,
    outer_action,
    repeats,
    same_bounds,
)
from mbrl.system.actuators import FOR_LEVELS, Actuators
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.spec import SystemSpec

LONGEST_HOLD, FEWEST_DECISIONS = 0.04, 200  # [s], and in an episode
MOST_GUESSES = 1000  # of a wrapper's discrete actions, among which the safe one is sought


def check_env(env: gym.Env, spec: SystemSpec) -> None:
    """Refuse an environment whose spaces or wrappers don't fit `spec`."""
    _check_steady(env)
    _check_levels(env, spec)
    seen, _ = entries(env)
    if as_box(env.observation_space) is None:  # its parts are read by name
        check_names("the spec's states", spec.states, seen)
        seen = list(spec.states)
    actions, observations = action_bounds(env).shape, (len(seen),)
    for what, shape, names, fits in [
        ("actions", actions, spec.actions, np.prod(actions) == spec.n_actions),
        ("observations", observations, spec.states, spec.lacking(observations[0]) is not None),
    ]:
        if not fits:
            raise InputError(
                f"The environment's {what} have shape {shape}, but the spec names "
                f"{len(names)}: {', '.join(names)}. Correct the one or the other."
            )
    _check_not_inner(env, spec)


def spec_of(env: gym.Env) -> SystemSpec:
    """The environment's own `system_spec`, or else one from its spaces: x0, x1, ..., u0, ...

    A `Dict` gives its own names, such as velocity[0]. It describes the outermost environment, as
    `task_of` explains.
    """
    own = actuators_of(action_bounds(env))
    task = _Task.of(env)
    if task.spec is not None:
        return task.spec
    safe = None if task.actuators is None else task.actuators.stated_safe_action
    states, levels = entries(env)
    return SystemSpec(
        states, own.limits, task.dt or 1.0, safe_action=_listed(safe), levels=levels | own.levels
    )


def task_of(env: gym.Env) -> tuple[SystemSpec | None, Cost | None]:
    """The environment's own `system_spec` and `cost`, as they hold outside all of its wrappers.

    They follow a wrapper that rescales or repeats actions. Each is None if there is none, or if
    a wrapper changes what it speaks of: the observations, the rewards, or actions that it prices.
    A wrapper that would lose a state limit, a stated safe action or the period is refused.
    """
    task = _Task.of(env)
    return task.spec, task.cost


def longest_repeat(env: gym.Env) -> int:
    """For how many steps an action may be held, where episodes are long and the clock is fast."""
    steps = (env.spec and env.spec.max_episode_steps) or np.inf
    return int(max(min(round(LONGEST_HOLD / spec_of(env).dt), steps / FEWEST_DECISIONS), 1))


@dataclass(frozen=True)
class _Task:
    """What is known of one layer of an environment. `dt` and `actuators` may outlast the spec."""

    spec: SystemSpec | None = None
    cost: Cost | None = None
    dt: float | None = None
    actuators: Actuators | None = None

    @classmethod
    def of(cls, env: gym.Env) -> "_Task":
        action_bounds(env)
        _check_steady(env)
        spec, cost = getattr(env, "system_spec", None), getattr(env, "cost", None)
        if spec is not None:
            task = cls(spec, _cost_within(env, spec), spec.dt, spec.actuators)
        elif isinstance(env, gym.Wrapper) and as_box(env.env.action_space) is not None:
            task = cls.of(env.env).through(env)
        else:
            task = cls(dt=next((e.dt for e in layers(env) if hasattr(e, "dt")), None))
        return replace(task, cost=cost) if callable(cost) else task

    def through(self, wrapper: gym.Wrapper) -> "_Task":
        """The same, as seen from outside `wrapper`."""
        spec, cost, dt = self.spec, self.cost, self._period(wrapper)
        actuators = self.actuators
        outer, inner = action_bounds(wrapper), action_bounds(wrapper.env)
        if not same_bounds(outer, inner) or is_discrete(outer) != is_discrete(inner):
            actuators = self._actuators(wrapper)
            cost = cost if _ignores_actions(cost) else None
        if (spec or cost) and not keeps_observations(wrapper, spec):
            if spec and spec.state_limits:
                _refuse(wrapper, "changes the observations, so the state limits can't be kept")
            spec = cost = None
        if not keeps_rewards(wrapper):
            cost = None
        if spec and actuators and dt and (actuators is not self.actuators or dt != self.dt):
            safe = _listed(actuators.stated_safe_action)
            levels = {name: spec.levels[name] for name in spec.discrete_states} | actuators.levels
            spec = replace(spec, actions=actuators.limits, safe_action=safe, dt=dt, levels=levels)
            cost = _restated(cost, spec)
        return _Task(spec, cost, dt, actuators)

    def _period(self, wrapper: gym.Wrapper) -> float | None:
        count = repeats(wrapper)
        if hasattr(wrapper, "dt") and (count != 1 or self.spec is None):
            return wrapper.dt
        if self.dt is None:
            return None
        if count is None:
            _refuse(wrapper, "repeats actions, but has no `dt` to say how long its step is")
        return count * self.dt

    def _actuators(self, wrapper: gym.Wrapper) -> Actuators | None:
        """The wrapper's own actions, with the safe one that makes the plant's safe one."""
        if (inner := self.actuators) is None:
            return None
        space, below = action_bounds(wrapper), action_bounds(wrapper.env)
        alike = space.low.size == len(inner) == below.low.size
        outer, safe = actuators_of(space, inner.names if alike else ()), None
        stated = inner.stated_safe_action is not None
        if outer.levels and inner.has_safe_action:
            every = itertools.islice(itertools.product(*outer.levels.values()), MOST_GUESSES)
            safe = outer_action(wrapper, np.array([*every], np.int64), inner.resting_action)
        elif alike and inner.has_safe_action:
            rest, low, high = inner.resting_action, below.low.ravel(), below.high.ravel()
            rescaled = outer.low + (rest - low) / (high - low) * (outer.high - outer.low)
            safe = outer_action(wrapper, [outer.clip(rest), outer.clip(rescaled)], rest)
        if stated and safe is None:
            _refuse(wrapper, "changes the actions, so the safe action is no longer known")
        if safe is None or (not stated and outer.has_safe_action and not safe.any()):
            return outer
        return Actuators(outer.limits, safe.tolist(), outer.levels)


def _cost_within(env: gym.Env, spec: SystemSpec) -> Cost | None:
    """For a layer with a spec of its own: the nearest cost, unless that is on other states."""
    owner = next((e for e in layers(env) if callable(getattr(e, "cost", None))), None)
    if owner is None or getattr(owner, "system_spec", spec).states != spec.states:
        return None
    return owner.cost  # type: ignore[attr-defined]


def _ignores_actions(cost: Cost | None) -> bool:
    return isinstance(cost, GoalCost) and not cost.weight[cost.spec.n_states :].any()


def _restated(cost: Cost | None, spec: SystemSpec) -> Cost | None:
    if not isinstance(cost, GoalCost):
        return cost
    return cost.restore(cost.state() | {"spec": spec})


def _check_steady(env: gym.Env) -> None:
    for layer in layers(env):
        if isinstance(layer, gym.wrappers.NormalizeObservation) and layer.update_running_mean:
            raise InputError(
                "NormalizeObservation changes the observations' units at every step, so no model "
                "of them holds. Remove it: the models standardise their inputs themselves."
            )


def _check_levels(env: gym.Env, spec: SystemSpec) -> None:
    """Refuse a spec with actions that a discrete environment doesn't take."""
    if not is_discrete(bounds := action_bounds(env)) or bounds.low.size != spec.n_actions:
        return
    for name, taken in actuators_of(bounds, spec.actuators.names).levels.items():
        if name not in spec.levels or not {*spec.levels[name]} <= {*taken}:
            raise InputError(
                f"The action space is {env.action_space}, which is discrete and takes no "
                f"continuous actions. The spec needs `levels` for {name!r} that are whole numbers "
                f"from {taken[0]:g} to {taken[-1]:g}. {FOR_LEVELS}"
            )


def _check_not_inner(env: gym.Env, spec: SystemSpec) -> None:
    """Refuse the spec of an environment inside `env`, if a wrapper has made it untrue."""
    wrappers: list[gym.Wrapper] = []
    for layer in layers(env):
        if (own := getattr(layer, "system_spec", None)) is not None:
            break
        if not isinstance(layer, gym.Wrapper):
            return
        wrappers.append(layer)
    if own is None or spec.states != own.states:
        return
    for wrapper in wrappers:
        if repeats(wrapper) != 1 and spec.dt == own.dt != getattr(wrapper, "dt", None):
            changed = "control period"
        elif spec.actions == own.actions and not _within(spec, action_bounds(wrapper)):
            changed = "actions"
        elif not keeps_observations(wrapper, own):
            changed = "observations"
        else:
            continue
        raise InputError(
            f"The spec is that of the environment inside {type(wrapper).__name__}, which changes "
            f"the {changed}. Remove the wrapper, use mbrl.spec_of(env), or give the wrapper "
            "a `system_spec` of its own."
        )


def _within(spec: SystemSpec, space: gym.spaces.Box) -> bool:
    own, slack = spec.actuators, 1e-5 * spec.actuators.reach
    return space.low.size == len(own) and bool(
        ((space.low.ravel() <= own.low + slack) & (own.high - slack <= space.high.ravel())).all()
    )


def _refuse(wrapper: gym.Wrapper, problem: str) -> NoReturn:
    raise InputError(
        f"The wrapper {type(wrapper).__name__} {problem}. Remove it, or give it a `system_spec` "
        "of its own."
    )


def _listed(action: Array | None) -> list[float] | None:
    return None if action is None else action.tolist()
