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
