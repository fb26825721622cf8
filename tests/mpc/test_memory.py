"""Plants whose observation isn't their state. Each model finds its own memory."""

import dataclasses

import numpy as np
import pytest

import mbrl
from controllers import MPC, SafetyFilter
from tests.mpc.plants import SLED, drive, sled_episode

NOISE = 1e-3
POSITION = mbrl.SystemSpec(["x"], SLED.actions, SLED.dt)
DERIVED = dataclasses.replace(SLED, velocities={"x": "v"})


class SeesPositionOnly:
    def __init__(self, policy):
        self.policy, self.reset = policy, policy.reset

    def __call__(self, state):
        return self.policy(state[:1])


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize(
    ("spec", "filtered"),
    [(POSITION, False), (DERIVED, False), (DERIVED, True)],
    ids=["history", "derived", "filtered"],
)
def test_goals_and_limits_hold_without_a_measured_velocity(spec, filtered, delay):
    whole = sled_episode(120, NOISE, delay=delay)
    model = mbrl.Dynamics(spec, rigid_body=filtered)
    model.fit(mbrl.Episode(whole.observations[:, :1], whole.actions))
    assert (model.estimator is not None) == filtered
    assert model.memory.actions >= delay + (not filtered)

    def positions(policy, **plant):
        return drive(SeesPositionOnly(policy), [0, 0], 70, noise=NOISE, delay=delay, **plant)[0][
            :, 0
        ]

    mpc = MPC(model, mbrl.QuadraticCost(spec, {"x": 0.5}), state_limits={"x": (-1, 1)})
    assert positions(mpc, load=0.5)[-15:] == pytest.approx(np.full(15, 0.5), abs=0.02)
    mpc.set_goal({"x": 3.0})
    for policy in (mpc, SafetyFilter(lambda _: 5.0, model, state_limits={"x": (-1, 1)})):
        assert 0.85 < positions(policy).max() <= 1


@pytest.mark.parametrize("seed", [100, 101])
def test_heaters_with_lagging_sensors_reach_their_goals_after_one_step_test(seed):
    def heat(blocks, sensors, power):
        flow = (power * [0.65, 0.35] - blocks) / 170 + (blocks[::-1] - blocks) / 500
        return blocks + 3 * flow, sensors + 3 * (blocks + 3 * flow - sensors) / 20

    spec = mbrl.SystemSpec(["T1", "T2"], {"Q1": (0, 100), "Q2": (0, 100)}, 3.0)
    powers = np.c_[
        np.repeat([0, 100, 5, 70], [3, 63, 67, 67]), np.repeat([0, 50, 80, 10], [33, 67, 66, 34])
    ]
    rng, states = np.random.default_rng(seed), [np.zeros((2, 2))]
    for power in powers:
        states.append(heat(*states[-1], power))
    model = mbrl.Dynamics(spec).fit(mbrl.Episode(rng.normal(np.array(states)[:, 1], 0.05), powers))
    mpc, states = MPC(model, mbrl.QuadraticCost(spec, {"T1": 24, "T2": 14})), states[:1]
    for _ in range(160):
        states.append(heat(*states[-1], mpc(rng.normal(states[-1][1], 0.05))))
    assert abs(np.array(states)[80:, 1] - [24, 14]).max() < 0.2
    assert mpc.status.ok
