import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.raster import Light, Mesh, Placed, draw
from mbrl.envs.graphics.shapes import block
from mbrl.vision.pose.calibration import attached
from mbrl.vision.pose.camera import HandCamera, displaced
from mbrl.vision.pose.hand import Odometry


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-0.15, 0.15), st.floats(-0.4, 0.4), st.floats(-3, 3))
def test_a_pixel_leads_to_the_point_that_it_shows(distortion, tilt, yaw):
    camera = HandCamera(1.0, [0.05, 0, -0.1], [tilt, 0, 1], distortion)
    hand, pixels = displaced(np.eye(4), [0.1, 0, 0, 0, 0, yaw]), np.array([[0.4, -0.3], [0, 0.1]])
    points = camera.on_plane(pixels, hand, 0.4)
    np.testing.assert_allclose(points[:, 2], 0.4)
    np.testing.assert_allclose(camera.project(points, hand), pixels, atol=1e-3)


def test_the_view_from_above_is_what_a_camera_there_would_draw():
    texture = np.random.default_rng(0).random((8, 8, 3))
    floor = [Placed(Mesh.of([block(0, 0, 0.4, 0.5, 4, 4)], texture, 0.2), np.zeros(3), np.eye(3))]
    light, centre = Light(colour=(0, 0, 0), ambient=(1, 1, 1)), np.array([0.05, -0.08, 0.4])
    camera = HandCamera(0.5 / np.tan(np.radians(30)), [0.02, 0.03, 0], [0.3, 0.1, 2])
    frame = draw(floor, Camera(camera.position, camera.mount[:3, :3], 60), 160, 120, light).image
    axes = displaced(np.eye(4), [0, 0, 0, 0, 0, 0.7])[:3, :3]
    above = Camera(centre * [1, 1, 0], axes, np.degrees(2 * np.arctan(16 * 0.004 / 0.4)))
    view = camera.from_above(frame, np.eye(4), centre, 0.7, 0.004, 32)
    assert abs(view.astype(int) - draw(floor, above, 32, 32, light).image).mean() < 2.5


def test_a_path_goes_round_a_square():
    path = Odometry([[1, 0, 0, 0, 0, np.pi / 2]] * 4)
    corners = path.at([-1, 1, 1.5, 2, 3, 9])[:, :2, 3]
    np.testing.assert_allclose(
        corners, [[0, 0], [1, 0], [1, 0.5], [1, 1], [0, 1], [0, 0]], atol=1e-9
    )


def test_only_what_stays_put_is_attached():
    scene = np.random.default_rng(0).integers(100, 255, (12, 40, 3)).repeat(4, 0).repeat(4, 1)
    frames = np.array([np.roll(scene, (t, 5 * t), (0, 1))[:, :48] for t in range(16)])
    frames[:, 30:, 16:32] = 0
    poses = np.array(Odometry([[0.01, 0, 0, 0, 0, 0]] * 15).poses)
    paused = [0] * 200 + [*range(16)]
    found = attached(frames[paused], poses[paused])
    assert found[32:, 16:32].all() and not found[:25].any()
