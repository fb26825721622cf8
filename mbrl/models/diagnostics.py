"""Measuring a fitted step on its data: its noise, its delay and its calibration."""

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.models.fitted import DynamicsFit
from mbrl.models.kinematics import split_noise
from mbrl.models.outliers import robust_sd
from mbrl.models.response import fit_responses
from mbrl.models.selection.fitting import Selection
from mbrl.models.steps import Transitions
from mbrl.models.transition import Transition
from mbrl.system.episode import Episode

MARKED = 0.5  # the share of the strongest effect of an action at which a delay ends


def measure_fit(selection: Selection, advance: Transition) -> DynamicsFit:
    """`advance` is the step through the selected regressor."""
    steps = selection.steps
    memory, kinematics, n = steps.memory, steps.kinematics, steps.memory.spec.n_states
    states, actions = steps.states[steps.rows], steps.actions[steps.rows]

    is_context = np.isin(memory.spec.states, memory.spec.context)

    def misses(start: Array) -> Array:
        with torch.no_grad():
            predicted = advance(torch.tensor(start), torch.tensor(actions))
        return (steps.after[steps.rows] - predicted[:, :n].numpy()) * ~is_context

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

    origin, sd = states.mean(0), states.std(0)
    scale = memory.space.select(1.0, np.where(sd <= 1e-12 * abs(origin), 1.0, sd))
    noises, trust = (noise, sensor_sd, process_sd), (calibration, unknown_past)
    pairs = zip(steps.paths, steps.sent, strict=True)
    episodes = [Episode(path, sent, derived=memory.derived) for path, sent in pairs]
    responses = fit_responses(memory.spec, episodes, memory.spec.states)
    found = np.flatnonzero(steps.outliers), _delay(steps, advance)
    return DynamicsFit(
        memory,
        kinematics,
        *noises,
        origin,
        scale,
        *trust,
        *found,
        responses,
    )


@torch.no_grad()
def _delay(steps: Transitions, advance: Transition) -> int:
    """For the action with the strongest effect, the least age at which that effect is marked."""
    memory, n, m = steps.memory, steps.memory.spec.n_states, steps.memory.spec.n_actions
    if not memory.actions:
        return 0
    both = np.c_[steps.states, steps.actions][steps.rows[:: 1 + len(steps.rows) // 200]]
    newest_first = np.roll(np.arange(memory.size - memory.actions * m, memory.size + m), m)
    nudges = (0.1 * both.std(0) * np.eye(both.shape[1]))[newest_first, None]
    rows = torch.tensor(both + np.concatenate([0 * nudges[:1], nudges]))
    after = advance(rows[..., :-m], rows[..., -m:])[..., :n].numpy()
    effects = (abs(after[1:] - after[0]) / np.where(steps.rms_change, steps.rms_change, 1)).mean(
        (1, 2)
    )
    by_age = effects[effects.argmax() % m :: m]
    return int(np.argmax(by_age >= MARKED * by_age.max()))


def _momentum(steps: Transitions, advance: Transition) -> Array:
    """The share (n,) of its own last change that each state's prediction carries on."""
    memory, n = steps.memory, steps.memory.spec.n_states
    momentum = np.zeros(n)
    if memory.changes:
        states, actions = (torch.tensor(a[steps.rows[:500]]) for a in (steps.states, steps.actions))
        for j, nudge in enumerate(0.1 * steps.states[steps.rows, n : 2 * n].std(0)):
            nudged = states.clone()
            nudged[:, n + j] += nudge
            effect = (advance(nudged, actions) - advance(states, actions))[:, j].mean().item()
            momentum[j] = np.clip(effect / nudge, 0, 1) if nudge else 0
    momentum[memory.spec.index(memory.derived)] = 1
    return momentum
