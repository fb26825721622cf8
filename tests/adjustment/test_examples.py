"""The examples, with a saved source policy in place of learning one, and shorter episodes."""

import functools
from unittest import mock

import gymnasium as gym
import pytest

import mbrl
from tests.adjustment.carts import swing_up
from tests.support import run_example


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate = mbrl.evaluate
    monkeypatch.setattr(mbrl, "evaluate", lambda env, policy, episodes: evaluate(env, policy, 2))
    with mock.patch("controllers.PILCO.learn", return_value=mock.Mock(policy=swing_up()[0])):
        yield


def test_masses():
    assert run_example("transfer_masses")["success"] == {1.5: 1, 2: 1, 3: 1, 5: 1}


def test_bullet():
    left = run_example("transfer_bullet")
    assert (left["before"], left["after"]) == (0, 1)


def test_arm(monkeypatch):
    monkeypatch.setattr(gym, "make", functools.partial(gym.make, steps=40))
    errors = run_example("transfer_arm")["errors"]
    assert errors["Loaded and adjusted"] < 0.3 * errors["Loaded"]


def test_stable_baselines(monkeypatch):
    monkeypatch.setattr(gym, "make", functools.partial(gym.make, max_episode_steps=40))
    with mock.patch("stable_baselines3.SAC.learn"):  # an untrained network is a behaviour too
        left = run_example("transfer_sb3")
    source = mbrl.run_episode(left["source"], left["model"], seed=0).observations
    before, after = (
        abs(mbrl.run_episode(left["target"], left[name], seed=0).observations - source).mean()
        for name in ("model", "adjusted")
    )
    assert after < 0.3 * before
