import numpy as np
import pytest

import mbrl
from mbrl.envs.bullet.arm_tracking import ArmTracking


def run(**arm):
    """A fifth of a lap under the controller of an empty arm."""
    env, empty = ArmTracking(noise=0, steps=30, **arm), ArmTracking()
    return mbrl.run_episode(env, empty.controller, seed=0)


def test_its_controller_follows_the_path_until_it_is_loaded():
    assert -run().rewards.min() < 1e-3
    for load in {"payload": 3.0}, {"joint_friction": 5.0}, {"dry_friction": 2.0}:
        assert -run(**load).rewards.min() > 3e-3


def test_the_payload_weighs_on_the_joints():
    env, empty, still = ArmTracking(payload=3.0), ArmTracking(), [0.0] * 7
    angles = env.arm.read()[0].tolist()
    loaded, bare = (
        np.array(e.world.calculateInverseDynamics(e.arm.body, angles, still, still))
        for e in (env, empty)
    )
    assert loaded - bare == pytest.approx(3 * 9.81 * env.arm.jacobian()[2], abs=0.01)


def test_the_substeps_do_not_matter():
    coarse, fine = (run(payload=3.0, substeps=count).observations for count in (20, 80))
    assert coarse[:, :7] == pytest.approx(fine[:, :7], abs=3e-3)
