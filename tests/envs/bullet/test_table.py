import numpy as np
import pytest

from mbrl.envs.bullet.panda import Panda
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import Camera, downwards
from mbrl.envs.graphics.raster import Light
from mbrl.envs.graphics.shapes import SHAPES, random_shape
from mbrl.envs.graphics.textures import random_texture


def rays(camera, width, height):
    """Each pixel's direction in the world (height, width, 3), of unit depth."""
    focal = height / 2 / np.tan(np.radians(camera.fov) / 2)
    x, y = np.meshgrid(np.arange(width) + 0.5 - width / 2, np.arange(height) + 0.5 - height / 2)
    return np.dstack([x / focal, y / focal, np.ones_like(x)]) @ camera.rotation.T


@pytest.mark.parametrize("seed", range(3))
def test_the_rasteriser_sees_what_pybullets_rays_hit(seed):
    rng, table = np.random.default_rng(seed), Table()
    for x in -0.1, 0, 0.1:
        table.add(random_shape(rng, 0.08), random_texture(rng), (x, *rng.uniform(-0.1, 0.1, 2)))
    camera = Camera.looking_at([0, 0, 0], [*rng.uniform(-0.2, 0.2, 2), 0.3])
    view = table.view(camera, 48, 32)
    ends = (camera.position + 2 * rays(camera, 48, 32)).reshape(-1, 3)
    hits = table.world.rayTestBatch([camera.position] * len(ends), ends)
    same = view.bodies.ravel() == [hit[0] for hit in hits]
    gaps = abs(view.depth.ravel() - [2 * hit[2] for hit in hits])
    assert same.mean() > 0.98  # the shapes that rays hit are 1 mm larger
    assert np.median(gaps[same & (view.bodies.ravel() != table.body)]) < 0.002
    assert gaps[same & (view.bodies.ravel() == table.body)].max() < 1e-5


def test_a_surface_shows_its_texture_by_lamberts_law():
    table = Table()
    ramp = np.linspace(0, 1, 256, endpoint=False)
    table.cover(np.dstack([*np.meshgrid(ramp, ramp), np.full((256, 256), 0.5)]), tile=1.0)
    lamp, colour = np.array([0.1, -0.1, 0.5]), np.array([0.6, 0.3, 0.5])
    table.light = Light(lamp, colour, (0.2, 0.2, 0.2))
    camera = Camera.looking_at([0, 0, 0], [0.1, 0.2, 0.4])
    directions = rays(camera, 20, 20)
    points = camera.position - directions * (0.4 / directions[..., 2:])
    lit = lamp @ lamp * lamp[2] / np.linalg.norm(lamp - points, axis=-1, keepdims=True) ** 3
    np.testing.assert_allclose(
        table.view(camera, 20, 20).image, 255 * (points + 0.5) * (0.2 + colour * lit), atol=0.6
    )


def test_the_panda_lifts_what_it_grips():
    table = Table()
    panda, cube = Panda(table), table.add(SHAPES["cube"], (1, 0, 0), (0.1, -0.1, 0.5))
    panda.place([0.1, -0.1, 0.02], downwards(0.5))
    panda.grip(0)
    table.advance(0.3)
    for z in np.linspace(0.02, 0.12, 10):
        panda.aim([0.1, -0.1, z], downwards(0.5))
        table.advance(0.1)
    assert panda.gap() == pytest.approx(0.04, abs=0.005)
    np.testing.assert_allclose(panda.hand()[0], [0.1, -0.1, 0.12], atol=1e-3)
    np.testing.assert_allclose(table.pose(cube)[0], [0.1, -0.1, 0.1], atol=3e-3)
