"""A maze with continuous states, four actions and a sparse reward."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import InputError, as_count, as_positive
from mbrl.envs.base import Outcome, Simulation

LAYOUT = (
    "...#.......",
    ".S.#.......",
    "...#..###..",
    "...#..#....",
    "......#....",
    "......#..##",
    "..#####....",
    "....#......",
    "....#..###.",
    "##..#..#G..",
    "....#..#...",
)
SIDE = len(LAYOUT)
MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)  # east, north, west, south
PIXELS = 32  # of a block's side
COLOURS = {".": (255, 255, 255), "S": (255, 255, 255), "#": (34, 38, 43), "G": (58, 154, 92)}
WALKER = 224, 138, 30

Block = tuple[int, int]


class Maze(Simulation):
    """A point (x, y) in the unit square walks east, north, west or south, and slips a little.

    Each step earns −1, and the episode terminates in the goal's block. A step into a wall goes
    nowhere. `info["is_success"]` says whether the goal is reached.

    Args:
        stride: the length of a step.
        slip: the standard deviation of a step in each direction, as a share of the stride.
        steps: the time limit.

    Attributes:
        difficulty: from 0 to 1, how far from the goal the next episode starts, as a share of the
            shortest route from the usual start.
    """

    def __init__(
        self,
        stride: float = 0.04,
        slip: float = 0.1,
        steps: int = 300,
        difficulty: float = 1.0,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(0.04, render_mode)
        self.stride = as_positive("stride", stride)
        self.slip = as_positive("slip", slip, or_zero=True)
        if stride * (1 + 4 * slip) > 1 / SIDE:
            raise InputError(f"A stride of {stride:g} with that slip could jump over a wall.")
        self.steps, self.difficulty = as_count("steps", steps), difficulty
        self.observation_space = gym.spaces.Box(0.0, 1.0, (2,), np.float64)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._route = shortest_route()
        self.state, self._step = (np.array(self._route[-1]) + 0.5) / SIDE, 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if not 0 <= self.difficulty <= 1:
            raise InputError(f"difficulty must be from 0 to 1, not {self.difficulty}.")
        block = self._route[1 + round(self.difficulty * (len(self._route) - 2))]
        self.state, self._step = (block + self.np_random.uniform(0.1, 0.9, 2)) / SIDE, 0
        return self.state.copy(), {}

    def step(self, action: Any) -> Outcome:
        if action not in range(len(MOVES)):
            raise InputError(f"The maze's actions are 0, 1, 2 and 3, not {action!r}.")
        move = MOVES[int(action)] + self.slip * self.np_random.standard_normal(2)
        aim = self.state + self.stride * move
        if (found := _sign((int(aim[0] * SIDE // 1), int(aim[1] * SIDE // 1)))) != "#":
            self.state = aim
        self._step += 1
        arrived = found == "G"
        late = self._step >= self.steps and not arrived
        return self.state.copy(), -1.0, arrived, late, {"is_success": arrived}

    def render(self) -> Any:
        return self.picture()  # in any mode

    def picture(self) -> np.ndarray:
        """It shows the unit square exactly."""
        blocks = np.array([[COLOURS[sign] for sign in row] for row in LAYOUT], np.uint8)
        picture = blocks.repeat(PIXELS, 0).repeat(PIXELS, 1)
        centres = (np.arange(len(picture)) + 0.5) / len(picture)
        away = np.hypot(centres - self.state[0], 1 - centres[:, None] - self.state[1])
        picture[away < 0.2 / SIDE] = WALKER
        return picture


def shortest_route() -> list[Block]:
    """The blocks from the goal to the start, by breadth-first search."""
    (goal,) = (block for block in np.ndindex(SIDE, SIDE) if _sign(block) == "G")
    routes, seen = deque([[goal]]), {goal}
    while _sign((route := routes.popleft())[-1]) != "S":
        for east, north in MOVES:
            block = route[-1][0] + east, route[-1][1] + north
            if block not in seen and _sign(block) != "#":
                seen.add(block)
                routes.append([*route, block])
    return route


def _sign(block: Block) -> str:
    """What the layout has at a block, counted from the south-west. Outside it is all wall."""
    column, row = block
    return LAYOUT[SIDE - 1 - row][column] if 0 <= column < SIDE and 0 <= row < SIDE else "#"
