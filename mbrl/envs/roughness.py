"""What sets a real rig apart from its equations, for any of the built-in plants with joints."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mbrl.core.errors import Array, InputError, as_count, as_positive
from mbrl.system.actuators import Limits
from mbrl.system.spec import SystemSpec

SUBSTEP = 0.0025  # [s] of the integration, at most
COAST = 1.0  # [s] on the safe action, after a trial has left its limits

# (state, torques, friction, seconds) → the state after that time, and whether it met an end stop.
# The torques are the motors', and the friction is the most that each joint's can be.
Slide = Callable[[list[float], list[float], list[float], float], tuple[list[float], bool]]


@dataclass(frozen=True)
class Roughness:
    """The flaws of a rig, as in `gym.make("mbrl/CartPoleSwingUp-v0", rough=Roughness(delay=2))`.

    An action is delayed, loses the dead zone, and reaches its joint through a first-order lag.
    A joint sticks until its friction is overcome. At the speed v that friction is
    F (1 + (`stiction` − 1) exp(−(v / `stribeck_speed`)²)).

    Args:
        counts: in a turn of a rotary encoder, or None for exact angles.
        resolution: of a linear encoder [m], or 0 for exact lengths.
        tachometer: whether observations hold the velocities too.
        dry_friction: F of a driven joint, as a share of its motor's limit.
        pivot_friction: F of a free joint, as a share of gravity's torque on the level link.
        stiction: the friction at rest, over that at speed.
        stribeck_speed: [rad/s, or m/s].
        dead_zone: as a share of the motor's limit.
        lag: the motor's time constant [s].
        delay: [control steps].
        state_limits: (low, high) by name. None gives the plant's own, and {} none.
        overtravel: from a position's limit to its end stop, as a share of half of its range.
    """

    counts: int | None = 2048
    resolution: float = 2e-4
    tachometer: bool = False
    dry_friction: float = 0.05
    pivot_friction: float = 0.001
    stiction: float = 1.7
    stribeck_speed: float = 0.1
    dead_zone: float = 0.04
    lag: float = 0.01
    delay: int = 1
    state_limits: Limits | None = None
    overtravel: float = 0.15

    def __post_init__(self) -> None:
        for name in "resolution", "dry_friction", "pivot_friction", "dead_zone", "lag":
            as_positive(name, getattr(self, name), or_zero=True)
        for name in "stiction", "stribeck_speed", "overtravel":
            as_positive(name, getattr(self, name))
        as_count("delay", self.delay, 0)
        if self.counts is not None:
            as_count("counts", self.counts)
        if self.dead_zone >= 1:
            raise InputError(f"dead_zone is a share of the motor's limit, not {self.dead_zone}.")
        if self.stiction < 1:
            raise InputError(f"stiction is a ratio of 1 or more, not {self.stiction}.")

    @classmethod
    def read(cls, rough: "bool | Roughness") -> "Roughness | None":
        """What an environment's keyword `rough` means."""
        if isinstance(rough, Roughness):
            return rough
        if rough not in (True, False):
            raise InputError(f"rough must be True, False or an mbrl.Roughness, not {rough!r}.")
        return cls() if rough else None


class RoughRig:
    """The motors, encoders and end stops round a mechanism whose first m joints are driven.

    Args:
        limits: the plant's own state limits.
        loads: gravity's torque on each free joint's level link [N m].

    Attributes:
        spec: the plant's, with the limits.
        stops: (low, high) for each joint, infinite where it has none.
        measured: where the observed states stand.
        touched: whether a joint has met an end stop since the reset.
    """

    def __init__(
        self, rough: Roughness, spec: SystemSpec, limits: Limits, loads: Sequence[float] = ()
    ) -> None:
        self.rough = rough
        limits = limits if rough.state_limits is None else rough.state_limits
        self.spec = spec = replace(spec, state_limits=limits)
        joints, self._speeds = spec.index(spec.velocities), spec.index(spec.velocities.values())
        self.measured = [
            i for i in range(spec.n_states) if rough.tachometer or i not in self._speeds
        ]
        self._count = np.zeros(spec.n_states)
        angle = 0.0 if rough.counts is None else math.tau / rough.counts
        self._count[joints] = np.where(spec.is_angle[joints], angle, rough.resolution)
        self.stops = [self._stops(name) for name in spec.velocities]
        self._friction = (rough.dry_friction * spec.actuators.high).tolist()
        self._friction += [rough.pivot_friction * load for load in loads]
        self.reset()

    def reset(self) -> None:
        rest = self.spec.actuators.resting_action
        self._waiting, self._outputs = deque([rest] * self.rough.delay), rest.tolist()
        self.touched = False

    def read(self, state: Array) -> Array:
        """`state` (n,), with its positions to the encoders' nearest count."""
        counted = self._count > 0
        return np.where(
            counted, np.round(state / np.where(counted, self._count, 1)) * self._count, state
        )

    def advance(self, slide: Slide, state: Array, action: Array) -> Array:
        """The true state (n,) a control period after `action` (m,) was sent."""
        rough, x = self.rough, state.tolist()
        self._waiting.append(action)
        command, dead = self._waiting.popleft(), rough.dead_zone * self.spec.actuators.high
        targets = (command - command.clip(-dead, dead)).tolist()
        substeps = math.ceil(self.spec.dt / SUBSTEP)
        h = self.spec.dt / substeps
        left = math.exp(-h / rough.lag) if rough.lag else 0.0  # of the motor's error, at the end
        mean = (1 - left) * rough.lag / h  # and on average
        for _ in range(substeps):
            pairs = list(zip(targets, self._outputs, strict=True))
            torques = [target + mean * (output - target) for target, output in pairs]
            self._outputs = [target + left * (output - target) for target, output in pairs]
            friction = [
                dry * (1 + (rough.stiction - 1) * math.exp(-((x[v] / rough.stribeck_speed) ** 2)))
                for dry, v in zip(self._friction, self._speeds, strict=True)
            ]
            x, touched = slide(x, torques, friction, h)
            self.touched |= touched
        return np.array(x)

    def halts(self, slide: Slide, state: Array, reading: Array) -> bool:
        """Whether the `reading` (n,) is outside the limits. The rig then coasts, unobserved."""
        if self.spec.broken_limit(reading) is None:
            return False
        for _ in range(math.ceil(COAST / self.spec.dt)):
            state = self.advance(slide, state, self.spec.actuators.resting_action)
        return True

    def _stops(self, name: str) -> tuple[float, float]:
        low, high = self.spec.state_limits.get(name, (-math.inf, math.inf))
        if math.isinf(low) != math.isinf(high):
            raise InputError(f"The end stops of {name!r} need both of its limits to be finite.")
        beyond = self.rough.overtravel * (high - low) / 2
        return low - beyond, high + beyond
