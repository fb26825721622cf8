"""Environments that come without a spec or a cost."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers import PILCO, load
from mbrl.learner.rewards import learn_cost
from mbrl.learner.rewards.endings import failures, infer_limits
from mbrl.system.discovery import discover
from mbrl.system.stops import smooth_pieces
from tests.support import CART_POLE, Sled, explore, tensor


def test_gymnasiums_pendulum_is_learned_from_its_rewards(tmp_path):
    env = gym.make("Pendulum-v1")
    learner = PILCO.from_env(env).learn(env, 2, progress=False)
    assert mbrl.evaluate(env, learner.policy, 10)["return"] > -260  # doing nothing earns −1200
    learner.save(tmp_path / "learner.mbrl")
    assert load(tmp_path / "learner.mbrl").policy([0, 1, 2]) == learner.policy([0, 1, 2])


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
def test_an_angle_is_found_behind_its_sine_and_cosine(order):
    env = gym.make("Pendulum-v1")
    env = gym.wrappers.TransformObservation(env, lambda x: x[order], None)
    decoding = discover(mbrl.spec_of(env), explore(env))
    (angle,), (speed,) = decoding.spec.angles, decoding.spec.velocities.values()
    observation = np.array([np.cos(1), np.sin(1), 3])[order]
    state = decoding.decode(observation)
    assert state[decoding.spec.index([angle, speed])] == pytest.approx([1, 3])
    assert decoding.encode(tensor(state)).numpy() == pytest.approx(observation)


def test_velocities_and_the_time_step_are_found():
    raw = mbrl.SystemSpec(["a", "b", "c", "d"], {"u": (-10, 10)}, dt=1)
    spec = discover(raw, explore(gym.make(CART_POLE), 2)).spec
    assert spec.velocities == {"a": "b", "c": "d"}
    assert spec.dt == pytest.approx(0.05, rel=0.05)


def test_later_episodes_are_timed_by_the_step_that_was_found():
    raw = mbrl.SystemSpec(["a", "b"], {"u": (-2, 2)}, dt=1)
    learner, (first, *later) = PILCO(raw, discover=True, iterations=1), explore(Sled(), 3)
    learner.add(first)
    learner.improve()
    learner.add(later)
    assert [trial.plant_seconds for trial in learner.history] == pytest.approx([2.5] * 3, rel=0.05)


def test_a_learned_cost_matches_the_rewards():
    env = gym.make("mbrl/PendulumSwingUp-v0", max_torque=6)
    *seen, fresh = explore(env, 5)
    cost = learn_cost(mbrl.spec_of(env), seen)
    found = cost(tensor(fresh.observations[:-1]), tensor(fresh.actions))
    np.testing.assert_allclose(found, -fresh.rewards, atol=0.05)


@given(st.floats(-3, 3), st.floats(-5, 5), st.floats(0.01, 10), st.booleans())
def test_squared_distances_are_learned_exactly_far_from_the_data(aim, speed, weight, of_next):
    spec = mbrl.SystemSpec(["angle", "speed"], {"u": (-1, 1)}, 1, ["angle"])
    rng = np.random.default_rng(0)

    def cost(x, u):
        arc = np.angle(np.exp(1j * (x[:, 0] - aim)))
        return 3 * arc**2 + weight * (x[:, 1] - speed) ** 2 + 0.1 * u[:, 0] ** 2 - 7

    x, u = rng.uniform(-1, 1, (101, 2)), rng.uniform(-1, 1, (100, 1))
    learned = learn_cost(spec, [mbrl.Episode(x, u, -cost(x[1:] if of_next else x[:-1], u))])
    far = 8 * x[1:]
    np.testing.assert_allclose(learned(tensor(far), tensor(u)), cost(far, u), atol=1e-4)


def test_discovery_keeps_a_models_physics_and_memory():
    def sled(x, u, drag):
        return torch.stack([x[..., 1], u[..., 0] - drag * x[..., 1]], -1)

    spec = mbrl.SystemSpec(["x", "v"], {"force": (-2, 2)}, 0.1)
    physics, memory = mbrl.Physics(sled, {"drag": 1.0}), mbrl.Memory(spec, actions=2)
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor(), memory, physics)
    learner = PILCO(spec, model=model, discover=True, horizon=5, iterations=1, particles=2)
    learner.add(explore(Sled(noise=1e-4), 2))
    learner.improve()
    assert learner.model.spec.velocities == {"x": "v"}
    assert learner.model.memory.actions == 2
    assert learner.model.physics.parameters["drag"] == pytest.approx(0.5, rel=0.05)


def test_steps_into_a_speed_cap_are_left_out():
    spec = mbrl.SystemSpec(["x", "v"], {"u": (0, 9)}, 1, velocities={"x": "v"})
    speeds = [0, 1, 2, 3, 3, 2, -3, 0, 1]
    episode = mbrl.Episode(np.column_stack([np.cumsum(speeds), speeds]), np.arange(8))
    pieces = smooth_pieces(spec, [episode])
    assert [piece.actions[:, 0].tolist() for piece in pieces] == [[0, 1], [4], [6, 7]]
    assert pieces[1].observations[:, 1].tolist() == [3, 2]


def fall(to, reward=1.0):
    observations = np.column_stack([np.linspace(0, to, 6), np.tile([0.3, -0.3], 3)])
    return mbrl.Episode(observations, np.zeros(5), np.full(5, reward), terminated=True)


def test_early_ends_become_limits_where_staying_alive_pays():
    spec, episodes = mbrl.SystemSpec(["tilt", "x"], {"u": (-1, 1)}, 1), [fall(0.25), fall(-0.5)]
    failed = failures(episodes, [-e.rewards for e in episodes])
    assert infer_limits(spec, episodes, failed) == {"tilt": pytest.approx((-0.4, 0.2))}
    assert learn_cost(spec, episodes).goal == {"tilt": 0, "x": 0.3}


def test_an_early_end_is_a_success_where_each_step_costs():
    assert failures([fall(1, -1)], [np.ones(5)]) == [False]


def test_a_policy_proven_from_an_easy_start_gives_way_to_one_for_all_starts():
    env = gym.make("Pendulum-v1")
    learner = PILCO.from_env(env, seed=104).learn(env, 2, progress=False)  # both start near the top
    assert learner.history[1].worked and "other starts" in learner.history[1].note
    assert mbrl.evaluate(env, learner.policy, 8)["return"] > -260
