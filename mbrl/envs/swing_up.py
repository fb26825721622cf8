"""What the built-in swing-up plants share: integration, noise, and a rough rig's friction."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mbrl.core.errors import Array, as_array, as_positive
from mbrl.envs.base import Plant
from mbrl.envs.roughness import SUBSTEP, Roughness, RoughRig
from mbrl.system.actuators import Limits
from mbrl.system.costs import GoalCost
from mbrl.system.spec import SystemSpec

SWEEPS, SETTLED = 50, 1e-9  # Gauss-Seidel ends after so many, or when no speed changes by more
UPRIGHT = np.radians(10)


class SwingUp(Plant):
    """A plant that starts at rest, hanging down, with every state at 0.

    Observations are the state plus Gaussian noise, with angles unwrapped.
    `reset(options={"state": ...})` starts from exactly that state.

    With `rough`, which is True or a `Roughness`, it is a rig as they really are. Observations are
    then encoder readings, with no noise by default. An episode lasts `ROUGH_SECONDS` at any `dt`,
    or terminates outside the state limits, and `info["end_stop"]` says whether one was touched.
    """

    STEPS: ClassVar[int]
    ROUGH_SECONDS: ClassVar[float]
    ROUGH_LIMITS: ClassVar[Limits] = {}

    def __init__(
        self,
        system_spec: SystemSpec,
        cost: GoalCost,
        steps: int | None,
        start_noise: float = 0.01,
        measurement_noise: float | None = None,
        render_mode: str | None = None,
        rough: bool | Roughness = False,
    ) -> None:
        self.rig, usual_steps, usual_noise, width = None, self.STEPS, 0.01, system_spec.n_states
        if roughness := Roughness.read(rough):
            self.rig = RoughRig(roughness, system_spec, self.ROUGH_LIMITS, self.loads())
            system_spec, width = self.rig.spec, len(self.rig.measured)
            cost = cost.restore(cost.state() | {"spec": system_spec})
            usual_steps, usual_noise = round(self.ROUGH_SECONDS / system_spec.dt), 0.0
        steps = usual_steps if steps is None else steps
        super().__init__(system_spec, cost, steps, width, render_mode)
        self.start_noise = as_positive("start_noise", start_noise, or_zero=True)
        noise = usual_noise if measurement_noise is None else measurement_noise
        self.measurement_noise = as_positive("measurement_noise", noise, or_zero=True)
        self.state, self.action = (
            np.zeros(system_spec.n_states),
            system_spec.actuators.resting_action,
        )

    @abstractmethod
    def derivative(self, state: list[float], action: list[float]) -> tuple[float, ...]:
        """The rate of change of the state. Further entries of `action` act on the free joints."""

    def loads(self) -> Sequence[float]:
        """Gravity's torque on each free joint's link, when that is level [N m]."""
        return ()

    @property
    def effort(self) -> float:
        """The last action, as a share of its limit."""
        return float(self.action[0] / self.system_spec.actuators.high[0])

    @property
    def stops(self) -> list[float]:
        """The first joint's two end stops, if it has them."""
        return list(filter(math.isfinite, self.rig.stops[0])) if self.rig else []

    def at_goal(self, state: Array) -> bool:
        """Whether every link is within 10° of upright."""
        spec, target = self.system_spec, self.cost.target[: len(state)]
        links = [place for place in spec.index(spec.angles) if target[place]]
        return bool((abs(spec.space.difference(state, target)[links]) < UPRIGHT).all())

    def advance(self, state: Array, action: Array) -> Array:
        """The true state of the ideal plant, one control period later."""
        substeps = int(np.ceil(self.system_spec.dt / SUBSTEP))
        h, x, u = self.system_spec.dt / substeps, state.tolist(), action.tolist()
        for _ in range(substeps):
            x = self._runge_kutta(x, u, h)
        return np.array(x)

    def slide(
        self, x: list[float], torques: list[float], friction: list[float], h: float
    ) -> tuple[list[float], bool]:
        """A `Slide`, by Moreau's time stepping: friction and inelastic end stops are the forces
        that, held for `h` [s], give velocities that obey Coulomb's law and pass no stop.

        Reference: Acary and Brogliato, "Numerical Methods for Nonsmooth Dynamical Systems", 2008.
        """
        assert self.rig is not None
        joints, stops = range(len(friction)), self.rig.stops
        forces = torques + [0.0] * (len(friction) - len(torques))
        free = self.derivative(x, forces)[1::2]
        pushed = (self.derivative(x, [forces[i] + (i == j) for i in joints])[1::2] for j in joints)
        mobility = [[h * (row[i] - free[i]) for i in joints] for row in pushed]  # h M⁻¹
        speeds, extra = [x[2 * j + 1] + h * free[j] for j in joints], [0.0] * len(friction)
        held = [False] * len(friction)
        for _ in range(SWEEPS):
            before, touched = speeds, False
            for j in joints:
                (low, high), own = stops[j], mobility[j][j]
                loose, most = speeds[j] - own * extra[j], own * friction[j]
                sliding = loose - min(max(loose, -most), most)
                speed = min(max(sliding, (low - x[2 * j]) / h), (high - x[2 * j]) / h)
                held[j], touched = most > 0 and speed == 0, touched or speed != sliding
                change = (speed - speeds[j]) / own
                extra[j] += change
                speeds = [speeds[i] + change * mobility[j][i] for i in joints]
            if math.dist(speeds, before) < SETTLED:
                break
        after = self._runge_kutta(x, [forces[j] + extra[j] for j in joints], h)
        for j, (low, high) in enumerate(stops):
            after[2 * j] = min(max(after[2 * j], low), high)
            if held[j]:  # exactly, or a stuck joint would creep
                after[2 * j : 2 * j + 2] = after[2 * j] if x[2 * j + 1] else x[2 * j], 0.0
        return after, touched

    def _start(self, options: dict[str, Any]) -> Array:
        start = self.np_random.normal(0, self.start_noise, len(self.state))
        if self.rig:
            self.rig.reset()
            start[1::2] = 0
        self.state = as_array("The start state", options.get("state", start), start.shape)
        self.action = self.system_spec.actuators.resting_action
        return self._read()[self.rig.measured] if self.rig else self._read()

    def _move(self, action: Array) -> tuple[Array, bool, dict[str, Any]]:
        self.action = action
        if not self.rig:
            self.state = self.advance(self.state, action)
            return self._read(), False, {}
        self.state = self.rig.advance(self.slide, self.state, action)
        halted = self.rig.halts(self.slide, self.state, reading := self._read())
        return reading[self.rig.measured], halted, {"end_stop": self.rig.touched}

    def _read(self) -> Array:
        noisy = self.state + self.np_random.normal(0, self.measurement_noise, len(self.state))
        return self.rig.read(noisy) if self.rig else noisy

    def _runge_kutta(self, x: list[float], u: list[float], h: float) -> list[float]:
        """A step of the classical method, on lists, which at this size are several times faster."""

        def slope(along: tuple[float, ...], time: float) -> tuple[float, ...]:
            return self.derivative([v + time * k for v, k in zip(x, along, strict=True)], u)

        a = self.derivative(x, u)
        b = slope(a, h / 2)
        c = slope(b, h / 2)
        stages = zip(x, a, b, c, slope(c, h), strict=True)
        return [v + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4) for v, k1, k2, k3, k4 in stages]
