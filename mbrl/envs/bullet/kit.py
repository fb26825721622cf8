"""Ten kinds of object for the table tasks. No pose network is trained on any of them."""

import numpy as np

from mbrl.core.errors import Array
from mbrl.envs.graphics.shapes import bars, prism

HEIGHT = 0.03  # of each [m]


def _round(x: float, y: float, radius: float, sides: int, height: float = HEIGHT) -> Array:
    return prism(radius, height, sides) + np.array([x, y, 0])


KIT: dict[str, list[Array]] = {
    "box": bars(HEIGHT, (0, 0, 0.075, 0.045)),
    "bar": bars(HEIGHT, (0, 0, 0.11, 0.03)),
    "tee": bars(HEIGHT, (-0.005, 0, 0.07, 0.03), (0.04, 0, 0.02, 0.08)),
    "ell": bars(HEIGHT, (0.005, 0, 0.085, 0.03), (-0.028, 0.03, 0.019, 0.03)),
    "zed": bars(
        HEIGHT, (0, 0, 0.08, 0.03), (-0.031, 0.025, 0.018, 0.02), (0.031, -0.025, 0.018, 0.02)
    ),
    "fork": bars(
        HEIGHT, (0, 0, 0.06, 0.045), (-0.045, 0.016, 0.03, 0.013), (-0.045, -0.016, 0.03, 0.013)
    ),
    "mug": [_round(0, 0, 0.029, 12), *bars(0.02, (-0.039, 0, 0.022, 0.012))],
    "bottle": [*bars(HEIGHT, (0.005, 0, 0.07, 0.036)), *bars(0.022, (-0.043, 0, 0.026, 0.016))],
    "paddle": [*bars(HEIGHT, (0.012, 0, 0.07, 0.03)), _round(-0.043, 0, 0.024, 12, 0.024)],
    "arrow": [*bars(HEIGHT, (-0.008, 0, 0.07, 0.03)), _round(0.042, 0, 0.03, 3)],
}
"""The convex pieces of each [m]. All are flat on top round the z axis, and narrow along y there."""


def kit_object(number: int, rng: np.random.Generator) -> list[Array]:
    """The kind `number` modulo ten, in proportions that differ by up to a tenth."""
    stretch = rng.uniform([0.95, 0.95, 0.9], [1.15, 1.1, 1.1])
    return [piece * stretch for piece in list(KIT.values())[number % len(KIT)]]
