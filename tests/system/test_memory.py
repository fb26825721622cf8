import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from tests.rigs import PENDULUM


def test_the_layout_is_state_changes_actions_with_the_newest_first():
    observations = np.array([[3.0, 1.0], [3.1, 3.0], [3.2 - 2 * np.pi, 7.0]])
    extended = mbrl.Memory(PENDULUM, 2, 2).extend(observations, np.array([[0.5], [0.7]]))
    assert extended[0] == pytest.approx([3, 1, 0, 0, 0, 0, 0, 0])
    assert extended[2] == pytest.approx([*observations[2], 0.1, 4, 0.1, 2, 0.7, 0.5])


@given(st.integers(0, 3), st.integers(0, 3), st.integers(1, 6))
def test_shifting_a_step_at_a_time_is_extending_the_whole(changes, actions, steps):
    spec = mbrl.SystemSpec(["a", "b", "c"], {"u": (-1, 1), "w": (-1, 1)}, 0.1)
    rng, memory = np.random.default_rng(steps), mbrl.Memory(spec, changes, actions)
    x, u = rng.normal(size=(steps + 1, 3)), rng.normal(size=(steps, 2))
    (carry, enter), extended = memory.shift(), memory.extend(x, u)
    shifted = np.c_[extended[:-1], u] @ carry.T + np.diff(x, axis=0) @ enter.T
    assert shifted == pytest.approx(extended[1:])
