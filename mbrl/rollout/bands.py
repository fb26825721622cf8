"""Multi-step predictions with bands, for given actions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import ndtri

from mbrl.core.errors import Array, as_array, as_count, check_names
from mbrl.models.dynamics import Dynamics
from mbrl.models.open_loop import open_loop
from mbrl.rollout.forecast import BAND
from mbrl.rollout.moments.gaussian import Gaussian
from mbrl.rollout.moments.path import MomentSimulator
from mbrl.rollout.particles import Particles
from mbrl.system.episode import Episode

PARTICLES = 1000


@dataclass(frozen=True)
class Bands:
    """The 5%, 50% and 95% quantiles (H, n) of the true state after each action."""

    low: Array
    median: Array
    high: Array


@torch.no_grad()
def predict_bands(
    model: Dynamics,
    start: ArrayLike | Episode,
    actions: ArrayLike,
    propagation: Literal["particles", "moments"] = "particles",
    seed: int = 0,
) -> Bands:
    """As `model.simulate`, with the uncertainty of the model and of the measured start.

    Particles keep one plausible plant each. Moment matching forgets between steps which one it
    is, so its bands tend to be narrower.
    """
    check_names("propagation", [propagation], ["particles", "moments"])
    plan = as_array("actions", actions, ("steps", model.spec.n_actions))
    rng = np.random.default_rng(seed)
    steps, first = as_count("The number of actions", len(plan)), model.extended_start(start, plan)
    if propagation == "moments" and model.mechanism is not None:
        return _by_sampled_moments(model, first, plan, rng)
    if propagation == "moments":
        simulate = MomentSimulator(model, rng)
        path = simulate(
            Gaussian(torch.tensor(first), simulate.sensor), simulate.open_loop(plan), steps
        )
        return Bands(*simulate.bands(*path)[0][:, 1:])

    particles = Particles.draw(model, np.tile(first, (PARTICLES, 1)), steps, rng)
    starts, noise = particles.start + particles.sensor[:, -1], particles.process.swapaxes(0, 1)
    states = open_loop(particles.transition, starts, plan, noise)[..., : model.spec.n_states]
    ordered = np.sort(states.swapaxes(1, 2).copy(), axis=-1)  # many times faster than `quantile`
    below, share = np.divmod(np.multiply(BAND, PARTICLES - 1), 1)
    low, high = (ordered[..., below.astype(int) + k] for k in (0, 1))
    return Bands(*np.moveaxis(low + share * (high - low), -1, 0))


def _by_sampled_moments(
    model: Dynamics, first: Array, plan: Array, rng: np.random.Generator
) -> Bands:
    """For a model without exact moments, each step's are those of samples."""
    fit, n = model.fitted, model.spec.n_states
    mean, covariance, bands = first, np.diag(np.pad(fit.sensor_sd**2, (0, len(first) - n))), []
    for action in plan:
        states = rng.multivariate_normal(
            mean, covariance, PARTICLES, method="eigh", check_valid="ignore"
        )
        particles = Particles.draw(model, states, 1, rng)
        (states,) = open_loop(
            particles.transition, states, action[None], particles.process.swapaxes(0, 1)
        )
        mean, covariance = states.mean(0), np.atleast_2d(np.cov(states.T))
        bands.append(mean[:n] + np.outer(ndtri(BAND), covariance.diagonal()[:n] ** 0.5))
    return Bands(*np.swapaxes(bands, 0, 1))
