"""Fast clocks: plans take coarse stages, and feedback runs at every control step."""

import functools
import math

import gymnasium as gym
import numpy as np
import pytest
import scipy.signal

import mbrl
from controllers import MPC, MPCLearner, SafetyFilter, load
from controllers.mpc.predictor import Predictor
from controllers.mpc.terminal import TerminalCost
from tests.mpc.plants import A, B, sled_model

RAIL = {"x": (-0.5, 0.5)}
UPRIGHT = {"x": 0.0, "theta": math.pi}
LEANING = {"state": [0, 0, math.pi + 0.05, 0]}


def run_spring(policy, dt, seconds, *, delay=0, load=0.0, encoder=False):
    """The positions and actions of x″ = 4 u − 25 x − x′ + `load`, which swings at 5 rad/s."""
    system = np.array([[0, 1], [-25, -1]]), np.array([[0], [1]]), np.eye(2), np.zeros((2, 1))
    a, b, *_ = scipy.signal.cont2discrete(system, dt)
    states, actions = [np.zeros(2)], [np.zeros(1)] * delay
    getattr(policy, "reset", lambda: None)()
    for _ in range(round(seconds / dt)):
        actions.append(policy(states[-1][:1].round(4) if encoder else states[-1]))
        states.append(a @ states[-1] + b @ (4 * actions[-1 - delay] + load))
    return np.array(states), np.array(actions[delay:])


@functools.cache
def spring_model(dt, delay=0, *, grey=True):
    """A grey box of an encoder's readings, or a linear regressor of the whole state."""
    spec = mbrl.SystemSpec(["x", "v"], {"force": (-5.0, 5.0)}, dt, velocities={"x": "v"})
    times = dt * np.arange(round(4 / dt))
    forces = iter(sum(np.sin(rate * times + rate) for rate in (2, 7, 13, 29, 47))[:, None])
    states, actions = run_spring(lambda _: next(forces), dt, 4, delay=delay)
    if grey:
        return mbrl.Dynamics(spec).fit(mbrl.Episode(states[:, :1].round(4), actions))
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor(), mbrl.Memory(spec))
    return model.fit(mbrl.Episode(states, actions))


def spring_mpc(model, goal=0.3, **settings):
    cost = mbrl.QuadraticCost(model.spec, {"x": goal}, {"x": 10.0, "v": 0.05, "force": 0.01})
    return MPC(model, cost, **settings)


@functools.cache
def fast_cart_pole():
    env = gym.make("mbrl/CartPoleSwingUp-v0", dt=0.01, steps=300).unwrapped
    return env, MPCLearner.from_env(env).learn(env, 1, progress=False).model


def balance(env, policy, steps):
    states, actions = [env.reset(seed=0, options=LEANING)[0]], []
    for _ in range(steps):
        actions.append(policy(states[-1]))
        states.append(env.step(actions[-1])[0])
    return mbrl.Episode(states, actions)


@pytest.mark.parametrize("dt", [0.02, 0.001])
def test_the_default_horizon_is_a_period_of_the_swing_at_any_rate(dt):
    mpc = spring_mpc(spring_model(dt, grey=False), state_limits=RAIL)
    assert mpc.horizon * dt == pytest.approx(2 * math.pi / 5, rel=0.05)
    assert 16 < mpc.horizon / mpc.stride <= 32


@pytest.mark.parametrize("horizon", [7, 45, 101])
def test_a_given_horizon_counts_control_steps(horizon):
    mpc = spring_mpc(spring_model(0.01), horizon=horizon)
    mpc([0.0])
    assert mpc.horizon == len(mpc.plan.actions) == len(mpc.plan.states) - 1 == horizon


@pytest.mark.parametrize(
    ("dt", "delay", "grey"), [(0.01, 3, True), (0.002, 0, True), (0.005, 0, False)]
)
def test_a_load_leaves_no_offset_and_a_limit_holds_between_stages(dt, delay, grey):
    model, plant = spring_model(dt, delay, grey=grey), {"delay": delay, "encoder": grey}
    mpc = spring_mpc(model, state_limits=RAIL)
    assert mpc.stride > 3
    assert mpc.model is model
    positions = run_spring(mpc, dt, 2.5, load=2.0, **plant)[0][:, 0]
    assert abs(positions[-round(0.3 / dt) :] - 0.3).max() < 0.003
    mpc.set_goal({"x": 2.0})
    for policy in mpc, SafetyFilter(lambda _: 5.0, model, state_limits=RAIL):
        assert 0.45 < run_spring(policy, dt, 1, **plant)[0][:, 0].max() <= 0.5


def test_a_reference_is_met_on_time_through_a_delay():
    mpc, wave = spring_mpc(spring_model(0.01, 3)), 0.15 * (1 - np.cos(0.04 * np.arange(300)))
    mpc.set_reference({"x": wave})
    positions = run_spring(mpc, 0.01, 2, delay=3, encoder=True)[0][:, 0]
    errors = [np.std(positions[50:200] - wave[50 - lag : 200 - lag]) for lag in range(-3, 4)]
    assert np.argmin(errors) == 3
    assert errors[3] < 0.003


def test_a_rate_limit_is_for_each_control_step_and_is_used_in_full():
    mpc = spring_mpc(spring_model(0.01), rate_limits={"force": 0.1}, state_limits=RAIL)
    states, actions = run_spring(mpc, 0.01, 2, encoder=True)
    changes = np.diff(actions[:, 0], prepend=0)
    assert 0.09 < changes[:10].mean() <= abs(changes).max() <= 0.1
    assert states[-20:, 0] == pytest.approx(np.full(20, 0.3), abs=0.005)


def test_feedback_answers_between_two_solves():
    def second_action(position):
        mpc = spring_mpc(spring_model(0.005, grey=False), goal=0.0)
        mpc([0.0, 0.0])
        plan, action = mpc.plan, mpc([position, 0.0])[0]
        return action, mpc.plan is plan

    assert second_action(0.0) == (pytest.approx(0, abs=1e-6), True)
    nudged, kicked = second_action(0.01), second_action(0.3)
    assert kicked[0] < nudged[0] < -0.01
    assert (nudged[1], kicked[1]) == (True, False)


def test_the_filter_passes_a_safe_policy_and_stops_one_that_turns_between_solves():
    model, wanted = spring_model(0.005, grey=False), np.sin(0.3 * np.arange(100))[:, None]
    series = iter(wanted)
    guarded = SafetyFilter(lambda _: next(series), model, state_limits=RAIL)
    assert np.array_equal(run_spring(guarded, 0.005, 0.5)[1], wanted)
    series = iter(np.tile([-5.0, *[5.0] * (guarded.stride - 1)], 200))
    assert 0.4 < run_spring(guarded, 0.005, 1)[0][:, 0].max() <= 0.5


def test_a_saved_file_repeats_an_episode(tmp_path):
    mpc = spring_mpc(spring_model(0.01, 3))
    mpc.save(tmp_path / "mpc.mbrl")
    first, second = (
        run_spring(policy, 0.01, 0.3, delay=3, encoder=True)[1]
        for policy in (mpc, load(tmp_path / "mpc.mbrl"))
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize("regressor", [None, mbrl.LinearRegressor()])
def test_a_short_horizon_does_not_drop_the_pole(regressor):
    env, model = fast_cart_pole()
    cost = mbrl.QuadraticCost(model.spec, UPRIGHT)
    if regressor:
        episode = balance(env, mbrl.Explorer(MPC(model, cost), 0.3, 0), 150)
        model = mbrl.Dynamics(model.spec, regressor).fit(episode)

    def lean(**settings):
        seen = balance(env, MPC(model, cost, **settings), 120).observations
        return abs(seen[:, 2] - math.pi).max()

    assert max(lean(), lean(horizon=3)) < 0.1
    assert lean(horizon=3, terminal_cost=False) > 0.5


def test_it_swings_up_at_a_fast_clock():
    env, model = fast_cart_pole()
    assert mbrl.evaluate(env, MPC(model, env.cost), 1)["success"] == 1


def test_a_held_step_is_the_power_of_a_linear_one():
    held, powers = Predictor(sled_model(), 4), [np.linalg.matrix_power(A, k) for k in range(5)]
    after, jacobians = held.step(np.array([[0.3, -0.2]]), np.ones((1, 1)))
    expected = np.hstack([powers[4], sum(powers[:4]) @ B])
    assert jacobians[0] == pytest.approx(expected, abs=1e-6)
    assert after[0] == pytest.approx(expected @ [0.3, -0.2, 1], abs=1e-6)
    assert held.carried == pytest.approx(sum(powers[:4]), abs=1e-6)


@pytest.mark.parametrize("knee", [0.5, np.inf])
def test_the_terminal_gradient_matches_finite_differences(knee):
    rng, space = np.random.default_rng(0), fast_cart_pole()[1].spec.space
    root, path = rng.normal(size=(4, 4)), rng.normal(size=(1, 5)) + 2 * math.pi
    terminal = TerminalCost(space, np.zeros(4), root @ root.T, knee)
    nudges = 1e-6 * np.eye(4, 5)[:, None]
    slopes = (terminal.values(path + nudges) - terminal.values(path - nudges)) / 2e-6
    assert terminal.expand(path)[1] == pytest.approx(slopes, rel=1e-5)
