"""A Panda grasps an object that it sees from above, lifts it, and must hold it against a push."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Array, InputError, NotReadyError, as_positive
from mbrl.envs.base import Outcome, Simulation
from mbrl.envs.bullet.panda import FINGERS, WIDEST, Panda
from mbrl.envs.bullet.table import Table
from mbrl.envs.graphics.camera import Camera, downwards
from mbrl.envs.graphics.shapes import bars, block, prism


def _flat(*outline: tuple[float, float]) -> Array:
    return np.array([(x, y, z) for x, y in outline for z in (0, 0.03)])


OBJECTS: dict[str, list[Array]] = {
    "stick": bars(0.03, (0, 0, 0.17, 0.022)),
    "hammer": [block(-0.02, 0, 0, 0.024, 0.13, 0.018), block(0.06, 0, 0, 0.036, 0.03, 0.085)],
    "tee": bars(0.03, (0.045, 0, 0.022, 0.13), (-0.02, 0, 0.108, 0.022)),
    "ell": bars(0.03, (0, -0.04, 0.14, 0.022), (-0.059, 0.011, 0.022, 0.08)),
    "wedge": [_flat((-0.07, -0.03), (-0.07, 0.03), (0.08, 0.005), (0.08, -0.005))],
    "pan": [np.add(prism(0.042, 0.025, 12), [0.04, 0, 0]), block(-0.045, 0, 0, 0.025, 0.09, 0.018)],
}
"""The convex pieces of each, standing on z = 0 [m]."""

SIDE, PIXELS = 0.24, 64  # of the square that the camera sees [m]
OVERHEAD = Camera(np.array([0, 0, 2.0]), downwards(), np.degrees(2 * np.arctan(SIDE / 2 / 2.0)))
GRASP_HEIGHT, LIFT = 0.012, 0.12  # of the point between the fingertips [m]
PUSH_TIME = 0.15  # [s]
COLOUR = 0.16, 0.44, 0.69


class Grasping(Simulation):
    """An episode is one attempt: a grasp and, if that lifts the object, a push.

    An observation has the overhead "image" and "height" [m] from before the grasp, and says whether
    the object is "held". An action has six numbers:

    - The first step reads the grasp (right, down, angle). The place runs from −1 to 1 across the
      image, and the fingers' pads lie at the angle, clockwise from the image's rows [rad]. It
      earns 1 if the object is lifted clear of the table.
    - The second reads the push (x, y, z), as a share of the full force, in the hand's frame: along
      the pads, across them, and down. It earns −1 if the object is lost.

    The objects weigh about 100 g. Friction holds 16 N, but a push far from the fingers twists
    an object out of them with less.

    Args:
        objects: the convex pieces of each, by name. One lies near the middle, at any angle.
        grip: each finger's force [N].
        push: the full force of a push [N]. It acts at the centre of mass, for 0.15 s.
    """

    def __init__(
        self,
        objects: Mapping[str, Sequence[Array]] = OBJECTS,
        grip: float = 10.0,
        push: float = 12.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(0.5, render_mode)
        if not objects:
            raise InputError("There must be at least one object to grasp.")
        self.objects = objects
        self.grip, self.push = as_positive("grip", grip), as_positive("push", push)
        self.observation_space = gym.spaces.Dict(
            image=gym.spaces.Box(0, 255, (PIXELS, PIXELS, 3), np.uint8),
            height=gym.spaces.Box(0, 1, (PIXELS, PIXELS), np.float32),
            held=gym.spaces.Box(0, 1, (1,), np.float32),
        )
        reach = np.array([1, 1, np.pi / 2, 1, 1, 1])
        self.action_space = gym.spaces.Box(-reach, reach, dtype=np.float64)
        self.table = Table()
        self.panda = Panda(self.table, drawn=range(6, 11))
        self._arm, self.table.meshes = self.table.meshes, {}  # only `picture` shows it
        self._body: int | None = None
        self._seen: dict[str, np.ndarray] = {}
        self._name, self._held, self._over = "", False, True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        if self._body is not None:
            self.table.remove(self._body)
        self._name = list(self.objects)[self.np_random.integers(len(self.objects))]
        pose = self.np_random.uniform(-1, 1, 3) * [0.02, 0.02, np.pi]
        self._body = self.table.add(self.objects[self._name], COLOUR, pose.tolist())
        view = self.table.view(OVERHEAD, PIXELS, PIXELS)
        height = (OVERHEAD.position[2] - view.depth).round(4).clip(0, 1).astype(np.float32)
        self._seen, self._held, self._over = {"image": view.image, "height": height}, False, False
        return self._observe(), {"object": self._name}

    def step(self, action: Any) -> Outcome:
        if self._over:
            raise NotReadyError("Call `reset` before each attempt.")
        action = self._clipped(action)
        pushing = self._held
        self._held = self._withstand(action[3:]) if pushing else self._lift(*action[:3])
        self._over = pushing or not self._held
        info: dict[str, Any] = {"object": self._name}
        info |= {"is_success": self._held} if self._over else {}
        return self._observe(), float(self._held - pushing), self._over, False, info

    def picture(self) -> np.ndarray:
        """The hand from its side: its x axis points right, and its y axis towards the viewer."""
        hand, axes = self.panda.hand()
        middle = np.array([*hand[:2], 0.085])
        camera = Camera.looking_at(middle, middle + axes @ [0.1, 0.4, -0.16])
        objects = self.table.meshes
        self.table.meshes = objects | self._arm
        image, _, bodies = self.table.view(camera, 320, 320)
        self.table.meshes = objects
        image[bodies < 0] = 255
        return image

    def close(self) -> None:
        self.table.close()

    def _observe(self) -> dict[str, np.ndarray]:
        seen = {key: part.copy() for key, part in self._seen.items()}
        return seen | {"held": np.array([self._held], np.float32)}

    def _lift(self, right: float, down: float, angle: float) -> bool:
        table, panda = self.table, self.panda
        point = np.array([right * SIDE / 2, -down * SIDE / 2, GRASP_HEIGHT])
        panda.place(point, axes := downwards(-angle))
        if table.world.getClosestPoints(panda.body, self._body, 0.0):
            return False  # a finger would have landed on the object
        panda.grip(0, self.grip)
        table.advance(WIDEST / 2 / 0.15 + 0.03)
        if not self._is_gripped():
            return False
        for share in (1 - np.cos(np.linspace(0, np.pi, 7)[1:])) / 2:
            panda.aim(point + np.array([0, 0, share * LIFT]), axes)
            table.advance(0.05)
        table.advance(0.05)
        return self._is_gripped() and not table.world.getContactPoints(self._body, table.body)

    def _withstand(self, push: Array) -> bool:
        if not push.any():
            return True
        world = self.table.world
        force = self.panda.hand()[1] @ push * self.push / max(float(np.linalg.norm(push)), 1)
        pieces = range(world.getNumJoints(self._body))
        masses = np.array([world.getDynamicsInfo(self._body, i)[0] for i in pieces])
        shares = np.outer(masses / masses.sum(), force).tolist()
        for _ in range(round(PUSH_TIME * self.table.rate)):
            for i, share in enumerate(shares):
                centre = world.getLinkState(self._body, i)[0]
                world.applyExternalForce(self._body, i, share, centre, world.WORLD_FRAME)
            world.stepSimulation()
        self.table.advance(0.1)
        return self._is_gripped()

    def _is_gripped(self) -> bool:
        touching = self.table.world.getContactPoints(self.panda.body, self._body)
        return {contact[3] for contact in touching} >= {*FINGERS}
