import numpy as np
import pytest
import scipy.optimize
import scipy.stats
import torch

import mbrl
from mbrl.models.regressors.evidence import Evidence
from tests.support import tensor


def sample(count, noise, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 2))
    y = np.sin(2 * x[:, :1]) * np.cos(x[:, 1:]) + 0.3 * x[:, 1:]
    return tensor(x), tensor(y + noise * rng.standard_normal(y.shape))


def kernel(prior, a, b):
    gaps = (a[:, None] - b) * prior.inverse_lengthscale.numpy()
    return prior.signal * np.exp(-np.square(gaps).sum(-1) / 2) + prior.slope * a @ b.T


@pytest.mark.parametrize("count", [60, 799, 801, 1200])
def test_the_posterior_matches_a_dense_solve(count):
    (x, y), queries = sample(count, 0.05), 1.5 * sample(40, 0, seed=1)[0]
    gp = mbrl.GaussianProcess()
    (prior,) = priors = gp.tune(x, y)
    gp.condition(priors, x, y)

    x, y = x.numpy(), y.numpy()[:, 0]
    z, q = ((part - x.mean(0)) / x.std(0) for part in (x, queries.numpy()))
    across = kernel(prior, z, q)
    solved = np.linalg.solve(kernel(prior, z, z) + prior.noise * np.eye(count), across)
    variance = y.var() * (kernel(prior, q, q).diagonal() - (across * solved).sum(0))
    mean = y.mean() + (y - y.mean()) @ solved
    assert (abs(gp.predict(queries).numpy()[:, 0] - mean) < 0.02 * np.sqrt(variance)).all()
    np.testing.assert_allclose(gp.variance(queries)[:, 0], variance, rtol=0.01)
    assert gp.noise.sqrt().item() == pytest.approx(0.05, rel=0.25)


@pytest.mark.parametrize("count", [50, 801])
def test_the_evidence_is_the_gaussian_density(count):
    x, y = sample(count, 0.05)
    evidence = Evidence(x, y[:, 0], torch.zeros(count))
    prior = evidence.hyperparameters()
    gram = kernel(prior, x.numpy(), x.numpy()) + prior.noise * np.eye(count)
    expected = -scipy.stats.multivariate_normal(cov=gram).logpdf(y[:, 0])
    assert evidence.loss() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("own_linear_inputs", [False, True])
def test_the_evidences_gradient_equals_finite_differences(own_linear_inputs):
    (x, y), rng = sample(30, 0.05), np.random.default_rng(0)
    extra = torch.tensor(rng.uniform(0, 0.1, 30))
    evidence = Evidence(x, y[:, 0], extra, x.square() if own_linear_inputs else None)
    evidence.kept[0], logs = 0, rng.normal(0, 0.5, len(evidence.logs))
    expected = scipy.optimize.approx_fprime(logs, lambda v: evidence.posterior_loss(v)[0], 1e-7)
    np.testing.assert_allclose(evidence.posterior_loss(logs)[1], expected, atol=1e-4)


@pytest.mark.parametrize("noise", [0.05, 0])
def test_draws_have_the_posteriors_mean_and_spread(noise):
    gp, rng = mbrl.GaussianProcess().fit(*sample(80, noise)), np.random.default_rng(0)
    queries = torch.cat([sample(10, 0)[0], 2 * sample(10, 0, seed=1)[0]])  # on the data, and off it
    # Draws made together share their random frequencies, so there are many sets of them.
    values = torch.cat(
        [gp.draw(25, rng)(queries[:, None].expand(-1, 25, -1)) for _ in range(80)], 1
    )
    sd = gp.variance(queries).sqrt()
    assert ((values.mean(1) - gp.predict(queries)).abs() < 4 * sd / 2000**0.5).all()
    np.testing.assert_allclose(values.std(1), sd, rtol=0.15)


def test_past_its_inducing_points_it_stays_small_and_right():
    gp, (queries, truth) = mbrl.GaussianProcess(40).fit(*sample(3000, 0.05)), sample(200, 0, seed=1)
    assert gp.expansion().centres.shape[1] == 40
    assert (gp.predict(queries) - truth).square().mean().sqrt() < 0.02


def test_a_doubtful_label_counts_less():
    x, y = sample(80, 0.01)
    doubt, truth = torch.zeros_like(y), y[0].item()
    y[0], doubt[0] = 5, 100
    assert mbrl.GaussianProcess().fit(x, y, doubt).predict(x[0]) == pytest.approx(truth, abs=0.05)


def test_among_many_inputs_each_residual_finds_its_own():
    rng = np.random.default_rng(0)
    x, slopes = rng.standard_normal((500, 40)), rng.normal(0, 0.2, (40, 7))
    y = x @ slopes + rng.normal(0, 0.01, (500, 7))
    y[:, 0] += 0.2 * np.sin(3 * x[:, 5])
    y[:, 1] += 0.2 * x[:, 2] * x[:, 30]
    priors = mbrl.GaussianProcess().tune_residual(*map(torch.tensor, (x, y)), np.ones(40, bool))
    seen = [np.flatnonzero(prior.inverse_lengthscale).tolist() for prior in priors]
    assert seen[:2] == [[5], [2, 30]] and sum(map(len, seen[2:])) <= 1
