import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbrl
from mbrl.envs.bullet.panda_tasks import CAMERA
from mbrl.learner.rewards import learn_cost
from tests.support import tensor

pytest.importorskip("pybullet")


def reach(state):
    return [*(state[5:] - state[:3]) / 0.05, 0, 0]


def pick_and_place(state):
    to_block, to_goal, (sin, cos, held) = state[5:].reshape(3, 3)
    turn = np.arctan2(sin, cos) / 4
    if held:
        return [*to_goal / 0.05, 0, -1]
    if np.hypot(*to_block[:2]) > 0.01 or abs(turn) > 0.1:
        return [*np.add(to_block, [0, 0, 0.06]) / 0.05, turn / 0.2, 1]
    return [*to_block / 0.05, 0, 1 if abs(to_block[2]) > 0.01 else -1]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(("name", "script"), [("Reach", reach), ("PickAndPlace", pick_and_place)])
def test_a_script_succeeds_where_waiting_fails_and_a_seed_repeats(name, script):
    with gym.make(f"mbrl/Panda{name}-v0", tolerance=0.01) as env:
        first = mbrl.run_episode(env, script, seed=0)
        assert mbrl.evaluate(env, script, 3)["success"] == 1
        assert mbrl.evaluate(env, lambda _: np.zeros(5), 2)["success"] == 0
        assert (mbrl.run_episode(env, script, seed=0).observations == first.observations).all()
    with gym.make(f"mbrl/Panda{name}-v0", observation="rgbd", render_mode="rgb_array") as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert env.unwrapped.render().std() > 0


def test_leaning_on_the_block_is_not_holding_it():
    with gym.make("mbrl/PandaPickAndPlace-v0", steps=20) as env:
        episode = mbrl.run_episode(env, lambda state: [*state[5:8] / 0.15, 0, -1], seed=0)
        assert len({point[3] for point in env.unwrapped.table.world.getContactPoints(1, 2)}) == 2
    assert episode.rewards.max() < 1


def test_the_image_alone_says_where_the_block_is():
    with gym.make("mbrl/PandaReach-v0", observation="rgbd", size=64) as env:
        for seed in range(5):
            seen = env.reset(seed=seed)[0]
            rows, columns = np.nonzero(seen["rgbd"][..., 2] > 2.0 * seen["rgbd"][..., 0])
            depth = 0.3 + 0.8 * seen["rgbd"][rows, columns, 3] / 255
            slopes = (np.c_[columns, rows] - 31.5) / 32 * np.tan(np.radians(CAMERA.fov / 2))
            points = np.c_[slopes * depth[:, None], depth] @ CAMERA.rotation.T + CAMERA.position
            block = env.unwrapped.table.pose(env.unwrapped.block)[0]
            assert points.mean(0)[:2] == pytest.approx(block[:2], abs=0.015)
            assert seen["hand"].shape == (5,)


def test_one_episode_reveals_which_states_the_distance_is_between():
    with gym.make("mbrl/PandaReach-v0") as env:
        spec = mbrl.spec_of(env)
        noise = mbrl.Explorer(mbrl.FunctionPolicy(spec), 0.7, 100)
        cost = learn_cost(spec, [mbrl.run_episode(env, noise, seed=100)])
        other = mbrl.run_episode(env, noise, seed=1)
    predicted = cost(tensor(other.observations[1:]), tensor(other.actions))
    assert predicted.numpy() == pytest.approx(-other.rewards, abs=0.005)
