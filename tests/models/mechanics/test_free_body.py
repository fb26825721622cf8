"""A free body through every part: one file, so that its equations are compiled once."""

import dataclasses
import functools

import gymnasium as gym
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mbrl
from benchmarks.bodies import LIMITS, poor_hover
from controllers import PILCO, Repertoire, export_c, load
from mbrl.rollout.compiled import CompiledSimulator
from mbrl.rollout.reference import TorchSimulator
from tests.rollout.test_compiled import objective, problem
from tests.symbolic.test_c_code import Compiled

ATTITUDE, SPIN = ("qw", "qx", "qy", "qz"), ("p", "q", "r")
VIEWS = {
    "velocity in the body": mbrl.FreeBody(ATTITUDE, SPIN, ("x", "y", "z"), ("u", "v", "w")),
    "in the world": mbrl.FreeBody(ATTITUDE, SPIN, ("x", "y", "z"), ("vx", "vy", "vz"), "world"),
    "depth": mbrl.FreeBody(ATTITUDE, SPIN, "depth", ("u", "v", "w")),
    "no velocity": mbrl.FreeBody(ATTITUDE, SPIN, ("x", "y", "z")),
    "depth alone": mbrl.FreeBody(ATTITUDE, SPIN, "depth"),
    "attitude alone": mbrl.FreeBody(ATTITUDE, SPIN),
}
THRUSTERS = np.random.default_rng(0).normal(0, 1, (6, 5)) * np.c_[[0.5, 0.5, 0.5, 2, 2, 2]]


@functools.cache
def dive(seed, odd=0.0):
    """A submersible with five thrusters, by name and with its actions. It shares no code with ours.

    `odd` is the size of a torque that no product of two signals gives.
    """
    rng, rows, h = np.random.default_rng(seed), [], 0.01
    turn, place, v, spin = Rotation.random(rng=rng), rng.normal(0, 5, 3), np.zeros(3), np.zeros(3)
    actions = rng.uniform(-1, 1, (50, 5)).repeat(4, 0)
    for action in [*actions, actions[0]]:
        seen = turn * Rotation.from_rotvec(rng.normal(0, 0.003, 3))
        parts = [place, -place[2:], v, turn.apply(v), spin]
        noisy = np.concatenate(parts) + rng.normal(0, 0.003, 13)
        rows.append([*noisy, *rng.choice([1, -1]) * seen.as_quat(scalar_first=True)])
        push = THRUSTERS @ (action * abs(action))
        for _ in range(10):
            matrix = turn.as_matrix()
            up, place = matrix[2], place + h * matrix @ v
            turn = turn * Rotation.from_rotvec(h * spin)
            v = v + h * (push[:3] - 0.1 * up - (0.3 + abs(v)) * v - np.cross(spin, v))
            righting = np.array([odd * np.sin(6 * spin[0]) - 1.5 * up[1], 1.5 * up[0], 0])
            spin = spin + h * (push[3:] + righting - (0.5 + abs(spin)) * spin)
    names = ["x", "y", "z", "depth", "u", "v", "w", "vx", "vy", "vz", *SPIN, *ATTITUDE]
    return dict(zip(names, np.transpose(rows), strict=True)), actions


def spec_of(view):
    states = np.random.default_rng(1).permutation(VIEWS[view].names).tolist()
    return mbrl.SystemSpec(states, {f"t{i}": (-1, 1) for i in range(5)}, 0.1, body=VIEWS[view])


def episode(spec, *key):
    columns, actions = dive(*key)
    return mbrl.Episode(np.transpose([columns[name] for name in spec.states]), actions)


@functools.cache
def identified(view, odd=0.0):
    spec = spec_of(view)
    return mbrl.Dynamics(spec).fit([episode(spec, 0, odd), episode(spec, 1, odd)])


def turned(spec, states, angle=2.0):
    """In a world that is turned about the vertical and moved, with the other sign."""
    states, turn, body = np.array(states), Rotation.from_euler("z", angle), spec.body
    for names in body.position, body.velocity * (body.velocity_frame == "world"):
        if len(names) == 3:
            states[:, spec.index(names)] = turn.apply(states[:, spec.index(names)])
    states[:, spec.index(body.position)] += 30
    q = Rotation.from_quat(states[:, spec.index(ATTITUDE)], scalar_first=True)
    states[:, spec.index(ATTITUDE)] = -(turn * q).as_quat(scalar_first=True)
    return states


def future(model, past, steps=10):
    start = mbrl.Episode(past.observations[:101], past.actions[:100])
    return model.simulate(start, past.actions[100 : 100 + steps])


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_of_a_body_is_predicted_a_second_ahead_at_another_place_and_heading(view):
    model = identified(view)
    spec, test = model.spec, episode(model.spec, 2)
    path, truth = future(model, test), test.observations[101:111]
    assert np.linalg.norm(path[:, spec.index(ATTITUDE)], axis=1) == pytest.approx(1, abs=1e-12)
    assert abs(spec.difference(path, truth)).max() < 0.06
    assert abs(spec.difference(truth[-1], truth[0])).max() > 0.4


@pytest.mark.parametrize(("view", "odd"), [*((view, 0.0) for view in VIEWS), ("in the world", 2.0)])
def test_turning_the_world_turns_the_prediction_and_the_sign_changes_nothing(view, odd):
    model = identified(view, odd)
    spec, test = model.spec, episode(model.spec, 2, odd)
    assert ("GP" in model.form) or not odd
    other = mbrl.Episode(turned(spec, test.observations), test.actions)
    gap = spec.difference(future(model, other), turned(spec, future(model, test)))
    assert abs(gap).max() < 1e-6


def test_a_fit_to_a_turned_recording_is_the_same():
    model = identified("in the world")
    spec, test = model.spec, episode(model.spec, 2)
    data = [episode(spec, seed) for seed in (0, 1)]
    other = mbrl.Dynamics(spec).fit(
        [mbrl.Episode(turned(spec, e.observations), e.actions) for e in data]
    )
    assert future(other, test) == pytest.approx(future(model, test), abs=1e-4)


def test_the_physical_terms_come_back():
    model = identified("velocity in the body")
    found = {name: term.value for name, term in model.mechanism.parameters(model.spec).items()}
    truth = {"gravity, less buoyancy": -0.1, "rate of p: p |p|": -1, "rate of p: vertical y": -1.5}
    truth |= {"rate of r: t2 |t2|": THRUSTERS[5, 2]}
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.06)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"attitude": ("qx", "qy", "qz", "qw")}, "scalar first"),
        ({"velocity_frame": "world"}, "in the world's frame"),
    ],
)
def test_a_wrong_convention_is_named(wrong, message):
    spec = spec_of("velocity in the body")
    spec = dataclasses.replace(spec, body=dataclasses.replace(spec.body, **wrong))
    with pytest.raises(mbrl.InputError, match=message):
        mbrl.Dynamics(spec).fit(episode(spec, 0))


@pytest.mark.parametrize(
    ("view", "odd"), [("depth", 0.0), ("depth alone", 0.0), ("in the world", 2.0)]
)
def test_gradients_through_half_turns_equal_torchs_and_finite_differences(view, odd):
    model = identified(view, odd)
    policy, particles = problem(model, "rbf", 5)
    particles.start[:, model.spec.index(ATTITUDE)] = [1e-3, 0.6, 0, 0.8]
    ours, plain = (objective(s(particles), policy) for s in (CompiledSimulator, TorchSimulator))
    (value, gradient), (expected, expected_gradient) = ours(x := ours.get()), plain(x)
    assert value == pytest.approx(expected, rel=1e-8)
    assert np.linalg.norm(gradient - expected_gradient) < 1e-5 * np.linalg.norm(gradient)
    step = 1e-5 * np.random.default_rng(0).standard_normal(len(x))
    assert gradient @ step == pytest.approx((ours(x + step)[0] - ours(x - step)[0]) / 2, rel=1e-4)


def test_the_report_trusts_it():
    spec = spec_of("depth")
    assert mbrl.report_model(
        spec, [episode(spec, 0), episode(spec, 1)], test=[episode(spec, 2)]
    ).trusted


def test_a_quadrotor_keeps_its_limits_and_reaches_its_pose():
    env = gym.make("mbrl/Quadrotor-v0", state_limits=LIMITS)
    learner = PILCO.from_env(env, first_policy=poor_hover, iterations=100)
    learner.learn(env, 2, progress=False)
    assert not any(episode.terminated for episode in learner.episodes)
    assert mbrl.evaluate(env, learner.policy, 1)["success"] == 1


def test_a_mission_goes_on_from_each_goal_in_python_and_in_c(tmp_path):
    env = gym.make("mbrl/Quadrotor-v0", steps=260)
    spec, widths = mbrl.spec_of(env), {"x": 0.5, "y": 0.5, "z": 0.5, "attitude": 1.0}
    left = mbrl.SaturatingCost(spec, {"x": 0.5, "attitude": (0.5**0.5, 0, 0, 0.5**0.5)}, widths)
    learner = Repertoire(spec, {"left": mbrl.Behaviour(left, 2.5)}).learn(env, progress=False)
    learner.mission([("left", "arrival"), "left"]).save(tmp_path / "mission.mbrl")
    mission = load(tmp_path / "mission.mbrl")
    flown = mbrl.run_episode(env, mission, seed=1)
    assert [ending.arrived for ending in mission.endings] == [True, True]
    end = flown.observations[-1] - np.append(flown.observations[0, :3], np.zeros(10))
    assert abs(end[:7]) == pytest.approx([0.5, 0.5, 0, 0, 0, 0, 1], abs=0.07)

    export_c(mission, tmp_path / "pilot.c")
    pilot, signs = Compiled(tmp_path / "pilot.c"), np.resize([1, 1, -1], len(flown))
    pilot.call("reset")
    for seen, sign, sent in zip(flown.observations.copy(), signs, flown.actions, strict=False):
        seen[3:7] *= sign
        assert pilot(seen)[1] == pytest.approx(sent, abs=1e-4)
        pilot.call("applied", sent)
