import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mbrl.envs.bullet.arm import HOME, Arm
from mbrl.envs.bullet.world import World


def test_the_jacobian_matches_finite_differences():
    arm, speeds = Arm(World()), np.random.default_rng(0).normal(size=7)
    velocity = arm.jacobian() @ speeds
    arm.place(HOME - 1e-3 * speeds)
    before, facing = arm.flange()
    arm.place(HOME + 1e-3 * speeds)
    after, turned = arm.flange()
    moved = np.append(after - before, Rotation.from_matrix(turned @ facing.T).as_rotvec())
    assert moved / 2e-3 == pytest.approx(velocity, abs=1e-3)


def test_the_flange_reaches_a_pose():
    arm = Arm(World())
    home, down = arm.flange()
    assert down[:, 2] == pytest.approx([0, 0, -1], abs=1e-6)
    place, axes = (
        np.add(home, [0.05, 0.2, -0.1]),
        Rotation.from_rotvec([0, 0.2, 0.3]).as_matrix() @ down,
    )
    arm.reach(place, axes)
    assert arm.flange()[0] == pytest.approx(place, abs=1e-5)
    assert arm.flange()[1] == pytest.approx(axes, abs=1e-5)
