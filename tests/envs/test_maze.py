import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbrl
from mbrl.envs.maze import COLOURS, MOVES, SIDE, Maze, shortest_route


def walk(env, seed):
    """The return of following the shortest route of blocks, and the last `info`."""
    route, (state, _), total = shortest_route(), env.reset(seed=seed), 0
    while True:
        place = route.index(tuple((state * SIDE).astype(int)))
        way = (np.array(route[place - 1]) + 0.5) / SIDE - state
        state, reward, terminated, truncated, info = env.step(np.argmax(MOVES @ way))
        total += reward
        if terminated or truncated:
            return total, info


def test_it_is_a_gymnasium_environment():
    check_env(gym.make("mbrl/Maze-v0", render_mode="rgb_array").unwrapped)


def test_the_difficulty_sets_the_length_of_the_way():
    env, returns = Maze(slip=0), []
    for env.difficulty in 0, 0.5, 1:
        total, info = walk(env, seed=1)
        assert info["is_success"]
        returns.append(total)
    assert returns[0] >= -3
    assert returns[1] == pytest.approx(returns[2] / 2, rel=0.15)
    env.difficulty = 2
    with pytest.raises(mbrl.InputError, match="difficulty"):
        env.reset()


def test_no_walk_enters_a_wall_and_the_clock_truncates():
    env, rng = Maze(steps=2000), np.random.default_rng(0)
    walls = (env.render() == COLOURS["#"]).all(-1)
    env.reset(seed=0)
    for action in rng.integers(4, size=200).repeat(10):
        (x, y), _, terminated, truncated, _ = env.step(action)
        assert not walls[int((1 - y) * len(walls)), int(x * len(walls))]
    assert truncated
    assert not terminated
