"""A drone that follows a car by sight (Lee, Levine and Abbeel, ICLR 2017)."""

from typing import Any

import numpy as np

from mbrl.core.errors import Array, as_count, as_positive, check_names
from mbrl.envs.bullet.camera_env import CameraEnv
from mbrl.envs.bullet.solids import add_solid, make_shapes, place
from mbrl.envs.bullet.street.town import Town
from mbrl.envs.bullet.street.traffic import CARS, PITCH, clearances, drive
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.shapes import block

SPEED, YAW_RATE = 10.0, np.pi / 2  # at full action [m/s], [rad/s]
DISTANCE, TILT, FOV = 30.0, np.radians(30), 26.0  # [m], [rad], [deg]
NEAREST, FARTHEST = 4.0, 45.0  # [m]
CAR_CENTRE = 0.7  # above the street [m]


class CarFollowing(CameraEnv):
    """Keep a car where the episode's first frame shows it, for 100 steps of 0.1 s.

    The actions, each in [−1, 1], are velocities to the right, forward and up (10 m/s at most) and
    the yaw rate to the left (π/2 rad/s). With the car at (x, y, z) in the camera's frame, the
    cost is √((x/z)² + (y/z)² + (1/z − 1/z₀)²). The car is lost when its centre leaves the view,
    or is nearer than 4 m or farther than 45 m. That terminates the episode, and the last cost
    counts once for every step that was left.

    `info` holds that `position` [m], the car's `box` (left, top, right, bottom) as shares of the
    image, and `is_success`: the car isn't lost.

    Args:
        split: "train" or "novel", two sets of five cars with no shape or colour in common.
        distractors: the number of other cars, from the same set, so some look just the same.
        town: the seed of the town. Each episode starts at one of its nine inner junctions.
        size: of the images [pixels].
        light_change: each colour of the light starts up to this share stronger or weaker, and
            drifts to another such strength by the episode's end.
    """

    steps = 100

    def __init__(
        self,
        split: str = "train",
        distractors: int = 6,
        town: int = 0,
        size: int = 128,
        render_mode: str | None = None,
        *,
        light_change: float = 0.0,
    ) -> None:
        self.light_change = as_positive("light_change", light_change, or_zero=True)
        check_names("split", [split], CARS)
        self.split, self.distractors = split, as_count("distractors", distractors, 0)
        super().__init__(
            dict.fromkeys(["sideways", "forward", "up", "yaw"], 1.0), size, render_mode
        )
        self.world = World()
        self._town = Town(self.world, np.random.default_rng(as_count("town", town, 0)))
        self._shapes = {car: make_shapes(self.world, car.parts()) for car in CARS[split]}
        self._bodies: list[int] = []

    def _begin(self) -> np.ndarray:
        rng = self.np_random
        self._routes = self._plan_routes(rng)
        self._models = [CARS[self.split][i] for i in rng.integers(5, size=len(self._routes))]
        self._yaw = self._routes[0][0, 2]
        self._aim(self._car() - DISTANCE * self._ahead())
        for body in self._bodies:
            self.world.removeBody(body)
        self._bodies = [add_solid(self.world, self._shapes[car]) for car in self._models]
        self._lights = 1 + self.light_change * rng.uniform(-1, 1, (2, 3))
        return self._look()

    def _plan_routes(self, rng: np.random.Generator) -> list[Array]:
        """The target's route, then those of cars that pass near it and hit nobody."""
        start = PITCH * rng.integers(-1, 2, 2)
        routes = [drive(rng, start, int(rng.integers(4)), self.steps, self.dt, rng.uniform(0, 6))]
        for _ in range(100 * self.distractors):
            if len(routes) > self.distractors:
                break
            junction = start + PITCH * rng.integers(-1, 2, 2)
            quarter = int(rng.integers(4))
            route = drive(rng, junction, quarter, self.steps, self.dt, rng.uniform(0, 16))
            gaps = clearances(route, np.array(routes))
            if gaps.min() > 0 and gaps[0] < 15:
                routes.append(route)
        return routes

    def _move(self, action: Array) -> tuple[float, bool]:
        sideways, forward, up = SPEED * self.dt * action[:3]
        cos, sin = np.cos(self._yaw), np.sin(self._yaw)
        up = max(up, 1.0 - self.camera.position[2])  # the ground is solid
        move = np.array([forward * cos + sideways * sin, forward * sin - sideways * cos, up])
        self._yaw += YAW_RATE * self.dt * action[3]
        self._aim(self.camera.position + move)
        x, y, z = position = self.camera.locate(self._car())
        z = max(z, 1.0)  # the cost stays finite with the car beside or behind the camera
        return float(np.linalg.norm([x / z, y / z, 1 / z - 1 / DISTANCE])), not _kept(position)

    def _look(self) -> np.ndarray:
        for body, route in zip(self._bodies, self._routes, strict=True):
            place(self.world, body, *route[min(self.time, self.steps)])
        image = self._town.photograph(self.camera, self.size)
        if not self.light_change:
            return image
        first, last = self._lights
        light = first + (last - first) * min(self.time / self.steps, 1)
        return (image * light).clip(0, 255).astype(np.uint8)

    def _truth(self) -> dict[str, Any]:
        car, camera = self._models[0], self.camera
        x, y, heading = self._routes[0][min(self.time, self.steps)]
        corners = block(0, 0, 0, car.height, car.length, car.width)
        flat = (corners[:, 0] + 1j * corners[:, 1]) * np.exp(1j * heading) + complex(x, y)
        seen = camera.locate(np.column_stack([flat.real, flat.imag, corners[:, 2]]))
        shares = 0.5 + seen[:, :2] / seen[:, 2:] / (2 * camera.tangent)
        box = np.r_[shares.min(axis=0), shares.max(axis=0)]
        position = camera.locate(self._car())
        return {"position": position, "box": box, "is_success": _kept(position)}

    def _aim(self, position: Array) -> None:
        self.camera = Camera.looking_at(position + self._ahead(), position, FOV)

    def _ahead(self) -> Array:
        return np.cos(TILT) * np.array([np.cos(self._yaw), np.sin(self._yaw), -np.tan(TILT)])

    def _car(self) -> Array:
        return np.array([*self._routes[0][min(self.time, self.steps), :2], CAR_CENTRE])


def _kept(position: Array) -> bool:
    in_view = abs(position[:2]).max() <= position[2] * np.tan(np.radians(FOV / 2))
    return bool(in_view and NEAREST <= np.linalg.norm(position) <= FARTHEST)
