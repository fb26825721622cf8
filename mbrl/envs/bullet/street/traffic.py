"""Cars, and the routes that they drive on a grid of streets. Lengths are in metres."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array
from mbrl.envs.bullet.solids import Part
from mbrl.envs.graphics.shapes import block, slab

PITCH = 26.0  # from one junction to the next; one junction is at the origin
LANE = 2.0  # from a street's middle to a lane's; cars keep to the right
KERB = 4.0  # from a street's middle to its edge
SPEEDS = 1.5, 4.0  # [m/s]


@dataclass(frozen=True)
class Car:
    """A model of car, which faces along x. `cabin` is where its roof starts and ends."""

    colour: tuple[float, float, float]
    length: float
    width: float
    height: float
    cabin: tuple[float, float]

    def parts(self) -> list[Part]:
        length, width, waist = self.length, self.width, 0.58 * self.height
        middle, span = np.mean(self.cabin) * length, np.ptp(self.cabin) * length
        body = block(0, 0, 0.25, waist, length, width)
        roof = block(middle, 0, self.height - 0.05, self.height, span, 0.82 * width)
        glass = np.vstack([slab(middle, 0, waist, span + 0.9, 0.96 * width), roof[:4]])
        wheels = [block(end * 0.3 * length, 0, 0, 0.6, 0.65, width + 0.06) for end in (-1, 1)]
        tail, head = (
            [
                block(x, side * 0.33 * width, waist - 0.25, waist - 0.05, 0.1, 0.4)
                for side in (-1, 1)
            ]
            for x in (-length / 2, length / 2)
        )
        shade = block(0, 0, 0, 0.02, length + 0.3, width + 0.4)
        return [
            (self.colour, [body, roof]),
            ((0.13, 0.17, 0.22), [glass]),
            ((0.1, 0.1, 0.11), [*wheels, shade]),
            ((0.8, 0.1, 0.08), tail),
            ((1.0, 0.97, 0.8), head),
        ]


CARS = {
    "train": (
        Car((0.8, 0.12, 0.1), 4.4, 1.8, 1.45, (-0.22, 0.1)),
        Car((0.12, 0.25, 0.75), 3.9, 1.75, 1.5, (-0.36, 0.08)),
        Car((0.93, 0.93, 0.92), 4.8, 1.9, 1.95, (-0.4, 0.22)),
        Car((0.92, 0.75, 0.1), 4.5, 1.8, 1.45, (-0.2, 0.12)),
        Car((0.16, 0.17, 0.19), 4.6, 1.9, 1.7, (-0.38, 0.1)),
    ),
    "novel": (
        Car((0.12, 0.5, 0.22), 5.0, 1.95, 1.75, (-0.04, 0.16)),
        Car((0.92, 0.45, 0.1), 4.2, 1.85, 1.25, (-0.18, 0.02)),
        Car((0.62, 0.64, 0.68), 4.7, 1.8, 1.5, (-0.39, 0.1)),
        Car((0.45, 0.17, 0.55), 3.4, 1.65, 1.55, (-0.33, 0.12)),
        Car((0.2, 0.7, 0.75), 4.9, 2.0, 2.1, (-0.4, 0.26)),
    ),
}


def drive(
    rng: np.random.Generator, junction: ArrayLike, quarter: int, steps: int, dt: float, gap: float
) -> Array:
    """A random drive: x, y and heading [rad] at each of `steps` + 1 times, (steps + 1, 3).

    It starts `gap` before entering `junction`, heading `quarter` right angles from x. At each
    junction it goes left or right four times in five, and its speed changes all the way.
    """
    knots = np.arange(0, steps * dt + 2.5, 2.5)
    speeds = np.interp(np.arange(steps) * dt, knots, rng.uniform(*SPEEDS, len(knots)))
    travelled = np.r_[0, np.cumsum(speeds) * dt]

    lengths, turns = [gap], [0.0]
    while sum(lengths) < travelled[-1]:
        side = rng.choice([-1, 0, 1], p=[0.4, 0.2, 0.4])
        radius = KERB + 1 + side * LANE  # a turn starts 1 m before the crossing street's kerb
        lengths += [radius * np.pi / 2 if side else 2 * radius, PITCH - 2 * (KERB + 1)]
        turns += [side * np.pi / 2, 0.0]
    start = quarter * np.pi / 2
    headings = start + np.interp(travelled, np.cumsum([0, *lengths]), np.cumsum([0, *turns]))
    moves = np.diff(travelled) * np.exp(0.5j * (headings[1:] + headings[:-1]))
    first = complex(*np.asarray(junction)) - np.exp(1j * start) * (gap + KERB + 1 + 1j * LANE)
    path = first + np.r_[0, np.cumsum(moves)]
    return np.column_stack([path.real, path.imag, headings])


def clearances(route: Array, others: Array) -> Array:
    """How near a car on `route` (t, 3) comes to one on each of `others` (n, t, 3), (n,)."""

    def axles(poses: Array) -> Array:  # a car is taken to be two discs
        ahead = np.multiply.outer([-1.3, 1.3], np.exp(1j * poses[..., 2]))
        return poses[..., 0] + 1j * poses[..., 1] + ahead

    return np.abs(axles(others) - axles(route)[:, None, None]).min(axis=(0, 1, 3)) - 2.6
