import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers.adjustment import MechanicalGP
from mbrl.core.subsets import farthest_first
from tests.support import tensor

SPEC = mbrl.SystemSpec(["x", "v"], {"u": (-2, 2)}, 0.1, velocities={"x": "v"})


def data(reach, seed=0):
    """Inputs (x, v, u), and a force with drag and a gain that depends on the place."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-reach, reach, (80, 3))
    x, v, u = inputs.T
    force = (1 + 0.5 * x) * u - 0.3 * v**2
    return tensor(inputs), tensor(force + 0.01 * rng.normal(size=80))[:, None]


def test_it_extrapolates_as_a_machine_does():
    gp, (x, y) = MechanicalGP(SPEC).fit(*data(1)), data(3, seed=1)
    assert (gp.predict(x) - y).abs().max() < 0.03 * y.abs().max()
    assert gp.noise.sqrt().item() == pytest.approx(0.01, rel=0.3)


def test_the_posterior_is_the_textbook_one():
    (x, y), (new, _) = data(1), data(1.5, seed=1)
    y = y + (3 * x[:, :1]).sin()  # so that the bumps are used too
    gp = MechanicalGP(SPEC).fit(x, y)
    basis, (prior,), both = gp.fitted.mean.basis, gp.fitted.priors, torch.cat([x, new])
    z, factors, products = basis(both)
    gaps = ((z[:, None] - z)[:, :, None] * basis.sharpness).square().sum(-1)
    kernel = torch.einsum("ak,k,bk->ab", products, prior.products, products)
    kernel += torch.einsum("abc,cj,aj,bj->ab", (-gaps / 2).exp(), prior.bumps, factors, factors)
    steps = np.diff(np.eye(81), axis=0)  # a sensor's error enters two rows, with opposite signs
    noise = prior.white * torch.eye(80) + prior.sensor * tensor(steps @ steps.T)
    weights = torch.linalg.solve(kernel[:80, :80] + noise, kernel[:80, 80:]).T
    variance = (kernel[80:, 80:] - weights @ kernel[:80, 80:]).diagonal()
    assert prior.bumps.any()
    np.testing.assert_allclose(gp.predict(new), y.mean() + weights @ (y - y.mean()), atol=1e-5)
    np.testing.assert_allclose(gp.variance(new)[:, 0], variance, atol=1e-6)


def test_an_unsure_label_counts_for_little():
    x, y = data(1)
    wrong = (torch.arange(80) % 4 == 0)[:, None]
    gp = MechanicalGP(SPEC).fit_correction(x, y + 2 * wrong, 100.0 * wrong, 0 * x[0])
    assert (gp.predict(x) - y).abs().max() < 0.1


def test_an_input_that_barely_moves_gets_no_huge_slope():
    phase = torch.linspace(0, 6, 80, dtype=torch.float64)
    x = torch.stack([phase.sin(), phase.cos(), 0.02 * phase.sin()], 1)
    y = 1 + 0.2 * x[:, :1]
    gp = MechanicalGP(SPEC).fit_correction(x, y, 0.01 + 0 * y, tensor([0, 0, 1]))
    assert (gp.predict(x + tensor([0, 0, 1])) - y).abs().max() < 0.5  # that input alone gives 10


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=20), st.integers(1, 30))
def test_representative_points_are_all_the_points(values, count):
    order = farthest_first(np.array(values)[:, None], count)
    assert sorted(order) == list(range(len(values)))
