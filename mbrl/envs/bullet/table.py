"""A tabletop at z = 0, with objects that PyBullet moves and the rasteriser draws.

PyBullet pads each convex piece by 1 mm, so objects touch that much before they seem to.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from mbrl.core.errors import Array
from mbrl.envs.bullet.solids import place
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.raster import Light, Mesh, Placed, View, draw
from mbrl.envs.graphics.shapes import floor
from mbrl.envs.graphics.textures import WOOD


class Table:
    """A simulation of its own, with gravity.

    Attributes:
        top: the tabletop's mesh. See `cover`.
        light: what `view` draws by.
        meshes: those of each (body, link), in the frame of its centre of mass. The base is link -1.
    """

    def __init__(self, rate: float = 240.0) -> None:
        """`rate` is the simulation's [Hz]."""
        self.world, self.rate = World(), rate
        self.world.setGravity(0, 0, -9.81)
        self.world.setPhysicsEngineParameter(
            fixedTimeStep=1 / rate, deterministicOverlappingPairs=1
        )
        self.body = self.world.createMultiBody(
            0, self.world.createCollisionShape(self.world.GEOM_PLANE), useMaximalCoordinates=True
        )
        self.world.changeDynamics(self.body, -1, lateralFriction=0.6)
        self.light = Light()
        self.meshes: dict[tuple[int, int], list[Mesh]] = {}
        self._hulls: dict[bytes, int] = {}  # PyBullet never frees a shape
        self.cover(WOOD)

    def cover(self, texture: ArrayLike, tile: float = 0.5) -> None:
        """Give the tabletop a colour (3,), or a texture that repeats every `tile` [m]."""
        self.top = Mesh(floor(), np.array(texture, np.float32, order="C", ndmin=3), tile)

    def add(
        self,
        pieces: Sequence[Array],
        texture: ArrayLike,
        at: Sequence[float] = (0, 0, 0),
        *,
        density: float = 700.0,
        friction: float = 0.8,
    ) -> int:
        """Stand an object `at` (x, y, yaw), and return its body's number.

        Args:
            pieces: the corners (k, 3) of its convex parts [m].
            density: [kg/m³]. With 0 it is fixed to the table.
        """
        count, centres = len(pieces), [piece.mean(0).tolist() for piece in pieces]
        body = self.world.add_body(
            count,
            baseMass=1e-6 * bool(density),  # only a frame: the pieces are its links
            linkMasses=[density * ConvexHull(piece).volume for piece in pieces],
            linkCollisionShapeIndices=[*map(self._hull, pieces, centres)],
            linkPositions=centres,
        )
        for link in range(count):
            self.world.changeDynamics(body, link, lateralFriction=friction)
        self.meshes[body, -1] = [Mesh.of(pieces, texture)]
        self.place(body, *at)
        return body

    def remove(self, body: int) -> None:
        self.world.removeBody(body)
        self.meshes = {key: meshes for key, meshes in self.meshes.items() if key[0] != body}

    def place(self, body: int, x: float, y: float, yaw: float) -> None:
        """Stand a body there, at rest."""
        place(self.world, body, x, y, yaw)

    def pose(self, body: int, link: int = -1) -> tuple[Array, Array]:
        """Its position (3,) [m], and its axes as columns (3, 3)."""
        world = self.world
        found = (
            world.getBasePositionAndOrientation(body)
            if link < 0
            else world.getLinkState(body, link)
        )
        return np.array(found[0]), np.array(world.getMatrixFromQuaternion(found[1])).reshape(3, 3)

    def advance(self, seconds: float) -> None:
        step = self.world.stepSimulation
        for _ in range(round(seconds * self.rate)):
            step()

    def view(self, camera: Camera, width: int, height: int, samples: int = 1) -> View:
        scene = []
        for (body, link), meshes in self.meshes.items():
            pose = self.pose(body, link)
            scene += [Placed(mesh, *pose, body) for mesh in meshes]
        scene.append(Placed(self.top, np.zeros(3), np.eye(3), self.body))
        return draw(scene, camera, width, height, self.light, samples)

    def close(self) -> None:
        self.world.close()

    def _hull(self, piece: Array, centre: list[float]) -> int:
        if (key := piece.tobytes()) not in self._hulls:
            corners = (piece - centre).tolist()
            self._hulls[key] = self.world.createCollisionShape(
                self.world.GEOM_MESH, vertices=corners
            )
        return self._hulls[key]
