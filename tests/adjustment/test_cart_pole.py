"""Swing-ups, from a policy that PILCO learned."""

import gymnasium as gym
import pytest

import mbrl
from controllers import PolicyAdjustment, load
from tests.adjustment.carts import swing_up
from tests.support import CART_POLE


def learner_for(target, cost=None):
    return PolicyAdjustment(mbrl.spec_of(target), *swing_up(), cost)


def success(env, learner):
    return mbrl.evaluate(env, learner.policy, episodes=3)["success"]


def test_the_source_itself_does_as_well_as_before():
    env = gym.make(CART_POLE)
    before = mbrl.evaluate(env, swing_up()[0], episodes=3)
    after = mbrl.evaluate(env, learner_for(env).learn(env, progress=False).policy, episodes=3)
    assert after["success"] == 1 and after["return"] == pytest.approx(before["return"], rel=0.03)


def test_a_longer_pole_is_infeasible_whatever_the_limits():
    env = gym.make(CART_POLE, pole_length=0.8, max_force=60)
    with pytest.warns(UserWarning, match="infeasible.*limits aren't the cause"):
        assert not learner_for(env).learn(env, progress=False).feasibility.ok


def test_a_cost_gets_a_longer_pole_up(tmp_path):
    env = gym.make(CART_POLE, pole_length=0.8, max_force=20)
    learner_for(env, env.unwrapped.cost).learn(env, progress=False).save(tmp_path / "long.mbrl")
    learner = load(tmp_path / "long.mbrl")
    assert "follows the cost" in learner.history[0].note
    assert success(env, learner) == 1
