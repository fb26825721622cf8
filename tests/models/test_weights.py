"""The weight-space algebra, against refits in function space."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from mbrl.models.coverage import representative
from mbrl.models.weights import Regression, rank_one_update, solve
from tests.support import tensor

seeded = settings(max_examples=15, derandomize=True, deadline=None)
problems = given(st.integers(0, 999), st.integers(1, 15))
ROWS = 12


def problem(seed, width):
    rng = np.random.default_rng(seed)
    x, y = rng.standard_normal((ROWS, width)), rng.standard_normal(ROWS)
    mean, root = solve(tensor(x.T @ x), tensor(x.T @ y))
    parts = tensor(x), tensor(y), tensor(np.ones(ROWS)), root
    return x, y, mean, Regression(*(part[None] for part in parts))


def without(x, y, rows):
    """The errors on `rows` of the fit to the others, and their z-scores."""
    covariance, others = x @ x.T + np.eye(ROWS), np.setdiff1d(range(ROWS), rows)
    across = covariance[np.ix_(others, rows)]
    solved = np.linalg.solve(covariance[np.ix_(others, others)], across)
    errors = y[rows] - y[others] @ solved
    return errors, errors / np.sqrt(covariance[rows, rows] - (across * solved).sum(0))


@seeded
@problems
def test_leaving_one_out(seed, width):
    x, y, mean, regression = problem(seed, width)
    expected = np.array([without(x, y, [i]) for i in range(ROWS)])[..., 0]
    found = torch.cat(regression.leave_one_out((tensor(y) - tensor(x) @ mean)[:, None]), 1)
    assert found.numpy() == pytest.approx(expected)


@seeded
@problems
def test_leaving_blocks_out(seed, width):
    x, y, _, regression = problem(seed, width)
    blocks = np.split(np.arange(len(x)), [4, 9])
    weights, scores = regression.weights_without(blocks), regression.scores_without(blocks)
    for rows, own in zip(blocks, weights.numpy(), strict=True):
        errors, expected = without(x, y, rows)
        assert y[rows] - x[rows] @ own[0] == pytest.approx(errors)
        assert scores.numpy()[rows, 0] == pytest.approx(expected)


@seeded
@problems
def test_a_rank_one_update_is_a_refit(seed, width):
    x, y, _, _ = problem(seed, width)
    mean, root = solve(tensor(x[1:].T @ x[1:]), tensor(x[1:].T @ y[1:]))
    gain, root = rank_one_update(root, tensor(2 * x[0]), tensor(4.0))
    covariance = np.linalg.inv(np.eye(width) + x.T @ x)
    assert (root.T @ root).numpy() == pytest.approx(covariance)
    mean = mean + gain * 2 * (y[0] - tensor(x[0]) @ mean)
    assert mean.numpy() == pytest.approx(covariance @ x.T @ y)


def test_a_linear_regressors_left_out_errors_are_those_of_least_squares():
    x, y = (tensor(part) for part in np.random.default_rng(0).standard_normal((2, 200, 2)))
    regressor = mbrl.LinearRegressor().fit(x, y)
    regression, ones = regressor.regression(x, y), np.c_[x, np.ones(200)]
    expected = y[0].numpy() - ones[0] @ np.linalg.lstsq(ones[1:], y[1:].numpy())[0]
    left_out = regression.leave_one_out(y - regressor.predict(x))[0][0]
    assert left_out.numpy() == pytest.approx(expected, rel=0.01)  # the intercept isn't refitted
    weights = regression.weights_without(np.split(np.arange(200), [1]))[:1]
    assert (y[0] - regressor.expand(weights)(x[0])).numpy() == pytest.approx(expected, rel=0.02)


def test_a_long_balance_does_not_drown_the_swings():
    rng = np.random.default_rng(0)
    x = tensor(np.r_[rng.normal(0, 0.01, (6000, 2)), rng.uniform(-3, 3, (100, 2))])
    queries = tensor(rng.uniform(-2.5, 2.5, (200, 2)))

    def truth(x):
        return (1.5 * x[:, :1]).sin() * x[:, 1:].cos()

    assert sorted(representative(x.numpy(), 150)) == list(range(len(x)))
    gp = mbrl.GaussianProcess().fit(x, truth(x) + tensor(rng.normal(0, 0.01, (len(x), 1))))
    assert (gp.predict(queries) - truth(queries)).std() < 0.05
