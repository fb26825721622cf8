import dataclasses

import numpy as np
import pytest
import torch

import controllers
import mbrl
from controllers import MPC, SafetyFilter
from controllers.mpc.output_goals import OutputGoal
from controllers.mpc.predictor import Predictor
from controllers.mpc.terms import GoalTerms
from mbrl.policies.limit_guard import LimitGuard
from mbrl.system import rotations
from tests.arms import HOME, elbow

REST = np.r_[HOME, 0, 0, 0]


def output(spec, name, states=REST):
    return spec.outputs[name].function(np.asarray(states))


def reaching(spec, offset):
    return mbrl.QuadraticCost(spec, {"tool.position": output(spec, "tool.position") + offset})


def test_the_tool_follows_a_path_far_from_the_data_and_says_all_is_well():
    plant, _, model = elbow()
    phase = np.pi * (1 - np.cos(np.linspace(0, np.pi, 150)))
    circle = np.c_[0.15 * (np.cos(phase) - 1), 0.4 * np.sin(phase), 0.15 * (np.cos(phase) - 1)]
    path, mpc = output(model.spec, "tool.position") + circle, MPC(model, reaching(model.spec, 0))
    mpc.set_reference({"tool.position": path})
    statuses = []
    _, tools = plant.run(lambda state: (mpc(state), statuses.append(mpc.status.ok))[0], 149)
    assert np.linalg.norm(tools - path, axis=1)[20:].max() < 1.5e-3
    assert all(statuses)


def test_it_goes_round_a_sphere_and_stays_above_a_floor():
    plant, _, model = elbow()
    start = output(model.spec, "tool.position")
    centre = start + np.array([0, 0.2, 0.03])
    limits = {"keep_out": {"post": {"centre": centre, "radius": 0.08}}}
    spec = dataclasses.replace(model.spec, state_limits={"tool.z": (start[2] - 0.02, 9)}, **limits)
    mpc = MPC(model.for_spec(spec).fit(elbow()[1]), reaching(spec, 0))
    mpc.set_reference({"tool.position": start + np.linspace([0, 0, 0], [0, 0.4, 0], 60)})
    episode, tools = plant.run(mpc, 100)
    assert 0.08 < np.linalg.norm(tools - centre, axis=1).min() < 0.11
    assert not any(map(spec.broken_limit, episode.observations))
    assert tools[-1] == pytest.approx(start + np.array([0, 0.4, 0]), abs=3e-3)


def test_it_turns_a_link_to_a_quaternion_of_either_sign():
    plant, _, model = elbow()
    goal = output(model.spec, "tool.orientation", REST + np.array([0.8, 0.2, 0.2, 0, 0, 0]))
    costs = (mbrl.QuadraticCost(model.spec, {"tool.orientation": q}) for q in (goal, -goal))
    first, second = (plant.run(MPC(model, cost), 40)[0] for cost in costs)
    assert abs(output(model.spec, "tool.orientation", first.observations[-1]) @ goal) > 1 - 1e-5
    assert np.allclose(first.actions, second.actions, atol=1e-6)


def test_the_safety_filter_holds_a_falling_tool_up_and_a_trials_guard_halts_in_time():
    plant, _, model = elbow()
    floor = output(model.spec, "tool.z")[0] - 0.15
    spec = dataclasses.replace(model.spec, state_limits={"tool.z": (floor, np.inf)})
    filtered = SafetyFilter(lambda state: np.zeros(3), model, state_limits=spec.state_limits)
    assert floor - 1e-3 < plant.run(filtered, 30)[1][:, 2].min() < floor + 0.02

    guard, halts = LimitGuard(mbrl.FunctionPolicy(spec), spec), []
    _, tools = plant.run(lambda state: (guard(state), halts.append(guard.status.halt))[0], 15)
    assert floor < tools[halts.index(True), 2] < tools[0, 2] - 0.03


@pytest.mark.parametrize("kind", [mbrl.QuadraticCost, mbrl.SaturatingCost])
@pytest.mark.parametrize("angle", [0.3, np.pi - 0.01])
def test_the_terms_have_the_costs_value_and_its_gradient_near_a_half_turn_too(kind, angle):
    spec, predictor = elbow()[2].spec, Predictor(elbow()[2].for_control())
    turn = rotations.exp(angle * np.array([0.6, 0, 0.8]))
    goal = {"tool.orientation": rotations.product(turn, output(spec, "tool.orientation"))}
    goal |= {"upper.position": (1, 2, 0), "tool.heading": angle, "fore.z": 0.2}
    cost, path = kind(spec, goal, dict.fromkeys(goal, 3.0)), np.r_[REST, 0, 0, 0][None]
    outputs = OutputGoal.all_of(cost, {}, np.arange(3))
    terms = GoalTerms(predictor, 0 * path, 0 * path, 1.0, kind is mbrl.SaturatingCost, outputs)
    value, gradients, _ = terms.expand(path)
    state, nudges = torch.tensor(REST, requires_grad=True), 1e-6 * np.eye(6)
    (exact,) = torch.autograd.grad(cost(state), state)
    assert value == pytest.approx(cost(REST))
    assert exact.numpy() == pytest.approx(
        (cost(REST + nudges) - cost(REST - nudges)) / 2e-6, abs=1e-6
    )
    assert gradients[0, :6] == pytest.approx(exact.numpy(), abs=1e-4)


def test_a_saved_controller_keeps_its_links_reference(tmp_path):
    model = elbow()[2]
    mpc = MPC(model, reaching(model.spec, 0))
    mpc.set_reference({"tool.position": np.linspace([0.5, 0, 0.3], [0.5, 0.2, 0.3], 9)})
    mpc.save(tmp_path / "mpc.mbrl")
    assert (controllers.load(tmp_path / "mpc.mbrl")(REST) == mpc(REST)).all()
    with pytest.raises(mbrl.InputError, match=r"must have shape \(steps, 3\)"):
        mpc.set_reference({"tool.position": [0.5, 0, 0.3]})
