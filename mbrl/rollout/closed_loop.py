"""Policies on a model as they would run on the plant: every control step, from readings.

A long episode on a fast clock would take longer to step through than to run. There a network takes
the search's compiled steps, with the estimator as noise, and its path is interpolated.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy.interpolate import make_interp_spline

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.estimator import tracker_of
from mbrl.policies.base import Policy
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import FINE, Batch, Engine
from mbrl.rollout.particles import Particles, Rollout
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode

FAR = 1e3  # of a state's scale: a path that gets here has diverged
LONG = 1000  # [control steps]


@torch.no_grad()
def simulate_policy(
    model: ForwardModel, policy: Policy, start: Array, steps: int, decoding: Decoding | None = None
) -> Episode:
    """From rest at `start`. It is `terminated` where the policy halts or the path diverges.

    With a `decoding`, the start, the observations and the steps are raw ones.
    """
    if isinstance(policy, NetworkPolicy) and (coarse := _coarser(model, policy, steps)):
        mean = Particles.nominal(coarse, coarse.memory.at_rest(start[None]), _count(coarse, steps))
        states, pre_tanh = _interpolated(Batch(mean, Engine()).run(policy)[0], model, coarse, steps)
        return Episode(states[0, :, : len(start)].numpy(), policy.squash(pre_tanh[0]).numpy())
    step, fit, n = MeanStep(model.transition()), model.fitted, model.spec.n_states
    decoding = decoding or Decoding.identity(model.spec)
    state, seen, actions = model.memory.at_rest(decoding.decode(start)), [start], []
    policy.reset()
    for t in range(1, steps + 1):
        actions.append(policy(seen[-1]))
        if t % decoding.repeat == 0:
            state = step(state[None], actions[-1][None])[0]
        sound = (abs(state - fit.origin) < FAR * fit.scale)[:n].all()
        seen.append(decoding.encode(state[:n]) if sound else seen[-1])
        if policy.status.halt or not sound:
            return Episode(seen, actions, terminated=True)
    return Episode(seen, actions)


@torch.no_grad()
def rehearse(
    model: ForwardModel,
    policy: NetworkPolicy,
    starts: Array,
    steps: int,
    rng: np.random.Generator,
    engine: Engine,
) -> Rollout:
    """A particle from rest at each of `starts` (p, n), on which the policy's own estimator runs."""
    if coarse := _coarser(model, policy, steps):
        particles = Particles.draw(
            coarse, coarse.memory.at_rest(starts), _count(coarse, steps), rng
        )
        return _interpolated(Batch(particles, engine).run(policy)[0], model, coarse, steps)
    particles, n = Particles.draw(model, model.memory.at_rest(starts), steps, rng), starts.shape[1]
    if not (policy.estimator or model.estimator) and policy.memory == model.memory:
        return Batch(particles, engine).run(policy)[0]
    step, tracker = (
        MeanStep(particles.transition, len(starts)),
        tracker_of(policy.memory, policy.estimator),
    )
    states, pre_tanh = [particles.start], []
    for t in range(steps):
        readings = states[-1][:, :n] + particles.sensor[:, t, :n]
        pre_tanh.append(
            policy.pre_tanh(torch.from_numpy(tracker.observe(readings, policy.memory.derived)))
        )
        tracker.applied(actions := policy.squash(pre_tanh[-1]).numpy())
        after = step(states[-1], actions) + particles.process[:, t]
        states.append(np.fmax(np.fmin(after, particles.bounds[1]), particles.bounds[0]))
    return Rollout(torch.from_numpy(np.stack(states, 1)), torch.stack(pre_tanh, 1))


def _coarser(model: ForwardModel, policy: NetworkPolicy, steps: int) -> ForwardModel | None:
    """`model` at the search's step, if the episode is long and `policy` can run on that."""
    if steps <= LONG or (coarse := model.for_control(coarse=FINE)).fitted.stride == 1:
        return None
    return (
        coarse if policy.memory in (coarse.memory, replace(coarse.memory, motors=False)) else None
    )


def _count(coarse: ForwardModel, steps: int) -> int:
    return -(-steps // coarse.fitted.stride)


def _interpolated(paths: Rollout, model: ForwardModel, coarse: ForwardModel, steps: int) -> Rollout:
    """`paths` of the `coarse` model, which has no delay, in the `steps` of `model`."""
    stride, knots = coarse.fitted.stride, np.arange(paths.states.shape[1])
    times = (np.arange(steps + 1) - model.fitted.delay).clip(min=0) / stride
    states = make_interp_spline(knots, paths.states, 1, axis=1, check_finite=False)(times)
    pre_tanh = paths.pre_tanh.repeat_interleave(stride, 1)[:, :steps]
    return Rollout(torch.from_numpy(coarse.memory.space.normalised(states)), pre_tanh)
