"""What every minimiser promises, tried on ‖Ax − b‖² in the form that each one takes."""

import numpy as np
import pytest
import scipy.optimize
from scipy.sparse import csr_array

from mbrl.optim.adam import Adam
from mbrl.optim.lbfgs import LBFGS
from mbrl.optim.least_squares import BoundedLeastSquares, Squares
from mbrl.optim.sampling import CrossEntropy
from mbrl.optim.sqp import SQP, Constraints, PathProblem, Quadratic

A = np.array([[2.0, 0.5, 0.0], [0.3, 1.0, 0.4], [0.0, 0.6, 1.5], [0.5, 0.0, 0.2]])
B = np.array([3.0, -1.0, 0.5, 1.0])
BOX = np.array([-1.0, -0.5, -np.inf]), np.array([1.0, 2.0, np.inf])


def differentiable(a, b, valid):
    return lambda x: (np.sum((a @ x - b) ** 2) if valid(x) else np.nan, 2 * (a @ x - b) @ a)


def batched(a, b, valid):
    one = differentiable(a, b, valid)
    return lambda points: np.array([one(x)[0] for x in points])


def squares(a, b, valid):
    return Squares(a, b)


def one_stage(a, b, valid):
    """A path of one row, which holds actions alone."""

    def cost(path):
        value, gradient = differentiable(a, b, valid)(path[0])
        return Quadratic(value, gradient[None], 2 * (a.T @ a)[None])

    free = Constraints(csr_array((0, 3)), *np.zeros((3, 0)))
    return PathProblem(0, lambda s, u: (s, np.zeros((0, 0, 3))), cost, np.ones(3), free)


CASES = {
    "lbfgs": (LBFGS(), differentiable),
    "adam": (Adam(600, 0.1), differentiable),
    "least squares": (BoundedLeastSquares(), squares),
    "sampling": (CrossEntropy(64, 40), batched),
    "sqp": (SQP(), one_stage),
}


@pytest.fixture(params=CASES)
def minimize(request):
    optimizer, form = CASES[request.param]

    def minimize(start=(0.0, 0.0, 0.0), bounds=None, b=B, valid=None):
        if valid and form is squares:
            pytest.skip("a sum of squares is finite everywhere or nowhere")
        objective = form(A, b, valid or (lambda x: True))
        return optimizer.minimize(objective, np.asarray(start), bounds)

    return minimize


def test_it_finds_the_minimum_and_reports_its_value(minimize):
    result = minimize()
    assert result.ok
    assert result.x == pytest.approx(np.linalg.solve(A.T @ A, A.T @ B), abs=1e-3)
    assert result.value == pytest.approx(np.sum((A @ result.x - B) ** 2))


def test_it_keeps_bounds_exactly_from_a_start_outside_them(minimize):
    oracle = scipy.optimize.minimize(
        lambda x: np.sum((A @ x - B) ** 2),
        np.zeros(3),
        method="SLSQP",
        bounds=np.c_[BOX],
        tol=1e-12,
    )
    result = minimize([5.0, -5.0, 0.0], BOX)
    assert ((BOX[0] <= result.x) & (result.x <= BOX[1])).all()
    assert result.x == pytest.approx(oracle.x, abs=1e-3)


def test_it_repeats_itself_and_leaves_the_start_alone(minimize, capfd):
    start = np.full(3, 0.2)
    assert np.array_equal(minimize(start, BOX).x, minimize(start, BOX).x)
    assert (start == 0.2).all()
    assert capfd.readouterr() == ("", "")


def test_an_objective_that_is_never_finite_fails_inside_the_bounds(minimize):
    result = minimize([5.0, 0.0, 0.0], BOX, b=np.nan * B)
    assert (result.ok, result.status, result.value) == (False, "failed", np.inf)
    assert result.message
    assert ((BOX[0] <= result.x) & (result.x <= BOX[1])).all()


def test_a_value_that_is_not_finite_never_counts_as_low(minimize):
    result = minimize(valid=lambda x: x[0] < 1)
    assert result.x[0] < 1
    assert result.value < np.sum(B**2)
