"""What MPC achieves. `test_limits.py` and `test_failures.py` hold what it must never do."""

import copy
import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import mbrl
from controllers import MPC, load
from controllers.mpc.terms import traced_stage
from tests.mpc.plants import (
    COST,
    SLED,
    A,
    B,
    drive,
    pendulum,
    sled_episode,
    sled_model,
)


def lqr_gain(a, b, q, r, horizon):
    value = q
    for _ in range(horizon):
        gain = np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
        value = q + a.T @ value @ (a - b @ gain)
    return gain


@given(st.integers(0, 10_000), st.integers(1, 30), st.integers(0, 2), st.booleans())
def test_on_a_linear_model_it_is_lqr(seed, horizon, unweighted, endless):
    rng = np.random.default_rng(seed)
    a, b = np.eye(3) + 0.2 * rng.normal(size=(3, 3)), rng.normal(size=(3, 2))
    spec = mbrl.SystemSpec(list("xyz"), {"u": (-1e6, 1e6), "w": (-50, 90)}, 0.1)
    pairs = zip(rng.normal(size=(30, 3)), rng.normal(size=(30, 2)), strict=True)
    episodes = [mbrl.Episode([x, a @ x + b @ u], [u]) for x, u in pairs]
    model, weights = mbrl.Dynamics(spec, mbrl.LinearRegressor()), rng.uniform(0.1, 3, 5)
    weights[:unweighted] = 0
    cost = mbrl.QuadraticCost(spec, weights=dict(zip("xyzuw", weights, strict=True)))
    limits, q, r = {"x": (-1e3, 1e3)}, np.diag(weights[:3]), np.diag(weights[3:])
    mpc = MPC(model.fit(episodes), cost, horizon, state_limits=limits, terminal_cost=endless)
    gain = lqr_gain(a, b, q, r, horizon)
    if endless:
        value = scipy.linalg.solve_discrete_are(a, b, q, r)
        gain = np.linalg.solve(r + b.T @ value @ b, b.T @ value @ a)
        assume(abs(np.linalg.eigvals(a - b @ gain)).max() < 0.95)
    for state in rng.normal(size=(3, 3)):
        assert mpc(state) == pytest.approx(-gain @ state, abs=1e-6)
        assert mpc.status.ok


def test_unrelated_states_are_not_taken_for_a_load():
    mpc, gain = MPC(sled_model(), COST), lqr_gain(A, B, np.diag([10, 1]), np.eye(1) * 0.1, 500)
    for state in np.random.default_rng(0).uniform(-0.3, 0.3, (50, 2)):
        assert mpc(state) == pytest.approx(-gain @ state, abs=1e-6)


def test_a_torch_cost_gives_the_same_plan_as_the_built_in_one():
    def cost(states, actions):
        return 10 * states[..., 0] ** 2 + states[..., 1] ** 2 + 0.1 * actions[..., 0] ** 2

    own, built_in = (
        drive(MPC(sled_model(), c, 20, terminal_cost=False), [2, 0], 10)[1] for c in (cost, COST)
    )
    assert own == pytest.approx(built_in, abs=1e-5)


@pytest.mark.parametrize(("noise", "delay"), [(0, 0), (0.01, 0), (0, 2)])
def test_it_reaches_a_new_goal_without_offset_under_a_load(noise, delay):
    def offset(**settings):
        mpc = MPC(sled_model(noise, delay), COST, **settings)
        mpc.set_goal({"x": 0.5})
        return abs(
            drive(mpc, [0, 0], 100, load=1.5, noise=noise, delay=delay)[0][-30:, 0].mean() - 0.5
        )

    assert offset() < 1e-5 + noise / 2
    assert offset(offset_free=False) > 0.1


def test_it_holds_a_goal_that_needs_a_steady_action():
    env, model = pendulum()
    cost = mbrl.QuadraticCost(env.system_spec, {"theta": 0.3}, {"theta": 1.0, "torque": 0.1})
    angles = mbrl.run_episode(env, MPC(model, cost), seed=0).observations[-10:, 0]
    assert angles.mean() == pytest.approx(0.3, abs=0.015)


def test_preview_removes_the_lag_behind_a_reference():
    spec = dataclasses.replace(SLED, velocities={"x": "v"})
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor()).fit(sled_episode())
    mpc, wave = MPC(model, COST), 0.5 * (1 - np.cos(0.1 * np.arange(100)))

    def chase(state, times=iter(wave)):  # noqa: B008
        mpc.set_goal({"x": next(times)})
        return mpc(state)

    chased = drive(chase, [0, 0], 70)[0]
    mpc.set_reference({"x": wave})
    followed = drive(mpc, [0, 0], 130)[0]
    assert (
        abs(followed[:71, 0] - wave[:71]).max() < 0.015 < 0.2 < abs(chased[:, 0] - wave[:71]).max()
    )
    assert followed[-1, 0] == pytest.approx(wave[-1], abs=1e-3)
    mpc.set_goal({"x": -1.0})
    assert drive(mpc, [0, 0], 40)[0][-1, 0] == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize("planner", ["auto", "sqp", "sampling"])
def test_a_goal_of_pi_is_reached_the_short_way(planner):
    env, model = pendulum()
    mpc, path = MPC(model, env.cost, planner=planner), [np.array([-3.1, 0])]
    for _ in range(12):
        wrapped = env.system_spec.difference(path[-1], np.zeros(2))
        path.append(env.advance(path[-1], mpc(wrapped)))
    assert abs(np.array(path)[:, 0] + math.pi).max() < 0.06
    assert path[-1][0] == pytest.approx(-math.pi, abs=0.03)


def test_sampling_finds_the_swing_up_that_sqp_misses():
    env, model = pendulum()
    cost = mbrl.SaturatingCost(env.system_spec, {"theta": math.pi}, 0.25)
    success = {
        p: mbrl.evaluate(env, MPC(model, cost, planner=p, terminal_cost=False), 1)["success"]
        for p in ("sqp", "auto")
    }
    assert success == {"sqp": 0, "auto": 1}


@pytest.mark.parametrize("planner", ["auto", "sampling"])
def test_it_plans_on_an_ensemble_with_a_cost_that_has_no_slope(planner):
    model = mbrl.Dynamics(SLED, mbrl.Ensemble(2, 8, 1, steps=300)).fit(sled_episode())

    def cost(states, actions):
        return ((states[..., 0] - 0.5).abs() > 0.1).double()

    states = drive(MPC(model, cost, 10, planner=planner), [0, 0], 15)[0]
    assert abs(states[-5:, 0] - 0.5).max() < 0.15


def test_a_refit_takes_effect_at_the_next_step():
    model = copy.copy(sled_model())
    mpc, episode = MPC(model, COST), sled_episode()
    before = mpc([0.2, 0])
    model.fit(mbrl.Episode(episode.observations, -episode.actions))
    assert mpc([0.2, 0]) == pytest.approx(-before, abs=1e-5)


def test_it_says_when_it_has_left_the_data():
    env, model = pendulum()
    mpc = MPC(model, env.cost)
    mpc([0.0, 40.0])
    assert not mpc.status.ok
    assert "data" in mpc.status.reason
    mpc([0.0, 0.0])
    assert mpc.status.ok


def test_it_says_when_it_stays_far_from_a_goal_that_its_plans_reach():
    mpc, statuses = MPC(sled_model(), COST, offset_free=False, state_limits={"x": (-3, 3)}), []
    for _ in range(60):  # the sled is jammed
        mpc([0.5, 0.0])
        statuses.append(mpc.status)
    assert abs(mpc.plan.states[-1, 0]) < 0.01
    assert all(status.ok for status in statuses[:20])
    assert all("x stays 0.5 from its goal" in status.reason for status in statuses[50:])
    mpc([0.0, 0.0])
    assert mpc.status.ok


def test_an_offset_is_reported_until_it_goes_and_is_no_doubt_of_the_limits():
    def run(**settings):
        cost = mbrl.QuadraticCost(SLED, {"x": 0.0}, {"x": 1.0, "force": 1.0})
        mpc = MPC(sled_model(0.01), cost, state_limits={"x": (-3, 3)}, **settings)
        return drive(mpc, [0, 0], 120, load=0.15)[2][-1], mpc.keeps_limits

    status, keeps_limits = run(offset_free=False)
    assert "from its goal" in status.reason
    assert (status.ok, status.halt, keeps_limits) == (False, False, True)
    assert run()[0].ok


def test_a_slow_approach_or_a_goal_out_of_reach_is_no_broken_promise():
    lazy = mbrl.QuadraticCost(SLED, {"x": 0.0}, {"x": 1.0, "v": 30.0, "force": 0.1})
    states, _, statuses = drive(MPC(sled_model(), lazy), [1, 0], 150)
    assert states[50, 0] > 0.3
    assert all(status.ok for status in statuses)
    env, model = pendulum()
    mpc = MPC(
        model, mbrl.QuadraticCost(env.system_spec, {"theta": 1.0}, {"theta": 1, "theta_dot": 1})
    )
    state = np.zeros(2)
    for _ in range(80):
        state = env.advance(state, mpc(state))
        assert mpc.status.ok
    assert state[0] < 0.8


def test_a_reset_a_copy_and_a_saved_file_all_repeat_an_episode(tmp_path, capfd):
    env, model = pendulum()
    mpc = MPC(
        model, env.cost, rate_limits={"torque": 2.0}, state_limits={"theta_dot": (-7, np.inf)}
    )
    mpc.set_reference({"theta": [0.0, 1.0, 3.0]})
    mpc.save(tmp_path / "mpc.mbrl")
    runs = [mpc, mpc, copy.deepcopy(mpc), load(tmp_path / "mpc.mbrl")]
    first, *others = (mbrl.run_episode(env, policy, seed=0, steps=8).actions for policy in runs)
    assert all(np.array_equal(first, other) for other in others)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 0.5}, "horizon must be"),
        ({"stride": 0}, "stride must be"),
        ({"state_limits": {"y": (0, 1)}}, "Use one of: x, v"),
        ({"state_limits": {"x": (1, -1)}}, "must be .low, high"),
        ({"rate_limits": {"force": 0}}, "rate limit of 'force'"),
        ({"rate_limits": 2.0}, "must be a dict"),
        ({"confidence": 95}, "confidence must be"),
        ({"planner": "mppi"}, "auto, sqp, sampling"),
        ({"limits": {}}, "Unknown name 'limits'"),
    ],
)
def test_bad_settings_are_named(settings, words):
    with pytest.raises(mbrl.InputError, match=words):
        MPC(sled_model(), COST, **settings)


def test_a_bad_goal_is_refused_and_changes_nothing():
    mpc = MPC(sled_model(), COST)
    for change, goal in [(mpc.set_goal, np.nan), (mpc.set_reference, []), (mpc.set_reference, 1.0)]:
        with pytest.raises(mbrl.InputError, match="'x'"):
            change({"x": goal})
    assert mpc([0, 0]) == pytest.approx(0, abs=1e-6)
    with pytest.raises(mbrl.InputError, match="Only a QuadraticCost"):
        MPC(sled_model(), lambda x, u: torch.square(x).sum(-1)).set_goal({"x": 1.0})


@pytest.mark.parametrize("branches", [False, True])
def test_a_torch_cost_may_branch_and_may_change_between_steps(branches):
    goal = torch.zeros((), dtype=torch.float64)

    def cost(states, actions):
        effort = 0.01 if not branches or states.sum() < 1e9 else 1.0
        return (states[..., 0] - goal) ** 2 + effort * actions[..., 0] ** 2

    mpc = MPC(sled_model(), cost)
    mpc([0.0, 0.0])
    goal += 0.05
    fresh = MPC(sled_model(), cost)([0.0, 0.0])
    assert fresh > 0.1
    assert mpc([0.0, 0.0]) == pytest.approx(fresh, rel=0.02)


def test_a_torch_cost_is_traced_once_whatever_happens_later():
    def cost(states, actions):
        return states[..., 0] ** 2 + 0.01 * actions[..., 0] ** 2

    with mock.patch("controllers.mpc.controller.traced_stage", wraps=traced_stage) as trace:
        mpc = MPC(sled_model(), cost)
        assert trace.call_count == 1  # before the control loop
        first = mpc([0.1, 0.0])
        mpc([np.nan, 0.0])
        mpc([0.1, 0.0])
        mpc.reset()
        assert mpc([0.1, 0.0]) == pytest.approx(first)
    assert trace.call_count == 1
