"""The benchmark's held-out rigs obey mechanics, and their tasks can be done by hand."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from benchmarks.rough_held_out import HELD_OUT, Crane, GearedArm, ReactionWheel


def hanging(length, angle):
    """A link's tip as a complex number, with y up."""
    return -1j * length * np.exp(1j * angle)


def particle(mass, place, velocity):
    return mass * (abs(velocity) ** 2 / 2 + 9.81 * place.imag)


def wheel(rig, state, action):
    _, spin, tilt, rate = state
    energy = rig.BODY * rate**2 / 2 + rig.WHEEL * (spin + rate) ** 2 / 2
    power = (rig.PER_AMP * action[0] - rig.DRAG * spin) * spin
    return energy - rig.MOMENT * 9.81 * np.cos(tilt), power


def arm(rig, state, action):
    upper, fore = hanging(rig.UPPER, state[0]), hanging(rig.FORE, state[0] + state[2])
    rates, elbow = state[1::2], 1j * state[1] * upper
    energy = particle(rig.ELBOW_MASS, upper, elbow) + np.dot(rig.ROTORS, rates**2) / 2
    energy += particle(rig.HAND_MASS, upper + fore, elbow + 1j * rates.sum() * fore)
    return energy, (np.multiply(rig.PER_PERCENT, action) - rig.DRAGS * rates) @ rates


def crane(rig, state, action):
    speed, cable = state[1] / 1000, hanging(rig.CABLE, state[2])
    energy = rig.TROLLEY * speed**2 / 2 + particle(rig.LOAD, cable, speed + 1j * state[3] * cable)
    return energy, (rig.PER_VOLT * action[0] - rig.DRAG * speed) * speed


@pytest.mark.parametrize(
    ("kind", "balance"), [(ReactionWheel, wheel), (GearedArm, arm), (Crane, crane)], ids="abc"
)
def test_the_energy_grows_by_the_work_done(kind, balance):
    rig, start = kind(), np.array([0.3, 2.0, 1.0, -3.0])
    action = 0.3 * rig.action_space.high

    def rates(_, y):
        return *rig.derivative(list(y[:4]), list(action)), balance(rig, y[:4], action)[1]

    end = solve_ivp(rates, (0, 0.7), [*start, 0], rtol=1e-9, atol=1e-9).y[:, -1]
    gained = balance(rig, end[:4], action)[0] - balance(rig, start, action)[0]
    assert gained == pytest.approx(end[4], rel=1e-6)


@pytest.mark.parametrize("kind", HELD_OUT.values(), ids="abc")
def test_a_hand_made_controller_does_the_task(kind):
    rig = kind()
    _, info = rig.reset(seed=0)
    assert not rig.at_goal(info["state"])
    for step in range(rig.steps):
        *_, info = rig.step(rig.by_hand(info["state"], step * rig.system_spec.dt))
    assert info["is_success"]
    assert not info["end_stop"]
