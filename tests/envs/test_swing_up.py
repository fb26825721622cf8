import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mbrl
from tests.support import CART_POLE, reference

NAMES = "CartPole", "Pendulum", "Furuta", "CartDoublePendulum"


def replay(env_id, case, to_ours):
    ours = ("name", "initial_state", "forces", "states")
    constants = {name: value for name, value in case.items() if name not in ours}
    env = gym.make(env_id, **constants, max_force=100, measurement_noise=0, steps=1000)
    expected = to_ours(np.array(case["states"]))
    env.reset(options={"state": expected[0]})
    path = [env.step(np.array([force]))[0] for force in case["forces"]]
    np.testing.assert_allclose(path, expected[1:], atol=1e-4)


@reference("cart_pole")
def test_cart_pole_matches_the_reference(case):
    replay(CART_POLE, case, lambda x: x[:, [0, 1, 3, 2]])


@reference("cart_double_pendulum")
def test_cart_double_pendulum_matches_the_reference(case):
    hanging = np.pi * np.array([0, 0, 1, 0, 1, 0])
    replay("mbrl/CartDoublePendulumSwingUp-v0", case, lambda x: x[:, [0, 1, 4, 2, 5, 3]] - hanging)


def rod_energy(mass, ends):
    """Of a uniform rod, from its ends' positions (T, 2, 3) at intervals of 1 ms."""
    a, b = np.gradient(ends, 1e-3, axis=0).transpose(1, 0, 2)
    return mass * ((a * a + a * b + b * b).sum(1) / 6 + 9.81 * ends[..., 2].mean(1))[1:-1]


def driven(name, torque, start, **frictionless):
    env = gym.make(
        f"mbrl/{name}SwingUp-v0", dt=1e-3, steps=500, measurement_noise=0, **frictionless
    )
    env.reset(options={"state": start})
    return env.unwrapped, np.array([env.step(np.array([torque]))[0] for _ in range(500)])


def test_the_pendulums_energy_grows_by_the_motors_work():
    plant, path = driven("Pendulum", 1.0, [2, 0], friction=0)
    tip = plant.length * np.stack([np.sin(path[:, 0]), 0 * path[:, 0], -np.cos(path[:, 0])], 1)
    energy = rod_energy(plant.mass, np.stack([0 * tip, tip], 1))
    assert np.ptp(energy - 1.0 * path[1:-1, 0]) < 1e-3 * np.ptp(energy)


def test_the_furutas_energy_grows_by_the_motors_work():
    plant, path = driven("Furuta", 0.004, [0, 3, 2, 0], arm_friction=0, pole_friction=0)
    turn, angle = path[:, 0], path[:, 2, None]
    out, along = (np.stack([np.cos(a), np.sin(a), 0 * a], 1) for a in (turn, turn + np.pi / 2))
    joint = plant.arm_length * out
    tip = joint + plant.pole_length * (np.sin(angle) * along - np.cos(angle) * [0, 0, 1])
    energy = rod_energy(plant.arm_mass, np.stack([0 * joint, joint], 1))
    energy += rod_energy(plant.pole_mass, np.stack([joint, tip], 1))
    assert np.ptp(energy - 0.004 * turn[1:-1]) < 5e-3 * np.ptp(energy)


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize("name", NAMES)
def test_gymnasiums_checker_passes(name):
    env = gym.make(f"mbrl/{name}SwingUp-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    hanging = env.render()
    env.reset(options={"state": env.unwrapped.cost.target[:-1]})
    assert hanging.dtype == np.uint8
    assert (hanging != env.render()).any()


@pytest.mark.parametrize(
    ("start", "success"),
    [([0.09, 0, np.pi, 0], True), ([0.11, 0, np.pi, 0], False), ([0, 0, np.pi - 0.18, 0], False)],
)
def test_success_is_the_benchmarks(start, success):
    env = gym.make(CART_POLE, gravity=0)
    env.reset(options={"state": start})
    *_, (_, _, _, truncated, info) = (env.step(np.zeros(1)) for _ in range(60))
    assert truncated
    assert info["is_success"] == success


def test_a_bad_constant_is_named():
    with pytest.raises(mbrl.InputError, match="pole_mass"):
        gym.make(CART_POLE, pole_mass=-1)


@pytest.mark.parametrize(
    ("keywords", "length"),
    [
        ({}, 40),
        ({"steps": 70}, 70),
        ({"max_episode_steps": 200}, 200),
        ({"max_episode_steps": 15}, 15),
        ({"max_episode_steps": 200, "steps": 70}, 70),
    ],
)
def test_a_time_limit_sets_the_length_and_the_end_is_judged(keywords, length):
    env = gym.make("mbrl/PendulumSwingUp-v0", **keywords)
    for made in env, gym.make(env.spec):
        scores = mbrl.evaluate(made, lambda _: [0.0], 1)
        assert (scores["length"], scores["success"]) == (length, 0)
