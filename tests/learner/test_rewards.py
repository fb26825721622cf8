"""Costs from rewards of many shapes."""

import numpy as np
import pytest

import mbrl
from controllers import load
from mbrl.learner.rewards import learn_cost
from mbrl.system.discovery import discover
from tests.reaching import Point
from tests.support import explore, tensor

FRESH = np.random.default_rng(0).uniform(-3, 3, (50, 4))  # places and goals, far from the data
ACTIONS = np.random.default_rng(1).uniform(-1, 1, (50, 2))
DISTANCES = np.linalg.norm(FRESH[:, :2] - FRESH[:, 2:], axis=1)


def learned(env, count=1):
    raw = mbrl.spec_of(env)
    episodes = [episode.completed(raw) for episode in explore(env, count)]
    return learn_cost(discover(raw, episodes), episodes)


@pytest.mark.parametrize(
    "reward",
    [
        lambda d, u: -d,
        lambda d, u: 2 - 3 * d - 0.4 * np.square(u).sum(-1),
        lambda d, u: -(d**2) - 0.1 * u[..., 0] ** 2,
    ],
)
def test_a_distance_from_one_goal_holds_for_all_others(reward, tmp_path):
    learned(Point(reward, steps=50)).save(tmp_path / "cost.mbrl")
    cost = load(tmp_path / "cost.mbrl")
    found = cost(tensor(FRESH), tensor(ACTIONS)).numpy()
    assert cost.form == "formula"
    assert found == pytest.approx(-reward(DISTANCES, ACTIONS), abs=0.02)


@pytest.mark.parametrize("reward", [lambda d, u: np.exp(-(d**2)), lambda d, u: float(d < 0.7)])
def test_a_tolerance_becomes_a_slope_towards_the_goal(reward):
    found = learned(Point(reward, steps=60), 3)(tensor(FRESH), tensor(0 * ACTIONS)).numpy()
    assert found.argsort().tolist() == DISTANCES.argsort().tolist()


def test_without_any_reward_only_named_goals_give_a_cost():
    assert learned(Point(lambda d, u: -u @ u)) is None
    cost = learned(Point(lambda d, u: -1.0, keys=("achieved_goal", "desired_goal")))
    found = cost(tensor(FRESH), tensor(ACTIONS)).numpy()
    assert found.argsort().tolist() == DISTANCES.argsort().tolist()


def test_a_regression_promises_little_more_than_has_been_seen(tmp_path):
    spec, rng = mbrl.SystemSpec(["a", "b"], {"u": (-1, 1)}, 1), np.random.default_rng(0)
    x = rng.uniform(-1, 1, (101, 2))
    rewards = (x[:, 0] + x[:, 0] * x[:, 1] + x[:, 1])[:-1]
    learn_cost(spec, [mbrl.Episode(x, rng.random(100), rewards)]).save(tmp_path / "cost.mbrl")
    inside, far = load(tmp_path / "cost.mbrl")(tensor([[0.5, -0.2], [9, 9]]), tensor([[0], [0]]))
    assert inside == pytest.approx(-0.2, abs=0.02)
    assert 0 < -rewards.max() - far < 0.05 * np.ptp(rewards)
