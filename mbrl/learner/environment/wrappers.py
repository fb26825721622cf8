"""What a gymnasium wrapper does to observations, actions, rewards and time.

Nothing here resets or steps a wrapper, since that may move a rig. Its spaces and its `step` are
read, and the maps `observation`, `action` and `reward` are tried on a copy.
"""

import copy
import dis
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array
from mbrl.system.spec import SystemSpec

PROBES = 16  # made-up states, each held for as many steps, so that a delay or a filter settles
SENSOR_ERROR = 0.1  # a gain or an offset that is off by less than this is a sensor's own error


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """`env` and each environment inside it, from the outside in."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def same_bounds(one: Any, other: Any) -> bool:
    """Whether two spaces are boxes with the same bounds, whatever their shapes and dtypes."""
    if not all(isinstance(space, gym.spaces.Box) for space in (one, other)):
        return False
    bounds = [np.append(space.low, space.high) for space in (one, other)]
    return len(bounds[0]) == len(bounds[1]) and np.allclose(bounds[0], bounds[1], atol=0)


def keeps_observations(wrapper: gym.Wrapper, spec: SystemSpec | None) -> bool:
    """Whether it passes on the states of `spec`, but for noise, delay or omitted velocities."""
    inner, outer = wrapper.env.observation_space, wrapper.observation_space
    if not isinstance(inner, gym.spaces.Box) or not isinstance(outer, gym.spaces.Box):
        return inner == outer
    size = inner.low.size
    spec = spec or SystemSpec([f"x{i}" for i in range(size)], {"u": (-1, 1)}, 1.0)
    before, after = spec.lacking(size), spec.lacking(outer.low.size)
    if before is None or after is None:
        return False
    if isinstance(wrapper, gym.ObservationWrapper):
        given, kept = (
            np.array([name not in lacking for name in spec.states]) for lacking in (before, after)
        )
        states = np.random.default_rng(0).uniform(-2, 2, (PROBES, spec.n_states))
        states[:, given] = states[:, given].clip(inner.low.ravel(), inner.high.ravel())
        held = states[:, given].repeat(PROBES, 0).reshape(-1, *inner.shape).astype(inner.dtype)
        seen = _try(wrapper, "observation", held)
        if seen is not None and seen.shape[1] == kept.sum():
            errors = spec.space.difference(spec.widen(seen[PROBES - 1 :: PROBES], after), states)
            return all(map(_is_noise, errors.T[kept], states.T[kept]))
    return before != after or same_bounds(inner, outer) or bool(np.isinf(outer.high).all())


def keeps_rewards(wrapper: gym.Wrapper) -> bool:
    """Whether a better reward stays a better one."""
    if not isinstance(wrapper, gym.RewardWrapper):
        return True
    rewards = _try(wrapper, "reward", np.linspace(-1, 0, 5))
    return rewards is not None and bool((np.diff(rewards[:, 0]) > 0).all())


def outer_action(wrapper: gym.Wrapper, guesses: Iterable[Array], inner: Array) -> Array | None:
    """The one of `guesses` (m,) that the wrapper turns into the action `inner`, if any."""
    if isinstance(wrapper, gym.ActionWrapper):
        for guess in guesses:
            sent = _try(wrapper, "action", [guess.reshape(wrapper.action_space.shape or ())[()]])
            if sent is not None and sent.size == inner.size and np.allclose(sent, inner, atol=1e-5):
                return guess
    return None


def repeats(wrapper: gym.Wrapper) -> int | None:
    """How many inner steps one of its steps takes, or None if that can't be told.

    It repeats if its `step` calls another in a `for` loop. The count is known if that loop is
    over `range(self.attribute)` or `range(number)`.
    """
    for kind in type(wrapper).__mro__:
        if not hasattr(step := vars(kind).get("step"), "__code__"):
            continue
        code = list(dis.get_instructions(step))  # type: ignore[arg-type]
        calls = [op.offset for op in code if op.argval == "step"]
        for i, loop in enumerate(code):
            if loop.opname == "FOR_ITER" and any(loop.offset < at < loop.argval for at in calls):
                header = itertools.takewhile(lambda op: op.argval != "range", code[i::-1])
                operands = [op for op in header if not op.opname.endswith(("ITER", "CALL", "NULL"))]
                match [op.argval for op in operands]:
                    case [str(name), "self"] if hasattr(wrapper, name):
                        return int(getattr(wrapper, name))
                    case [int(count)]:
                        return count
                return None
    return 1


def _try(wrapper: gym.Wrapper, method: str, inputs: Iterable[Any]) -> Array | None:
    """A row for each input, from a copy of the wrapper. None if it needs a running episode."""
    try:
        double = copy.deepcopy(wrapper, {id(layer): layer for layer in layers(wrapper.env)})
        return np.array([np.ravel(getattr(double, method)(x)).astype(float) for x in inputs])
    except Exception:  # a user's code, which may raise anything
        return None


def _is_noise(errors: Array, values: Array) -> bool:
    """Whether a line through `errors` against `values` is level at zero, to 4 standard errors."""
    read = np.isfinite(errors)
    if read.sum() < 4 or not np.ptp(values[read]):
        return True
    line, covariance = np.polyfit(values[read], errors[read], 1, cov=True)
    # Another state in this one's place scatters as noise does, but by more than any sensor's.
    return bool(
        (abs(line) < SENSOR_ERROR + np.minimum(4 * covariance.diagonal() ** 0.5, 0.4)).all()
    )
