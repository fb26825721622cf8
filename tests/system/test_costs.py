import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.system.costs import check_cost

SPEC = mbrl.SystemSpec(["x", "theta"], {"u": (-1, 1)}, 0.1, angles=["theta"])
NUMBERS = st.floats(-10, 10)


@given(NUMBERS, NUMBERS, NUMBERS)
def test_costs_follow_their_formulas(x, theta, u):
    chord = abs(np.exp(1j * theta) - np.exp(2j))
    saturating = mbrl.SaturatingCost(SPEC, {"x": 1, "theta": 2}, {"x": 4, "theta": 0.7})
    quadratic = mbrl.QuadraticCost(SPEC, {"theta": 2}, {"theta": 10, "u": 0.5})
    distance = ((x - 1) / 4) ** 2 + (chord / 0.7) ** 2
    assert saturating([x, theta], [u]) == pytest.approx(1 - np.exp(-distance / 2))
    assert quadratic([x, theta], [u]) == pytest.approx(10 * chord**2 + 0.5 * u**2)


def test_a_moved_goal_leaves_the_original():
    cost = mbrl.QuadraticCost(SPEC, {"x": 1, "theta": 2})
    assert cost.with_goal({"x": 3})([3, 2]) == 0
    assert cost([3, 2]) == 4


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mbrl.SaturatingCost(SPEC, {"y": 0}), "Unknown name 'y'.*x, theta, u"),
        (lambda: mbrl.SaturatingCost(SPEC, {"x": 0}, {"x": 0}), "above zero"),
        (lambda: mbrl.QuadraticCost(SPEC, {"x": 1}, {"u": 1}), "doesn't measure it"),
        (lambda: mbrl.QuadraticCost(SPEC), "weighs nothing"),
        (lambda: check_cost(lambda x, u: x[0] ** 2, SPEC), r"states\[\.\.\., 0\]"),
        (lambda: check_cost(lambda x, u: np.sin(x[..., 0]), SPEC), "torch operations"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(mbrl.InputError, match=message):
        make()
