"""A Gaussian state carried through a policy and a GP model, step by step."""

from collections.abc import Callable

import numpy as np
import scipy
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError
from mbrl.models.base import ForwardModel
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.policies.classic import ClassicNetwork
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import BAND
from mbrl.rollout.moments import gaussian
from mbrl.rollout.moments.gaussian import Gaussian, Moments
from mbrl.rollout.moments.rbf import RBFFunction
from mbrl.rollout.particles import Particles
from mbrl.system.costs import Cost, QuadraticCost, SaturatingCost

Controller = Callable[[int, Gaussian], Gaussian]
"""From the step's number and the extended state, to that state joined with the action."""


def gp_of(model: ForwardModel) -> GaussianProcess:
    """The model's GP. It must be all of the model, since nothing else has exact moments."""
    gp, physics = (getattr(model, name, None) for name in ("regressor", "physics"))
    if not isinstance(gp, GaussianProcess) or gp.kernel is not None or physics is not None:
        raise InputError(
            "Moment matching needs a GaussianProcess, without `physics` or a `kernel`. "
            'Use propagation="particles" for this model.'
        )
    return gp


class MomentSimulator:
    """Its paths are Gaussians (T, d) over each step's state, action, and sines and cosines."""

    def __init__(self, model: ForwardModel, rng: np.random.Generator) -> None:
        fit = gp_of(model).fitted
        self.model, self.function, self.signs = model, RBFFunction.of_gp(fit), fit.inputs.signs
        transition, self.size = model.transition(), model.memory.size
        self.angles = list(transition.space.angles)
        self.to_inputs = _embedding(transition.space.size, self.angles)
        unused = torch.zeros(self.size, 2 * len(self.angles), dtype=torch.float64)
        self.to_next = torch.cat([transition.carry, unused, transition.effect], 1)
        noise = Particles.draw(model, np.zeros((16, self.size)), 256, rng)
        self.sensor, self.process = (
            torch.tensor(part).flatten(0, 1).T.cov().reshape(self.size, self.size)
            for part in (noise.sensor, noise.process)
        )

    def __call__(
        self, state: Gaussian, controller: Controller, steps: int
    ) -> tuple[Gaussian, Gaussian]:
        """The path, and the state after its last step."""
        path = []
        for t in range(steps):
            both = controller(t, state)
            both = both.joined(gaussian.trigonometric(both, self.angles), _identity(len(both.mean)))
            path.append(both)
            inputs, to_inputs = both.mapped(self.to_inputs), self.to_inputs
            if len(self.signs):
                *moments, jacobian = gaussian.signed(inputs, self.signs)
                inputs, to_inputs = Gaussian(*moments), jacobian @ to_inputs
            change = self.function.moments(inputs)
            mean, covariance = both.joined(change, to_inputs).mapped(self.to_next)
            state = Gaussian(mean, (covariance + covariance.T) / 2 + self.process)
        return Gaussian(*map(torch.stack, zip(*path, strict=True))), state

    def open_loop(self, actions: Array) -> Controller:
        """Sends `actions` (T, m)."""

        def control(t: int, state: Gaussian) -> Gaussian:
            action = torch.tensor(actions[t])
            return Gaussian(
                torch.cat([state.mean, action]),
                torch.block_diag(state.covariance, torch.diag(0 * action)),
            )

        return control

    def closed_loop(self, policy: NetworkPolicy) -> Controller:
        """Runs a policy with a `ClassicNetwork` and the model's memory, on noisy readings."""
        network, identity = policy.network, _identity(self.size)
        assert isinstance(network, ClassicNetwork)
        origin, gain, middle, reach = map(
            torch.tensor,
            (policy.origin, 1 / policy.scale, policy.actuators.middle, policy.actuators.reach),
        )
        function = RBFFunction(*network.rbf_parts())
        noise = self.sensor * gain.outer(gain)
        to_features = _embedding(self.size, self.angles)

        def control(_: int, state: Gaussian) -> Gaussian:
            mean, covariance = state.mapped(gain.diag(), -origin * gain)
            seen = Gaussian(mean, covariance + noise)
            circle = gaussian.trigonometric(seen, self.angles)
            pre_tanh = function.moments(seen.joined(circle, identity).mapped(to_features))
            action = gaussian.squashed(Gaussian(pre_tanh.mean, pre_tanh.covariance), reach)
            # All that follows the reading is jointly Gaussian with the state through that reading.
            through = (
                action.jacobian
                @ pre_tanh.jacobian
                @ to_features
                @ torch.cat([identity, circle.jacobian])
            )
            return state.joined(
                Moments(middle + action.mean, action.covariance, through), gain.diag()
            )

        return control

    def costs(self, path: Gaussian, cost: Cost) -> tuple[Tensor, Tensor]:
        """Each step's mean and variance (T,): exact for a built-in cost, and else by cubature."""
        if not isinstance(cost, SaturatingCost | QuadraticCost):
            values = cost(*self.cubature(path))
            return values.mean(0), values.var(0, correction=0)
        n, width = self.model.spec.n_states, path.mean.shape[1] - 2 * len(self.angles)
        columns = [*range(n), *range(self.size, width)]
        target, weight = np.zeros((2, path.mean.shape[1]))
        target[columns], weight[columns] = cost.target, cost.weight
        # The chord is the distance between points on the circle.
        target[width:] = np.ravel([(np.sin(a), np.cos(a)) for a in target[self.angles]])
        weight[width:], weight[self.angles] = weight[self.angles].repeat(2), 0
        error = Gaussian(path.mean - torch.tensor(target), path.covariance)
        moments = (
            gaussian.saturating_cost
            if isinstance(cost, SaturatingCost)
            else gaussian.quadratic_cost
        )
        return moments(error, torch.tensor(weight).diag())

    def bands(self, path: Gaussian, last: Gaussian) -> tuple[Array, Array]:
        """The quantiles `BAND` of the states (3, T + 1, n) and of the actions (3, T, m)."""
        spec = self.model.spec

        def quantiles(x: Gaussian) -> Array:
            sd = x.covariance.diagonal(0, -2, -1).clamp(min=0).sqrt().numpy()
            return x.mean.numpy() + scipy.special.ndtri(BAND)[:, None, None] * sd

        steps, n = quantiles(path), spec.n_states
        states = np.concatenate([steps[..., :n], quantiles(last)[..., :n]], axis=1)
        return states, spec.actuators.clip(steps[..., self.size : self.size + spec.n_actions])

    def cubature(self, path: Gaussian) -> tuple[Tensor, Tensor]:
        """2d states (2d, T, n) and actions (2d, T, m) with each step's mean and covariance."""
        spec = self.model.spec
        columns = [*range(spec.n_states), *range(self.size, self.size + spec.n_actions)]
        covariance = path.covariance[:, columns][:, :, columns]
        floor = (
            1e-9 * np.append(self.model.fitted.scale[: spec.n_states], spec.actuators.reach) ** 2
        )
        root = torch.linalg.cholesky_ex(
            len(columns) * covariance + torch.tensor(floor).diag()
        ).L.permute(2, 0, 1)
        points = path.mean[:, columns] + torch.cat([root, -root])
        return points[..., : spec.n_states], points[..., spec.n_states :]


def _identity(size: int) -> Tensor:
    return torch.eye(size, dtype=torch.float64)


def _embedding(width: int, angles: list[int]) -> Tensor:
    """The matrix from (x, sin, cos, sin, cos, ...) to the features of x."""
    rows = np.append(np.arange(width), width + 1 + 2 * np.arange(len(angles)))
    rows[angles] = width + 2 * np.arange(len(angles))
    return _identity(width + 2 * len(angles))[rows]
