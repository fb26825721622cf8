import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

import mbrl

SMOOTH = mbrl.Roughness(
    counts=None, resolution=0, dry_friction=0, pivot_friction=0, dead_zone=0, lag=0, delay=0
)
SWING_UPS = "CartPole", "Pendulum", "Furuta", "CartDoublePendulum"
CARTS = "CartPole", "BulletCartPole"


def make(name, plant=(), **flaws):
    """The plant at 100 Hz with only these flaws."""
    if name.startswith("Bullet"):
        pytest.importorskip("pybullet")
    rough = dataclasses.replace(SMOOTH, **flaws)
    return gym.make(f"mbrl/{name}SwingUp-v0", dt=0.01, rough=rough, **dict(plant))


def run(env, actions, start=None):
    """The true states, and what the last step returned."""
    start = np.zeros(env.unwrapped.system_spec.n_states) if start is None else start
    states = [env.reset(options={"state": start})[1]["state"]]
    for action in actions:
        last = env.step(np.array([action]))
        states.append(last[4]["state"])
        if last[2]:
            break
    return np.array(states), last


@pytest.mark.parametrize("name", SWING_UPS)
def test_without_flaws_it_is_the_ideal_plant(name):
    ideal = gym.make(f"mbrl/{name}SwingUp-v0", dt=0.01, steps=50)
    actions = 0.3 * ideal.action_space.high[0] * np.cos(np.arange(50) / 4)
    np.testing.assert_allclose(run(make(name), actions)[0], run(ideal, actions)[0], atol=1e-9)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(-2.5, 2.5), st.floats(0, 0.5), st.floats(1e-3, 0.1), st.integers(0, 5))
def test_a_flywheels_step_response_shows_the_dead_zone_lag_and_delay(torque, dead, lag, delay):
    env = make("Pendulum", {"gravity": 0, "friction": 0}, dead_zone=dead, lag=lag, delay=delay)
    time = np.maximum(np.arange(21) - delay, 0) * 0.01
    felt = np.sign(torque) * max(abs(torque) - 2.5 * dead, 0)
    expected = 3 * felt * (time - lag * (1 - np.exp(-time / lag)))
    np.testing.assert_allclose(run(env, [torque] * 20)[0][:, 1], expected, atol=1e-12)


@pytest.mark.parametrize("name", CARTS)
def test_a_cart_sticks_until_it_breaks_away_and_then_slides_on_less(name):
    env = make(name, {"pole_mass": 1e-4, "cart_friction": 0}, dry_friction=0.1, stiction=1.5)
    assert abs(run(env, [1.49] * 50)[0][:, 0]).max() < 1e-6
    assert run(env, [1.55] * 50)[0][-1, 0] > 0.01
    speeds = run(env, [1.2] * 20, [-0.5, 0.5, 0, 0])[0][:, 1]
    assert speeds[-1] - speeds[0] == pytest.approx(0.2 * (1.2 - 1) / 0.5, rel=0.01)


def test_each_swing_loses_the_work_of_friction_and_the_last_one_sticks():
    angles = run(
        make("Pendulum", {"friction": 0}, dry_friction=0.1, stiction=1), [0] * 600, [0.6, 0]
    )
    angles = angles[0][:, 0]
    other_side = brentq(lambda a: 4.905 * (np.cos(a) - np.cos(0.6)) - 0.25 * (0.6 + a), 0, 0.6)
    assert -angles.min() == pytest.approx(other_side, abs=2e-4)
    assert np.ptp(angles[-50:]) == 0 < abs(angles[-1]) < np.arcsin(0.25 / 4.905)


def test_a_rough_cart_pole_follows_a_stiff_solvers_path():
    env = make("CartPole", dry_friction=0.05, pivot_friction=0.02, stiction=1.7, lag=0.02)

    def rates(t, y):
        _, v, angle, w, force = y
        dry = np.array([0.5, 0.02 * 0.125 * 9.81]) * (1 + 0.7 * np.exp(-100 * y[[1, 3]] ** 2))
        inertia = [[1, 0.125 * np.cos(angle)], [0.125 * np.cos(angle), 0.125 / 3]]
        loads = [force - 0.1 * v + 0.125 * w**2 * np.sin(angle), -0.125 * 9.81 * np.sin(angle)]
        a = np.linalg.solve(inertia, loads - dry * np.tanh(1e4 * y[[1, 3]]))
        return v, a[0], w, a[1], ((3 if t < 0.25 else -3) - force) / 0.02

    times = np.arange(71) / 100
    exact = solve_ivp(rates, (0, 0.7), [0, 0, 0.5, 0, 0], "LSODA", times, rtol=1e-7, atol=1e-9)
    path = run(env, [3] * 25 + [-3] * 45, [0, 0, 0.5, 0])[0]
    np.testing.assert_allclose(path[:, ::2], exact.y.T[:, :4:2], atol=3e-3)


@pytest.mark.parametrize("name", ["CartPole", "Furuta", "CartDoublePendulum"])
def test_a_pivot_holds_its_link_up_to_the_angle_of_friction(name):
    env = make(name, dry_friction=10, pivot_friction=0.1, stiction=1)
    for share, holds in (0.97, True), (1.03, False):
        start = np.zeros(env.unwrapped.system_spec.n_states)
        start[2::2] = np.arcsin(0.1 * share)
        path = run(env, [0] * 20, start)[0]
        assert (np.ptp(path[:, 2::2], axis=0).max() < 1e-5) == holds


def test_observations_are_the_nearest_counts_of_the_positions():
    env = gym.make("mbrl/RoughCartPoleSwingUp-v0")
    states, (seen, *_) = run(env, [5] * 20)
    counts = np.array([2e-4, 2 * np.pi / 2048])
    np.testing.assert_allclose(seen / counts, np.rint(states[-1, ::2] / counts))
    assert make("CartPole", tachometer=True).reset()[0].shape == (4,)


@pytest.mark.parametrize("name", CARTS)
@pytest.mark.parametrize(("share", "touches"), [(0.95, False), (1.05, True)])
def test_a_cart_that_leaves_its_limits_coasts_as_far_as_its_energy_lasts(name, share, touches):
    env = make(name, {"pole_mass": 1e-4, "cart_friction": 0}, dry_friction=0.1, stiction=1)
    speed = np.sqrt(2 * 1.0 * share * (0.69 - 0.5) / 0.5)  # 1 N of friction on 0.5 kg
    states, (seen, _, terminated, _, info) = run(env, [0] * 100, [0.5, speed, 0, 0])
    assert terminated
    assert states[-2, 0] <= 0.6 < seen[0] < 0.61
    assert (info["end_stop"], info["is_success"]) == (touches, False)
    assert not run(env, [0])[1][4]["end_stop"]


@pytest.mark.parametrize("name", CARTS)
def test_an_end_stop_halts_the_cart_and_the_pole_keeps_its_angular_momentum(name):
    plant, state = make(name, {"gravity": 0, "cart_friction": 0}).unwrapped, [0.68, 1.0, 0.0, 0.0]
    for _ in range(8):
        state = plant.slide(state, [0.0], [0.0, 0.0], 0.0025)[0]
    np.testing.assert_allclose(state[:2], [0.69, 0], atol=0.02)
    assert state[3] == pytest.approx(1.5 / 0.5, rel=0.03)  # ⅓ m l² θ̇ = ½ m l ẋ


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized)")
@pytest.mark.parametrize(("name", "seconds"), [("CartPole", 4), ("Pendulum", 6), ("Furuta", 4)])
def test_the_registered_rigs_last_as_long_at_any_rate(name, seconds):
    env = gym.make(f"mbrl/Rough{name}SwingUp-v0")
    check_env(env.unwrapped, skip_render_check=True)
    assert (mbrl.spec_of(env).dt, env.unwrapped.steps) == (0.01, 100 * seconds)
    assert env.unwrapped.cost.spec == mbrl.spec_of(env)
    assert gym.make(env.spec, dt=0.005).unwrapped.steps == 200 * seconds


def test_the_rough_arm_tracks_worse_and_falls_onto_its_stops_when_it_is_let_go():
    pytest.importorskip("pybullet")
    errors = []
    for rough in SMOOTH, mbrl.Roughness(delay=0):
        env = gym.make("mbrl/ArmTracking-v0", rough=rough).unwrapped
        seen, info = env.reset(seed=0)
        for _ in range(40):
            seen, _, halted, _, info = env.step(env.controller(info["state"]))
            assert not (halted or info["end_stop"])
        errors.append(info["error"])
    assert seen.shape == (8,)
    assert errors[0] < 0.005 < errors[1]
    while not halted:
        _, _, halted, _, info = env.step(np.zeros(7))
    assert info["end_stop"]


@pytest.mark.parametrize(
    "flaw",
    [{"delay": 0.5}, {"lag": -1}, {"dead_zone": 4}, {"stiction": 0.5}, {"counts": 0}],
    ids=lambda flaw: next(iter(flaw)),
)
def test_a_bad_flaw_is_named(flaw):
    with pytest.raises(mbrl.InputError, match=next(iter(flaw))):
        mbrl.Roughness(**flaw)


@pytest.mark.parametrize(
    ("rough", "cause"),
    [
        ("very", "rough must be"),
        (mbrl.Roughness(state_limits={"y": (0, 1)}), "'y'"),
        (mbrl.Roughness(state_limits={"x": (-1, np.inf)}), "both of its limits"),
    ],
)
def test_a_bad_roughness_is_refused(rough, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        gym.make("mbrl/CartPoleSwingUp-v0", rough=rough)
