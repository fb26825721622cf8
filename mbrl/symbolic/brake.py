"""A `Brake` in CasADi, on the responses that it was given. It doesn't learn any."""

from collections.abc import Sequence

import casadi
import numpy as np
from casadi import DM, MX

from mbrl.models.response import GAIN_ERROR, Response, channels
from mbrl.policies.brake import RECENT, Brake
from mbrl.symbolic import functions as fn
from mbrl.symbolic.registers import Subroutine

BISECTIONS = 8


def braked(
    brake: Brake,
    share: float,
    observation: MX,
    derived: Sequence[str],
    sent: MX,
    followed: MX,
    action: MX,
    routine: Subroutine,
) -> MX:
    """`action`, restrained wherever it would use over `share` of the room.

    The `observation` lacks the `derived` velocities. It came after the action `sent`, in the step
    after the last observation if that was `followed`.
    """
    spec, measured = brake.spec, [name for name in brake.spec.states if name not in derived]
    state = DM.eye(spec.n_states)[:, spec.index(measured)] @ observation
    places = channels(spec, np.arange(spec.n_states, dtype=float)[None], np.zeros((0, 1)), derived)
    began, wanted = routine.add(0), action
    for name, response in brake.responses.items():
        value = _value(brake, name, state)
        rate = None if (own := places[name].rates) is None else state[int(own[0])]
        start = routine.add(0)
        start.set(value, 1 - began.value)
        run = _Run(response, value, rate, sent, followed, routine)
        peak = _peak(response, brake, measures_rate=rate is not None)
        for side, limit in zip((-1, 1), brake.limits[name], strict=True):
            if np.isfinite(limit):
                bound = side * limit - (1 - share) * casadi.fmax(side * (limit - start.value), 0)
                push, actuators = side * response.gain, spec.actuators
                full = np.where(push > 0, actuators.low, actuators.high)
                known = casadi.vertcat(side, bound, value, run.rate, run.sd, run.pushed, run.last)

                def halved(pair: MX, known: MX, full: MX, peak: casadi.Function = peak) -> MX:
                    middle = casadi.sum2(pair) / 2
                    over = peak(middle, full, known) > known[1]
                    return casadi.if_else(
                        over, casadi.horzcat(middle, pair[:, 1]), casadi.horzcat(pair[:, 0], middle)
                    )

                strongest = casadi.if_else(DM(push != 0), full, action)
                pair = fn.repeated(
                    halved, BISECTIONS, casadi.horzcat(action, strongest), known, strongest
                )
                action = casadi.if_else(peak(wanted, strongest, known) > bound, pair[:, 1], action)
    began.value = MX(1)
    return action


def _value(brake: Brake, name: str, state: MX) -> MX:
    spec, (low, high) = brake.spec, brake.limits[name]
    if name in spec.outputs:
        return fn.traced("output", spec.outputs[name].function, spec.space.zero + 0.1)(state)
    value = state[spec.states.index(name)]
    if name in spec.angles and high - low < 2 * np.pi:
        return (low + high) / 2 + casadi.remainder(value - (low + high) / 2, 2 * np.pi)
    return value


class _Run:
    """One state's recent `Channel`. After a gap it begins again, from a standstill.

    Attributes:
        rate, sd: the newest rate, and the response's sd as `facing` has it.
        last: the mean action in the last block, if any was `pushed`.
    """

    def __init__(
        self,
        response: Response,
        value: MX,
        rate: MX | None,
        sent: MX,
        followed: MX,
        routine: Subroutine,
    ) -> None:
        block = response.block

        def window(newest: MX, length: int) -> MX:
            kept = routine.add(np.zeros((newest.shape[0], length)))
            older = casadi.if_else(
                followed, kept.value[:, 1:], casadi.repmat(newest, 1, length - 1)
            )
            kept.value = casadi.horzcat(older, newest)
            return kept.value

        steps = routine.add(0)
        steps.value = followed * (steps.value + 1)
        values, actions = window(value, block + 1), window(sent, 2 * block)
        self.rate = (value - values[0]) / (block * response.dt) if rate is None else rate
        earlier = window(self.rate, block + 1)[0]
        self.last, before = (
            casadi.sum2(part) / block for part in casadi.horzsplit(actions, block)[::-1]
        )
        change = casadi.dot(response.now, self.last) + casadi.dot(response.before, before)
        change += response.spring * values[0] + response.offset - response.damping * earlier
        error = casadi.fabs(self.rate - earlier - change) * (steps.value >= 2 * block)
        largest = casadi.mmax(window(error, (RECENT - 2) * block + 1))
        self.sd, self.pushed = casadi.fmax(response.sd, largest / 2), steps.value > 0


def _peak(response: Response, brake: Brake, measures_rate: bool) -> casadi.Function:
    """`Response.peak`, of an action, the full brake, and what is known of the run."""
    m, kept = len(response.now), 1 - response.damping

    def body(action: MX, full: MX, known: MX) -> MX:
        side, _, value, rate, sd, pushed = casadi.vertsplit(known[:6])
        rate, last = side * rate, casadi.if_else(pushed, known[6:], action)
        drift = side * (response.spring * value + response.offset)

        def change(now: MX, before: MX) -> MX:
            push = side * (casadi.dot(response.now, now) + casadi.dot(response.before, before))
            return push + drift + GAIN_ERROR * casadi.fabs(push)

        first = kept * rate + change(action, last) + sd
        lag = casadi.mmax(casadi.fabs(full - action) * (1 / brake._rates.limits)) / 2
        held = lag / response.block
        second = kept * first + held * change(action, action)
        least = GAIN_ERROR * casadi.fabs(casadi.dot(response.gain, full - action)) + 1e-300
        slowing = casadi.fmax(-change(full, full) - sd / 2, least)
        top = casadi.fmax(second + casadi.fmax(change(full, action) - change(full, full), 0), 0)
        distance = (rate + first) / 2 if measures_rate else first
        distance += held * casadi.fmax(first, top) + top * top / (2 * slowing)
        return side * value + response.block * response.dt * distance

    return fn.small("peak", body, m, m, 6 + m)
