"""Control allocation: the motors' outputs with which the target's body accelerates as the source's.

    minimise  |(f(x, a) − fₛ(x, aₛ)) W|² + |(a − conversion(aₛ)) / reach|²

over the outputs a that the motors can reach in a step. f and fₛ are the two bodies' accelerations.

References: Johansen and Fossen, "Control allocation: a survey", Automatica 2013. Coleman and Li,
"An interior trust region approach for nonlinear minimization subject to bounds", SIOPT 1996.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.adjustment.motors import MOST_LEAD, poles
from controllers.adjustment.reference import ReferenceModel, accelerations
from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.system.actuators import Actuators
from mbrl.system.episode import Episode
from mbrl.system.rotations import Values, like, module_of

TOLERANCE = 0.03  # of the usual acceleration: such a miss weighs as much as an action's whole reach
SHORTFALL = 0.1  # and so does this share of the wanted acceleration, along it
LEAST_SPIN = 0.4  # the least size of an axis's ω̇, as a share of the usual one
TRAVEL = 0.35  # the weight of v̇ beside ω̇'s: a body that loses its attitude loses its way too
PLAIN_STEPS, RELAXED_STEPS = 3, 2  # of Gauss-Newton
LENGTHS = np.array([1, 0.5, 0.2, 0.05])  # of its line search
DAMPING, TINY = 0.05, 1e-9
SECANT = 0.1  # of the reach. A thrust that grows as a square has no tangent at rest.


@dataclass
class Allocation(Saveable, kind="Allocation"):
    """Makes the `target` follow the `reference`.

    Attributes:
        weights: (k,) one over each acceleration's usual size.
    """

    target: Mechanism
    actuators: Actuators
    reference: ReferenceModel
    weights: Array

    @classmethod
    def of(cls, model: Dynamics, reference: ReferenceModel, trials: Sequence[Episode]) -> Self:
        """For the target's `model`, whose `trials` show the usual accelerations."""
        assert model.mechanism is not None
        target = model.mechanism.mean.compact()
        squares = np.square(accelerations(target, *motion_in(trials, model, target))).mean(0)
        # Each axis of spin has its own size, or a brisk roll would take all from pitch and yaw.
        squares[:3] = squares[:3].clip(min=LEAST_SPIN**2 * squares[:3].mean())
        squares[3:6] = squares[3:6].mean() / TRAVEL**2
        weights = np.where(squares > 0, squares, np.inf) ** -0.5
        return cls(target, model.spec.actuators, reference, weights)

    def __call__(self, states: Values, source_outputs: Values, converted: Values) -> Values:
        """The commands (..., m) in extended states, for the source's outputs after the step.

        `converted` (..., m) stands for those on the target. Without motors in the states, the
        target's are taken to have no lag.
        """
        n = self.target.form.n_states
        limits = like(states, self.actuators.low), like(states, self.actuators.high)
        if states.shape[-1] <= n:
            x = states @ like(states, np.eye(states.shape[-1], n))
            return self.solve(x, source_outputs, converted, *limits)
        x, left = states[..., :n], like(states, poles(self.target).clip(max=MOST_LEAD))
        free_response = left * states[..., n:]
        low, high = (free_response + (1 - left) * limit for limit in limits)
        outputs = self.solve(x, source_outputs, converted, low, high, present=states[..., n:])
        return (outputs - free_response) / (1 - left)

    def solve(
        self,
        states: Values,
        source_outputs: Values,
        converted: Values,
        low: Values,
        high: Values,
        repeats: int = 1,
        present: Values | None = None,
    ) -> Values:
        """The outputs (..., m) between `low` and `high`, in the mechanisms' states (..., n).

        It starts from the `present` outputs, if those are nearer: so it goes on from step to step.
        Without them, it needs more `repeats` of its iterations.
        """
        xp, reach = module_of(states), like(states, self.actuators.reach)
        wanted = accelerations(self.reference.mechanism, states, source_outputs)[..., None, :]
        lengths = like(states, LENGTHS[:, None])
        sides = np.where(self.actuators.resting_action > self.actuators.middle, -SECANT, SECANT)
        nudges = like(states, np.eye(len(sides) + 1, len(sides), -1) * sides) * reach
        x, prior, low, high = (row[..., None, :] for row in (states, converted, low, high))

        def misses(outputs: Values, metric: Values) -> Values:
            return (accelerations(self.target, x + 0 * outputs[..., :1], outputs) - wanted) @ metric

        def best(tried: Values, metric: Values) -> Values:
            tried = xp.minimum(xp.maximum(tried, low), high)
            errors = xp.concatenate([misses(tried, metric), (tried - prior) / reach], -1)
            return _least(tried, (errors**2).sum(-1))

        outputs, other = prior, prior if present is None else present[..., None, :]
        # The relaxed problem is a curved valley, so the plain one leads the way to it.
        for relax, steps in (0, PLAIN_STEPS), (1, RELAXED_STEPS):
            metric = self.metric(relax * wanted)
            outputs = best(xp.concatenate([outputs, other], -2), metric)
            for _ in range(steps * repeats):
                near = misses(outputs + nudges, metric)
                slopes = (near[..., 1:, :] - near[..., :1, :]) / like(states, sides[:, None])
                gradient = near[..., :1, :] @ slopes.swapaxes(-1, -2) + (outputs - prior) / reach
                step = _step(slopes, gradient, (outputs - low) / reach, (high - outputs) / reach)
                outputs = best(outputs + lengths * reach * step, metric)
        return outputs[..., 0, :]

    def metric(self, wanted: Values) -> Values:
        """W (..., k, k), for accelerations (..., 1, k). It weighs less along a large one.

        So a target that can't keep up makes the same move more gently, and doesn't veer off.
        """
        weights = like(wanted, self.weights / TOLERANCE)
        along = SHORTFALL * wanted * weights
        size = (1 + (along**2).sum(-1)[..., None]) ** 0.5
        relaxed = along.swapaxes(-1, -2) * along / (size * (1 + size))
        return weights[:, None] * (like(wanted, np.eye(len(weights))) - relaxed)


def _step(slopes: Values, gradient: Values, below: Values, above: Values) -> Values:
    """A Gauss-Newton step (..., 1, m), for `slopes` (..., m, k) and this much room to the limits.

    An action is damped as it nears the limit that its gradient points at. If its step overshoots
    even so, it is damped more, and the others make up for it.
    """
    xp, unit = module_of(slopes), like(slopes, np.eye(slopes.shape[-1]))

    def damped(freedom: Values) -> Values:  # by Woodbury's identity
        across = freedom * slopes.swapaxes(-1, -2)
        spread = xp.linalg.solve(unit + across @ slopes, across @ gradient.swapaxes(-1, -2))
        return spread.swapaxes(-1, -2) @ across - freedom * gradient

    room = xp.where(gradient > 0, below, above)
    first = damped(freedom := room / (room + DAMPING * abs(gradient) + TINY))
    room = xp.where(first < 0, below, above)
    return damped(freedom * (room / (abs(first) + TINY)).clip(max=1))


def _least(rows: Values, losses: Values) -> Values:
    """That one (..., 1, m) of `rows` (..., r, m), by `losses` (..., r) and without a branch."""
    xp, best, least = module_of(rows), rows[..., :1, :], losses[..., :1, None]
    for i in range(1, losses.shape[-1]):
        loss = losses[..., i : i + 1, None]
        best, least = xp.where(loss < least, rows[..., i : i + 1, :], best), xp.minimum(loss, least)
    return best


def motion_in(episodes: Sequence[Episode], model: Dynamics, body: Mechanism) -> tuple[Array, Array]:
    """The `model`'s states (T, n) along `episodes`, and the outputs (T, m) of `body`'s motors."""
    spec, states, outputs, left = model.spec, [], [], poles(body)
    assert spec.places is not None
    for episode in episodes:
        path, output = episode.observations, episode.actions[0]
        hidden = np.gradient(path[:, spec.places.position[: model.memory.hidden]], spec.dt, axis=0)
        states.append(np.c_[path, hidden][:-1])
        for action in episode.actions:
            outputs.append(output := action + left * (output - action))
    return np.vstack(states), np.array(outputs)
