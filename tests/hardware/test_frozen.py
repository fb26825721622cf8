import numpy as np
import pytest

import mbrl
from mbrl.hardware.frozen import FreezeDetector
from tests.rigs import HEATER, PENDULUM, heater, pendulum

TICK = 2 * np.pi / 2048


def alarm(spec, readings, actions, patience=None):
    """The first step at which a sensor is called frozen, and why."""
    readings = np.reshape(readings, (len(readings), -1))
    detector = FreezeDetector(spec, spec.states[: readings.shape[1]], patience)
    sent = np.r_[0, np.broadcast_to(np.ravel(actions), len(readings) - 1)][:, None]
    reasons = map(detector.check, readings, sent)
    return next(((step, why) for step, why in enumerate(reasons) if why), (None, ""))


def freeze(readings, step):
    return np.r_[readings[:step], np.full(len(readings) - step, readings[step])]


@pytest.mark.parametrize("seed", range(10))
def test_coarse_sensors_on_sticking_and_slow_plants_are_not_frozen(seed):
    sticking = pendulum(seed, 200, noise=(0, 0), dry=3.0)
    counts = np.round(sticking.observations[:, 0] / TICK)
    assert alarm(PENDULUM, TICK * counts, sticking.actions) == (None, "")
    slow = heater(seed, delay=30, tick=0.5)
    assert alarm(HEATER, slow.observations, slow.actions) == (None, "")


def test_a_rig_that_settles_under_a_holding_torque_is_not_frozen():
    counts = np.round(300 * (1 - 0.8 ** np.arange(200)))
    assert alarm(PENDULUM, TICK * counts, 1.2) == (None, "")


@pytest.mark.parametrize("beyond", [1, 3, 10, 30])
def test_an_angle_that_wraps_as_it_settles_is_not_frozen(beyond):
    counts = np.round((1024 + beyond) * (1 - 0.5 ** np.arange(60)))
    assert alarm(PENDULUM, TICK * ((counts + 1024) % 2048 - 1024), 0.2) == (None, "")


def test_a_reading_that_stops_dead_is_frozen_only_while_the_rig_is_driven():
    readings = freeze(TICK * np.arange(100) ** 2, 10)
    assert alarm(PENDULUM, readings, 0.5)[0] == 15
    assert alarm(PENDULUM, readings, 0.5, patience=2.0)[0] == 50
    assert alarm(PENDULUM, readings, 0.0) == (None, "")


def test_a_reading_that_loses_its_noise_is_frozen():
    assert alarm(HEATER, freeze(np.random.default_rng(0).normal(40, 0.1, 60), 30), 50)[0] == 35


def test_a_position_that_never_answers_a_hard_drive_is_frozen():
    assert alarm(PENDULUM, np.zeros(60), 2.0)[0] == 25
    assert alarm(PENDULUM, np.zeros(60), 1.5 * np.cos(np.arange(59)))[0] == 25
    assert alarm(PENDULUM, np.zeros(60), 0.2 * np.cos(np.arange(59))) == (None, "")


def test_one_frozen_encoder_of_two_is_named():
    rates = {"x": "v", "theta": "omega"}
    spec = mbrl.SystemSpec([*rates, *rates.values()], {"force": (-1, 1)}, 0.05, velocities=rates)
    path = 0.01 * np.arange(40) ** 2
    assert "of theta hasn't" in alarm(spec, np.c_[path, freeze(path, 10)], 0.5)[1]
