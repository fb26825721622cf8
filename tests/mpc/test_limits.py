import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers import MPC
from controllers.mpc.limits import Rates
from controllers.mpc.monitor import ModelError
from controllers.mpc.predictor import Predictor
from controllers.mpc.tube import Tube
from tests.mpc.plants import COST, SLED, A, B, drive, pendulum, sled_model

RAIL = {"x": (-1.0, 1.0)}


@pytest.mark.parametrize("planner", ["auto", "sampling"])
def test_no_action_oversteps_a_limit_by_a_rounding_error(planner):
    mpc = MPC(sled_model(), COST, 10, rate_limits={"force": 0.7}, planner=planner)
    states = np.repeat([[9.0, 0], [-9, 0], [9, 0]], 16, axis=0)
    actions = np.array([0, *(mpc(state)[0] for state in states)])
    assert abs(actions).max() == 5
    assert 0.6999 < abs(np.diff(actions)).max() <= 0.7
    assert abs(np.diff(mpc.plan.actions[:, 0])).max() < 0.7 + 1e-6


@given(st.floats(-5, 5), st.floats(1e-4, 30))
def test_the_rate_limit_survives_rounding_to_float32(last, rate):
    for action in Rates(SLED.actuators, {"force": rate}).reachable(np.array([last])):
        assert abs(action[0] - last) <= rate
        assert abs(float(np.float32(action[0])) - float(np.float32(last))) <= rate


def test_the_rate_is_measured_from_the_action_that_was_really_applied():
    mpc = MPC(sled_model(), COST, rate_limits={"force": 1.0})
    mpc([-2, 0])
    mpc.applied(np.array([-4.0]))
    assert mpc([-2, 0]) == pytest.approx(-3)


@pytest.mark.parametrize("delay", [0, 2])
def test_it_stops_at_a_limit_that_stands_before_the_goal(delay):
    limits = {**RAIL, "v": (-np.inf, 0.8)}
    mpc = MPC(sled_model(delay=delay), COST.with_goal({"x": 3.0}), state_limits=limits)
    states, _, statuses = drive(mpc, [0, 0], 50, delay=delay)
    assert 0.99 < states[-1, 0] <= states[:, 0].max() <= 1
    assert 0.79 < states[:, 1].max() <= 0.8
    assert all(status.ok for status in statuses)


def test_margins_keep_a_noisy_plant_inside_where_the_mean_does_not():
    def broken(confidence):
        cost = COST.with_goal({"x": 3.0})
        mpc = MPC(sled_model(0.02), cost, state_limits=RAIL, confidence=confidence)
        tops = [drive(mpc, [0, 0], 30, noise=0.02, seed=i)[0][:, 0].max() for i in range(6)]
        assert min(tops) > 0.75
        return sum(top > 1 for top in tops)

    assert broken(0.95) == 0
    assert broken(None) >= 3


def test_the_tube_matches_a_simulation_of_its_feedback():
    rng, count, model = np.random.default_rng(0), 20_000, sled_model()
    sensor, process, epistemic_sd = np.array([[0.02, 0.01], [0.003, 0.02], [0.002, 0.01]])
    predictor = Predictor(model)
    predictor.fit = dataclasses.replace(
        model.fitted, sensor_sd=sensor, process_sd=process, calibration=np.ones(2)
    )
    path, scale = np.zeros((9, 3)), np.array([1, 1, 5.0])
    tube = Tube(predictor, path, np.tile(epistemic_sd, (8, 1)), scale)
    states, actions = tube.of_states(), tube.of_actions()

    value, gains = np.eye(2), []
    for _ in range(8):
        gains.insert(0, np.linalg.solve(1 / 25 + B.T @ value @ B, B.T @ value @ A))
        value = np.eye(2) + A.T @ value @ (A - B @ gains[0])
    state, bias = sensor * rng.normal(size=(count, 2)), epistemic_sd * rng.normal(size=(count, 2))
    reading, chance = 0 * state, 4 / math.sqrt(2 * count)
    for gain, of_action, of_state in zip(gains, [0, *actions], states, strict=True):
        assert (reading @ gain.T).std(0) == pytest.approx(of_action, rel=chance)
        state = state @ A.T - reading @ (B @ gain).T + bias + process * rng.normal(size=(count, 2))
        reading = state + sensor * rng.normal(size=(count, 2))
        assert reading.std(0) == pytest.approx(of_state, rel=chance)


def test_limits_on_an_angle_hold_in_any_turn():
    env, model = pendulum()
    cost = mbrl.QuadraticCost(env.system_spec, {"theta": 1.0})
    mpc = MPC(model, cost, state_limits={"theta": (-0.3, 0.3)})
    path = [np.array([4 * math.pi, 0])]
    for _ in range(15):
        path.append(env.advance(path[-1], mpc(path[-1])))
        assert mpc.status.ok
    assert 0.2 < np.max(path, axis=0)[0] - 4 * math.pi <= 0.3


def test_it_says_beforehand_that_a_limit_cannot_be_kept():
    mpc = MPC(sled_model(), COST, state_limits=RAIL)
    assert mpc([0.8, 3.0]) == pytest.approx(-5)
    assert not mpc.status.ok
    assert "no plan keeps the limits" in mpc.status.reason


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([1.5, -1.5] * 4, 0),  # noise
        ([0, 0, 20, -20, 0, 0], 0),  # one bad reading
        ([100, -100] * 4, 0),  # states that have nothing to do with each other
        ([10, -12, 11], 8),
        ([10, -12, 11] + [0] * 6, 0),
    ],
)
def test_only_repeated_and_credible_errors_widen_the_margins(errors, expected):
    model_error = ModelError(noise=np.ones(1))
    for error in errors:
        model_error.update(np.array([error]), epistemic_sd=np.zeros(1))
    assert model_error.size == expected
