"""Goals in the observation, rewards that must be sought, and fast clocks."""

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import PILCO, load
from mbrl.learner.environment.tasks import longest_repeat
from tests.reaching import Arm, Point
from tests.support import Sled, explore


def test_one_episode_with_one_goal_serves_all_goals(tmp_path):
    env = Point()
    PILCO.from_env(env, iterations=16).learn(env, 1, progress=False).save(tmp_path / "point.mbrl")
    assert mbrl.evaluate(env, load(tmp_path / "point.mbrl").policy, 20)["success"] == 1


def test_where_success_ends_an_episode_only_that_has_worked():
    env = Point(lambda d, u: -float(d >= 0.1), ("achieved_goal", "desired_goal"), ends=0.1)
    learner = PILCO.from_env(env, iterations=16).learn(env, 2, progress=False)
    assert learner.history[1].worked and learner.episodes[1].terminated
    assert mbrl.evaluate(env, learner.policy, 20)["success"] == 1
    learner.add(mbrl.run_episode(env, lambda _: [0, 0], seed=1))
    assert not learner.history[2].worked


def test_an_arm_reaches_targets_that_it_has_never_seen():
    env = Arm()
    learner = PILCO.from_env(env, iterations=40, particles=16)
    learner.add(explore(env, 4))
    learner.improve()
    assert mbrl.evaluate(env, learner.policy, 20)["success"] >= 0.8


def test_declared_context_may_push_the_plant_and_enter_the_cost():
    spec = mbrl.SystemSpec(
        ["x", "v", "wind", "aim"], {"u": (-3, 3)}, 0.1, (), {"x": "v"}, context=["wind", "aim"]
    )

    def run(policy, wind, aim):
        rows, sent = [np.array([0, 0, wind, aim])], []
        policy.reset()
        for _ in range(40):
            sent.append(policy(rows[-1]))
            push, v = sent[-1][0] + wind - 0.5 * rows[-1][1], rows[-1][1]
            rows.append(rows[-1] + [0.1 * v + 0.005 * push, 0.1 * push, 0, 0])
        return mbrl.Episode(rows, sent)

    learner = PILCO(spec, lambda x, u: (x[..., 0] - x[..., 3]) ** 2, iterations=40)
    for pair in (-0.5, 0.3), (0.6, 0.5), (0.1, -0.6):
        learner.add(run(learner.explorer, *pair))
    learner.improve()
    for wind, aim in (-0.8, 0.9), (0.9, -0.2), (-0.3, -0.9):
        assert run(learner.policy, wind, aim).observations[-1, 0] == pytest.approx(aim, abs=0.05)


def test_an_unseen_reward_is_sought_and_then_earned(tmp_path):
    env = gym.make("MountainCarContinuous-v0", max_episode_steps=300)
    learner = PILCO.from_env(env, iterations=16).learn(env, 1, progress=False)
    assert "seeks new states" in learner.history[0].note
    learner.explorer.save(tmp_path / "explorer.mbrl")
    assert mbrl.run_episode(env, load(tmp_path / "explorer.mbrl"), seed=0).terminated
    learner.learn(env, 1, progress=False)
    assert mbrl.evaluate(env, learner.policy, 3)["return"] > 80


def test_a_finish_line_is_the_goal_though_the_plant_cannot_rest_there():
    env = gym.make("MountainCarContinuous-v0")
    learner = PILCO.from_env(env, seed=4, iterations=16).learn(env, 2, progress=False)
    assert mbrl.run_episode(env, learner.policy, seed=0).terminated


def test_actions_are_held_on_a_fast_clock_unless_episodes_are_short():
    class Fast(Sled):
        dt = 0.01

        def __init__(self):
            super().__init__(steps=42)
            del self.system_spec, self.cost

        def step(self, action):
            self.state = self.state + 0.01 * np.array([self.state[1], action[0]])
            self.t += 1
            return self.state, -self.state @ self.state, False, self.t >= 202, {}

    learner = PILCO.from_env(env := Fast(), iterations=4).learn(env, 2, progress=False)
    assert learner.model.spec.dt == pytest.approx(0.04)
    assert learner.history[-1].plant_seconds == pytest.approx(2.02)
    for episode in learner.episodes:
        assert not np.ptp(episode.actions[:200].reshape(-1, 4), axis=1).any()
    assert (
        longest_repeat(
            gym.make(gym.envs.registration.EnvSpec("Fast-v0", Fast, max_episode_steps=300))
        )
        == 1
    )
