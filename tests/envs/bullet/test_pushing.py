import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbrl
from mbrl.envs.bullet.pushing import WORKSPACE

pytest.importorskip("pybullet")


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_it_is_a_gymnasium_environment_whose_goals_are_10_to_20_cm_away():
    with gym.make("mbrl/Pushing-v0", size=16) as env:
        check_env(env.unwrapped, skip_render_check=True)
        assert all(0.1 <= env.reset(seed=seed)[1]["distance"] <= 0.2 for seed in range(10))


@pytest.mark.parametrize("shape", ["cube", "disc", "tee"])
def test_the_finger_moves_as_told_pushes_the_object_and_stays_in_its_square(shape):
    with gym.make("mbrl/Pushing-v0", shapes=shape, size=16) as env:
        start = info = env.reset(seed=0)[1]
        way = start["object"] - start["finger"]
        velocity = 0.2 * way / np.linalg.norm(way)
        info = env.step(velocity)[-1]
        np.testing.assert_allclose(info["finger"] - start["finger"], 0.1 * velocity, atol=1e-4)
        np.testing.assert_allclose(info["object"], start["object"], atol=1e-3)
        for _ in range(30):
            _, reward, *_, info = env.step(velocity)
        assert (info["object"] - start["object"]) @ velocity > 0.02 * 0.2
        assert np.abs(info["finger"]).max() == pytest.approx(WORKSPACE, abs=1e-3)
        assert reward == pytest.approx(-np.linalg.norm(info["object"] - info["goal"]))


def test_an_unknown_shape_is_refused():
    with pytest.raises(mbrl.InputError, match="cube, disc"):
        gym.make("mbrl/Pushing-v0", shapes=["ball"])
