import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

from mbrl.optim.least_squares import BoundedLeastSquares, Squares


@given(st.integers(0, 10_000), st.integers(1, 8), st.sampled_from([1e-8, 1.0, 1e6]))
def test_no_point_in_the_box_is_lower(seed, rows, size):
    rng = np.random.default_rng(seed)
    matrix, target = rng.normal(size=(rows, 4)), 3 * rng.normal(size=rows)
    low, high = -rng.uniform(0.1, 1, 4), rng.uniform(0.1, 1, 4)
    objective = Squares(size * matrix, size * target)
    result = BoundedLeastSquares().minimize(objective, np.zeros(4), (low, high))
    oracle = scipy.optimize.minimize(
        lambda x: np.sum((matrix @ x - target) ** 2), np.zeros(4), bounds=np.c_[low, high]
    )
    assert result.ok
    assert ((low <= result.x) & (result.x <= high)).all()
    assert result.value / size**2 <= oracle.fun + 1e-9


def test_a_free_variable_makes_up_for_one_at_its_bound():
    objective = Squares(np.array([[1.0, 1.0], [0.0, 0.1]]), np.array([1.5, 0.0]))
    result = BoundedLeastSquares().minimize(objective, np.zeros(2), (-np.ones(2), np.ones(2)))
    assert result.x == pytest.approx([1, 0.5 / 1.01])  # clipping gives (1, 0)


@given(st.integers(0, 10_000), st.integers(1, 8))
def test_the_gram_matrix_gives_the_same_objective(seed, rows):
    rng = np.random.default_rng(seed)
    joined, x = rng.normal(size=(rows, 4)) * [1e-3, 0, 1e3, 1], rng.normal(size=3)
    expected = np.sum((joined @ [*x, 1]) ** 2)
    assert Squares.from_gram(joined.T @ joined)(x) == pytest.approx(expected)


def test_a_nan_fails_at_a_point_inside_the_bounds():
    objective = Squares(np.array([[np.nan]]), np.zeros(1))
    result = BoundedLeastSquares().minimize(objective, np.array([5.0]), (-np.ones(1), np.ones(1)))
    assert (result.status, result.x[0]) == ("failed", 1)
