"""From signals on their own clocks to episodes on the spec's time step.

A state is known between readings that are close enough, and an action while its command holds.
Each span of time in which all are known becomes an episode. Spans are arrays (k, 2) [s].
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.logs.signals import Signal
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

SLOWEST = 1.5  # [steps] between readings, as a rule; slower, and most of the data would be invented
GAP = 1.75  # [steps] without a sample end an episode: jitter stays below, and a lost one doesn't
ON_GRID = 1e-4  # [steps] nearer than this is the rounding of a printed time


def longest_interval(signal: Signal, dt: float) -> float:
    """[s] between samples that still follow each other."""
    return GAP * max(dt, signal.period)


def is_sampled(name: str, state: Signal, spec: SystemSpec) -> bool:
    """Whether a state is interpolated. Context that is logged seldom, such as a goal, is held."""
    steady = len(state.time) > 1 and np.diff(state.time).max() <= GAP * spec.dt
    return steady or name not in spec.context or len(spec.context) == spec.n_states


def measured(state: Signal, dt: float) -> Array:
    """The spans in which a state can be interpolated."""
    return _spans(state.time, state.time, np.diff(state.time) > longest_interval(state, dt))


def held(action: Signal, dt: float, seen: Array, restarts: Array, hold: float | None) -> Array:
    """The spans in which a command is known, given those in which the states were `seen`."""
    following = np.append(action.time[1:], max(seen[-1, 1], action.time[-1]))
    until, ends = following, restarts
    if hold is not None:
        until = action.time + hold
    else:
        lost = _dropouts(action, following - action.time, dt)
        until = np.where(lost, action.time + max(action.period, 0), following)
        # While nothing was recorded, a change of the command may have been missed too.
        ends = np.union1d(restarts, seen[:-1, 1][seen[1:, 0] - seen[:-1, 1] > action.period])
    until = np.minimum(until, np.append(ends, np.inf)[np.searchsorted(ends, action.time)])
    return _spans(action.time, until, (until < following - ON_GRID * dt)[:-1])


def _dropouts(action: Signal, intervals: Array, dt: float) -> np.ndarray:
    """Which samples are followed by lost ones. Only a steady stream can show that."""
    late = intervals > longest_interval(action, dt)
    slow = action.period > SLOWEST * dt
    regular = not slow or np.mean(abs(intervals / action.period - 1) < 0.25) > 0.8
    if len(late) < 10 or late[:-1].mean() > 0.1 or not regular:
        return np.zeros_like(late)
    if (np.diff(action.values) == 0).any():
        return late
    # It may be logged on change, and then falls silent when it is switched off or saturates.
    pinned = np.isin(action.values, [0, action.values.min(), action.values.max()])
    return late & ~pinned & ~(slow & (intervals < 4.5 * action.period))


def _spans(starts: Array, ends: Array, breaks: np.ndarray) -> Array:
    return np.column_stack([starts[np.append(True, breaks)], ends[np.append(breaks, True)]])


def overlap(spans: Collection[Array]) -> Array:
    """The spans that all have in common."""
    edges = np.concatenate(list(spans)).T.ravel()  # every start, then every end
    order = np.argsort(edges, kind="stable")
    opened = np.flatnonzero(np.where(order < len(edges) / 2, 1, -1).cumsum() == len(spans))
    return np.column_stack([edges[order[opened]], edges[order[opened + 1]]])


def within(time: Array, spans: Array, margin: float = 0.0) -> np.ndarray:
    """Which of the times lie in one of the spans."""
    last = np.searchsorted(spans[:, 0], time + margin, side="right") - 1
    return time - margin <= np.append(spans[:, 1], -np.inf)[last]


def resample(
    signals: Mapping[str, Signal], sampled: Sequence[str], spec: SystemSpec, spans: Array
) -> tuple[list[Episode], Array]:
    """An episode for each span that is long enough, and the spans that they cover."""
    derived = [name for name in spec.states if name not in signals]
    # The grid starts on a reading of the slowest state, which interpolation would blur the most.
    slowest = max((signals[name] for name in sampled), key=lambda signal: signal.period)
    firsts = np.searchsorted(slowest.time, spans[:, 0] - ON_GRID * spec.dt)
    episodes, covered = [], []
    for start, end in zip(np.append(slowest.time, np.inf)[firsts], spans[:, 1], strict=True):
        if (steps := int(max((end - start) / spec.dt + ON_GRID, 0))) == 0:
            continue
        grid, states, actions = np.arange(steps + 1), np.zeros((steps + 1, spec.n_states)), []
        for place, name in enumerate(spec.states):
            if name in signals:
                clock, values = _cut(signals[name], start, steps, spec.dt)
                path = spec.space.coordinate(place).unwrap(values)[:, 0]
                latest = path[np.searchsorted(clock, grid, side="right") - 1]
                states[:, place] = np.interp(grid, clock, path) if name in sampled else latest
        for name in spec.actions:
            clock, values = _cut(signals[name], start, steps, spec.dt)
            clock = np.append(0, clock[1:])
            if name in spec.levels:
                actions.append(longest_held(clock, values, steps))
            else:
                actions.append(step_means(clock, values, steps))
        sent = np.hstack(actions)
        sent = np.where(spec.actuators.off_level(sent), sent, spec.actuators.snap(sent))
        states = spec.derive(spec.space.normalised(states), derived)
        halted = spec.broken_limit(states[-1]) is not None
        episodes.append(Episode(states, sent, terminated=halted, derived=derived))
        covered.append((start, start + steps * spec.dt))
    return episodes, np.reshape(covered, (-1, 2))


def _cut(signal: Signal, start: float, steps: int, dt: float) -> tuple[Array, Array]:
    """The clock (k,) [steps] and the values (k, 1) of the samples that enclose an episode."""
    bounds = start + dt * np.array([ON_GRID, steps - ON_GRID])
    first, last = np.searchsorted(signal.time, bounds)
    samples = slice(max(first - 1, 0), last + 1)
    clock = (signal.time[samples] - start) / dt
    clock = np.where(abs(clock - clock.round()) < ON_GRID, clock.round(), clock)
    return clock, signal.values[samples, None]


def step_means(clock: Array, actions: Array, steps: int) -> Array:
    """The mean (steps, m) over each unit of `clock` (k,) of actions (k, m) that hold."""
    cuts, values = _pieces(clock, actions, steps)
    return np.add.reduceat(values * np.diff(cuts)[:, None], np.searchsorted(cuts, np.arange(steps)))


def longest_held(clock: Array, action: Array, steps: int) -> Array:
    """The value (steps, 1) that an action (k, 1) has for most of each step. A mean is no level."""
    cuts, values = _pieces(clock, action, steps)
    pairs, which = np.unique(np.c_[np.floor(cuts[:-1]), values], axis=0, return_inverse=True)
    pairs = pairs[np.lexsort([-np.bincount(which.ravel(), np.diff(cuts)), pairs[:, 0]])]
    return pairs[np.searchsorted(pairs[:, 0], np.arange(steps)), 1:]


def _pieces(clock: Array, actions: Array, steps: int) -> tuple[Array, Array]:
    """The times (p + 1,) at which a step begins or an action changes, and the actions between."""
    cuts = np.union1d(clock[clock < steps], np.arange(steps + 1))
    return cuts, actions[np.searchsorted(clock, cuts[:-1], side="right") - 1]
