import functools
import random

import gymnasium as gym
import numpy as np
import pytest
import torch

import controllers
import mbrl

pytest.importorskip("stable_baselines3")
SMALL = {"net_arch": [16], "batch_size": 16}
pendulum = functools.partial(gym.make, "Pendulum-v1", max_episode_steps=10)


class Lamp(gym.Env):
    """One step, in which to point at the side of an RGB-D image that is nearer."""

    observation_space = gym.spaces.Dict(
        {"rgbd": gym.spaces.Box(0, 255, (8, 8, 4), np.uint8), "clock": gym.spaces.Box(0, 1)}
    )
    action_space = gym.spaces.Box(-1, 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, image = self.np_random.choice([-1, 1]), np.zeros((8, 8, 4), np.uint8)
        image[:, :4, 3] = 255
        self.seen = {"rgbd": image[:, :: self.side].copy(), "clock": np.zeros(1, np.float32)}
        return self.seen, {}

    def step(self, action):
        reward = float(action[0] * self.side)
        return self.seen, reward, True, False, {"is_success": reward > 0.5}


def test_ppo_learns_from_the_depth_channel_and_stops_at_success():
    ppo = mbrl.Baseline("PPO", Lamp, steps=400, episodes=10, until={"success": 1})
    rows = ppo(0, learning_rate=3e-3, n_steps=16, n_epochs=3, copies=4, **SMALL)
    assert rows[0]["success"] == 0 and rows[-1]["success"] == 1 and rows[-1]["total_steps"] < 400


@pytest.mark.parametrize(
    ("name", "setting"), [("TD3", {"learning_starts": 25}), ("PPO", {"n_steps": 16})]
)
def test_tests_fall_where_asked_and_change_nothing(name, setting):
    setting = setting | SMALL
    by_trial = mbrl.Baseline(name, pendulum, 3, episodes=1, tested=[1])(1, **setting)
    by_step = mbrl.Baseline(name, pendulum, steps=30, episodes=1, tested=[5, 27])
    rows = by_step(1, **setting)
    assert [(row["trial"], row["total_steps"]) for row in by_trial] == [(1, 10), (3, 30)]
    assert [(row["trial"], row["total_steps"]) for row in rows] == [(0, 5), (2, 27), (3, 30)]
    untested = mbrl.evaluate(pendulum(), by_step.train(1, **setting), 1, seed=1)
    assert by_trial[-1]["return"] == rows[-1]["return"] == untested["return"] != rows[0]["return"]


def test_a_model_is_the_librarys_own_and_a_source_for_adjustment():
    from stable_baselines3 import PPO

    def global_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    theirs = PPO("MlpPolicy", pendulum(), n_steps=16, batch_size=16, seed=3).learn(32)
    before = global_state()
    ours = mbrl.Baseline("PPO", pendulum, steps=32).train(3, n_steps=16, batch_size=16)
    assert global_state() == before
    episode = mbrl.run_episode(pendulum(), ours, seed=0)
    adjusted = controllers.PolicyAdjustment(mbrl.spec_of(pendulum()), ours, [episode]).policy
    expected = mbrl.run_episode(pendulum(), theirs, seed=0).actions
    assert mbrl.run_episode(pendulum(), adjusted, seed=0).actions == pytest.approx(expected)


def test_exploration_falls_over_a_budget_of_short_episodes(tmp_path):
    setting = {"exploration_fraction": 1, "exploration_final_eps": 0, "learning_starts": 10**4}
    model = mbrl.Baseline("DQN", "CartPole-v1", trials=4).train(**setting)
    assert model.exploration_rate == 0 and model.num_timesteps < 500
    model.save(tmp_path / "model.zip")


@pytest.mark.parametrize(
    ("arguments", "setting", "message"),
    [
        ({"algorithm": "td4", "steps": 5}, {}, "one of: TD3, PPO"),
        ({"steps": 5, "trials": 5}, {}, "one budget"),
        ({"steps": 5, "tested": [9]}, {}, "at most 5"),
        ({"steps": 5, "until": {"sucess": 1}}, {}, "'sucess' in `until`"),
        ({"steps": 5}, {"learning_rat": 1}, "TD3 can't be set up.*learning_rat"),
        ({"steps": 5, "algorithm": "DQN"}, {}, "DQN can't be set up.*Discrete"),
    ],
)
def test_mistakes_are_named(arguments, setting, message):
    with pytest.raises(mbrl.InputError, match=message):
        mbrl.Baseline(**{"algorithm": "TD3", "env": pendulum, "episodes": 1} | arguments)(
            0, **setting
        )


def test_td3_takes_the_residual_critic_with_images():
    from mbrl.values.td3 import ResidualTD3Policy

    td3 = mbrl.Baseline("TD3", Lamp, steps=12)
    first, later = (
        td3.train(policy=ResidualTD3Policy, learning_starts=n, **SMALL) for n in (12, 4)
    )
    assert mbrl.evaluate(Lamp(), first)["return"] != mbrl.evaluate(Lamp(), later)["return"]
