"""Measuring a fitted step on its data: its noise, its delay and its calibration."""

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.fitted import DynamicsFit, state_scale
from mbrl.models.kinematics import split_noise
from mbrl.models.open_loop import Advance, open_loop
from mbrl.models.outliers import robust_sd
from mbrl.models.response import fit_responses
from mbrl.models.selection.fitting import Selection
from mbrl.models.steps import Transitions

MOST_PROBES = 6000  # nudged steps
MARKED = 0.5  # the share of the strongest effect of an action at which a delay ends


def measure_fit(selection: Selection, advance: Advance) -> DynamicsFit:
    """`advance` is the step through the selected regressor."""
    steps = selection.steps
    memory, kinematics, n = steps.memory, steps.kinematics, steps.memory.spec.n_states
    states, actions = steps.states[steps.rows], steps.actions[steps.rows]

    is_context = np.isin(memory.spec.states, memory.spec.context)

    def misses(start: Array) -> Array:
        predicted = open_loop(advance, start, actions[None])[0, :, :n]
        return (steps.after[steps.rows] - predicted) * ~is_context

    errors = misses(states)
    unknown_past, calibration = np.zeros(n), np.ones(n)
    if memory.depth:
        blind = misses(memory.at_rest(states[:, :n], actions))
        unknown_past = (robust_sd(blind) ** 2 - robust_sd(errors) ** 2).clip(min=0)
    calibration[kinematics.learned] = selection.calibration

    residuals = errors @ kinematics.uncoupling.T
    seen = np.square(residuals).mean(0)
    noise = seen.copy()
    if selection.noise is not None:  # errors on the training data are too small
        noise[kinematics.learned] = selection.noise
    ratio = np.divide(noise, seen, out=np.zeros_like(seen), where=seen > 0)
    parts = split_noise(steps.runs(residuals), _momentum(steps, advance))
    sensor_sd, process_sd = np.sqrt(ratio * parts)
    for pair in memory.spec.velocities.items():
        if pair[1] in memory.derived:  # its noise is its position's, differenced
            p, v = memory.spec.index(pair)
            sensor_sd[p], sensor_sd[v] = sensor_sd[v] * memory.spec.dt, sensor_sd[v] * 2**0.5

    return DynamicsFit(
        memory,
        kinematics,
        noise,
        sensor_sd,
        process_sd,
        origin=states.mean(0),
        scale=state_scale(memory, states.mean(0), states.std(0)),
        calibration=calibration,
        unknown_past=unknown_past,
        outliers=np.flatnonzero(steps.outliers),
        delay=_delay(steps, advance),
        responses=fit_responses(memory.spec, steps.episodes(), memory.spec.states),
    )


def _delay(steps: Transitions, advance: Advance) -> int:
    """For the action with the strongest effect, the least age at which that effect is marked."""
    memory, n, m = steps.memory, steps.memory.spec.n_states, steps.memory.spec.n_actions
    if not memory.actions:
        return 0
    both = np.c_[steps.states, steps.actions][steps.rows[:: 1 + len(steps.rows) // 200]]
    newest_first = np.roll(np.arange(memory.size - memory.actions * m, memory.size + m), m)
    nudges = (0.1 * both.std(0) * np.eye(both.shape[1]))[newest_first]
    effects = abs(_effects(advance, memory.size, both, nudges)[..., :n])
    effects = (effects / np.where(steps.rms_change, steps.rms_change, 1)).mean((1, 2))
    by_age = effects[effects.argmax() % m :: m]
    return int(np.argmax(by_age >= MARKED * by_age.max()))


def _momentum(steps: Transitions, advance: Advance) -> Array:
    """The share (n,) of its own last change that each state's prediction carries on."""
    memory, n = steps.memory, steps.memory.spec.n_states
    momentum = np.zeros(n)
    if memory.changes:
        both = np.c_[steps.states, steps.actions][steps.rows[: min(500, MOST_PROBES // n)]]
        sizes = 0.1 * steps.states[steps.rows, n : 2 * n].std(0)
        effects = _effects(advance, memory.size, both, sizes[:, None] * np.eye(n, both.shape[1], n))
        momentum = (effects.mean(1).diagonal() / np.where(sizes, sizes, np.inf)).clip(0, 1)
    momentum[memory.spec.index(memory.derived)] = 1
    return momentum


def _effects(advance: Advance, size: int, rows: Array, nudges: Array) -> Array:
    """How the next states (k, b, size) move when each of k `nudges` is added to b (s, u) `rows`."""
    nudged = rows + np.pad(nudges, [(1, 0), (0, 0)])[:, None]
    (after,) = open_loop(advance, nudged[..., :size], nudged[None, ..., size:])
    return after[1:] - after[0]
