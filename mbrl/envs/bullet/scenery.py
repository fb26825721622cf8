"""How a table looks: its materials, its light, and the camera's lens and sensor.

"simple" is drawn by the rasteriser. "development" and "test" stand for reality: PyBullet's own
renderer draws them, with photographs for textures, highlights, and papers on the table. They share
no photograph, and no training sees either.
"""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.spatial.transform import Rotation

from mbrl.core.errors import import_extra
from mbrl.envs.bullet.table import Table
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.raster import Light, Mesh
from mbrl.envs.graphics.shapes import floor
from mbrl.envs.graphics.textures import random_texture


@dataclass(frozen=True)
class Scenery:
    """The look of one world.

    Attributes:
        tabletops, materials: photographs among PyBullet's data. Without any, textures are random.
        papers: printed sheets that lie about.
        distortion: a pixel r half-heights from the middle shows what lies at r (1 + distortion r²).
        vignette: the share of the light that is lost at r = 1.
        blur: the lens's, as a standard deviation [pixels].
        noise: the sensor's, as a standard deviation [grey levels].
    """

    tabletops: tuple[str, ...] = ()
    materials: tuple[str, ...] = ()
    papers: int = 0
    distortion: float = 0.0
    vignette: float = 0.0
    blur: float = 0.5
    gamma: float = 1.0
    noise: float = 2.0

    def tabletop(self, rng: np.random.Generator) -> np.ndarray:
        if not self.tabletops:
            return (0.5 * random_texture(rng, 128) + rng.uniform(0.15, 0.4, 3)).astype(np.float32)
        return _as_texture(_photograph(str(rng.choice(self.tabletops))), 256)

    def material(self, rng: np.random.Generator) -> np.ndarray:
        if not self.materials:
            return random_texture(rng)
        photograph = _photograph(str(rng.choice(self.materials)))
        side = min(photograph.size) * rng.uniform(0.25, 0.5)
        left, top = rng.uniform(0.15, 0.85, 2) * (np.array(photograph.size) - side)
        print_ = _as_texture(photograph.crop((left, top, left + side, top + side)), 64)
        return (0.2 + 0.8 * print_) * rng.uniform(0.35, 1, 3).astype(np.float32)

    def light(self, rng: np.random.Generator) -> Light:
        """From any side, a little coloured, and up to 30% brighter or dimmer."""
        tint = rng.uniform(0.7, 1.3) * rng.uniform(0.85, 1.15, 3)
        return Light(rng.uniform([-1, -1, 1], [1, 1, 2]), 0.5 * tint, 0.5 * tint)


SCENERIES = {
    "simple": Scenery(),
    "development": Scenery(
        ("tray/tray.jpg", "roboschool/models_outdoor/stadium/stadium_grass.jpg", "jenga/jenga.png"),
        ("racecar/meshes/wheel.jpg", "tex256.png", "duckCM.png"),
        papers=2,
        distortion=0.05,
        vignette=0.15,
        blur=0.6,
        gamma=1.2,
        noise=4.0,
    ),
    "test": Scenery(
        ("table/table.png", "heightmaps/gimp_overlay_out.png"),
        ("quadruped/t-motor.jpg", "cube.png", "domino/domino.jpg", "aliengo/meshes/aliengo.png"),
        papers=3,
        distortion=0.08,
        vignette=0.2,
        blur=0.7,
        gamma=0.8,
        noise=5.0,
    ),
}


class SimulatedCamera:
    """Takes square pictures of a table, of `size` pixels, through the scenery's lens and sensor."""

    def __init__(self, table: Table, scenery: Scenery, size: int) -> None:
        self.table, self.scenery, self.size = table, scenery, size
        self._bullet = _BulletRenderer(table) if scenery.tabletops else None
        places = (np.indices((size, size)).T + 0.5) * 2 / size - 1
        squares = np.square(places).sum(2, keepdims=True)
        self._margin = 1 + 2 * scenery.distortion  # the corners see furthest
        bent = places * (1 + scenery.distortion * squares) / self._margin
        self._grid = torch.tensor(bent[None], dtype=torch.float32)
        self._shading = (1 - scenery.vignette * squares).astype(np.float32)
        self._levels = 255 * np.linspace(0, 1, 256, dtype=np.float32) ** scenery.gamma
        self._grain = np.random.default_rng(0).standard_normal(12 * size**2, dtype=np.float32)

    def capture(self, camera: Camera, rng: np.random.Generator) -> np.ndarray:
        """(size, size, 3) uint8."""
        fov = 2 * np.arctan(self._margin * camera.tangent)
        wide, size = Camera(camera.position, camera.rotation, np.degrees(fov)), self.size
        drawn = (
            self._bullet.draw(wide, size) if self._bullet else self.table.view(wide, size, size)[0]
        )
        image = self._levels[drawn]
        if self.scenery.distortion:
            planes = torch.from_numpy(image).movedim(2, 0)[None]
            image = F.grid_sample(planes, self._grid, align_corners=False)[0].movedim(0, 2).numpy()
        image = scipy.ndimage.gaussian_filter(image, self.scenery.blur, radius=1, axes=(0, 1))
        grain = self._grain[rng.integers(9 * size**2) :][: image.size].reshape(image.shape)
        return (image * self._shading + self.scenery.noise * grain).clip(0, 255).astype(np.uint8)

    def close(self) -> None:
        if self._bullet:
            self._bullet.world.close()


class _BulletRenderer:
    """A copy of a table's meshes, for PyBullet's renderer."""

    def __init__(self, table: Table) -> None:
        self.table, self.world = table, World()
        self._bodies: dict[Mesh, int] = {}
        # PyBullet is slow to draw large triangles, and drops those that pass behind the camera.
        steps = np.arange(-3, 4) * 0.25
        boards = [floor(x, y, 0.25) for x in steps for y in steps]
        self._add(Mesh(np.vstack(boards), table.top.texture, table.top.tile))

    def draw(self, camera: Camera, size: int) -> np.ndarray:
        positions, axes = zip(*(self.table.pose(*key) for key in self.table.meshes), strict=True)
        turns = Rotation.from_matrix(axes).as_quat()
        for meshes, position, turn in zip(
            self.table.meshes.values(), positions, turns, strict=True
        ):
            for mesh in meshes:
                if mesh not in self._bodies:
                    self._bodies[mesh] = self._add(mesh)
                self.world.resetBasePositionAndOrientation(self._bodies[mesh], position, turn)
        light = self.table.light
        strength = np.asarray(light.ambient).mean()
        return self.world.render(
            camera,
            size,
            size,
            lightDirection=light.position,
            lightColor=np.divide(light.colour, strength),
            lightAmbientCoeff=0.9 * strength,
            lightDiffuseCoeff=1.1 * strength,
            lightSpecularCoeff=0.15,
        )

    def _add(self, mesh: Mesh) -> int:
        world, faces = self.world, mesh.faces
        normals = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        across = (abs(normals).argmax(1)[:, None, None] + [1, 2]) % 3
        uvs = (np.take_along_axis(faces, across, 2) / mesh.tile + 8.5).reshape(-1, 2).tolist()
        shape = world.add_mesh(faces, normals, uvs=uvs, rgbaColor=[1, 1, 1, 1])
        body = world.createMultiBody(baseVisualShapeIndex=shape)
        with tempfile.TemporaryDirectory() as folder:  # it reads textures only from files
            path = Path(folder, "texture.png")
            Image.fromarray((255 * mesh.texture.clip(0, 1)).astype(np.uint8)).save(path)
            world.changeVisualShape(body, -1, textureUniqueId=world.loadTexture(str(path)))
        return int(body)


@functools.cache
def _photograph(name: str) -> Image.Image:
    with Image.open(Path(import_extra("pybullet_data", "bullet").getDataPath(), name)) as file:
        return file.convert("RGB")


def _as_texture(photograph: Image.Image, side: int) -> np.ndarray:
    return np.asarray(photograph.resize((side, side)), np.float32) / 255
