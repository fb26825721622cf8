import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbrl
from controllers.grasping import PUSHES
from mbrl.envs.bullet.grasping import OBJECTS, SIDE, Grasping


@pytest.fixture(scope="module")
def stick():
    with Grasping({"stick": OBJECTS["stick"]}) as env:
        yield env


def attempt(env, push, along=0.0, turn=0.0, seed=0):
    """The rewards of a grasp this far [m] from the stick's middle, both read from the image."""
    rows, columns = np.nonzero(env.reset(seed=seed)[0]["height"] > 0.01)
    points = (np.column_stack([columns, rows]) + 0.5) / 32 - 1
    axis = np.linalg.eigh(np.cov(points.T))[1][:, 1]
    angle = (np.arctan2(*axis[::-1]) + turn + np.pi / 2) % np.pi - np.pi / 2
    action = [*points.mean(0) + axis * along * 2 / SIDE, angle, *push]
    return mbrl.run_episode(env, lambda _: action, seed=seed).rewards.tolist()


def test_it_is_a_gymnasium_environment_that_shows_true_heights():
    with gym.make("mbrl/Grasping-v0", render_mode="rgb_array") as env:
        with pytest.warns(UserWarning, match="symmetric and normalized"):
            check_env(env.unwrapped, skip_close_check=True)
        seen, info = env.reset(seed=0)
    assert seen["height"].max() == pytest.approx(np.vstack(OBJECTS[info["object"]])[:, 2].max())
    assert np.median(seen["height"]) == 0


def test_a_grasp_in_the_middle_holds_every_push_and_one_at_the_end_only_lifts(stick):
    for seed, push in enumerate(PUSHES.values()):
        assert attempt(stick, push, seed=seed) == [1, 0]
    assert attempt(stick, [0, 0, 0], along=0.07) == [1, 0]
    assert attempt(stick, PUSHES["away"], along=0.07) == [1, -1]
    assert attempt(stick, [0, 0, 0], turn=np.pi / 2) == [0]  # the fingers land on it


@pytest.mark.parametrize(("share", "reward"), [(0.8, 0), (1.4, -1)])
def test_a_pull_frees_the_object_when_it_passes_coulombs_limit(share, reward):
    with Grasping({"stick": OBJECTS["stick"]}, grip=6, push=share * 2 * 0.8 * 6) as env:
        assert attempt(env, PUSHES["down"]) == [1, reward]


def test_an_attempt_owes_nothing_to_the_one_before(stick):
    poses = []
    for before in 0.0, 0.07:
        attempt(stick, PUSHES["towards"], along=before, seed=5)
        attempt(stick, PUSHES["down"], along=0.03)
        poses.append(stick.table.pose(stick._body)[1])
    np.testing.assert_array_equal(*poses)
