import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.spatial.transform import Rotation

import mbrl  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*(Box|infinity|symmetric)")
NONE = [0] * 6


def after(env, action, steps, motion=None):
    env.reset(seed=0, options={"motion": np.eye(13)[3] if motion is None else motion})
    for _ in range(steps):
        env.step(action)
    return env.unwrapped.motion


@pytest.mark.parametrize("name", ["Swimmer", "Quadrotor"])
def test_it_is_a_gymnasium_environment_with_pictures(name):
    env = gym.make(f"mbrl/{name}-v0", render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    first = env.render()
    after(env, env.action_space.high, 20)
    assert first.shape == (240, 400, 3) and (first != env.render()).any()


def test_in_an_ideal_fluid_energy_and_impulse_are_conserved():
    ideal = {"drag": 0, "buoyancy": 0, "centre_of_buoyancy": (0, 0, 0), "dt": 0.02}
    env = gym.make("mbrl/Swimmer-v0", **ideal)

    def conserved(motion):
        turn, momenta = Rotation.from_quat(motion[3:7], scalar_first=True), masses * motion[7:]
        linear, angular = turn.apply(momenta.reshape(2, 3))
        return [momenta @ motion[7:], *linear, *angular + np.cross(motion[:3], linear)]

    masses, start = env.unwrapped.masses, np.r_[0, 0, 0, 1, 0, 0, 0, 0.2, 0.03, -0.02, 1, 0.4, -0.5]
    end = after(env, np.zeros(12), 150, start)
    assert conserved(end) == pytest.approx(conserved(start), abs=1e-4) and abs(end[3]) < 0.95


def test_the_swimmers_speed_balances_thrust_and_drag_and_a_dead_flipper_turns_it():
    action = np.r_[[np.pi / 4] * 6, NONE]
    speed = after(gym.make("mbrl/Swimmer-v0", buoyancy=0), action, 190)[7]
    assert 15 * speed**2 + speed == pytest.approx(6 * 1.2, rel=1e-3)
    assert after(gym.make("mbrl/Swimmer-v0", dead_flippers=["front_left"]), action, 5)[12] < -0.05


def test_the_quadrotor_hovers_and_falls_as_its_rotors_run_down():
    env = gym.make("mbrl/Quadrotor-v0", drag=0)
    assert after(env, [np.sqrt(9.81 / 24)] * 4, 50) == pytest.approx(np.eye(13)[3], abs=1e-9)
    assert after(env, np.zeros(4), 50)[9] == pytest.approx(-9.81 * (1 - 0.04 / 2), rel=1e-4)
