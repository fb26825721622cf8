import copy
import dataclasses

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels

import mbrl
from controllers import MPC, load
from tests.adjustment.carts import Cart
from tests.support import tensor

SPEC = mbrl.SystemSpec(["x", "v"], {"u": (-2, 2)}, 0.1, velocities={"x": "v"})


def data(reach, seed=0):
    """Inputs (x, v, u), and a force with drag and a gain that depends on the place."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-reach, reach, (80, 3))
    x, v, u = inputs.T
    force = (1 + 0.5 * x) * u - 0.3 * v**2
    return tensor(inputs), tensor(force + 0.01 * rng.normal(size=80))[:, None]


def mechanical(**settings):
    kernel = mbrl.MechanicalKernel(SPEC, lead=0.0, **settings)
    return mbrl.GaussianProcess(kernel=kernel, zero_mean="spread" in settings)


def test_it_extrapolates_as_a_machine_does():
    gp, (x, y) = mechanical().fit(*data(1)), data(3, seed=1)
    assert (gp.predict(x) - y).abs().max() < 0.03 * y.abs().max()
    assert gp.noise.sqrt().item() == pytest.approx(0.01, rel=0.3)


def test_the_mechanical_posterior_is_the_textbook_one():
    (x, y), (new, _) = data(1), data(1.5, seed=1)
    y = y + (3 * x[:, :1]).sin()  # so that the radial basis functions are used too
    y = (y - y.mean()) / y.std(correction=0)
    gp = mechanical()
    (prior,) = gp.tune(x, y)
    prior = dataclasses.replace(prior, white=1e-3, sensor=2e-3)
    gp.condition([prior], x, y)
    tuned = prior.covariance
    (z, factors, products), (a,), (b,) = (
        tuned.basis(torch.cat([x, new])),
        tuned.constant,
        tuned.varying,
    )
    gaps = ((z[:, None] - z)[:, :, None] * tuned.basis.inverse_lengthscale).square().sum(-1)
    kernel = torch.einsum("ak,k,bk->ab", products, a, products)
    kernel += torch.einsum("abc,cj,aj,bj->ab", (-gaps / 2).exp(), b, factors, factors)
    steps = np.diff(np.eye(81), axis=0)  # a sensor's error enters two rows, with opposite signs
    noise = prior.white * torch.eye(80) + prior.sensor * tensor(steps @ steps.T)
    weights = torch.linalg.solve(kernel[:80, :80] + noise, kernel[:80, 80:]).T
    variance = (kernel[80:, 80:] - weights @ kernel[:80, 80:]).diagonal()
    assert b.any()
    assert ((gp.predict(new) - weights @ y)[:, 0].abs() < 0.02 * variance.sqrt()).all()
    np.testing.assert_allclose(gp.variance(new)[:, 0], variance, rtol=0.01)


def test_an_unsure_label_counts_for_little():
    x, y = data(1)
    wrong = (torch.arange(80) % 4 == 0)[:, None]
    gp = mechanical(spread=0 * x[0]).fit(x, y + 2 * wrong, 100.0 * wrong)
    assert (gp.predict(x) - y).abs().max() < 0.1


def test_a_label_may_be_surer_than_the_sensor():
    gp, (x, y) = mechanical(), data(1)
    priors = [dataclasses.replace(prior, white=1e-6, sensor=1e-3) for prior in gp.tune(x, y)]
    gp.condition(priors, x, y, -1e-3 * y.var() + 0 * y)
    assert (gp.predict(x) - y).abs().max() < 0.1


def test_an_input_that_barely_moves_gets_no_huge_slope():
    phase = torch.linspace(0, 6, 80, dtype=torch.float64)
    x = torch.stack([phase.sin(), phase.cos(), 0.02 * phase.sin()], 1)
    y = 1 + 0.2 * x[:, :1]
    gp = mechanical(spread=tensor([0, 0, 1])).fit(x, y, 0.01 + 0 * y)
    assert (gp.predict(x + tensor([0, 0, 1])) - y).abs().max() < 0.5  # that input alone gives 10


def matern():
    return kernels.ScaleKernel(kernels.MaternKernel(ard_num_dims=3))


OWN = {
    "matern": matern,
    "sum": lambda: kernels.RQKernel(active_dims=[0, 1]) + kernels.PolynomialKernel(1),
}
ALL = {"matern": matern, "mechanical": lambda: mbrl.MechanicalKernel(SPEC)}


class Exact(gpytorch.models.ExactGP):
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(0 * x[:, 0], self.kernel(x))


@pytest.mark.parametrize("make", OWN.values(), ids=OWN)
def test_a_gpytorch_kernel_gives_gpytorch_s_exact_gp(make):
    (x, y), (new, _) = data(1), data(1.5, seed=1)
    y = y + 0.05 * (40 * x[:, :1]).sin()
    x, y = ((part - part.mean(0)) / part.std(0, correction=0) for part in (x, y))
    own = make()
    before = copy.deepcopy(own.state_dict())
    gp = mbrl.GaussianProcess(kernel=own).fit(x, y)
    torch.testing.assert_close(own.state_dict(), before)

    exact = Exact(x, y[:, 0], gpytorch.likelihoods.GaussianLikelihood()).double()
    exact.kernel, exact.likelihood.noise = make().double(), gp.noise
    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(exact.likelihood, exact)
    untuned, (values,) = evidence(exact(x), y[:, 0]), gp.fitted.posterior.covariance.parameters
    for parameter, value in zip(exact.kernel.parameters(), values, strict=True):
        parameter.data = value
    best = evidence(exact(x), y[:, 0])
    slopes = torch.autograd.grad(best, list(exact.kernel.parameters()))
    assert best > untuned and max(slope.abs().max() for slope in slopes) < 0.01
    with torch.no_grad():
        expected = exact.eval()(new)
        assert ((gp.predict(new)[:, 0] - expected.mean).abs() < 0.02 * expected.stddev).all()
        np.testing.assert_allclose(gp.variance(new)[:, 0], expected.variance, rtol=0.01)


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_draws_have_the_posterior_s_moments(make):
    gp, point = mbrl.GaussianProcess(20, kernel=make()).fit(*data(1)), tensor([1.5, -2, 0.3])
    values, variance = (
        gp.draw(4000, np.random.default_rng(0))(point.expand(4000, 3)),
        gp.variance(point),
    )
    assert abs(values.mean() - gp.predict(point)) < 4 * (variance / 4000).sqrt()
    assert values.var() == pytest.approx(variance.item(), rel=0.1)  # over 4 standard errors


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_one_more_row_is_a_scalar_bayes_update(make):
    gp, point = mbrl.GaussianProcess(kernel=make()).fit(*data(1)), tensor([1.5, -2, 0.3])
    gain, updated = (
        gp.variance(point) / (gp.variance(point) + gp.noise),
        gp.updated(point, gp.predict(point) + 1),
    )
    assert updated.predict(point) - gp.predict(point) == pytest.approx(gain.item(), rel=0.05)


def pushed(delay=0):
    cart, rng = Cart(), np.random.default_rng(0)
    episodes = [mbrl.run_episode(cart, lambda _: rng.uniform(-3, 3, 1), seed=i) for i in range(2)]
    sent = (np.roll(episode.actions, -delay, 0) for episode in episodes)
    return cart, [
        mbrl.Episode(e.observations[:-2], u[:-2]) for e, u in zip(episodes, sent, strict=True)
    ]


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_a_delay_is_found_and_the_file_holds_it_all(make, tmp_path):
    cart, episodes = pushed(delay=2)
    model = mbrl.Dynamics(cart.system_spec, mbrl.GaussianProcess(kernel=make())).fit(episodes)
    assert model.delay == 2
    model.save(tmp_path / "model.mbrl")
    if make is matern:
        with pytest.raises(mbrl.InputError, match="kernel="):
            load(tmp_path / "model.mbrl")
    again = load(tmp_path / "model.mbrl", kernel=make())
    for part in "mean", "variance":
        np.testing.assert_array_equal(
            *(getattr(m.predict_episode(episodes[0]), part) for m in (model, again))
        )


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_mpc_plans_through_it(make):
    cart, episodes = pushed()
    model = mbrl.Dynamics(cart.system_spec, mbrl.GaussianProcess(kernel=make())).fit(episodes)
    path = mbrl.run_episode(cart, MPC(model, cart.cost, horizon=8), seed=0, steps=20).observations
    assert path[-1, 0] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("matern", "must be"),
        (kernels.RBFKernel, "must be"),
        (kernels.RBFKernel(active_dims=[7]), "these 3 inputs"),
        (kernels.RBFKernel(batch_shape=torch.Size([2])), "no batch"),
        (mbrl.MechanicalKernel(mbrl.SystemSpec(list("abcd"), {"u": (-1, 1)}, 0.1)), "same spec"),
    ],
)
def test_a_kernel_that_can_t_serve_is_refused(kernel, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        mbrl.GaussianProcess(kernel=kernel).fit(*data(1))


@pytest.mark.parametrize("make", ALL.values(), ids=ALL)
def test_particles_have_gradients(make):
    gp, (x, _) = mbrl.GaussianProcess(kernel=make()).fit(*data(1)), data(1.5, seed=1)
    functions = gp.draw(4, np.random.default_rng(0))
    assert torch.autograd.gradcheck(functions, x[:4].requires_grad_(), eps=1e-4, atol=1e-3)
