"""`MPCLearner`, told only the spaces and the rewards."""

import functools
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import MPCLearner, export_c, load
from controllers.mpc import value_fitting
from controllers.mpc.sharpening import sharpened
from controllers.mpc.stage_model import choose_stride
from mbrl.learner.rewards.cost import LearnedCost
from mbrl.system.costs import step_costs
from tests.support import Sled


class Undescribed(gym.Env):
    """The sled, with a Dict of readings. It is paid by `reward` of its position and force."""

    def __init__(self, reward=lambda x, u: -((x - 0.5) ** 2) - 0.05 * u**2):
        self.sled, self.reward = Sled(40), reward
        self.action_space = self.sled.action_space
        self.observation_space = gym.spaces.Dict(state=self.sled.observation_space)

    def reset(self, *, seed=None, options=None):
        return {"state": self.sled.reset(seed=seed)[0]}, {}

    def step(self, action):
        seen, _, *rest = self.sled.step(action)
        return {"state": seen}, self.reward(seen[0], action[0]), *rest


def taught(learner, env, trials=1):
    with mock.patch.object(value_fitting, "ITERATIONS", 20):
        return learner.learn(env, trials, progress=False)


def learned(trials, env=None, **settings):
    env = env or Undescribed()
    return taught(MPCLearner.from_env(env, rigid_body=False, **settings), env, trials)


@functools.cache
def twice():
    return learned(2)


def run(policy):
    return mbrl.run_episode(Undescribed(), policy, seed=7)


def test_it_learns_from_rewards_alone():
    assert run(twice().policy).observations["state"][-10:, 0] == pytest.approx(0.5, abs=0.05)
    assert twice().history[1].model_error < 0.5


def test_a_sparse_reward_adds_its_step_to_the_distance():
    x, distance = np.linspace(-1, 1, 41), lambda rows: rows[..., 0].abs()
    episode = mbrl.Episode(x, np.zeros(40), abs(x[1:]) < 0.42)
    cost = sharpened(LearnedCost(distance, np.eye(2), None, "shaped"), [episode])
    assert step_costs(cost, mbrl.Episode([0.3, -0.5, 0], [0, 0])) == pytest.approx([-0.7, 0.5])


def test_a_loaded_learner_goes_on_as_the_same_seed_did(tmp_path):
    learned(1).save(path := tmp_path / "learner.mbrl")
    loaded = taught(load(path), Undescribed())
    np.testing.assert_array_equal(loaded.episodes[1].actions, twice().episodes[1].actions)
    loaded.candidate.save(path)
    np.testing.assert_array_equal(run(load(path)).actions, run(twice().candidate).actions)


def test_it_keeps_limits_where_faster_is_always_better():
    limits = {"state_limits": {"state[1]": (-1.5, 1.0)}, "rate_limits": {"u0": 0.5}}
    learner = learned(2, cost=lambda x, u: -x[..., 1], planner="value", stride=2, **limits)
    for episode in learner.episodes[1], run(learner.candidate):
        speeds = episode.completed(learner.spec).observations[:, 1]
        assert speeds.max() < 1 and speeds[-20:].mean() > 0.5
        assert abs(np.diff(episode.actions[:, 0], prepend=0)).max() <= 0.5
    policy = learner.candidate
    assert policy([0, 1.2]) < 0 and "state[1] = 1.2 is outside its limits" in policy.status.reason


def test_its_status_is_true():
    policy = twice().policy
    policy([0.5, 0])
    assert policy.status.ok
    assert policy([np.nan, 0]) == 0 and not policy.status.ok
    assert np.isfinite(policy([1e30, 0])) and "outside the model's data" in policy.status.reason
    policy.reset()
    policy([0.5, 0])
    assert policy.status.ok


def test_it_has_no_c_form_and_says_what_has(tmp_path):
    with pytest.raises(mbrl.InputError, match=r"learned value.*PILCO"):
        export_c(twice(), tmp_path / "pilot.c")
    assert not list(tmp_path.iterdir())


def test_without_any_reward_it_seeks_new_states():
    learner = learned(2, Undescribed(lambda x, u: 0.0))
    first, second = (np.ptp(e.observations[:, 0]) for e in learner.episodes)
    assert second > first and "No reward" in learner.history[0].note


def test_the_stride_follows_the_plants_pace_and_leaves_enough_decisions():
    spec = mbrl.SystemSpec(["x"], {"u": (-1, 1)}, 0.01)

    def stride(rate, steps=2000):
        return choose_stride(spec, mbrl.Episode(np.sin(rate * np.arange(steps + 1)), [0] * steps))

    assert [stride(1.0), stride(0.2), stride(0.1), stride(0.1, 300)] == [1, 4, 8, 3]


def test_a_planner_that_needs_a_cost_is_refused_at_once():
    with pytest.raises(mbrl.InputError, match="needs a cost"):
        MPCLearner.from_env(Undescribed(), planner="sqp")
