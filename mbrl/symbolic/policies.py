"""Policies as CasADi expressions, with the memory and the guards that they have in Python.

A policy's step becomes a pure function from (observation, memory) to (action, status, memory).
`translate` has one rule for each kind of policy. A method keeps the rules for its own in a module
`symbolic` beside them, which is imported when one is first needed.
"""

import copy
import functools
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import casadi
import numpy as np
import torch
from casadi import SX
from torch import Tensor

from mbrl.core.errors import Array, InputError
from mbrl.core.tracing import from_torch
from mbrl.policies.base import Policy, StatePolicy
from mbrl.policies.decoded import DecodedPolicy
from mbrl.policies.light import Code, LightPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.symbolic.functions import clip
from mbrl.symbolic.registers import Register, Registers, is_finite
from mbrl.system.spec import SystemSpec


@dataclass(frozen=True)
class Decision:
    """A step's `action` (m,) and `Code`, with the registers that the caller may overwrite."""

    action: SX
    code: SX
    applied: Register
    goal: Register | None = None


@functools.singledispatch
def translate(policy: Policy, observation: SX, registers: Registers, safe: Array) -> Decision:
    """One call of `policy`, which sends `safe` (m,) when something is wrong."""
    rules = ".".join([*type(policy).__module__.split(".")[:2], "symbolic"])
    ours = rules.startswith("controllers.")
    if ours and rules not in sys.modules and importlib.util.find_spec(rules):
        importlib.import_module(rules)
        return translate(policy, observation, registers, safe)
    raise InputError(
        f"A {type(policy).__name__} can't be exported as C. A network policy, an adjusted one, "
        "MPC and the safety filter can; the others draw random numbers, see images or run Python."
    )


@translate.register
def _light(policy: LightPolicy, observation: SX, registers: Registers, safe: Array) -> Decision:
    return translate(policy.full, observation, registers, safe)


@translate.register
def _network(policy: NetworkPolicy, observation: SX, registers: Registers, safe: Array) -> Decision:
    low, high = np.reshape([*policy.setpoints.ranges.values()], (-1, 2)).T
    goal = registers.add((low + high + policy.aims * (high - low)) / 2, policy.setpoints.ranges)
    centred = copy.copy(policy)
    centred.aims = np.zeros_like(policy.aims)

    def action(state: Tensor, setpoints: Tensor) -> Tensor:
        features = centred.features(state - setpoints @ torch.tensor(policy.setpoints.shift))
        features = torch.cat([features[: len(features) - len(setpoints)], setpoints])
        return policy.squash(policy.network(features[None]))

    law = from_torch("policy", action, {"state": policy.origin, "setpoints": policy.aims}).expand()
    setpoints = (2 * goal.before - low - high) / (high - low)
    decision = guarded(
        policy, observation, registers, safe, lambda s, _: (law(s, setpoints), Code.OK)
    )
    return replace(decision, goal=goal if len(low) else None)


@translate.register
def _decoded(policy: DecodedPolicy, observation: SX, registers: Registers, safe: Array) -> Decision:
    decoding, actuators = policy.decoding, policy.actuators
    pairs = zip(decoding.columns.tolist(), decoding.cosines.tolist(), strict=True)
    state = casadi.vertcat(
        *(
            observation[i] if c < 0 else casadi.atan2(observation[i], observation[c])
            for i, c in pairs
        )
    )
    if decoding.dependents is not None and decoding.implied:
        typical = {"state": np.zeros(decoding.spec.n_states)}
        explained = from_torch("dependents", decoding.dependents, typical).expand()(state)
        for place, entry in decoding.implied:
            state[place] = 2 * state[place] - explained[entry]
    state = casadi.if_else(is_finite(observation), state, np.inf)
    if decoding.repeat == 1:
        return translate(policy.policy, state, registers, safe)
    held, left = registers.add(actuators.resting_action), registers.add(0)
    asks = casadi.logic_or(left.before == 0, casadi.logic_not(is_finite(observation)))
    fresh = translate(policy.policy, state, registers.only_if(asks), safe)
    action, code = casadi.if_else(asks, fresh.action, held.before), asks * fresh.code
    registers.write(held, action)
    registers.write(fresh.applied, action)
    wait = (decoding.repeat - 1) * (code == Code.OK)
    registers.write(left, casadi.if_else(asks, wait, left.before - 1))
    return replace(fresh, action=action, code=code)


def guarded(
    policy: StatePolicy,
    observation: SX,
    registers: Registers,
    safe: Array,
    act: Callable[[SX, Registers], tuple[SX, Any]],
    applied: Register | None = None,
) -> Decision:
    """`StatePolicy.__call__` round `act`, from an extended state to an action and a code."""
    spec, actuators = policy.spec, policy.actuators
    lacking = spec.lacking(observation.numel(), policy.memory.derived) or ()
    derived, state = {*lacking, *policy.memory.derived}, SX.zeros(spec.n_states)
    for i, name in enumerate(name for name in spec.states if name not in lacking):
        if name not in derived:
            state[spec.states.index(name)] = observation[i]

    applied, readable = applied or registers.add(actuators.resting_action), is_finite(state)
    if (estimator := policy.estimator) is None:
        extended = present = _remember(policy, state, derived, readable, applied.before, registers)
    else:
        from mbrl.symbolic.kalman import filtered  # a mechanism imports numba

        extended, present = filtered(
            estimator, policy.memory, state, derived, applied.before, registers
        )
    code = casadi.if_else(_is_inside(spec, present), Code.OK, Code.OUTSIDE_LIMITS)
    code = casadi.if_else(readable, code, Code.BAD_OBSERVATION)
    registers.watch(spec, present[: spec.n_states])
    wanted, own_code = act(extended, registers.only_if(code == Code.OK))
    for later in (own_code, casadi.if_else(is_finite(wanted), Code.OK, Code.BAD_ACTION)):
        code = casadi.if_else(code == Code.OK, later, code)
    action = casadi.if_else(code == Code.OK, clip(wanted, actuators.low, actuators.high), safe)
    registers.write(applied, action)
    return Decision(action, code, applied)


def _remember(
    policy: StatePolicy, state: SX, derived: set[str], readable: SX, sent: SX, registers: Registers
) -> SX:
    """The extended state at `state`, as `Lags` finds it, but by recursion."""
    memory, spec, n = policy.memory, policy.spec, policy.spec.n_states
    depth, (carry, enter) = memory.depth + bool(derived), memory.shift()
    if not depth:
        return state
    last, started, missed = (registers.add(np.zeros(size)) for size in (memory.size, 1, 1))

    def aged(extended: SX, reading: SX) -> SX:
        reading, change = SX(reading), _difference(spec, reading, extended[:n])
        for p, v in map(spec.index, spec.velocities.items()):
            if spec.states[v] in derived:
                reading[v] = change[p] / spec.dt
                change[v] = reading[v] - extended[v]
        aged = casadi.DM(carry) @ casadi.vertcat(extended, sent) + casadi.DM(enter) @ change
        return casadi.vertcat(reading, aged[n:, 0])

    extended, slope = last.before, _difference(spec, state, last.before[:n]) / (missed.before + 1)
    for back in range(depth, 0, -1):  # unreadable steps are bridged by a straight line
        bridged = aged(extended, state - back * slope)
        extended = casadi.if_else(back <= missed.before, bridged, extended)
    at_rest = casadi.vertcat(state, memory.at_rest(np.zeros(n))[n:])
    extended = casadi.if_else(started.before, aged(extended, state), at_rest)
    registers.write(last, extended, readable)
    registers.write(started, 1, readable)
    registers.write(missed, casadi.if_else(readable, 0, missed.before + 1))
    return extended


def _difference(spec: SystemSpec, later: SX, earlier: SX) -> SX:
    change = later - earlier
    for i in spec.space.angles:
        change[i] = casadi.remainder(change[i], 2 * np.pi)
    return change


def _is_inside(spec: SystemSpec, state: SX) -> SX:
    """The opposite of `SystemSpec.broken_limit`."""
    if not spec.state_limits:
        return SX(1)
    typical = {"state": spec.space.normalised(spec.space.zero + 0.1)}
    values = from_torch("limits", spec.limited, typical).expand()(state[: spec.n_states])
    low, high = spec.limit_bounds()
    return casadi.logic_all(casadi.logic_and(low <= values, values <= high))
