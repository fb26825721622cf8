"""Policies on a model as they would run on the plant: every control step, from readings."""

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.estimator import tracker_of
from mbrl.policies.base import Policy
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import Batch, Engine
from mbrl.rollout.particles import Particles, Rollout
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode

FAR = 1e3  # of a state's scale: a path that gets here has diverged


def simulate_policy(
    model: ForwardModel, policy: Policy, start: Array, steps: int, decoding: Decoding | None = None
) -> Episode:
    """From rest at `start`. It is `terminated` where the policy halts or the path diverges.

    With a `decoding`, the start, the observations and the steps are raw ones.
    """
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
