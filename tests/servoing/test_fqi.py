import numpy as np
import pytest
import scipy.linalg

from controllers.servoing.fqi import Transitions, local_fqi, published_fqi
from controllers.servoing.law import free_efforts


def squares(*rows):
    """Matrices G (n, weights, 2, 2), for features (a u + b)² given as pairs (a, b)."""
    rows = np.stack([np.column_stack(np.broadcast_arrays(*row)) for row in rows], axis=1)
    return rows[..., :, None] * rows[..., None, :]


def test_the_published_fqi_finds_the_discounted_lqr():
    # x′ = x + u costs x′² + 2u², so Q = (1 + 0.9 P) x′² + 2u², and Riccati's equation gives P.
    efforts = np.random.default_rng(0).normal(size=60)
    x = np.r_[0, efforts.cumsum()]
    grams, costs = squares((1, x), (1, 0 * x)), x[1:] ** 2 + 2 * efforts**2
    data = Transitions(grams, np.arange(60), efforts[:, None], costs)
    theta = published_fqi(data, free_efforts, np.ones(2), ridge=1e-12, iterations=30)
    root = np.sqrt(0.9)
    riccati = scipy.linalg.solve_discrete_are([[root]], [[root]], [[1]], [[3]], s=[[1]]).item()
    assert theta == pytest.approx([1 + 0.9 * riccati, 2], rel=1e-4)


def test_the_local_fqi_trusts_the_feature_that_explains_the_cost():
    rng = np.random.default_rng(0)
    x = rng.normal(size=401)
    efforts, drift = np.diff(x), np.linspace(0, 3, 401)
    # The last feature grows with the cost over the episode, but says nothing of any one step.
    grams = squares((1, x), (1, rng.normal(size=401)), (0, drift))
    data = Transitions(grams, np.arange(400), efforts[:, None], x[1:] ** 2 + drift[1:] ** 2)
    theta = local_fqi(data, free_efforts, shrinkage=0.05)
    assert theta.mean() == pytest.approx(1) and theta[0] > 10 * theta[1] and theta[0] > theta[2]


def test_a_constant_cost_leaves_the_weights_equal():
    x = np.random.default_rng(0).normal(size=41)
    data = Transitions(squares((1, x), (2, x)), np.arange(40), np.diff(x)[:, None], np.ones(40))
    assert local_fqi(data, free_efforts, shrinkage=0.5).tolist() == [1, 1]
