"""Files that an earlier release wrote, for a cart whose motor has 0.4 of the source's strength."""

import pytest

from controllers import load
from tests.adjustment.carts import SAVED, Cart, gap, spring


def test_an_adjusted_policy():
    policy = load(SAVED / "adjusted-policy.mbrl", source_policy=spring)
    assert policy([0.1, 0.2]) == pytest.approx(2.7374662, abs=1e-6)


def test_a_learner_goes_on():
    learner, cart = load(SAVED / "adjustment.mbrl", source_policy=spring), Cart([0.4])
    assert learner.policy([0.1, 0.2]) == pytest.approx(2.7374662, abs=1e-6)
    assert gap(cart, learner.learn(cart, progress=False).policy) < 0.02


def test_an_inverse_model():
    model = load(SAVED / "inverse-dynamics.mbrl")
    assert model.action([0, 0], [0.005, 0.1]) == pytest.approx(2.4428944, abs=1e-6)
