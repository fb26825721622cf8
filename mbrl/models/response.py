"""How one limited state answers the actions, and how far it would run on under full braking.

This needs no model of the plant, so it serves in the first trial, and where a model is wrong.
Over blocks of k steps, with y the state, r its rate and ū the mean action in a block:

    r′ − r = now · ū + before · ū₋₁ − damping r + spring y + offset + noise

k is the shortest block over which the actions' effect stands out from the sensor's noise. A delay
of up to a block is part of `before`. The spring may only pull back.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

BLOCKS = 1, 2, 4, 8, 16, 32, 64  # [steps]
SIGNIFICANT = 4.0  # standard errors of the gain
CLEAR = 0.5  # a block is long enough once the fit leaves less than this share of the variance
DIRECT = 0.2  # the same share, for a rate that follows the action with no inertia
ENOUGH, LONGEST = 40, 5000  # [steps] to fit a response on
GAIN_ERROR = 0.25  # a push may be stronger, and the brake weaker, by this share


class Channel(NamedTuple):
    """One run of a state (T + 1,), its measured rate if there is one, and the actions (T, m)."""

    values: Array
    rates: Array | None
    actions: Array

    def rate(self, block: int, dt: float) -> Array:
        """(T + 1,). An unmeasured rate is the mean over the last block, from a standstill."""
        if self.rates is not None:
            return self.rates
        earlier = self.values[np.maximum(np.arange(len(self.values)) - block, 0)]
        return (self.values - earlier) / (block * dt)


@dataclass
class Response(Saveable, kind="Response"):
    """The terms of the equation above, in the state's units and seconds. `sd` is the noise's."""

    block: int
    dt: float
    now: Array  # (m,)
    before: Array  # (m,)
    damping: float
    spring: float
    offset: float
    sd: float

    @classmethod
    def fit(cls, runs: Sequence[Channel], dt: float, *, inertial: bool) -> Self | None:
        """None, until the runs show which way the actions push.

        An `inertial` state is a position. It is given no damping, which noise would overstate.
        """
        best, clearest = None, SIGNIFICANT
        for block in BLOCKS:
            rows = np.vstack([_rows(run, block, dt) for run in runs])
            x, change, m = rows[:, :-1], rows[:, -1], runs[0].actions.shape[1]
            if inertial:
                x[:, -3] = 0
            spare = len(x) / block - x.shape[1]  # overlapping blocks aren't independent
            if spare < 3:
                break
            terms, variance, scores = _regress(x, change, m, spare)
            if terms[-2] > 0:  # a drift one way would pass for a spring that pushes away
                x[:, -2] = 0
                terms, variance, scores = _regress(x, change, m, spare)
            variance /= block
            if scores.max() > clearest:
                clearest, seen = scores.max(), scores > SIGNIFICANT / 2
                now, before = seen * terms[: 2 * m].reshape(2, m)
                damping = float(np.clip(-terms[-3], 0, 1))
                best = cls(block, dt, now, before, damping, terms[-2], terms[-1], variance**0.5)
                if variance < CLEAR * change.var():
                    break
        return best if best or inertial else cls._of_first_order(runs, dt)

    @classmethod
    def _of_first_order(cls, runs: Sequence[Channel], dt: float) -> Self | None:
        """For a state whose rate the action sets, as a pump does a level's.

        Its last rate only repeats the last action, so the general fit can't tell the two apart.
        """
        rows, m = np.vstack([_rows(run, 1, dt) for run in runs]), runs[0].actions.shape[1]
        x, rate = np.c_[rows[:, : 2 * m], rows[:, -3:-1]], rows[:, -1] + rows[:, -4]
        if (spare := len(x) - x.shape[1]) < 3 * x.shape[1]:
            return None
        terms, variance, scores = _regress(x, rate, m, spare)
        seen = scores > SIGNIFICANT
        if not (seen.any() and variance < DIRECT * rate.var()):
            return None
        now, before = seen * terms[: 2 * m].reshape(2, m)
        return cls(1, dt, now, before, 1.0, min(terms[-2], 0.0), terms[-1], variance**0.5)

    @property
    def gain(self) -> Array:
        """(m,): the change of the rate in a block, for each unit of a lasting action."""
        return self.now + self.before

    @property
    def lateness(self) -> float:
        """The share of an action's effect that comes a block late."""
        return float(abs(self.before).sum() / (abs(self.now) + abs(self.before)).sum())

    def facing(self, run: Channel) -> Self:
        """A copy whose `sd` covers the largest disturbance in `run`, such as a spinning load."""
        terms = np.r_[self.now, self.before, -self.damping, self.spring, self.offset, -1]
        errors = abs(_rows(run, self.block, self.dt) @ terms)
        return replace(self, sd=max(self.sd, errors.max(initial=0) / 2))

    def peak(self, run: Channel, side: int, action: Array, brake: Array, lag: float) -> float:
        """The furthest `side` · y, if `action` follows `run` for a block and then `brake` does.

        `lag` [steps] is for how much longer the action lasts, as under a rate limit.
        """
        time, value = self.block * self.dt, run.values[-1]
        rate = side * run.rate(self.block, self.dt)[-1]
        last = run.actions[-self.block :].mean(0) if len(run.actions) else action
        drift = side * (self.spring * value + self.offset)

        def change(now: Array, before: Array) -> float:
            push = side * (self.now @ now + self.before @ before) + drift
            return float(push + GAIN_ERROR * abs(push - drift))

        first: float = (1 - self.damping) * rate + change(action, last) + self.sd
        held = lag / self.block
        second = (1 - self.damping) * first + held * change(action, action)
        # A load that the brake seems unable to hold is more likely the fit's error.
        least = GAIN_ERROR * abs(self.gain @ (brake - action)) + 1e-300
        slowing = max(-change(brake, brake) - self.sd / 2, float(least))
        rise = max(change(brake, action) - change(brake, brake), 0)  # what is still on its way
        top = max(float(second + rise), 0.0)
        distance = (rate + first) / 2 if run.rates is not None else first
        distance += held * max(first, top) + top * top / (2 * slowing)
        return side * value + time * distance


def fit_responses(
    spec: SystemSpec, episodes: Sequence[Episode], names: Iterable[str]
) -> dict[str, Response]:
    """The response of each named state, where `episodes` show it.

    The earliest steps serve, since under feedback an action's effect is mixed with its cause.
    """
    found: dict[str, Response] = {}
    runs, steps, enough, names = [], 0, ENOUGH, list(names)
    for episode in (episode.completed(spec) for episode in episodes):
        states = spec.space.unwrap(spec.in_turn(episode.observations[: LONGEST + 1]))
        runs.append(channels(spec, states, episode.actions[:LONGEST], episode.derived))
        steps += len(episode)
        if steps >= enough or len(runs) == len(episodes):
            enough = 2 * steps
            found |= fit_runs(spec, runs, [name for name in names if name not in found])
        if len(found) == len(names) or steps > LONGEST:
            break
    return found


def fit_runs(
    spec: SystemSpec, runs: Sequence[Mapping[str, Channel]], names: Iterable[str]
) -> dict[str, Response]:
    positions = {*spec.velocities, *spec.outputs, *(spec.body.position if spec.body else ())}
    fits = {
        name: Response.fit([run[name] for run in runs], spec.dt, inertial=name in positions)
        for name in names
        # Which way a motor moves a link depends on the pose, so one response would soon be wrong.
        if not (spec.tree and name in spec.outputs)
    }
    return {name: response for name, response in fits.items() if response is not None}


def channels(
    spec: SystemSpec, states: Array, actions: Array, derived: Sequence[str]
) -> dict[str, Channel]:
    """Each state's and each output's run, from states (T + 1, n) and actions (T, m)."""
    columns = dict(zip(spec.states, states.T, strict=True))
    rates = {p: columns[v] for p, v in spec.velocities.items() if v not in derived}
    for name in spec.outputs if spec.body else spec.outputs.keys() & spec.state_limits:
        columns[name] = spec.outputs[name].function(states)[:, 0]
    if body := spec.body:
        rates |= {
            "roll": columns[body.angular_velocity[0]],
            "pitch": columns[body.angular_velocity[1]],
        }
        if body.velocity_frame == "world":
            rates |= {
                p: columns[v]
                for p, v in zip(body.position[::-1], body.velocity[::-1], strict=False)
            }
    return {name: Channel(values, rates.get(name), actions) for name, values in columns.items()}


def braked_limits(spec: SystemSpec) -> dict[str, tuple[float, float]]:
    """The state limits, on things that an action always pushes the same way.

    A body's tilt isn't one, and nor are its quaternion's x and y. Its roll and pitch stand in.
    """
    limits = dict(spec.state_limits)
    if spec.body and {"roll", "pitch"} <= {*spec.outputs}:
        parts = [limits.pop(name, (-1, 1)) for name in spec.body.attitude[1:3]]
        tilt = min(
            2 * np.arcsin(min(abs(np.array(parts)).min(), 1)), limits.pop("tilt", (0, np.pi))[1]
        )
        for name in ("roll", "pitch") * int(tilt < np.pi):
            low, high = limits.get(name, (-np.inf, np.inf))
            limits[name] = max(low, -tilt / 2**0.5), min(high, tilt / 2**0.5)
    return limits


def _regress(x: Array, y: Array, m: int, spare: float) -> tuple[Array, float, Array]:
    """Least squares of y on columns that begin with (ū, ū₋₁), with `spare` degrees of freedom.

    Returns the coefficients, the errors' variance, and the t-statistic (m,) of each action's gain.
    """
    scale = np.where(x.any(0), np.linalg.norm(x, axis=0), np.inf)
    inverse = np.linalg.pinv(x / scale, 1e-6) / scale[:, None]
    terms = inverse @ y
    variance = np.square(y - x @ terms).sum() / spare
    errors = np.sqrt(variance * np.square(inverse[:m] + inverse[m : 2 * m]).sum(1))
    return terms, variance, abs(terms[:m] + terms[m : 2 * m]) / np.maximum(errors, 1e-300)


def _rows(run: Channel, block: int, dt: float) -> Array:
    """(ū, ū₋₁, r, y, 1, r′ − r) for each step that has a block before it and one after it."""
    rate, at = run.rate(block, dt), np.arange(block, len(run.values) - block)
    sums = np.vstack([np.zeros(run.actions.shape[1]), run.actions]).cumsum(0) / block
    means = sums[at + block] - sums[at], sums[at] - sums[at - block]
    known = rate[at], run.values[at], np.ones(len(at))
    return np.column_stack([*means, *known, rate[at + block] - rate[at]])
