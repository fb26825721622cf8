import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from mbrl.core.errors import NumericalError
from mbrl.optim import riccati
from mbrl.optim.least_distance import least_distance
from mbrl.optim.sqp import SQP, Constraints, PathProblem, Quadratic

seeds = st.integers(0, 10_000)


def test_lqr_converges_to_the_algebraic_riccati_equation():
    a, b = np.array([[1.1, 0.2], [0.1, 0.9]]), np.array([[0.0], [0.5]])
    value = scipy.linalg.solve_discrete_are(a, b, np.diag([2.0, 3.0]), 0.5)
    gain = -np.linalg.solve(0.5 + b.T @ value @ b, b.T @ value @ a)
    step, stage = np.hstack([a, b]), np.diag([2.0, 3.0, 0.5])
    for steps, terminal in [(200, None), (1, value)]:
        gains, found = riccati.lqr(np.tile(step, (steps, 1, 1)), stage, terminal)
        np.testing.assert_allclose(gains[0], gain)
        np.testing.assert_allclose(found, value)


def test_lqr_stays_finite_beside_an_unstable_mode_that_no_action_reaches():
    step = np.array([[3.0, 0, 0], [0, 1.2, 1]])
    gains, value = riccati.lqr(np.tile(step, (1000, 1, 1)), np.eye(3))
    assert np.isfinite(gains).all()
    assert np.isfinite(value).all()


@given(seeds, st.integers(1, 3), st.integers(1, 3))
def test_riccati_solves_the_optimality_conditions(seed, size, m):
    rng, count, w = np.random.default_rng(seed), 4, size + m
    jacobians, defects = rng.normal(size=(count - 1, size, w)), rng.normal(size=(count - 1, size))
    gradients, roots = rng.normal(size=(count, w)), rng.normal(size=(count, w, w + 1))
    hessian = scipy.linalg.block_diag(*(roots @ roots.mT))
    ties = np.eye(count * w).reshape(count, w, -1)
    ties = np.vstack([ties[0, :size], *(ties[1:, :size] - jacobians @ ties[:-1])])
    system = np.block([[hessian, -ties.T], [ties, np.zeros((len(ties), len(ties)))]])
    exact = np.linalg.solve(system, np.r_[-gradients.ravel(), np.zeros(size), defects.ravel()])

    laws = riccati.feedback(jacobians, defects, gradients, roots @ roots.mT)
    response = riccati.responses(jacobians, defects, laws).reshape(count * w, -1)
    best, basis = response[:, 0], response[:, 1:]
    assert best == pytest.approx(exact[: count * w], abs=1e-7)
    assert basis.T @ hessian @ basis == pytest.approx(np.eye(count * m), abs=1e-7)
    slopes = gradients + (hessian @ best).reshape(count, w)
    assert riccati.costates(jacobians, laws, slopes).ravel() == pytest.approx(
        exact[count * w :], abs=1e-6
    )


@given(seeds, st.sampled_from([1e-6, 1.0, 1e6]))
def test_least_distance_meets_the_optimality_conditions(seed, size):
    rng = np.random.default_rng(seed)
    matrix, softness = rng.normal(size=(7, 4)), np.r_[0, 0, 0, rng.uniform(0.01, 1, 4)]
    low = size * rng.normal(size=7)
    high = low + size * rng.choice([0.1, 1, np.inf], 7)
    v, y = least_distance(matrix, low, high, softness)
    values, slack = matrix @ v + softness**2 * y, 1e-7 * size
    assert ((low - slack <= values) & (values <= high + slack)).all()
    assert values[y > 0] == pytest.approx(low[y > 0], abs=slack)
    assert values[y < 0] == pytest.approx(high[y < 0], abs=slack)


def test_hard_constraints_that_contradict_each_other_are_refused():
    with pytest.raises(NumericalError, match="contradict"):
        least_distance(np.ones((2, 1)), np.array([1.0, -3]), np.array([2.0, -2]), np.zeros(2))


def pendulum(states, actions):
    (angle, speed), push = states.T, actions[:, 0]
    jacobians = np.tile([[1, 0.2, 0], [0, 1, 0.2]], (len(states), 1, 1))
    jacobians[:, 1, 0] = 0.4 * np.cos(angle)
    return np.c_[angle + 0.2 * speed, speed + 0.2 * (2 * np.sin(angle) + push)], jacobians


def upright_pendulum(count, slowest=-np.inf):
    def cost(path):
        return Quadratic(np.square(path).sum(), 2 * path, np.tile(2 * np.eye(3), (count, 1, 1)))

    speeds = csr_array(np.eye(3 * count)[4::3])
    limits = Constraints(speeds, *np.outer([slowest, np.inf, 0.01], np.ones(count - 1)))
    start, high = np.tile([0.8, 0, 0], count), np.tile([np.inf, np.inf, 2.0], count)
    return PathProblem(2, pendulum, cost, np.ones(3), limits), start, (-high, high)


def test_a_constrained_nonlinear_problem_agrees_with_single_shooting_in_scipy():
    def total(pushes):
        state, value = np.array([[0.8, 0]]), 0
        for push in pushes:
            value += np.square(state).sum() + push**2 + (min(state[0, 1] + 0.2, 0) / 0.01) ** 2 / 2
            state = pendulum(state, np.array([[push]]))[0]
        return value

    oracle = scipy.optimize.minimize(
        total, np.full(12, -1.5), method="SLSQP", bounds=[(-2, 2)] * 12, tol=1e-12
    )
    result = SQP().minimize(*upright_pendulum(12, slowest=-0.2))
    assert result.status == "converged"
    assert result.value == pytest.approx(oracle.fun, rel=1e-6)
    assert result.x[2::3] == pytest.approx(oracle.x, abs=2e-3)


def test_a_long_path_on_an_unstable_plant_stays_well_conditioned():
    result = SQP().minimize(*upright_pendulum(200))  # an open loop would grow by 1e21
    path = result.x.reshape(-1, 3)
    assert pendulum(path[:-1, :2], path[:-1, 2:])[0] == pytest.approx(path[1:, :2], abs=1e-8)
    assert path[-1] == pytest.approx(0, abs=1e-6)


def test_a_deadline_fails_the_solve():
    result = SQP(deadline=0).minimize(*upright_pendulum(12))
    assert (result.ok, result.iterations, result.message) == (False, 1, "it ran out of time")
