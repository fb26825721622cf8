import numpy as np
import pytest

from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera


def test_a_ball_appears_where_the_pinhole_model_puts_it():
    world, place = World(), [0.3, 0.5, 0.4]
    shape = world.createVisualShape(world.GEOM_SPHERE, radius=0.05, rgbaColor=[1, 0, 0, 1])
    ball = world.createMultiBody(baseVisualShapeIndex=shape, basePosition=place)
    camera = Camera.looking_at([0, 0, 0], [2, 0, 1], fov=50)
    image, bodies = world.capture(camera, 160, 120)
    x, y, z = camera.locate(place)
    focal = 60 / np.tan(np.radians(25))
    centre = np.argwhere(bodies == ball).mean(axis=0) + 0.5
    assert centre == pytest.approx([60 + focal * y / z, 80 + focal * x / z], abs=1)
    assert image.shape == (120, 160, 3)
    assert not image[bodies == ball][:, 1:].any()


def test_a_closed_world_never_touches_the_next_one():
    first = World()
    first.close()
    second = World()
    second.loadURDF("plane.urdf")
    first.close()
    with pytest.raises(RuntimeError, match="closed"):
        first.resetSimulation()
    assert second.getNumBodies() == 1
