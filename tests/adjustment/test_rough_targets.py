"""Targets whose motors are late, slow or dead near zero, and what is said of them."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers import PolicyAdjustment, export_c, load
from controllers.adjustment.motors import RAMP, MotorInverse
from tests.adjustment.carts import Cart, adjusted_to, learner_for, source_episodes, spring, swing_up
from tests.support import CART_POLE
from tests.symbolic.test_c_code import Compiled


class Late(gym.Wrapper):
    def __init__(self, env, delay):
        super().__init__(env)
        self.delay, self.system_spec = delay, mbrl.spec_of(env)

    def reset(self, **options):
        self.waiting = [np.zeros(1)] * self.delay
        return self.env.reset(**options)

    def step(self, action):
        self.waiting.append(action)
        return self.env.step(self.waiting.pop(0))


def assert_c_agrees(policy, env, folder):
    export_c(policy, folder / "pilot.c")
    compiled, episode = Compiled(folder / "pilot.c"), mbrl.run_episode(env, policy, seed=0)
    compiled.call("reset")
    actions = [compiled(observation)[1] for observation in episode.observations[:15]]
    assert np.array(actions) == pytest.approx(episode.actions[:15], abs=1e-4)


@given(st.floats(-5, 5), st.floats(-5, 5), st.floats(0, 1), st.floats(0.03, 0.3))
def test_a_motor_gets_to_the_wanted_output_in_a_step(wanted, output, dead, lag):
    inverse = MotorInverse(np.array([dead]), np.exp([-0.1 / lag]))
    command = inverse(*torch.tensor([[wanted], [output]], dtype=torch.float64)).item()
    for _ in range(2000):
        output += 5e-5 / lag * (command - np.clip(command, -dead, dead) - output)
    assert output == pytest.approx(wanted, abs=0.02 + RAMP * dead * (abs(command) < 2 * dead))


@pytest.mark.parametrize("regressor", [None, mbrl.LinearRegressor()], ids=["grey", "black"])
def test_a_delay_only_shifts_the_motion(regressor, tmp_path):
    cart = Late(Cart([0.7]), 3)
    with warnings.catch_warnings(action="error"):
        learner = adjusted_to(cart, 2, regressor=regressor)
    assert learner.feasibility.ok and "0.3 s late" in "".join(t.note for t in learner.history)
    learner.save(tmp_path / "learner.mbrl")
    policy = load(tmp_path / "learner.mbrl", source_policy=spring).adjusted
    assert (policy.predictor is None) == (regressor is None)
    path = mbrl.run_episode(cart, policy, seed=0).observations
    assert path[3:, 0] == pytest.approx(source_episodes()[0].observations[:-3, 0], abs=0.03)
    if policy.predictor:
        assert_c_agrees(policy.built_in(), cart, tmp_path)


def hold(state):
    """Lifts the source's rod to 1 rad."""
    return np.array([4.9 * np.sin(state[0]) + 3 * (1 - state[0]) - 1.5 * state[1]])


@pytest.mark.parametrize("delay", [1, 2])
def test_a_late_heavy_pendulum_settles_and_beats_every_constant_factor(delay):
    source = gym.make("mbrl/PendulumSwingUp-v0", max_torque=10)
    target = Late(gym.make(source.spec.id, max_torque=30, mass=2.5, friction=0.4), delay)
    episodes = [mbrl.run_episode(source, hold, seed=seed) for seed in range(3)]
    learner = PolicyAdjustment(target.system_spec, hold, episodes).learn(target, 3, progress=False)
    assert learner.feasibility.ok

    angle, spin = mbrl.run_episode(target, learner.policy, seed=0).observations.T
    assert abs(angle[-10:] - 1).max() < 0.05 and abs(spin).max() < 3

    def error(policy):
        path = mbrl.run_episode(target, policy, seed=0).observations
        return abs(path[delay:, 0] - episodes[0].observations[:-delay, 0]).mean()

    scaled = (lambda state, k=k: k * hold(state) for k in np.geomspace(0.5, 4, 25))
    assert error(learner.policy) < min(map(error, scaled))


def test_a_swing_up_moves_to_a_rough_rig(tmp_path):
    env = gym.make(CART_POLE, rough=True)
    learner = PolicyAdjustment(mbrl.spec_of(env), *swing_up())
    assert mbrl.evaluate(env, learner.policy, episodes=3)["success"] == 0
    learner.learn(env, 2, progress=False)
    assert not any(episode.terminated for episode in learner.episodes)
    assert mbrl.evaluate(env, learner.policy, episodes=3)["success"] == 1
    assert learner.adjusted.motors and learner.adjusted.estimator
    assert_c_agrees(learner.adjusted, env, tmp_path)


def test_a_poor_model_gives_no_figure(tmp_path):
    class Shaken(Cart):
        load = 0.0

        def step(self, action):
            if self.np_random.random() < 0.3:
                self.load = self.np_random.normal(0, 4)
            return super().step(action + self.load)

    cart = Shaken()
    with pytest.warns(UserWarning, match="misses too much"):
        learner = learner_for(cart, exploration=0.5).learn(cart, 3, progress=False)
    learner.save(tmp_path / "learner.mbrl")
    verdict = load(tmp_path / "learner.mbrl", source_policy=spring).feasibility
    assert not (verdict.ok or verdict.out_of_reach or verdict.limits_are_the_cause)
    assert not any(map(str.isdigit, str(verdict))) and not verdict.needed
    assert "infeasible_share" not in learner.history[-1].details
