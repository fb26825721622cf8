import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mbrl.envs.bullet.cart_pole import BulletCartPoleSwingUp
from mbrl.envs.cart_pole import CartPoleSwingUp

PLANT = {"cart_mass": 0.7, "pole_mass": 0.4, "pole_length": 0.8}
FORCES = 4 * np.sin(np.arange(16) / 2)


def path(env, forces, start=(0, 0, 0.5, 0)):
    env.reset(options={"state": start})
    return np.array([env.step([force])[-1]["state"] for force in forces])


def test_a_free_pendulum_keeps_its_energy():
    env = BulletCartPoleSwingUp(cart_friction=0, **PLANT)
    _, v, angle, spin = path(env, np.zeros(100), (0, 0, 2, 0)).T
    (cart, pole, length), half = PLANT.values(), PLANT["pole_length"] / 2
    kinetic = (cart + pole) * v**2 / 2 + pole * (length * spin) ** 2 / 6
    energy = kinetic + pole * half * (v * spin * np.cos(angle) + 9.81 * (1 - np.cos(angle)))
    assert energy == pytest.approx(pole * half * 9.81 * (1 - np.cos(2)), rel=0.02)


@pytest.mark.parametrize("substeps", [25, 50, 200])
def test_it_follows_the_equations_with_any_substeps(substeps):
    env = BulletCartPoleSwingUp(motor_gain=0.5, substeps=substeps, **PLANT)
    expected = path(CartPoleSwingUp(**PLANT), FORCES / 2)
    assert path(env, FORCES) == pytest.approx(expected, abs=1 / substeps)


@pytest.mark.parametrize("substeps", [25, 100])
def test_dry_friction_takes_its_force_off_the_push(substeps):
    def speed(force):
        env = BulletCartPoleSwingUp(dry_friction=1.0, substeps=substeps)
        return path(env, [force] * 4, np.zeros(4))[-1, 1]

    free = path(CartPoleSwingUp(), [2.0] * 4, np.zeros(4))[-1, 1]
    assert (speed(0.9), speed(3.0)) == pytest.approx((0, free), abs=5e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")  # advice on bounds and on gym.make
def test_it_is_a_gymnasium_environment():
    env = BulletCartPoleSwingUp(render_mode="rgb_array")
    check_env(env)
    assert env.render().std() > 5
