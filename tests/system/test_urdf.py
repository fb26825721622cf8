import re

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import mbrl
from controllers import load
from mbrl.envs.bullet.robot import Robot
from mbrl.envs.bullet.world import World
from tests.arms import ELBOW, JOINTS, joint, link, skewed, spec_for, written

MOVING = ["j1", "j2", "j4", "j6", "j7"]
FINGERS = ELBOW.replace(
    "</robot>",
    link("left", 0.1, [1e-4] * 3)
    + link("right", 0.1, [1e-4] * 3)
    + joint("grip", "prismatic", "tool", "left", (0, 0, 0), (0, 1, 0))
    + joint("follow", "prismatic", "tool", "right", (0, 0, 0), (0, -1, 0)).replace(
        "<limit", '<mimic joint="grip"/><limit'
    )
    + "</robot>",
)


def test_every_link_is_where_pybullet_has_it_in_numpy_and_in_torch():
    path = written(skewed(0))
    spec, robot = spec_for(MOVING[::-1], urdf=path), Robot(World(), str(path))
    infos = [robot.world.getJointInfo(robot.body, j) for j in robot.joints]
    robot.joints = [info[0] for info in infos if info[1].decode() in MOVING]
    robot.place(q := np.random.default_rng(0).uniform(-3, 3, 5))
    state = np.r_[q[::-1], q]
    for info in infos[1:]:
        place, turn = robot.world.getLinkState(robot.body, info[0], 0, 1)[4:6]
        for given in (state, torch.tensor(state)):
            position, attitude, tilt = (
                np.asarray(spec.outputs[f"{info[12].decode()}.{part}"].function(given))
                for part in ("position", "orientation", "tilt")
            )
            assert position == pytest.approx(place, abs=1e-6)  # PyBullet's are single floats
            assert abs(np.roll(attitude, -1) @ turn) == pytest.approx(1, abs=1e-6)
            assert np.cos(tilt) == pytest.approx(
                Rotation.from_quat(turn).as_matrix()[2, 2], abs=1e-6
            )


def test_a_spheres_distance_is_to_the_lines_between_the_joints():
    spheres = {"post": {"centre": (0.2, 0.3, 0.3), "radius": 0.1}}
    spheres["far"] = spheres["post"] | {"links": "tool"}
    spec = spec_for(JOINTS, urdf=written(ELBOW), keep_out=spheres)
    for state in (
        np.zeros(6),
        torch.zeros(6).double(),
    ):  # stretched out along x, at a height of 0.3
        assert np.asarray(spec.limited(state)) == pytest.approx([0.2, np.hypot(0.55, 0.3) - 0.1])
    assert "post.distance = -0.1" in spec.broken_limit(np.r_[np.arctan2(3, 2), np.zeros(5)])


def test_positions_take_their_joints_by_name_or_else_from_the_base_outwards():
    lines = ELBOW.splitlines()
    scrambled = written("\n".join([lines[0], *lines[-2:0:-1], lines[-1]]))
    assert spec_for(["a", "b", "c"], urdf=scrambled).tree.joints == JOINTS
    named = spec_for(["bend_angle", "q.pan", "lift"], urdf=scrambled).tree
    assert named.columns.tolist() == [1, 2, 0]


def test_joints_that_the_spec_leaves_out_are_held_and_still_weigh():
    tree = spec_for(JOINTS, urdf=written(FINGERS)).tree
    assert tree.joints == JOINTS
    assert tree.inertias[-1, 3, 3] == pytest.approx(1.4)


@pytest.mark.parametrize(
    "content",
    [
        ELBOW.encode("utf-16"),
        ELBOW.replace("\n", "\r\n").encode("utf-8-sig"),
        f'\n<?xml version="1.0" encoding="latin-1"?><!-- Stäubli -->{ELBOW}'.encode("latin-1"),
        ELBOW.replace("<robot", '<robot xmlns="http://www.ros.org" xmlns:xacro="http://x/xacro"'),
        ELBOW.replace('xyz="0 0 1"', 'xyz=" 0\t0\n2.5e0 "').replace(' rpy="0 0 0"', ""),
        ELBOW.replace("</robot>", '<transmission><joint name="pan"/></transmission></robot>'),
    ],
)
def test_other_spellings_of_a_file_give_the_same_tree(content):
    expected, found = (spec_for(JOINTS, urdf=written(text)).tree for text in (ELBOW, content))
    assert np.allclose(found.origins, expected.origins)
    assert np.allclose(found.inertias, expected.inertias)


def test_moments_that_no_body_has_become_possible_ones():
    path = written(ELBOW.replace('izz="0.03"', 'izz="0.3"'))
    assert np.linalg.eigvalsh(spec_for(JOINTS, urdf=path).tree.inertias).min() > -1e-12


@pytest.mark.parametrize(
    ("content", "positions", "words"),
    [
        (ELBOW.replace('"fixed"', '"floating"'), JOINTS, "joint 'flange' is floating"),
        (ELBOW.replace('"fixed"', '"planar"'), JOINTS, "joint 'flange' is planar"),
        (FINGERS, [*JOINTS, "grip"], "joint 'follow' mimics"),
        (ELBOW, ["a", "b"], "3 moving joints (pan, lift, bend)"),
        (ELBOW, ["lift", "a", "b"], "'lift' is named after joint 'lift', but stands"),
        (ELBOW.replace("0.4 0.0 0.0", "${upper} 0 0"), JOINTS, "xacro"),
        (ELBOW.replace("</robot>", "<xacro:wrist/></robot>"), JOINTS, "xacro"),
        (ELBOW.replace("0.4 0.0 0.0", "0,4 0 0"), JOINTS, "of joint 'bend' must be three numbers"),
        (ELBOW.replace('value="2"', 'value="nan"'), JOINTS, "of link 'turret' must be a number"),
        (ELBOW.replace('value="2"', 'value="-2"'), JOINTS, "link 'turret' is negative"),
        (ELBOW.replace('xyz="0 0 1"', 'xyz="0 0 0"'), JOINTS, "axis of joint 'pan' is zero"),
        (ELBOW.replace('child link="tool"', 'child link="tol"'), JOINTS, "'tol', is no link"),
        (ELBOW.replace('child link="tool"', 'child link="upper"'), JOINTS, "closes a loop"),
        (ELBOW.replace('child link="tool"', 'child link="base"'), JOINTS, "part of a loop"),
        (ELBOW.replace('name="bend"', 'name="pan"'), JOINTS, "two joints are named 'pan'"),
        (ELBOW[:300], JOINTS, "isn't well-formed XML"),
        ("<sdf/>", JOINTS, "not <sdf>"),
        (skewed(0, [("revolute", i) for i in range(13)]), [f"q{i}" for i in range(13)], "1 to 12"),
    ],
    ids=range(18),
)
def test_what_is_wrong_or_unsupported_is_named(content, positions, words):
    with pytest.raises(mbrl.InputError, match=re.escape(words)):
        spec_for(positions, urdf=written(content))


def test_a_rigs_file_names_a_urdf_beside_it_with_goals_and_spheres(tmp_path):
    (tmp_path / "arm.urdf").write_text(ELBOW)
    (tmp_path / "rig.toml").write_text("""
        states = ["pan", "lift", "bend", "a", "b", "c", "wind"]
        velocities = { pan = "a", lift = "b", bend = "c" }
        actions = { u = [-9, 9], v = [-9, 9], w = [-9, 9] }
        dt = 0.02
        context = ["wind"]
        urdf = "description/arm.urdf"
        state_limits = { tool.z = [0.1, inf] }
        keep_out.post = { centre = [0, 0.5, 0], radius = 0.1 }
        [cost]
        goal = { tool.position = [0.75, 0, 0.5] }
        weights = { "tool.position" = 2 }
    """)
    rig = mbrl.read_rig(tmp_path / "rig.toml")
    assert [*rig.spec.state_limits] == ["post.distance", "tool.z"]
    assert rig.cost(np.zeros(7)) == pytest.approx(2 * 0.2**2)


def test_specs_are_equal_only_if_their_arms_are(tmp_path):
    spec, bare = spec_for(JOINTS, urdf=written(ELBOW)), spec_for(JOINTS)
    spec.save(tmp_path / "spec.mbrl")
    assert load(tmp_path / "spec.mbrl") == spec == spec_for(JOINTS, urdf=written(ELBOW))
    heavier = spec_for(JOINTS, urdf=written(ELBOW.replace('mass value="', 'mass value="1', 2)))
    assert bare != spec != heavier
    assert spec.refines(bare) and not bare.refines(spec) and not spec.refines(heavier)
