import numpy as np
import pytest
import torch

import mbrl
from mbrl.models.regressors.evidence import Hyperparameters
from mbrl.models.regressors.gp import GaussianFit
from mbrl.models.regressors.posterior import Posterior
from mbrl.models.scaling import Scaling
from mbrl.rollout.moments import gaussian
from mbrl.rollout.moments.gaussian import Gaussian
from mbrl.rollout.moments.rbf import RBFFunction
from tests.support import PENDULUM, fitted, reference, tensor


def input_of(case):
    return Gaussian(tensor(case["input_mean"]), tensor(case["input_covariance"]))


def assert_matches(case, mean, covariance, across):
    names = "output_mean", "output_covariance", "input_output_covariance"
    for name, found in zip(names, (mean, covariance, across), strict=True):
        np.testing.assert_allclose(found, case[name], rtol=0, atol=1e-8, err_msg=name)


@reference("gp_moment_matching")
def test_gp_moments_match_the_reference(case):
    x, y, start = tensor(case["train_inputs"]), tensor(case["train_targets"]), input_of(case)
    settings = case["lengthscales"], case["signal_variance"], case["noise_variance"], y.T
    posteriors = [
        Posterior.condition(Hyperparameters(1 / tensor(ell), s, 0, noise), x, t, 0 * t, len(x), 0)
        for ell, s, noise, t in zip(*settings, strict=True)
    ]
    unscaled = (Scaling(0 * part[0], torch.ones_like(part[0])) for part in (x, y))
    found = RBFFunction.of_gp(GaussianFit(*unscaled, Posterior.stack(posteriors))).moments(start)
    assert_matches(case, found.mean, found.covariance, start.covariance @ found.jacobian.T)
    np.testing.assert_allclose(found.jacobian, case["mean_jacobian"], rtol=0, atol=1e-8)


@reference("trig_augmentation")
def test_sines_and_cosines_match_the_reference(case):
    x, scales = input_of(case), tensor(np.resize(case["scales"], len(case["indices"])).repeat(2))
    mean, covariance, jacobian = gaussian.trigonometric(x, case["indices"])
    across = x.covariance @ jacobian.T
    assert_matches(case, mean * scales, covariance * scales.outer(scales), across * scales)


@reference("sine_squashing")
def test_squashing_matches_the_reference(case):
    x = input_of(case)
    picks = tensor(np.eye(len(x.mean))[case["indices"]])
    limits = tensor(np.resize(case["limits"], len(picks)))
    mean, covariance, jacobian = gaussian.squashed(x.mapped(picks), limits)
    assert_matches(case, mean, covariance, x.covariance @ (jacobian @ picks).T)


@reference("saturating_cost")
def test_the_expected_cost_matches_the_reference(case):
    x = input_of(case)
    error = Gaussian(x.mean - tensor(case["target"]), x.covariance)
    found = gaussian.saturating_cost(error, tensor(case["weight"]))
    np.testing.assert_allclose(found, [case["cost_mean"], case["cost_variance"]], rtol=0, atol=1e-8)


def quadrature(mean, root, order=30):
    """Gauss-Hermite points and weights in two dimensions."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    grid = np.stack(np.meshgrid(nodes, nodes), -1).reshape(-1, 2)
    return mean + tensor(grid) @ root.T, tensor(np.outer(weights, weights).ravel() / (2 * np.pi))


def gp_alone(spec):
    return mbrl.Dynamics(spec, mbrl.GaussianProcess(), mbrl.Memory(spec))


@pytest.mark.parametrize("propagation", ["particles", "moments"])
def test_a_mechanisms_bands_hold_the_plant(propagation):
    model, (episode, _) = fitted(PENDULUM)
    bands = mbrl.predict_bands(model, episode.observations[0], episode.actions[:12], propagation)
    width = bands.high - bands.low
    assert (abs(bands.median - episode.observations[1:13]) < width + 0.03).all()
    assert (width > 0.005).all() and (width < 0.3).all()


def test_a_fitted_gps_moments_match_quadrature():
    """The reference has no linear kernel and no scaling. The covariance here is singular."""
    gp = fitted(PENDULUM, gp_alone)[0].regressor
    mean, root = tensor([0.3, 1, -0.5, 0.8]), tensor([[0.2, 0], [0.5, 0.4], [0, 0.6], [-0.1, 0.1]])
    points, weights = quadrature(mean, root)
    values = gp.predict(points)
    gaps = values - weights @ values
    found = RBFFunction.of_gp(gp.fitted).moments(Gaussian(mean, root @ root.T))
    np.testing.assert_allclose(found.mean, weights @ values, rtol=1e-6)
    expected = (weights * gaps.T) @ gaps + torch.diag(weights @ gp.variance(points))
    np.testing.assert_allclose(found.covariance, expected, rtol=1e-4, atol=1e-8)


def test_the_quadratic_costs_moments_match_quadrature():
    mean, root, weight = tensor([0.4, -0.7]), tensor([[0.5, 0], [0.2, 0.4]]), tensor([2, 0.5])
    points, weights = quadrature(mean, root)
    costs = points.square() @ weight
    expected = weights @ costs, weights @ (costs - weights @ costs).square()
    found = gaussian.quadratic_cost(Gaussian(mean, root @ root.T), weight.diag())
    np.testing.assert_allclose(found, expected)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    shapes = (3,), (3, 3), (2, 3), (2, 5, 3), (2, 3), (2, 5)
    parts = [tensor(0.5 * rng.standard_normal(shape)).requires_grad_() for shape in shapes]

    def moments(mean, root, inverse_lengthscale, centres, slopes, weights):
        function = RBFFunction(
            0 * mean, inverse_lengthscale, centres, tensor([0, 1]), slopes, weights
        )
        return function.moments(Gaussian(mean, root @ root.T))

    assert torch.autograd.gradcheck(moments, parts, fast_mode=True)


@pytest.mark.parametrize("propagation", ["particles", "moments"])
def test_bands_follow_the_plant_and_widen_off_the_data(propagation):
    model, (episode, _) = fitted(PENDULUM, gp_alone)
    bands = mbrl.predict_bands(model, episode.observations[0], episode.actions[:12], propagation)
    width = bands.high - bands.low
    assert (abs(bands.median - episode.observations[1:13]) < 1.5 * width + 0.03).all()
    assert (width > 0.005).all() and (width < 0.5).all()
    beyond = mbrl.predict_bands(model, [0, 20], episode.actions[:12], propagation)
    assert ((beyond.high - beyond.low)[-1] > 3 * width[-1]).all()
