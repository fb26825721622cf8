"""Multi-step predictions with bands, for given actions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike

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
    if propagation == "moments":
        simulate = MomentSimulator(model, rng)
        path = simulate(
            Gaussian(torch.tensor(first), simulate.sensor), simulate.open_loop(plan), steps
        )
        return Bands(*simulate.bands(*path)[0][:, 1:])

    particles = Particles.draw(model, np.tile(first, (PARTICLES, 1)), steps, rng)
    starts, noise = particles.start + particles.sensor[:, -1], particles.process.swapaxes(0, 1)
    states = open_loop(particles.transition, starts, plan, noise)[..., : model.spec.n_states]
    return Bands(*np.quantile(states, BAND, axis=1))
