import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl

GOOD = {"states": ["a", "a_dot"], "actions": {"u": (-1, 1)}, "dt": 0.1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"angles": ["b"]}, "Unknown name 'b'.*a, a_dot"),
        ({"velocities": {"a": "speed"}}, "Unknown name 'speed'"),
        ({"state_limits": {"b": (0, 1)}}, "Unknown name 'b'"),
        ({"state_limits": {"a": (1, 0)}}, r"\(low, high\)"),
        ({"actions": {"u": (-np.inf, 1)}}, "must be finite.*Give the range"),
        ({"actions": {"u": (1, -1)}}, r"\(low, high\)"),
        ({"actions": {"a": (-1, 1)}}, "twice"),
        ({"actions": ["u"]}, "names with limits"),
        ({"states": "ab"}, "list of names"),
        ({"dt": 0}, "above zero"),
        ({"dt": np.nan}, "above zero"),
        ({"safe_action": [2]}, "outside the limits"),
        ({"angles": ["a_dot"], "velocities": {"a": "a_dot"}}, "is a velocity"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(mbrl.InputError, match=message):
        mbrl.SystemSpec(**GOOD | change)


def test_the_safe_action_is_never_guessed():
    def safe(limits, **more):
        return mbrl.SystemSpec(**GOOD | {"actions": {"u": limits}}, **more).actuators.safe_action()

    assert safe((-1, 3)) == [0]
    assert safe((0, 100), safe_action={"u": 50}) == [50]
    with pytest.raises(mbrl.InputError, match="State `safe_action`"):
        safe((0, 100))


@given(st.floats(-3, 3), st.floats(-50, 50), st.integers(-5, 5))
def test_angles_differ_the_short_way_round(change, start, turns):
    spec = mbrl.SystemSpec(**GOOD, angles=["a"])
    later = np.full(2, start + change + 2 * np.pi * turns)
    difference = spec.difference(later, np.full(2, start))
    assert difference == pytest.approx([change, change + 2 * np.pi * turns], abs=1e-9)


def test_an_angles_limits_hold_however_it_is_wrapped():
    spec = mbrl.SystemSpec(**GOOD, angles=["a"], state_limits={"a": (3, 3.5)})
    assert spec.broken_limit(np.array([-3.1, 0])) is None
    assert "outside its limits" in spec.broken_limit(np.array([0.0, 0]))
