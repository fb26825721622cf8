import functools

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import MPC, SafetyFilter
from mbrl.system import rotations

START = np.eye(13)[3]


@functools.cache
def quadrotor():
    """Without noise, and a model of a tumble."""
    env, rng = gym.make("mbrl/Quadrotor-v0", steps=150).unwrapped, np.random.default_rng(0)
    episode = mbrl.run_episode(env, lambda _: env.idle + rng.uniform(-0.25, 0.25, 4), seed=0)
    env.noise = 0 * env.noise
    return env, mbrl.Dynamics(env.system_spec).fit(episode)


def fly(policy, steps, start=START, signs=(1,)):
    env = quadrotor()[0]
    path = [env.reset(options={"motion": start})[0]]
    for t in range(steps):
        path.append(
            env.step(
                policy(
                    path[-1] * np.where(np.isin(range(13), [3, 4, 5, 6]), signs[t % len(signs)], 1)
                )
            )[0]
        )
    return np.array(path)


def about_z(angle):
    return rotations.exp(np.multiply.outer(angle, [0, 0, 1.0]))


def pose(x, y, heading):
    return {"x": x, "y": y, "z": 0.3, "attitude": about_z(heading)}


def test_it_reaches_a_pose_whatever_the_signs_and_a_turned_world_turns_its_path():
    _, model = quadrotor()
    mpc = MPC(model, mbrl.QuadraticCost(model.spec, pose(0.5, 0, 2.0)), planner="sqp")
    path = fly(mpc, 90)
    assert mpc.cost(path[-1]) < 0.03**2
    mpc.reset()
    mpc.set_goal({"attitude": -about_z(2.0)})
    assert fly(mpc, 30, signs=(-1, 1, 1)) == pytest.approx(path[:31], abs=1e-3)

    mpc.reset()
    mpc.set_goal(pose(0.5 * np.cos(2.5), 0.5 * np.sin(2.5), 4.5))
    turned = fly(mpc, 30, np.r_[0, 0, 0, about_z(2.5), np.zeros(6)])
    back = model.spec.places.seen_from(np.array([2.5, 0, 0, 0]), turned)
    assert back[:, :7] == pytest.approx(path[:31, :7], abs=0.01)


def test_it_follows_a_reference_of_attitudes_past_a_half_turn():
    _, model = quadrotor()
    mpc = MPC(model, mbrl.QuadraticCost(model.spec, pose(0, 0, 0) | {"z": 0}))
    attitudes = about_z(2.2 * (1 - np.cos(np.linspace(0, np.pi, 121))))
    mpc.set_reference({"attitude": attitudes * np.sign(attitudes[:, :1])})
    assert abs(np.vecdot(fly(mpc, 120)[:, 3:7], attitudes)).min() > np.cos(0.1 / 2)


def test_a_limit_on_the_tilt_holds_under_a_goal_for_the_heading_and_in_the_filter():
    env, model = quadrotor()
    cost, limits = (
        mbrl.QuadraticCost(model.spec, {"x": 1, "y": 0, "z": 0, "heading": 1}),
        {"tilt": (0, 0.3)},
    )
    path = fly(MPC(model, cost, state_limits=limits), 100)
    assert 0.2 < rotations.tilt(path[:, 3:7]).max() < 0.3
    assert cost(path[-1]) < 0.1**2
    lopsided = SafetyFilter(
        lambda _: env.idle + np.array([0.02, 0, 0, 0.02]), model, state_limits=limits
    )
    assert 0.15 < rotations.tilt(fly(lopsided, 30)[:, 3:7]).max() < 0.3
