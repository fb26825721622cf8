"""A camera on an arm's wrist, which must return to a view of objects on a table."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError, as_positive, check_names
from mbrl.envs.bullet.arm import HOME, Arm
from mbrl.envs.bullet.camera_env import CameraEnv
from mbrl.envs.bullet.solids import Part, add_solid, make_shapes, place
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.shapes import block, prism
from mbrl.envs.graphics.textures import WOOD, random_texture

AXES = {"x": 0.15, "y": 0.15, "z": 0.15, "roll": 0.5, "pitch": 0.5, "yaw": 0.5}  # [m/s], [rad/s]
START = 0.05, np.radians(10)  # the largest errors of a start [m], [rad]
TOLERANCE = 0.003, np.radians(1)
BOUNDS = 0.15, np.radians(45)  # beyond these the episode is terminated
HEIGHT, FOV = 0.35, 55.0  # of the flange over the table [m]; [deg]
OBJECTS, NOISE = 9, 2.0  # on the table; of the sensor [grey levels]
CLOTH = 0.5  # after which its pattern repeats [m]


class WristCamera(CameraEnv):
    """Bring the flange back to where the goal image was taken, in 50 steps of 0.1 s.

    The actions are the flange's velocities in its own frame [m/s, rad/s], with z towards the
    table. An episode starts up to 5 cm and 10° off on the controlled axes, over new objects. The
    cost is √((distance / 5 cm)² + (angle / 10°)²). Straying 15 cm or 45° terminates the episode,
    and the last cost counts once for every step that was left.

    `info` holds the `distance` [m], the `angle` [rad], and `is_success`: within 3 mm and 1°.

    Args:
        axes: those controlled, of x, y, z, roll, pitch and yaw.
        mount_rotation: the camera's on the flange, as a rotation vector [deg]; 30° by default.
        mount_position: the camera's, in the flange's frame [m].
        light_change: after the goal image, the light goes up or down by this share.
        size: of the images [pixels].
        start: how many times as far an episode may start. The bounds move out by as much.
        uneven_light: after the goal image, the lamp moves, and each colour's strength varies by
            up to 35% either way across the table.
        new_tabletop: after the goal image, a patterned cloth lies under the objects.
    """

    steps = 50

    def __init__(
        self,
        axes: Sequence[str] = ("x", "y", "z", "yaw"),
        mount_rotation: ArrayLike = (10.0, 20.0, 20.0),
        mount_position: ArrayLike = (0.0, 0.05, 0.03),
        light_change: float = 0.3,
        size: int = 128,
        render_mode: str | None = None,
        *,
        start: float = 1.0,
        uneven_light: bool = False,
        new_tabletop: bool = False,
    ) -> None:
        check_names("axes", axes, AXES)
        if not axes or len(set(axes)) < len(axes):
            raise InputError(f"axes must name at least one axis, and each once, not {axes!r}.")
        self.light_change = as_positive("light_change", light_change, or_zero=True)
        self._start = as_positive("start", start) * np.array(START)
        self._bounds = BOUNDS + (self._start - START).clip(0)
        self.uneven_light, self.new_tabletop = uneven_light, new_tabletop
        self._controlled = np.array([list(AXES).index(axis) for axis in axes])
        self.mount = Camera.mounted(mount_position, mount_rotation, FOV)
        super().__init__({axis: AXES[axis] for axis in axes}, size, render_mode)

        self.world = World()
        self.arm = Arm(World())  # apart: it is behind the camera, and its meshes are slow to draw
        base = [0, 0, HEIGHT - self.arm.flange()[0][2]]  # so that the table's top is at z = 0
        self.arm.world.resetBasePositionAndOrientation(self.arm.body, base, [0, 0, 0, 1])
        rng = np.random.default_rng(0)
        self._table = add_solid(self.world, make_shapes(self.world, _table(rng)))
        self._shapes = [make_shapes(self.world, _object(rng)) for _ in range(4 * OBJECTS)]
        self._bodies: list[int] = []

    @property
    def camera(self) -> Camera:
        return self.mount.carried(*self.arm.flange())

    def close(self) -> None:
        super().close()
        self.arm.world.close()

    def _begin(self) -> np.ndarray:
        rng = self.np_random
        self.arm.place(HOME)
        self._goal = self.arm.flange()
        self._lay_table(rng)
        self._light, self._lamp = 1.0, [*rng.uniform(-1, 1, 2), 1.5]
        self._waves: Array | None = None
        self._cloth: np.ndarray | None = None
        goal = self._look()

        self._light += rng.choice([-1, 1]) * self.light_change
        twist = np.zeros(6)
        groups = self._controlled < 3, self._controlled >= 3
        for group, radius in zip(groups, self._start, strict=True):
            if count := group.sum():  # uniform in a ball
                direction = rng.standard_normal(count)
                length = radius * rng.random() ** (1 / count)
                twist[self._controlled[group]] = length * direction / np.linalg.norm(direction)
        self._displace(twist)
        if self.uneven_light:
            self._lamp = [*rng.uniform(-1, 1, 2), 1.5]
            self._waves = rng.uniform([-7, -7, 0], [7, 7, 2 * np.pi], (3, 3)).T  # [rad/m], [rad]
        if self.new_tabletop:
            self._cloth = 255 * random_texture(rng, 256)
        return goal

    def _lay_table(self, rng: np.random.Generator) -> None:
        for body in self._bodies:
            self.world.removeBody(body)
        chosen = rng.choice(len(self._shapes), OBJECTS, replace=False)
        self._bodies = [add_solid(self.world, self._shapes[i]) for i in chosen]
        origin, ahead = self.camera.position, self.camera.rotation[:, 2]
        middle = (origin + ahead * origin[2] / max(-ahead[2], 0.3))[:2]
        for body, spot in zip(self._bodies, rng.choice(16, OBJECTS, replace=False), strict=True):
            x, y = (
                middle + 0.095 * (np.array(divmod(spot, 4)) - 1.5) + rng.uniform(-0.015, 0.015, 2)
            )
            place(self.world, body, x, y, rng.uniform(0, 2 * np.pi))

    def _move(self, action: Array) -> tuple[float, bool]:
        twist = np.zeros(6)
        twist[self._controlled] = action * self.dt
        self._displace(twist)
        errors = self._errors()
        return float(np.linalg.norm(errors / START)), bool((errors > self._bounds).any())

    def _displace(self, twist: Array) -> None:
        position, axes = self.arm.flange()
        turn = Rotation.from_rotvec(twist[3:]).as_matrix()
        self.arm.reach(position + axes @ twist[:3], axes @ turn)

    def _look(self) -> np.ndarray:
        camera = self.camera
        image, bodies = self.world.capture(
            camera,
            self.size,
            self.size,
            lightDirection=self._lamp,
            lightAmbientCoeff=0.45 * self._light,
            lightDiffuseCoeff=0.4 * self._light,
            lightSpecularCoeff=0.0,
        )
        if self._cloth is not None:
            texels = (_on_table(camera, self.size) * len(self._cloth) / CLOTH).astype(int)
            cloth = self._cloth[*np.moveaxis(texels % len(self._cloth), -1, 0)] * 0.8 * self._light
            image = np.where((bodies == self._table)[..., None], cloth, image)
        if self._waves is not None:
            phases = _on_table(camera, self.size) @ self._waves[:2] + self._waves[2]
            image = image * (1 + 0.35 * np.sin(phases.astype(np.float32)))
        noisy = image + NOISE * self.np_random.standard_normal(image.shape, dtype=np.float32)
        return noisy.round().clip(0, 255).astype(np.uint8)

    def _truth(self) -> dict[str, Any]:
        distance, angle = errors = self._errors()
        close = bool((errors <= TOLERANCE).all())
        return {"distance": distance, "angle": angle, "is_success": close}

    def _errors(self) -> Array:
        position, axes = self.arm.flange()
        angle = Rotation.from_matrix(self._goal[1].T @ axes).magnitude()
        return np.array([np.linalg.norm(position - self._goal[0]), angle])


def _on_table(camera: Camera, size: int) -> Array:
    """Where each pixel's ray meets the table, (size, size, 2) [m]."""
    across = camera.tangent * np.linspace(-1, 1, size)
    right, down, ahead = camera.rotation.T
    rays = (ahead + across[:, None, None] * down) + across[:, None] * right
    return camera.position[:2] + rays[..., :2] * (camera.position[2] / (-rays[..., 2:]).clip(0.05))


def _table(rng: np.random.Generator) -> list[Part]:
    wood = np.array(WOOD)
    return [  # short boards: long, thin triangles are slow to draw
        (wood * rng.uniform(0.85, 1.05), [block(0.3 * i, 0.15 * j, -0.001, 0, 0.3, 0.15)])
        for i, j in itertools.product(range(5), range(-5, 6))
    ]


def _object(rng: np.random.Generator) -> list[Part]:
    """A box or a many-sided jar, with a label on top."""
    height, (length, width) = rng.uniform(0.015, 0.07), rng.uniform(0.03, 0.065, 2)
    sides = int(rng.choice([3, 6, 12]))
    jar = prism(length / 2, height, sides, 2 * rng.uniform(0.35, 0.5))
    body = jar if rng.random() < 0.5 else block(0, 0, 0, height, length, width)
    label = block(0, 0, height, height + 0.002, 0.4 * length, 0.25 * width)
    return [(rng.uniform(0.05, 1, 3), [body]), (rng.uniform(0.05, 1, 3), [label])]
