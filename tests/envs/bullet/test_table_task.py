import gymnasium as gym
import numpy as np
import pytest

import mbrl.envs  # noqa: F401
from mbrl.envs.bullet.demonstrator import demonstrate
from mbrl.envs.bullet.scenery import SCENERIES
from mbrl.envs.bullet.table_task import TableTask


@pytest.mark.parametrize(("task", "miss"), [("grasp", 0.08), ("place", 0.007), ("insert", 0.003)])
def test_the_script_succeeds_and_a_miss_fails(task, miss):
    with gym.make("mbrl/TableTask-v0", task=task, item=2, size=32, dt=0.2) as env:
        episode = demonstrate(env, 3)
        assert (episode.rewards[0], episode.rewards[-1]) == (0, 1)
        env.reset(seed=3)
        env.step([miss / 0.4, 0, 0, 0, 0, 0, episode.actions[0, 6]])
        env.step([miss / 0.4, 0, 0, 0, 0, 0, episode.actions[0, 6]])
        assert not [env.step(action)[1] for action in episode.actions][-1]


def test_pybullet_draws_the_object_where_the_rasteriser_does():
    with TableTask("align", world="test", distractors=0, size=64) as env:
        there = env.reset(seed=1)[0]["image"].astype(int)
        mask = env.table.view(env.camera, 64, 64).bodies == env.target
        changed = abs(there - env.reset(seed=1, options={"absent": True})[0]["image"]).sum(2) > 20
    np.testing.assert_allclose(np.argwhere(changed).mean(0), np.argwhere(mask).mean(0), atol=2)


def test_the_two_realities_share_no_photograph():
    one, other = (
        {*SCENERIES[n].tabletops, *SCENERIES[n].materials} for n in ("development", "test")
    )
    assert one and other and not one & other
