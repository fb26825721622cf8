"""The Kalman filter in the exported C, against the one in Python."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import PolicyAdjustment, export_c
from controllers.adjustment.policy import AdjustedPolicy
from mbrl.models.estimator import Lags
from mbrl.models.mechanics.kalman import LONGEST_GAP
from tests.symbolic.rough import rough_cart_pole, rough_model
from tests.symbolic.test_c_code import Compiled, assert_same

START = [0.05, 0, np.pi + 0.05, 0]
TOLERANCE = 1e-4  # [N], of 10: Python's Jacobian is a finite difference, and C's is exact


def balancer(memory, estimator):
    """Gains that hold the pole up, and some on the rest of the memory, so that all of it shows."""
    gains = np.zeros((1, memory.space.feature_size))
    gains[0, : memory.size] = [1.0, 1.2, -6.0, -1.0, *np.linspace(-0.01, -0.02, memory.size - 4)]
    network = mbrl.LinearNetwork(torch.tensor(gains), torch.zeros(1, dtype=torch.float64))
    policy = mbrl.NetworkPolicy(memory, network, estimator=estimator)
    policy.origin[2] = np.pi
    return policy


def compiled(policy, folder, **options):
    export_c(policy, folder / "pilot.c", **options)
    return Compiled(folder / "pilot.c")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    model, folder = rough_model().for_control(), tmp_path_factory.mktemp("c")
    policy = balancer(model.memory, model.estimator)
    program = compiled(policy, folder)
    assert (folder / "pilot.c").stat().st_size < 100_000
    return program, policy


def balance(program, policy, lost=(), tolerance=TOLERANCE):
    """Let the C drive the rig while Python looks on. Returns the readings."""
    env, readings = rough_cart_pole(), []
    seen, _ = env.reset(options={"state": START})
    program.call("reset")
    policy.reset()
    for t in range(300):
        readings.append(seen + (np.nan if t in lost else 0))
        code, action = program(readings[-1])
        assert code == (t in lost)
        assert action == pytest.approx(policy(readings[-1]), abs=tolerance)
        seen, _, _, _, info = env.step(action)
        assert abs(info["state"][2] - np.pi) < 0.2
    return np.array(readings)


def test_c_balances_a_rough_rig_with_pythons_actions_through_lost_readings(pair):
    balance(*pair, lost={0, 30, 60, 61, 62, 63, 100, 102})


def test_it_balances_in_float_too(pair, tmp_path):
    policy = pair[1]
    balance(compiled(policy, tmp_path, precision="float"), policy, {0, 30, 60, 61, 62}, 0.01)


@pytest.mark.parametrize("gap", [LONGEST_GAP - 1, LONGEST_GAP])
def test_both_begin_afresh_after_the_same_gap(pair, gap):
    rows = balance(*pair)[: gap + 60]
    rows[:, 1] -= np.pi - 2 * np.pi * (np.arange(len(rows)) % 3)  # hanging, in any turn
    rows[30 : 30 + gap] = np.nan
    assert assert_same(*pair, rows, TOLERANCE) == {0, 1}


def test_both_halt_on_an_estimated_speed_and_recover_from_wild_readings(pair):
    rows = balance(*pair)[:100]
    rows[20:30, 1] += 0.5 * np.arange(10)
    rows[30:, 1] += 4.5
    rows[60] = 1e300, 3.0
    assert assert_same(*pair, rows, 1e-2) == {0, 2}


@pytest.mark.parametrize(
    ("layout", "delay", "substeps"),
    [({"actions": 2}, 2, 2), ({"motors": False, "derived": ["theta_dot"]}, 0, 1), ({}, 30, 3)],
    ids=["past actions", "one tachometer", "a long delay"],
)
def test_every_layout_gives_pythons_actions_in_a_small_file(tmp_path, layout, delay, substeps):
    model = rough_model().for_control()
    mechanism = model.estimator.mechanism.reformed(substeps=substeps)
    sensor = np.array([1e-8, 1e-4, 1e-6, 1e-4])
    estimator = dataclasses.replace(
        model.estimator, mechanism=mechanism, delay=delay, sensor=sensor
    )
    policy = balancer(dataclasses.replace(model.memory, **layout), estimator)
    time = np.arange(60) / 100
    rows = np.c_[0.1 * time, 0.1 + 0 * time, 0.1 * np.sin(5 * time)]
    rows[[20, 40, 41]] = np.nan
    rows = rows if "derived" in layout else rows[:, ::2]
    assert assert_same(compiled(policy, tmp_path), policy, rows, 1e-3) == {0, 1}
    assert (tmp_path / "pilot.c").stat().st_size < 150_000


def test_an_adjusted_policy_takes_its_filter_along(tmp_path):
    ideal = gym.make("mbrl/CartPoleSwingUp-v0", dt=0.01, steps=100, measurement_noise=0)
    source = balancer(mbrl.Memory(mbrl.spec_of(ideal)), None)
    states, actions = [ideal.reset(options={"state": START})[0]], []
    for _ in range(100):
        actions.append(source(states[-1]))
        states.append(ideal.step(actions[-1])[0])
    learner = PolicyAdjustment(rough_model().spec, source, [mbrl.Episode(states, actions)])
    policy = AdjustedPolicy.on(rough_model(), learner.source, learner.policy.conversion, None)
    assert policy.estimator is not None
    balance(compiled(policy, tmp_path), policy, lost={30, 60, 61})


def test_a_users_estimator_is_refused(tmp_path):
    class Own:
        track = Lags

    with pytest.raises(mbrl.InputError, match="estimator, a Own, has no C form"):
        export_c(balancer(mbrl.Memory(rough_model().spec), Own()), tmp_path / "pilot.c")
