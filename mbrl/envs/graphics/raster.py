"""A rasteriser for textured meshes, for scenes that are drawn a hundred thousand times.

Triangles are tested in homogeneous coordinates (Olano and Greer, Graphics Hardware 1997), so none
needs clipping. Surfaces are matte, and cast no shadows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.compiling import compiled
from mbrl.core.errors import Array
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.shapes import hull_faces


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles with one texture, which each takes along the axis nearest to its normal.

    Attributes:
        faces: (n, 3, 3) corners in the body's frame [m], anticlockwise from outside.
        texture: (height, width, 3) float32 in [0, 1]. It repeats, and is centred on the origin.
        tile: the side of one repeat [m].
    """

    faces: Array
    texture: np.ndarray
    tile: float = 0.1

    @classmethod
    def of(cls, pieces: Sequence[Array], texture: ArrayLike, tile: float = 0.1) -> "Mesh":
        """From the corners (k, 3) of convex pieces. The texture may be one colour (3,)."""
        return cls(hull_faces(pieces)[0], np.array(texture, np.float32, order="C", ndmin=3), tile)


@dataclass(frozen=True)
class Light:
    """A lamp, whose light falls with the square of distance, and ambient light.

    Attributes:
        position: the lamp's, in the world [m]. A near one lights a scene unevenly.
        colour: the lamp's RGB strength at the world's origin.
        ambient: the RGB strength everywhere.
    """

    position: ArrayLike = (1.0, -2.0, 5.0)
    colour: ArrayLike = (0.5, 0.5, 0.5)
    ambient: ArrayLike = (0.5, 0.5, 0.5)


class Placed(NamedTuple):
    """A mesh at a position (3,) [m], with axes (3, 3) as columns, as a part of a numbered body."""

    mesh: Mesh
    position: Array
    axes: Array
    body: int = 0


class View(NamedTuple):
    """What a camera sees.

    Attributes:
        image: (height, width, 3) uint8, black where there is nothing.
        depth: (height, width) along the camera's axis [m], infinite there.
        bodies: (height, width) the number of the body at each pixel, or -1.
    """

    image: np.ndarray
    depth: Array
    bodies: np.ndarray


def draw(
    scene: Sequence[Placed],
    camera: Camera,
    width: int,
    height: int,
    light: Light | None = None,
    samples: int = 1,
) -> View:
    """What the camera sees. A pixel's colour is the mean of `samples`² rays, which smooths edges.

    It is quickest with the nearest meshes first.
    """
    light = light or Light()
    shape = height * samples, width * samples
    colours = np.zeros((*shape, 3), np.float32)
    nearness, bodies = np.zeros(shape), np.full(shape, -1)
    focal = shape[0] / 2 / camera.tangent
    strength = np.multiply(light.colour, np.square(light.position).sum())
    lamp = np.array([camera.locate(light.position), strength, light.ambient], float)
    for mesh, position, axes, body in scene:
        pose = camera.rotation.T @ axes, camera.locate(position)
        _fill(
            mesh.faces, mesh.texture, mesh.tile, *pose, body, focal, lamp, colours, nearness, bodies
        )
    middle = np.s_[samples // 2 :: samples, samples // 2 :: samples]
    with np.errstate(divide="ignore"):
        return View(_averaged(colours, samples), 1 / nearness[middle], bodies[middle])


@compiled
def _fill(
    faces: Array,
    texture: np.ndarray,
    tile: float,
    axes: Array,
    origin: Array,
    body: int,
    focal: float,
    lamp: Array,
    colours: np.ndarray,
    nearness: Array,
    bodies: np.ndarray,
) -> None:
    """Draws one mesh, posed in the camera's frame, over whatever has a lower inverse depth."""
    height, width = nearness.shape
    rows, columns = texture.shape[:2]
    corners, edges, normal = np.empty((3, 3)), np.empty((3, 3)), np.empty(3)
    for face in faces:
        for k in range(3):
            for i in range(3):
                corners[k, i] = origin[i] + _dot(axes[i], face[k, 0], face[k, 1], face[k, 2])
        for k in range(3):  # a ray is inside where it is on the inner side of all three planes
            a, b = corners[(k + 1) % 3], corners[k]
            for i in range(3):
                edges[k, i] = a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]
        for i in range(3):
            normal[i] = edges[0, i] + edges[1, i] + edges[2, i]  # it points inwards
        volume = _dot(normal, corners[0, 0], corners[0, 1], corners[0, 2])
        if volume <= 0:  # it faces away
            continue
        nx, ny, nz = normal[0], normal[1], normal[2]
        offset = volume / np.sqrt(_dot(normal, nx, ny, nz))
        above = offset * (1 - _dot(normal, lamp[0, 0], lamp[0, 1], lamp[0, 2]) / volume)
        along, most = 0, 0.0
        for i in range(3):
            share = abs(axes[0, i] * nx + axes[1, i] * ny + axes[2, i] * nz)
            if share > most:
                along, most = i, share
        across, up = axes[:, (along + 1) % 3], axes[:, (along + 2) % 3]

        top, bottom = 0, height
        if min(corners[0, 2], corners[1, 2], corners[2, 2]) > 1e-6:
            top, bottom = height, 0
            for k in range(3):
                level = corners[k, 1] / corners[k, 2] * focal + height / 2
                top, bottom = min(top, max(int(level), 0)), max(bottom, min(int(level) + 1, height))
        for row in range(top, bottom):
            y = (row + 0.5 - height / 2) / focal
            left, right = 0.0, width - 1.0
            for k in range(3):
                slope, level = edges[k, 0], edges[k, 1] * y + edges[k, 2]
                if slope > 0:
                    left = max(left, width / 2 - 0.5 - focal * level / slope - 1e-9)
                elif slope < 0:
                    right = min(right, width / 2 - 0.5 - focal * level / slope + 1e-9)
                elif level < 0:
                    right = -1.0
            if left > right:
                continue
            for column in range(int(np.ceil(left)), int(right) + 1):
                x = (column + 0.5 - width / 2) / focal
                near = (nx * x + ny * y + nz) / volume
                if near <= nearness[row, column]:
                    continue
                nearness[row, column], bodies[row, column] = near, body
                z = 1 / near
                square = (lamp[0, 0] - x * z) ** 2 + (lamp[0, 1] - y * z) ** 2
                square += (lamp[0, 2] - z) ** 2
                lit = max(above, 0.0) / (square * np.sqrt(square))  # Lambert's cosine over r²
                px, py, pz = x * z - origin[0], y * z - origin[1], z - origin[2]
                u, v = _dot(across, px, py, pz) / tile + 0.5, _dot(up, px, py, pz) / tile + 0.5
                u, v = (u - np.floor(u)) * columns, (v - np.floor(v)) * rows
                i, j = min(int(v), rows - 1), min(int(u), columns - 1)
                i1, j1 = (i + 1 if i + 1 < rows else 0), (j + 1 if j + 1 < columns else 0)
                u, v = u - j, v - i
                for c in range(3):
                    first = (1 - u) * texture[i, j, c] + u * texture[i, j1, c]
                    second = (1 - u) * texture[i1, j, c] + u * texture[i1, j1, c]
                    shade = lamp[2, c] + lamp[1, c] * lit
                    colours[row, column, c] = ((1 - v) * first + v * second) * shade


@compiled
def _dot(vector: Array, x: float, y: float, z: float) -> float:
    return vector[0] * x + vector[1] * y + vector[2] * z


@compiled
def _averaged(colours: np.ndarray, samples: int) -> np.ndarray:
    """The means of blocks of `samples`², as uint8."""
    image = np.empty((len(colours) // samples, colours.shape[1] // samples, 3), np.uint8)
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            for c in range(3):
                total = 0.0
                for i in range(row * samples, (row + 1) * samples):
                    for j in range(column * samples, (column + 1) * samples):
                        total += min(colours[i, j, c], 1.0)
                image[row, column, c] = int(total * (255 / samples**2) + 0.5)
    return image
