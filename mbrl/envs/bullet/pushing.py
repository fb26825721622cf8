"""A finger that pushes objects about a table, under a fixed camera."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from mbrl.core.errors import Array, InputError, as_count, check_names
from mbrl.envs.bullet.camera_env import CameraEnv
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.graphics.raster import Mesh
from mbrl.envs.graphics.shapes import SHAPES, prism

COLOURS = (0.85, 0.2, 0.15), (0.2, 0.65, 0.25), (0.95, 0.9, 0.2), (0.65, 0.25, 0.7)
FINGER, LENGTH = 0.012, 0.05  # its radius and its height [m]
SPEED = 0.25  # the finger's greatest, along each axis [m/s]
WORKSPACE, AREA = 0.2, 0.12  # half the side of the finger's square, and of the goals' [m]
TOLERANCE = 0.02  # [m]


class Pushing(CameraEnv):
    """Push an object to where the goal image shows it, 10 to 20 cm away.

    The action is the finger's velocity [m/s]. Each episode draws a shape, a colour and places for
    the object and the finger. The goal image has the object turned anyhow, and the finger anywhere.
    The reward is minus `info["distance"]` [m], from the object's centre to its goal, and
    `info["is_success"]` says whether that is within 2 cm.

    Args:
        shapes: names from `mbrl.envs.graphics.shapes.SHAPES`.
        size: the images' side [pixels].
    """

    def __init__(
        self,
        shapes: Sequence[str] = ("cube", "disc", "wedge", "bar", "tee", "ell"),
        size: int = 64,
        steps: int = 50,
        render_mode: str | None = None,
    ) -> None:
        shapes = [shapes] if isinstance(shapes, str) else list(shapes)
        check_names("shapes", shapes, SHAPES)
        if not shapes:
            raise InputError(f"Name at least one of the shapes: {', '.join(SHAPES)}.")
        super().__init__({"vx": SPEED, "vy": SPEED}, size, render_mode)
        self.steps, self.shapes = as_count("steps", steps), shapes
        self.table = Table(rate=120)
        self.world = self.table.world
        self.camera = Camera.looking_at((0, -0.02, 0), (0, -0.3, 0.75), fov=36)
        self._finger, self._object = self._add_finger(), -1

    def _begin(self) -> np.ndarray:
        rng, table = self.np_random, self.table
        pieces = SHAPES[self.shapes[rng.integers(len(self.shapes))]]
        volumes = [ConvexHull(piece).volume for piece in pieces]
        centre = np.average([piece.mean(0) for piece in pieces], 0, volumes) * [1, 1, 0]
        if self._object >= 0:
            table.remove(self._object)
        self._object = table.add([p - centre for p in pieces], COLOURS[rng.integers(len(COLOURS))])
        start = self._goal = np.zeros(2)
        while not 0.1 <= np.linalg.norm(start - self._goal) <= 0.2:
            start, self._goal = rng.uniform(-AREA, AREA, (2, 2))
        self._arrange(self._goal)
        goal = self._look()
        self._arrange(start)
        return goal

    def _move(self, action: Array) -> tuple[float, bool]:
        here = self._fingertip()
        velocity = (np.clip(here + action * self.dt, -WORKSPACE, WORKSPACE) - here) / self.dt
        self.world.setJointMotorControlArray(
            self._finger, [0, 1], self.world.VELOCITY_CONTROL, targetVelocities=velocity.tolist()
        )
        self.table.advance(self.dt)
        return self._truth()["distance"], False

    def _look(self) -> np.ndarray:
        return self.table.view(self.camera, self.size, self.size).image

    def _truth(self) -> dict[str, Any]:
        place = self.table.pose(self._object)[0][:2]
        distance = float(np.linalg.norm(place - self._goal))
        places = {"object": place, "finger": self._fingertip(), "goal": self._goal.copy()}
        return {"distance": distance, "is_success": distance <= TOLERANCE, **places}

    def _fingertip(self) -> Array:
        return np.array([joint[0] for joint in self.world.getJointStates(self._finger, [0, 1])])

    def _arrange(self, place: Array) -> None:
        """Stand the object there, and the finger anywhere clear of it."""
        self.table.place(self._object, place[0], place[1], self.np_random.uniform(0, 2 * np.pi))
        finger = place
        while np.linalg.norm(finger - place) < 0.08:
            finger = self.np_random.uniform(-0.8 * WORKSPACE, 0.8 * WORKSPACE, 2)
        for joint in 0, 1:
            self.world.resetJointState(self._finger, joint, finger[joint], 0)

    def _add_finger(self) -> int:
        """A rod on two sliding joints, just above the table."""
        world = self.world
        rod = world.createCollisionShape(world.GEOM_CYLINDER, radius=FINGER, height=LENGTH)
        finger = world.add_body(
            2,
            basePosition=[0, 0, 0.004 + LENGTH / 2],
            linkMasses=[1, 1],
            linkCollisionShapeIndices=[-1, rod],
            linkParentIndices=[0, 1],
            linkJointTypes=[world.JOINT_PRISMATIC] * 2,
            linkJointAxis=[[1, 0, 0], [0, 1, 0]],
        )
        corners = prism(FINGER, LENGTH, 10) - [0, 0, LENGTH / 2]
        self.table.meshes[finger, 1] = [Mesh.of([corners], (0.15, 0.25, 0.6))]
        return finger
