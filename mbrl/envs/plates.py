"""A six-axis camera unlike the wrist's in its scene, depth, lens, frames, axes and units."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array
from mbrl.envs.base import Outcome
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.raster import Light, Mesh, Placed, draw
from mbrl.envs.graphics.shapes import block
from mbrl.envs.graphics.textures import random_texture

ORDER = [5, 0, 3, 2, 4, 1]  # where each action stands in a twist
UNITS = np.array([-1e-3, 1e-3, 1e-3, *np.radians([1, -1, 1])])  # a twist is sent in mm and deg
LIMITS = np.array([25.0, 25, 25, 4, 4, 4])  # in a step
DOWN = Rotation.from_euler("x", 180, degrees=True)


class Plates(gym.Env):
    """Return to a view of patterned plates at three heights, in 50 steps.

    `start`, `uneven_light`, `new_tabletop` and the `info` are those of the wrist camera.

    Args:
        height: of the camera over the table [m].
        fov: vertical [deg].
        barrel: the lens's radial distortion, at a corner of the image.
        mount: the camera's position [m] and rotation vector [deg] on the flange.
    """

    def __init__(
        self,
        start: float = 1.0,
        uneven_light: bool = False,
        new_tabletop: bool = False,
        height: float = 0.5,
        fov: float = 38.0,
        shape: tuple[int, int] = (120, 160),
        barrel: float = 0.08,
        mount: Any = ((-0.06, 0.02, 0.04), (-8, 5, 100)),
        steps: int = 50,
    ) -> None:
        self.start, self.uneven_light, self.new_tabletop = start, uneven_light, new_tabletop
        self.height, self.fov, self.shape, self.steps = height, fov, shape, steps
        self.mount = np.array(mount[0]), Rotation.from_rotvec(mount[1], degrees=True)
        self.action_space = gym.spaces.Box(-LIMITS[ORDER], LIMITS[ORDER], dtype=float)
        frame = gym.spaces.Box(0, 255, (*shape, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)
        grid = np.stack(np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[::-1])), -1)
        radius = np.square(grid * shape[::-1]).sum(-1, keepdims=True) / np.square(shape).sum()
        self._lens = torch.tensor(grid * (1 + barrel * radius) / (1 + barrel)).float()[None]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        rng, self._time = self.np_random, 0
        width = self.height * np.tan(np.radians(self.fov / 2))
        self._scene = []
        for spot in rng.choice(12, 7, replace=False):
            x, y = (
                0.65 * width * (np.subtract(divmod(spot, 3), [1.5, 1]) + rng.uniform(-0.2, 0.2, 2))
            )
            top = self.height * rng.choice([0.02, 0.12, 0.24])
            plate = block(0, 0, top - 0.004, top, *width * rng.uniform(0.35, 0.6, 2))
            turn = Rotation.from_euler("z", rng.uniform(0, np.pi)).as_matrix()
            mesh = Mesh.of([plate], random_texture(rng), width / 2)
            self._scene.append(Placed(mesh, np.array([y, x, 0]), turn))
        self._cover(rng, width)
        self._light = Light()
        self._goal = self._pose = np.array([0, 0, self.height]) - DOWN.apply(self.mount[0]), DOWN
        self._goal_image = self.look()

        ways = rng.standard_normal((2, 3))  # uniform in two balls
        lengths = self.start * np.array([0.05, np.radians(10)]) * rng.random(2) ** (1 / 3)
        self.displace((ways.T * lengths / np.linalg.norm(ways, axis=1)).T.ravel())
        if self.uneven_light:
            lamp = [*rng.uniform(-1.5, 1.5, 2) * width, 2.5 * width]
            self._light = Light(lamp, rng.uniform(0.2, 0.8, 3), rng.uniform(0.1, 0.4, 3))
        if self.new_tabletop:
            self._cover(rng, width)
        return {"image": self.look(), "goal": self._goal_image.copy()}, self._truth()

    def step(self, action: Any) -> Outcome:
        twist = np.zeros(6)
        twist[ORDER] = action
        self.displace(twist.clip(-LIMITS, LIMITS) * UNITS)
        self._time += 1
        info, observation = self._truth(), {"image": self.look(), "goal": self._goal_image.copy()}
        cost = np.hypot(info["distance"] / 0.05, info["angle"] / np.radians(10))
        return observation, -cost, False, self._time >= self.steps, info

    def displace(self, twist: Array) -> None:
        position, turn = self._pose
        self._pose = position + turn.apply(twist[:3]), turn * Rotation.from_rotvec(twist[3:])

    @property
    def camera(self) -> Camera:
        position, turn = self._pose
        return Camera(
            position + turn.apply(self.mount[0]), (turn * self.mount[1]).as_matrix(), self.fov
        )

    def look(self) -> np.ndarray:
        ideal = draw([*self._scene, self._top], self.camera, *self.shape[::-1], self._light).image
        planes = torch.tensor(ideal).permute(2, 0, 1)[None].float()
        bent = torch.nn.functional.grid_sample(planes, self._lens, align_corners=True)
        noise = self.np_random.integers(-3, 4, (*self.shape, 3), dtype=np.int8)
        return (bent[0].permute(1, 2, 0).numpy() + noise).round().clip(0, 255).astype(np.uint8)

    def _cover(self, rng: np.random.Generator, width: float) -> None:
        mesh = Mesh.of([block(0, 0, -0.01, 0, 8, 8)], random_texture(rng, 128), 4 * width)
        self._top = Placed(mesh, np.zeros(3), np.eye(3))

    def _truth(self) -> dict[str, Any]:
        distance = np.linalg.norm(self._pose[0] - self._goal[0])
        angle = (self._goal[1].inv() * self._pose[1]).magnitude()
        close = bool(distance <= 0.003 and angle <= np.radians(1))
        return {"distance": distance, "angle": angle, "is_success": close}
