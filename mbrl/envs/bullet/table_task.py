"""A Panda with a wrist camera, which must grasp an object, put a block on it, or plug into it."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, NotReadyError, as_count, as_positive, check_names
from mbrl.envs.base import Outcome, Simulation
from mbrl.envs.bullet.kit import kit_object
from mbrl.envs.bullet.panda import FINGERS, TIP, WIDEST, Panda
from mbrl.envs.bullet.scenery import SCENERIES, SimulatedCamera
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import Camera, downwards
from mbrl.envs.graphics.shapes import bars, random_shape

TASKS = "grasp", "place", "insert", "align"
AXES = {"x": 0.25, "y": 0.25, "z": 0.25, "roll": 0.5, "pitch": 0.5, "yaw": 1.5, "grip": 1.0}
AREA, START, SCATTER = 0.3, 0.36, 0.015  # a square's side; the hand's height; its spread [m]
SPOT = 0.01  # where blocks go, along the object's x axis, so that a half turn matters [m]
HELD = {"place": (0.024, 0.024, 0.03), "insert": (0.02, 0.014, 0.05)}  # sides [m]
GRIPPED = 0.012  # how much of that is above the fingertips [m]
CLAMP, BRASS = 20.0, (0.85, 0.75, 0.2)  # the force that holds it [N]; its colour
CLEARANCE, SOCKET = 0.0015, 0.015  # on each side of the peg; the socket's depth [m]
SPARE, APART = 10, 0.13  # distractors to draw from; their least distance from the object [m]


class TableTask(Simulation):
    """One object lies anywhere in 30 × 30 cm at any yaw, among distractors and in a new light.

    The observation is {"image": (size, size, 3) uint8}. The actions are the velocities of the
    point between the fingertips, in the hand's frame [m/s, rad/s], and `grip`: the fingers close
    while it is positive. The hand starts 36 ± 1.5 cm above the middle, with its z axis down. Its
    last joint turns without limit. A block or peg is clamped in it until it opens.
    The reward is 1 in each step with `info["is_success"]`.

    | Task | Succeeds while |
    | --- | --- |
    | grasp | the object is 8 cm above the table |
    | place | the held block is left on the object, within 5 mm and 10° of its spot |
    | insert | the held peg is 1 cm deep in the fixed object's socket, with 1.5 mm to spare |
    | align | the hand is within 3 mm and 3° of a pose over the object. Nothing is simulated. |

    Args:
        item: chooses the object's kind, of ten, and its proportions, its texture and the tabletop.
        world: "simple", "development" or "test". See `mbrl.envs.bullet.scenery`.
        mount_position: the camera's, from the fingertips in the hand's frame [m].
        mount_rotation: the camera's, as a rotation vector [deg].
        fov: its field of view [deg].
        dt: the length of a step [s]. An episode is cut off after 30 s.
    """

    def __init__(
        self,
        task: str = "grasp",
        item: int = 0,
        world: str = "simple",
        distractors: int = 4,
        mount_position: ArrayLike = (0.08, 0.0, -0.08),
        mount_rotation: ArrayLike = (0.0, -12.0, 0.0),
        fov: float = 60.0,
        size: int = 192,
        dt: float = 0.1,
        render_mode: str | None = None,
    ) -> None:
        check_names("task", [task], TASKS)
        check_names("world", [world], SCENERIES)
        self.task = task
        self.distractors = as_count("distractors", distractors, 0, most=SPARE)
        self.dt, size = as_positive("dt", dt), as_count("size", size, 32)
        self.steps, self.time = round(30 / dt), -1
        super().__init__(dt, render_mode)
        self.mount = Camera.mounted(mount_position, mount_rotation, fov)
        self.action_names, reach = list(AXES), np.array([*AXES.values()], np.float32)
        self.action_space = gym.spaces.Box(-reach, reach)
        self.observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(0, 255, (size, size, 3), np.uint8)
        )

        self.table, self.scenery = Table(), SCENERIES[world]
        self.arm = None if task == "align" else Panda(self.table)
        if self.arm:
            self.table.world.changeDynamics(
                self.arm.body, 6, jointLowerLimit=-100, jointUpperLimit=100
            )
            self._links = {key: self.table.meshes.pop(key) for key in [*self.table.meshes]}
            self._show_links(range(9, 11))
        self._furnish(as_count("item", item, 0))
        self._sensor = SimulatedCamera(self.table, self.scenery, size)

    @property
    def camera(self) -> Camera:
        return self.mount.carried(*self.hand())

    def hand(self) -> tuple[Array, Array]:
        """The fingertips' position (3,), and the hand's axes (3, 3)."""
        return self.arm.hand() if self.arm else self._aim

    def goal(self) -> tuple[Array, Array]:
        """The hand's pose at which the task is done, but for the grip and the lift."""
        below = HELD[self.task][2] - GRIPPED if self.task in HELD else 0
        spot = {
            "grasp": (0, 0, 0.5 * self._top),
            "place": (SPOT, 0, self._top + below + 0.003),
            "insert": (SPOT, 0, self._top + below + 0.003),
            "align": (SPOT, 0, self._top + 0.02),
        }[self.task]
        position, axes = self.table.pose(self.target)
        return position + axes @ spot, axes @ downwards()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """With `options={"absent": True}` the object isn't on the table."""
        super().reset(seed=seed)
        rng, self.time = self.np_random, 0
        self.table.light = self.scenery.light(rng)
        self._lay_table(rng, absent=bool(options and options.get("absent")))
        self._aim = rng.uniform(-SCATTER, SCATTER, 3) + np.array([0, 0, START]), downwards()
        if self.arm:
            self._closed = HELD[self.task][1] if self.task in HELD else 0.0
            self.arm.place(*self._aim, self._closed or WIDEST)
        if self.task in HELD:
            bottom = self._aim[0] - [0, 0, HELD[self.task][2] - GRIPPED]
            self.table.world.resetBasePositionAndOrientation(self.held, bottom, [0, 0, 0, 1])
            self.table.world.changeConstraint(self._clamp, maxForce=CLAMP)
        return self._observe(), self._truth()

    def step(self, action: Any) -> Outcome:
        if self.time < 0:
            raise NotReadyError("Call `reset` before `step`.")
        action = self._clipped(action)
        self.time += 1
        position, axes = self._aim
        turn = Rotation.from_rotvec(action[3:6] * self.dt).as_matrix()
        self._aim = position + axes @ action[:3] * self.dt, axes @ turn
        if self.arm:
            self.arm.grip(self._closed if action[6] > 0 else WIDEST)
            if self.task in HELD and action[6] <= 0:
                self.table.world.changeConstraint(self._clamp, maxForce=0)
            self.arm.glide(*self._aim, self.dt)
        truth = self._truth()
        return self._observe(), float(truth["is_success"]), False, self.time >= self.steps, truth

    def picture(self) -> np.ndarray:
        """The table from the side."""
        self._show_links(range(-1, 11))
        view = self.table.view(Camera.looking_at([-0.05, 0, 0.13], [0.55, -0.5, 0.5]), 224, 224, 2)
        self._show_links(range(9, 11))
        return view.image

    def close(self) -> None:
        self._sensor.close()
        self.table.close()

    def _show_links(self, links: range) -> None:
        """The wrist camera is drawn with the fingers alone, since it may sit inside the hand."""
        for key, meshes in self._links.items() if self.arm else ():
            self.table.meshes.pop(key, None)
            if key[1] in links:
                self.table.meshes[key] = meshes

    def _furnish(self, item: int) -> None:
        table, material, rng = self.table, self.scenery.material, np.random.default_rng(item)
        table.cover(self.scenery.tabletop(rng), tile=0.8)
        pieces = kit_object(item, rng)
        self._top = pieces[0][:, 2].max()
        if self.task == "insert":
            pieces += [wall + np.array([SPOT, 0, self._top]) for wall in _socket()]
        self.target = table.add(pieces, material(rng), density=700 * (self.task != "insert"))
        # Half of the distractors are of the kit's kinds too, and one has the object's own.
        shapes = [
            random_shape(rng) if i % 2 else kit_object(item + i * i // 4, rng) for i in range(SPARE)
        ]
        self._spare = [table.add(shape, material(rng), density=0) for shape in shapes]
        sheet = bars(0.0005, (0, 0, 0.14, 0.1))
        self._papers = [
            table.add(sheet, material(rng), density=0) for _ in range(self.scenery.papers)
        ]
        for paper in self._papers:
            table.world.setCollisionFilterGroupMask(paper, 0, 0, 0)
        if self.arm and self.task in HELD:
            self._hand_over(self.arm, *HELD[self.task])

    def _hand_over(self, arm: Panda, length: float, width: float, height: float) -> None:
        """A clamp holds the block, since PyBullet's fingers let so light a thing creep."""
        world = self.table.world
        self.held = self.table.add(bars(height, (0, 0, length, width)), BRASS, density=8500)
        for finger in FINGERS:
            world.setCollisionFilterPair(arm.body, self.held, finger, 0, False)
        self._clamp = world.createConstraint(
            *(arm.body, TIP, self.held, 0, world.JOINT_FIXED, [0, 0, 1]),
            parentFramePosition=[0, 0, height / 2 - GRIPPED],
            childFramePosition=[0, 0, 0],
            parentFrameOrientation=[1, 0, 0, 0],
        )

    def _lay_table(self, rng: np.random.Generator, *, absent: bool) -> None:
        def lay(body: int, spot: Array) -> None:
            self.table.place(body, spot[0], spot[1], rng.uniform(0, 2 * np.pi))

        taken = [rng.uniform(-AREA / 2, AREA / 2, 2)]
        lay(self.target, taken[0] + 3 * absent)
        for i, body in enumerate(rng.permutation(self._spare)):
            spot = np.array([-3.0, i])
            if i < self.distractors:
                spots = rng.uniform(-0.25, 0.25, (100, 1, 2))
                gaps = np.linalg.norm(spots - taken, axis=2).min(1)
                taken.append(spot := spots[gaps.clip(max=APART).argmax(), 0])
            lay(body, spot)
        for paper in self._papers:
            lay(paper, rng.uniform(-0.25, 0.25, 2))

    def _observe(self) -> dict[str, np.ndarray]:
        return {"image": self._sensor.capture(self.camera, self.np_random)}

    def _truth(self) -> dict[str, Any]:
        """The hand's `distance` [m] and `angle` [rad] from `goal`, and `is_success`."""
        (position, axes), (goal, goal_axes) = self.hand(), self.goal()
        distance, angle = np.linalg.norm(position - goal), _angle(axes, goal_axes)
        success = distance < 0.003 and angle < np.radians(3)
        origin, frame = self.table.pose(self.target)
        if self.task == "grasp":
            success = origin[2] > 0.08
        elif self.arm:
            bottom, held_axes = self.table.pose(self.held)
            *aside, above = (bottom - origin) @ frame - [SPOT, 0, self._top]
            success = np.hypot(*aside) < 0.005 and above < SOCKET - 0.01
            if self.task == "place":
                upright = _angle(held_axes, frame) < np.radians(10)
                success = success and upright and self.arm.gap() > 0.05
        return {"distance": float(distance), "angle": angle, "is_success": bool(success)}


def _socket() -> list[Array]:
    """Four walls on z = 0. PyBullet pads them, and the peg, by 1 mm each."""
    x, y = np.array(HELD["insert"][:2]) / 2 + CLEARANCE + 0.002 + 0.002
    ends = [(sign * x, 0, 0.004, 2 * y + 0.004) for sign in (-1, 1)]
    return bars(SOCKET, *ends, *[(0, sign * y, 2 * x - 0.004, 0.004) for sign in (-1, 1)])


def _angle(axes: Array, other: Array) -> float:
    return float(np.arccos(np.clip((np.vdot(axes, other) - 1) / 2, -1, 1)))
