import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import MPCLearner
from mbrl.models.steps import model_inputs
from tests.mpc.plants import pendulum


def test_it_swings_a_pendulum_up():
    env = gym.make("mbrl/PendulumSwingUp-v0")
    learner = MPCLearner.from_env(env).learn(env, 2, progress=False)
    assert mbrl.evaluate(env, learner.policy, 2)["success"] == 1
    assert learner.history[1].model_error < 1


def test_the_first_trial_keeps_the_limits_of_rates_and_states():
    env = gym.make("mbrl/CartPoleSwingUp-v0")
    learner = MPCLearner.from_env(env, state_limits={"x": (-0.2, 0.2)}, rate_limits={"force": 1.0})
    learner.add(episode := mbrl.run_episode(env, learner.explorer, seed=0))
    assert abs(episode.observations[:, 0]).max() < 0.2
    assert abs(np.diff(episode.actions[:-1, 0], prepend=0)).max() <= 1
    assert len(episode) == 60


def test_one_more_step_conditions_the_gp_by_the_textbook_formula():
    env, model = pendulum()
    state, action = np.array([0.5, 12.0]), np.array([1.0])
    taught = model.updated(state, action, after := env.advance(state, action))
    x, kinematics = model_inputs(model.memory, state, action), model.fitted.kinematics
    seen = torch.tensor(kinematics.targets(np.array([state, after]))[0, kinematics.learned])
    old, new = model.regressor, taught.regressor
    share = old.variance(x) / (old.variance(x) + old.noise)
    assert share.min() > 0.5  # so the step matters
    assert new.predict(x) == pytest.approx(
        old.predict(x) + share * (seen - old.predict(x)), abs=1e-5
    )
    assert new.variance(x) == pytest.approx(share * old.noise, rel=0.06)
    assert model.updated(state, action, after + 1e3).regressor.predict(x) == pytest.approx(
        old.predict(x)
    )
