import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mbrl.system.space import StateSpace

SPACE = StateSpace(3, (0, 2))
points = arrays(float, 3, elements=st.floats(-30, 30))
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def on_circles(x):
    """The oracle: angles as unit complex numbers."""
    return np.array([np.exp(1j * x[0]), x[1], np.exp(1j * x[2])])


@seeded
@given(points, points)
def test_a_difference_is_the_shortest_change_that_arrives(a, b):
    change = SPACE.difference(a, b)
    assert on_circles(SPACE.retract(b, change)) == pytest.approx(on_circles(a), abs=1e-9)
    assert abs(change[[0, 2]]).max() <= np.pi + 1e-9
    assert SPACE.nearest(a, b) == pytest.approx(b + change, abs=1e-9)
    assert abs(SPACE.chord(change)) == pytest.approx(abs(on_circles(a) - on_circles(b)), abs=1e-9)


@seeded
@given(points)
def test_features_lose_only_whole_turns_in_numpy_and_in_torch(x):
    features = SPACE.features(x)
    assert on_circles(SPACE.from_features(features)) == pytest.approx(on_circles(x), abs=1e-9)
    assert SPACE.features(torch.tensor(x)).numpy() == pytest.approx(features)
    assert SPACE.wrap(torch.tensor(x)).numpy() == pytest.approx(SPACE.wrap(x))


@seeded
@given(points)
def test_feature_gains_have_the_same_slope(x):
    gains, change = np.array([[1.0, -2.0, 3.0]]), 1e-6 * np.array([1.0, 2.0, -1.5])
    moved = SPACE.features(x + change) - SPACE.features(x)
    assert SPACE.feature_gains(gains, x) @ moved == pytest.approx(gains @ change, rel=1e-4)
