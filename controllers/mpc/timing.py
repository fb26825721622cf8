"""How far a plan looks ahead, and in what steps, from the plant's own time scales."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.mpc.predictor import Predictor
from controllers.mpc.settings import Settings
from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH

STAGES, MOST = 20, 32  # in a default plan: a shorter one is lengthened, a longer one made coarser
FEWEST = 8  # of a model's own coarse steps: a given horizon that holds fewer takes finer ones
RISES = 3.0  # rise times in the default horizon of a plant that doesn't swing
SOLVE_PERIOD = 0.05  # [s] the longest wait between two solves, each of which takes milliseconds
DOUBLINGS = 14  # a step response is followed for 2¹⁴ control steps


@dataclass(frozen=True)
class Timing:
    """All in control steps.

    Attributes:
        horizon: of a plan.
        stride: of each of its stages, in which the planned action is held.
        interval: from one solve to the next.
        natural: the horizon that the plant's time scales call for.
    """

    horizon: int
    stride: int
    interval: int
    natural: int

    @property
    def stages(self) -> int:
        return math.ceil(self.horizon / self.stride)

    @classmethod
    def choose(cls, fine: Predictor, coarse: int, settings: Settings, far: bool) -> Self:
        """For a model's `fine` step, given the stride of its own `coarse` one.

        Holding an action for longer than the wait for the next solve weakens the feedback. So a
        model without a coarse step does that only if its plans must see `far`.
        """
        longest_wait = max(round(SOLVE_PERIOD / fine.spec.dt), 1)
        natural = max(round(_look_ahead(fine)), STAGES * coarse)
        if fine.is_arm and fine.spec.n_actions == len(fine.spec.velocities):
            natural = WIDTH * coarse  # it needs no swing, and so many stages are linearised at once
        if coarse > 1:
            natural = min(natural, MOST * coarse)
        usual = natural if far or coarse > 1 else min(natural, MOST * longest_wait)
        horizon, stride = settings.horizon or usual, settings.stride
        if stride is None:
            own = coarse > 1 and horizon >= FEWEST * coarse
            stride = coarse if own else math.ceil(min(horizon, usual) / MOST)
        stride = min(stride, horizon)
        if settings.horizon is None:
            horizon = min(horizon // stride, 10 * STAGES) * stride
        return cls(horizon, stride, min(longest_wait, stride), natural)


@np.errstate(all="ignore")
def _look_ahead(fine: Predictor) -> float:
    """[steps]: a period of the fastest swing if that matters, or else a few rise times."""
    spec, n = fine.spec, fine.spec.n_states
    spread = spec.space.select(np.pi, fine.scale[:n])
    # Slowly, lest the speed itself count, but not at rest, where dry friction hides a swing.
    spread[spec.index(spec.velocities.values())] *= 0.3
    # Many lie near the middle of the data, since a regressor shows no swing away from them.
    nearness = np.linspace(0, 1, 48)[:, None] ** 2
    states = fine.origin[:n] + nearness * spread * np.random.default_rng(0).uniform(-1, 1, (48, n))
    actions = np.tile(spec.actuators.middle, (len(states), 1))
    jacobians = np.nan_to_num(fine.step(fine.fit.memory.at_rest(states, actions), actions)[1])
    poles = np.log(np.linalg.eigvals(jacobians[..., : fine.size]) + 0j)
    lasting = poles.real > -abs(poles.imag) / 3  # a well damped mode needs no planning
    rate = float(np.quantile(np.where(lasting, abs(poles), 0).max(1), 0.9))
    rise = _rise_time(fine, np.median(jacobians, 0))
    # A swing much slower than the rise is a regressor's error. A pole's data may be narrow, though.
    return math.tau / rate if rate * rise > (0.1 if spec.angles else 0.5) else RISES * rise


def _rise_time(fine: Predictor, jacobian: Array) -> float:
    """[steps] until a full action has moved a state by its spread, or most of the way it can."""
    spec, size = fine.spec, fine.size
    power, response = jacobian[:, :size], jacobian[:, size:] * spec.actuators.reach
    moved = [np.zeros(size)]
    for _ in range(DOUBLINGS + 1):
        moved.append(np.fmax(moved[-1], abs(response).max(1) / fine.scale[:size]))
        power, response = power @ power, response + power @ response
    steps, rates = [0, *2 ** np.arange(DOUBLINGS + 1)], spec.velocities.values()
    times = [
        np.interp(min(1, 0.63 * curve[-1]), curve, steps)
        for name, curve in zip(spec.states, np.transpose(moved), strict=False)
        if name not in rates and curve[-1] > 0.5
    ]
    return float(min(times, default=0))
