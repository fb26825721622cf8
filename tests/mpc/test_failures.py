"""Each failure gives a defined action and a reason, and the next good state is as if it hadn't."""

import dataclasses

import numpy as np
import pytest

import mbrl
from controllers import MPC
from tests.mpc.plants import COST, SLED, drive, sled_episode, sled_model

START = [0.3, 0.0]


@pytest.fixture
def model():
    """With a safe action that nothing else would come up with."""
    spec = dataclasses.replace(SLED, safe_action=-0.25)
    return mbrl.Dynamics(spec, mbrl.LinearRegressor()).fit(sled_episode())


@pytest.mark.parametrize("planner", ["auto", "sampling"])
@pytest.mark.parametrize("cause", ["time", "finite"])
def test_a_failed_solve_gives_the_rest_of_the_plan_and_then_the_safe_action(
    model, planner, cause, capfd
):
    mpc = MPC(model, COST, 5, planner=planner)
    first = mpc(START)
    rest, settings = mpc.plan.actions[1:, 0], mpc.settings
    if cause == "time":
        mpc.settings = dataclasses.replace(settings, time_limit=1e-12)
    sent = []
    for _ in range(6):
        sent.append(mpc(START if cause == "time" else [1e200, 0])[0])
        assert not mpc.status.ok
        assert cause in mpc.status.reason
    assert sent == [*rest, -0.25, -0.25]
    mpc.settings = settings
    assert mpc(START) == pytest.approx(first, abs=0.3 if planner == "sampling" else 1e-6)
    assert mpc.status.ok
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("wild", [np.nan, np.inf])
def test_an_unreadable_observation_gives_the_safe_action(model, wild):
    mpc = MPC(model, COST)
    first = mpc(START)
    assert mpc([wild, 0]) == -0.25
    assert (mpc.status.ok, "NaN" in mpc.status.reason) == (False, True)
    assert mpc(START) == pytest.approx(first, abs=1e-6)
    assert mpc.status.ok


def test_after_the_safe_action_the_rate_limit_starts_from_there(model):
    mpc = MPC(model, COST, rate_limits={"force": 1.0})
    actions = [mpc(state)[0] for state in [[-3, 0]] * 3 + [[np.nan, 0], [-3, 0]]]
    assert actions == pytest.approx([0.75, 1.75, 2.75, -0.25, 0.75], abs=1e-5)


@pytest.mark.parametrize("goal", [0.0, 3.0])
@pytest.mark.parametrize("start", [1.05, 4.0])
def test_from_outside_the_limits_it_steers_back(start, goal):
    mpc = MPC(sled_model(), COST.with_goal({"x": goal}), state_limits={"x": (-1, 1)})
    states, actions, statuses = drive(mpc, [start, 0], 60)
    assert actions[0] < 0
    assert "outside its limits" in statuses[0].reason
    assert not statuses[0].ok
    assert not any(status.halt for status in statuses)
    assert abs(states[30:, 0]).max() <= 1
    assert all(status.ok for status in statuses[30:])


def test_a_kick_does_not_upset_the_estimate_of_a_load():
    mpc = MPC(sled_model(), COST)
    steady = drive(mpc, [0, 0], 60, load=1.0)[1][-1]
    mpc([50.0, 0])
    assert mpc([0, 0]) == pytest.approx(steady, abs=0.01)
