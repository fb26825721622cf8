import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import mbrl
from controllers.imitation import Demonstration
from controllers.imitation.demonstration import _first_contact
from tests.imitation.scenes import LIMITS, MOUNT, demonstration, network, recording, reread, table


def test_the_recording_alone_gives_the_mount_the_lens_and_the_delay():
    camera, task = demonstration().camera, table().unwrapped
    true = Rotation.from_rotvec(MOUNT["mount_rotation"], degrees=True)
    assert (true.inv() * Rotation.from_rotvec(camera.rotation)).magnitude() < np.radians(1.5)
    np.testing.assert_allclose(camera.position[:2], MOUNT["mount_position"][:2], atol=0.006)
    assert camera.focal == pytest.approx(72 / 128 / np.tan(np.radians(65 / 2)), rel=0.04)
    assert camera.delay == pytest.approx(0.2, abs=0.02)
    table().reset(seed=100)
    height = demonstration().height - camera.position[2]
    assert height == pytest.approx(task.camera.position[2], rel=0.05)


def test_the_keyframes_descend_and_mark_the_object_alone():
    keyframes, task = demonstration().keyframes, table().unwrapped
    assert len(keyframes) > 2 and np.all(np.diff([key.hand[2, 3] for key in keyframes]) > 0)
    table().reset(seed=100)
    for action in recording().actions[: keyframes[-1].step - 1]:  # the camera is a step late
        task.step(action)
    truth = task.table.view(task.camera, 144, 144).bodies[8:-8] == task.target
    marked = demonstration().mask(keyframes[-1])
    assert (truth & marked).sum() / (truth | marked).sum() > 0.5


def test_a_target_overrides_what_the_hand_descends_on():
    key = reread(target=(0.5, 0.5)).keyframes[0]
    middle = demonstration().camera.on_plane(np.zeros(2), np.eye(4), key.centre[2])
    assert np.linalg.norm(key.centre - middle) < 0.04
    assert np.linalg.norm(key.centre - demonstration().keyframes[0].centre) > 0.04


def test_given_only_names_it_keeps_to_the_recordings_top_speeds():
    limits, top = reread(actions=list(LIMITS)).hand.actuators.high, abs(recording().actions).max(0)
    np.testing.assert_allclose(limits, [top[:3].max()] * 3 + [top[5]] * 3 + [1])


def changed(actions=1.0, images=1, steps=np.s_[:]):
    frames = recording().observations["image"][steps] * np.uint8(images)
    return mbrl.Episode({"image": frames}, recording().actions[steps][: len(frames) - 1] * actions)


@pytest.mark.parametrize(
    ("change", "names", "cause"),
    [
        ({"steps": np.s_[:8]}, LIMITS, "never descends"),
        ({"actions": [1, 1, 1, 1, 1, 0, 1]}, LIMITS, r"too little \(yaw\)"),
        ({"actions": [1, -1, 1, 1, 1, 1, 1]}, LIMITS, "don't move as the actions say"),
        ({"images": 0}, LIMITS, "Too little can be followed"),
        ({"actions": 10}, LIMITS, "passes its limits"),
        ({}, ["x", "y", "z", "yaw"], "has 7 actions"),
        ({}, list("xyzabcd"), "yaw is not among"),
    ],
)
def test_a_recording_that_cant_teach_says_why(change, names, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        Demonstration.read(changed(**change), network(), names, 0.2)


@pytest.mark.parametrize(
    ("depths", "contact"),
    [
        ([0, 10, 20, 30, 30, 30], 3),
        ([0, 10, 25, 25, 10, 20, 30], 2),  # it picks, and then places lower
        ([0, -10, -20, -10, -5, -5, -20], 4),  # it rises for a better view first
    ],
)
def test_the_contact_ends_the_first_descent(depths, contact):
    assert _first_contact(np.array(depths) / 100, 0.06) == contact
