"""Policies in closed loop on the target's model, with its noise and its uncertainty.

The source policy may be any code with a memory, so rollouts can't be batched.
"""

from collections.abc import Sequence

import numpy as np

from controllers.adjustment.conversion import Conversion
from controllers.adjustment.policy import AdjustedPolicy
from controllers.adjustment.tracking import tracking_costs
from mbrl.core.errors import Array
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.policies.tube import InTube
from mbrl.rollout.forecast import BAND
from mbrl.rollout.particles import Particles
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory

STARTS = 3  # of the source's episodes, on which policies are compared
CHANCE = 0.03  # mean tracking costs, which lie between 0 and 1, differ this much by chance
OCTAVES = np.arange(-2.0, 3.0)  # the factors that are tried first are 2 to these powers
HALVINGS = 2  # of the step round the best of them
OCTAVE_PENALTY = 0.05  # the share of the loss that each octave away from 1 must save
TUBE_ROLLOUTS = 10


def rollout(
    model: Dynamics,
    policy: Policy,
    start: Array,
    steps: int,
    rng: np.random.Generator,
    *,
    nominal: bool = False,
) -> Episode:
    """The true states from rest at `start`. It ends early where the policy halts or diverges.

    The plant is a draw from the model's posterior, or if `nominal` its mean.
    """
    particle = Particles.draw(model, model.memory.at_rest(start)[None], steps, rng)
    # Off its data a black box's draws are wild, and would fail any policy.
    step = MeanStep(model.transition() if nominal or not model.mechanism else particle.transition)
    (low, high), n, states, actions = particle.bounds, len(start), [particle.start], []
    policy.reset()
    for sensor, process in zip(particle.sensor[0], particle.process[0], strict=True):
        action = policy((states[-1][0] + sensor)[:n])
        after = step(states[-1], action[None]) + process
        actions.append(action)
        sound = ((low < after) & (after < high))[0, :n].all()
        states.append(after if sound else states[-1])
        if policy.status.halt or not sound:
            break
    policy.reset()
    return Episode(np.vstack(states)[:, :n], actions)


def tracking_loss(
    policy: Policy, model: Dynamics, paths: Sequence[Episode], *, nominal: bool = False
) -> float:
    """The mean tracking cost from the starts of `paths`. A step that is never reached costs 1.

    Every policy meets the same random numbers.
    """
    rng, losses = np.random.default_rng(0), []
    for path in paths:
        episode = rollout(model, policy, path.observations[0], len(path), rng, nominal=nominal)
        losses.append(1 - (1 - tracking_costs(model.spec, paths, episode)).sum() / len(path))
    return float(np.mean(losses))


def no_worse(adjusted: AdjustedPolicy, model: Dynamics) -> AdjustedPolicy:
    """`adjusted`, or the source's action times a constant if the model expects more of that.

    The constant is tried both with and without the compensation for the target's motors and delay.
    """
    paths = adjusted.source.episodes[:STARTS]
    # A wide posterior alone would favour a high gain, which rejects any error and tracks badly.
    if tracking_loss(adjusted, model, paths, nominal=True) <= CHANCE:
        return adjusted
    bare = Memory(model.spec, derived=model.memory.derived)
    baselines = [AdjustedPolicy(bare, adjusted.source, adjusted.conversion, None)]
    if adjusted.motors or adjusted.estimator or adjusted.predictor:
        baselines.insert(0, adjusted.replace(correction=None))
    best, least = adjusted, tracking_loss(adjusted, model, paths)
    for unscaled in baselines:
        if least > CHANCE:
            baseline = _best_scaled(unscaled, model, paths)
            if (loss := tracking_loss(baseline, model, paths)) < least - CHANCE:
                best, least = baseline, loss
    return best


def _best_scaled(
    policy: AdjustedPolicy, model: Dynamics, paths: Sequence[Episode]
) -> AdjustedPolicy:
    """A line search on the hardest of `paths`. The loss has many minima, so it begins on a grid.

    Where it is flat, the factor nearest to 1 is taken.
    """
    hardest = [max(paths, key=lambda path: tracking_loss(policy, model, [path]))]

    def scaled(octave: float) -> AdjustedPolicy:
        offset, gain = policy.conversion.offset, policy.conversion.gain
        return policy.replace(conversion=Conversion(offset, 2**octave * gain))

    losses: dict[float, float] = {}
    octaves = OCTAVES
    for step in 0.5 ** np.arange(1, HALVINGS + 2):
        losses |= {octave: tracking_loss(scaled(octave), model, hardest) for octave in octaves}
        best = min(losses, key=lambda k: (losses[k] + CHANCE) * (1 + OCTAVE_PENALTY * abs(k)))
        octaves = best + np.array([-step, step])
    return scaled(best)


def in_tube(
    policy: Policy, model: Dynamics, episodes: Sequence[Episode], rng: np.random.Generator
) -> Policy:
    """`policy` in the tube that the model forecasts from the starts of `episodes`.

    It is left as it is if a rollout ends early: then the model doesn't expect it to be safe.
    """
    steps, spec = max(map(len, episodes)), model.spec
    starts = np.resize([e.observations[0] for e in episodes], (TUBE_ROLLOUTS, spec.n_states))
    paths = []
    for start in spec.space.nearest(starts, starts[0]):
        paths.append(rollout(model, policy, start, steps, rng).observations)
        if len(paths[-1]) <= steps:
            return policy
    return InTube(policy, spec, np.quantile(paths, BAND, axis=0), model.fitted.sensor_sd)
