"""Catching the units that nobody declared."""

import warnings
from collections.abc import Mapping

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.logs.conversion import counts_advice
from mbrl.logs.resampling import SLOWEST, longest_interval
from mbrl.logs.signals import Signal
from mbrl.logs.units import DEGREE, TIME, TURN
from mbrl.system.spec import SystemSpec

MISMATCH = 2.5  # a position that moves this many times more or less than its velocity says
SUSPICIOUS_TURNS = 2.0


def check_rate(name: str, state: Signal, dt: float) -> None:
    """Refuse a state that is read too seldom, or whose clock isn't in seconds."""
    repeats = state.tables[0].sheet.dropped["repeated timestamps"] > len(state.time)
    if len(state.time) < 2:
        cause = "the time never advances" if repeats else f"{name!r} is read only once"
        raise InputError(f"{state.where(0)}: {cause}, so the log holds no step.")
    if state.period <= SLOWEST * dt:
        return
    cause = "Log faster, lengthen dt, or state the time's unit in `units`."
    if repeats:
        cause = "The timestamps repeat: log them with more digits."
    elif state.period > 20 * dt:
        words = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
        unit = next((unit for unit in words if state.period * TIME[unit] <= SLOWEST * dt), "ns")
        cause = f"If the time is in {words[unit]}, set `units` to {{'time': {unit!r}}}."
    raise InputError(
        f"{state.where(1)}: the clock advances {state.period:.6g} s from one reading of {name!r} "
        f"to the next, but the spec's dt is {dt:g} s. {cause}"
    )


def check_motion(signals: Mapping[str, Signal], spec: SystemSpec) -> None:
    """Refuse motion that can't be in the spec's units."""
    unstated = [angle for angle in spec.angles if not signals[angle].unit]
    for angle in unstated:
        _check_fractions(angle, signals[angle])
    for angle in spec.angles:
        _check_aliasing(angle, signals[angle], spec.dt)
    for position, velocity in spec.velocities.items():
        if velocity in signals:
            _check_pair(position, velocity, signals, spec)
    for angle in unstated:
        _check_range(angle, signals, spec)


def _continuity(signal: Signal, dt: float) -> tuple[np.ndarray, int]:
    """Which samples (k − 1,) the next follows without a gap, and how many make a step."""
    return np.diff(signal.time) <= longest_interval(signal, dt), max(round(dt / signal.period), 1)


def _advice(name: str, values: Array) -> str:
    """How to state the unit of an angle that doesn't seem to be in radians."""
    span = np.ptp(values)
    degrees = f"For degrees, set `units` to {{{name!r}: 'deg'}}."
    if not _is_whole(values) or _wraps_at_360(values):
        return degrees
    return counts_advice(name) + f" {degrees}" * bool(span <= 360)


def _is_whole(values: Array) -> bool:
    return not (values % 1 > 0).any()


def _wraps_at_360(values: Array) -> bool:
    return bool(np.max(abs(values)) <= 360 and (abs(np.diff(values)) > 330).any())


def _check_fractions(name: str, angle: Signal) -> None:
    """No sensor measures in whole radians."""
    values = angle.values
    if len(values) >= 10 and _is_whole(values) and len(np.unique(values)) > 2:
        row = np.argmax(abs(values))
        raise InputError(
            f"{angle.where(row)}: the angle {name!r} holds only whole numbers, such as "
            f"{values[row]:.0f}, so it can't be in radians. {_advice(name, values)}"
        )


def _check_aliasing(name: str, angle: Signal, dt: float) -> None:
    """The Nyquist limit: half a turn in a step can't be told from its opposite."""
    values, (joined, stride) = angle.values, _continuity(angle, dt)
    if np.ptp(values) <= 1.1 * TURN:
        return
    change = np.where(joined, np.diff(values), 0)
    path = np.append(0, change.cumsum())
    jumps = np.diff(path[::stride])
    # Wrapping makes a jump too, but never two in a row.
    aliased = (np.minimum(abs(jumps[1:]), abs(jumps[:-1])) > np.pi) & (jumps[1:] * jumps[:-1] > 0)
    if aliased.sum() > max(2, 0.01 * len(jumps)) or (abs(abs(change) - 360) < 30).any():
        unit = angle.unit
        advice = f"Is {unit!r} really its unit?" if unit else _advice(name, values)
        raise InputError(
            f"{angle.where(abs(jumps).argmax() * stride)}: the angle {name!r} moves by "
            f"{abs(jumps).max():.4g} rad in one step, which is over half a turn. {advice} "
            "If it does turn that fast, it needs a shorter dt, or to be no angle in the spec."
        )


def _check_range(name: str, signals: Mapping[str, Signal], spec: SystemSpec) -> None:
    """Slow motion over many radians is possible, but degrees are more likely."""
    angle, values = signals[name], signals[name].values
    row = np.argmax(abs(values))
    wide = abs(values[row]) > SUSPICIOUS_TURNS * TURN or _swings(values, 1.25 * TURN) >= 3
    # A pendulum dwells at multiples of π, as degrees have no reason to.
    wide = wide and np.median(abs(np.sin(values[abs(values) > np.pi]))) > 0.1
    if wide and not _shows_gravity(angle, signals, spec):
        warnings.warn(
            f"{angle.where(row)}: the angle {name!r} reaches {values[row]:.4g}, which may be "
            f"degrees. If so, set `units` to {{{name!r}: 'deg'}}; if it really is in radians, to "
            f"{{{name!r}: 'rad'}}.",
            stacklevel=4,
        )


def _shows_gravity(signal: Signal, signals: Mapping[str, Signal], spec: SystemSpec) -> bool:
    """Whether the angle's acceleration repeats every 2π, as a pendulum's does in radians alone.

    Least squares: a sine and a cosine of the angle must explain much more of the acceleration than
    those of other periods do, after the speed, the actions and a spring have had their share.
    """
    joined, stride = _continuity(signal, spec.dt)
    run = np.append(0, np.cumsum(~joined))[::stride]
    time, angle = signal.time[::stride], signal.values[::stride]
    actions = [np.interp(time, signals[name].time, signals[name].values) for name in spec.actions]
    speed = np.diff(angle) / np.diff(time)
    acceleration = 2 * np.diff(speed) / (time[2:] - time[:-2])
    angle, sent = angle[1:-1], [(action[:-2] + action[1:-1]) / 2 for action in actions]
    plain = np.transpose([np.ones_like(angle), angle, speed[1:] + speed[:-1], *sent])
    known = run[2:] == run[:-2]
    if known.sum() < 3 * (plain.shape[1] + 2):
        return False
    plain, angle, acceleration = plain[known], angle[known], acceleration[known]

    def residual(*more: Array) -> float:
        inputs = np.column_stack([plain, *more])
        return float(np.var(acceleration - inputs @ np.linalg.lstsq(inputs, acceleration)[0]))

    rest = residual()
    gravity, *others = (
        rest - residual(np.sin(rate * angle), np.cos(rate * angle)) for rate in (1, 0.4, 1.6, 2.5)
    )
    # As in an F-test: two inputs explain far less than 40 / n of n steps of noise by chance.
    chance = min(40 / len(angle), 0.8) * rest
    return gravity > max(3 * max(others), chance, 0.05 * np.var(acceleration))


def _swings(path: Array, size: float) -> int:
    """How often `path` crosses a band of width `size` round its middle."""
    offset = path - (np.max(path) + np.min(path)) / 2
    return int(np.count_nonzero(np.diff(np.sign(offset[abs(offset) > size / 2]))))


def _check_pair(
    position: str, velocity: str, signals: Mapping[str, Signal], spec: SystemSpec
) -> None:
    """Compare how far a position moves between its samples with what its velocity says."""
    path, rate = signals[position], signals[velocity]
    moved = spec.space.coordinate(spec.states.index(position)).wrap(np.diff(path.values))
    speed = np.interp(path.time, rate.time, rate.values, np.nan, np.nan)
    expected = np.diff(path.time) * (speed[1:] + speed[:-1]) / 2
    known = _continuity(path, spec.dt)[0] & np.isfinite(expected)
    if (span := min(int(known.sum()) // 10, 5)) == 0:
        return
    # Sums over a few samples rise above an encoder's ticks and a clock's jitter.
    moved, expected = (np.convolve(a[known], np.ones(span), "valid") for a in (moved, expected))
    agreement, power = moved @ expected, (moved @ moved) * (expected @ expected)
    if power == 0 or agreement**2 < 0.8 * power:
        return
    ratio = agreement / (expected @ expected)
    if not 1 / MISMATCH < ratio < MISMATCH:
        causes = {
            1 / DEGREE: f"{position!r} may be in degrees, not radians",
            DEGREE: f"{velocity!r} may be in degrees, not radians",
            TURN / 60: f"{velocity!r} may be in rpm",
            1e-3: f"the time may be in milliseconds, not seconds, or {velocity!r} in mm/s",
            1e3: f"{position!r} may be in millimetres",
            -1: "one of them may have the wrong sign",
        }
        guess = [cause for size, cause in causes.items() if 0.7 < ratio / size < 1.4]
        raise InputError(
            f"{path.where(np.flatnonzero(known)[abs(moved).argmax()])}: {position!r} moves "
            f"{ratio:.3g} times as far as {velocity!r} says: "
            f"{guess[0] if guess else 'their units or the time unit differ'}. Correct the log, or "
            "state the `units`."
        )
