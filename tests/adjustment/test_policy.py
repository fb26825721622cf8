import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from controllers import load
from tests.adjustment.carts import Cart, gap, spring, weak


@pytest.mark.parametrize("state", [[9.0, -13.0], [-8.0, 13.0], [30.0, -47.0]])
def test_the_correction_fades_out_far_from_the_data(state):
    assert weak().policy(state) == pytest.approx(spring(state), abs=1e-6)


@given(st.tuples(st.floats(-1e6, 1e6), st.floats(-3, 3)))
def test_actions_stay_inside_the_limits(state):
    assert abs(weak().policy(state)) <= 6


def test_a_foreign_source_is_imitated_for_gradients_and_files(tmp_path):
    with pytest.raises(ValueError, match="built_in"):
        weak().policy.in_torch(torch.zeros(2, dtype=torch.float64))
    weak().policy.built_in().save(tmp_path / "policy.mbrl")
    policy = load(tmp_path / "policy.mbrl")
    assert gap(Cart([0.4]), policy) < 0.02
    state = torch.tensor([0.3, 0.4], dtype=torch.float64, requires_grad=True)
    assert policy.in_torch(state).item() == pytest.approx(policy(np.array([0.3, 0.4]))[0])
    assert torch.autograd.gradcheck(policy.in_torch, state)
