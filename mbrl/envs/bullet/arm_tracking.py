"""A 7-joint arm under torque control, whose flange follows a circle while carrying a payload."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.interpolate import CubicSpline

from mbrl.core.errors import Array, as_count, as_positive
from mbrl.envs.base import Outcome, Simulation
from mbrl.envs.bullet.arm import FLANGE, HOME, Arm
from mbrl.envs.bullet.world import World
from mbrl.envs.graphics.camera import Camera
from mbrl.envs.roughness import Roughness, RoughRig
from mbrl.system.spec import SystemSpec

DT, LAP, RADIUS = 0.02, 3.0, 0.15  # [s], [s], [m]
TORQUES = np.array([60.0, 120.0, 60.0, 60.0, 8.0, 8.0, 2.0])  # [N m]
PAYLOAD_RADIUS = 0.06  # [m] of a solid ball round the flange's centre of mass
NOISE = np.repeat([1e-4, 2e-3, 0.0], [7, 7, 1])  # of the sensors: [rad], [rad/s], and the clock


class ArmTracking(Simulation):
    """One lap of a tilted circle, starting on it at speed.

    The state is the angles q1…q7, their speeds v1…v7, and the `phase` of the lap. The reward is
    minus `info["error"]`, the flange's distance from where it should be [m].

    Args:
        payload: [kg] held at the flange.
        joint_friction: viscous, at every joint [N m s/rad].
        dry_friction: at every joint [N m].
        noise: scales the sensors' noise, and the scatter of the start.
        substeps: of the simulation in a control period.
        dt: the control period [s].
        rough: True or a `Roughness`, as for `SwingUp`. The end stops are the arm's own by default.
    """

    def __init__(
        self,
        payload: float = 0.0,
        joint_friction: float = 0.1,
        dry_friction: float = 0.0,
        noise: float = 1.0,
        steps: int | None = None,
        substeps: int = 20,
        render_mode: str | None = None,
        dt: float = DT,
        rough: bool | Roughness = False,
    ) -> None:
        self.dt, self.substeps = as_positive("dt", dt), as_count("substeps", substeps)
        self.steps = as_count("steps", round(LAP / dt) if steps is None else steps)
        super().__init__(dt, render_mode)
        self.noise = as_positive("noise", noise, or_zero=True)
        self.payload = as_positive("payload", payload, or_zero=True)
        self.world = World()
        self.world.setGravity(0, 0, -9.81)
        self.arm = Arm(self.world)
        self.arm.set_friction(
            as_positive("dry_friction", dry_friction, or_zero=True),
            as_positive("joint_friction", joint_friction, or_zero=True),
        )
        mass, _, inertia, *_ = self.world.getDynamicsInfo(self.arm.body, FLANGE)
        ball = 0.4 * self.payload * PAYLOAD_RADIUS**2
        self.arm.set_inertia(FLANGE, mass + self.payload, np.add(inertia, ball))
        self._home, down = self.arm.flange()
        self.joint_path = self._solve_path(down)

        angles, speeds = ([f"{letter}{j}" for j in range(1, 8)] for letter in "qv")
        self.system_spec = SystemSpec(
            states=[*angles, *speeds, "phase"],
            actions={f"torque{j}": (-most, most) for j, most in enumerate(TORQUES, 1)},
            dt=dt,
            angles=[*angles, "phase"],
            velocities=dict(zip(angles, speeds, strict=True)),
        )
        self.rig, self._measured = None, list(range(15))
        if roughness := Roughness.read(rough):
            limits = map(tuple, self.arm.limits.T / (1 + roughness.overtravel))
            self.rig = RoughRig(roughness, self.system_spec, dict(zip(angles, limits, strict=True)))
            self.system_spec, self._measured = self.rig.spec, self.rig.measured
            self.arm.set_stops(self.rig.stops)
        self.action_space = gym.spaces.Box(-TORQUES, TORQUES, dtype=np.float64)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(self._measured),), np.float64)
        self._step, self._ball = 0, None if render_mode is None else self._decorate()

    def path(self, phase: float) -> Array:
        """Where the flange should be, (3,) [m]."""
        across, along = np.sin(phase), np.cos(phase)
        return self._home + RADIUS * np.array([0.8 * along, across, -0.6 * along])

    def controller(self, observation: Array, bandwidth: float = 10.0) -> Array:
        """Computed-torque control [N m], by this arm's own model: right for it, and for no other.

        Errors die away as those of a critically damped spring with this `bandwidth` [rad/s].
        It needs the speeds: on a rough arm, give it `info["state"]`.
        """
        (q, v), phase, rate = observation[:14].reshape(2, 7), observation[14], 2 * np.pi / LAP
        place, speed, acceleration = (self.joint_path(phase, k) * rate**k for k in range(3))
        wanted = acceleration + 2 * bandwidth * (speed - v) + bandwidth**2 * (place - q)
        rigid = self.world.calculateInverseDynamics(self.arm.body, list(q), list(v), list(wanted))
        return rigid + self.arm.damping * speed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        scatter = self.np_random.normal(0, 0.01 * self.noise, 7)
        self.arm.place(self.joint_path(0) + scatter, self.joint_path(0, 1) * 2 * np.pi / LAP)
        self._step = 0
        if self.rig:
            self.rig.reset()
        reading, info = self._observe()
        return reading[self._measured], info

    def step(self, action: Any) -> Outcome:
        torques = self._clipped(action)
        if self.rig:
            self.rig.advance(self._slide, self.arm.read().ravel(), torques)
        else:
            self.arm.drive(torques, self.dt, self.substeps)
        self._step += 1
        (reading, info), halted = self._observe(), False
        if self.rig:
            halted = self.rig.halts(self._slide, info["state"], reading)
            info["end_stop"] = self.rig.touched
        return reading[self._measured], -info["error"], halted, self._step >= self.steps, info

    def picture(self) -> np.ndarray:
        position, axes = self.arm.flange()
        self.world.resetBasePositionAndOrientation(
            self._ball, position + 0.06 * axes[:, 2], [0, 0, 0, 1]
        )
        camera = Camera.looking_at([0.25, 0, 0.42], [1.5, -1.5, 0.9], fov=30)
        return self.world.render(camera, 320, 320, lightDirection=[2, -1, 3])

    def close(self) -> None:
        self.world.close()

    def _observe(self) -> tuple[Array, dict[str, Any]]:
        state = np.append(self.arm.read(), 2 * np.pi * self._step * self.dt / LAP)
        error = float(np.linalg.norm(self.arm.flange()[0] - self.path(state[14])))
        noisy = self.np_random.normal(state, self.noise * NOISE)
        return self.rig.read(noisy) if self.rig else noisy, {"state": state, "error": error}

    def _slide(
        self, _: list[float], torques: list[float], friction: list[float], h: float
    ) -> tuple[list[float], bool]:
        self.arm.drive(np.array(torques), h, math.ceil(self.substeps * h / self.dt), friction)
        return self.arm.read().ravel().tolist(), self.arm.at_stop()

    def _solve_path(self, axes: Array) -> CubicSpline:
        """The joints' angles (7,) as a periodic function of the phase."""
        phases, angles = np.linspace(0, 2 * np.pi, 33), []
        for phase in phases[:-1]:
            self.arm.place(HOME)  # from one start, lest the spare joint drift over the lap
            angles.append(self.arm.reach(self.path(phase), axes))
        return CubicSpline(phases, [*angles, angles[0]], bc_type="periodic")

    def _decorate(self) -> int:
        """Beads along the path, and a ball for the payload, which is returned. They only show."""

        def ball(radius: float, colour: list[float], place: Array) -> int:
            shape = self.world.createVisualShape(self.world.GEOM_SPHERE, radius, rgbaColor=colour)
            return self.world.createMultiBody(baseVisualShapeIndex=shape, basePosition=place)

        for phase in np.linspace(0, 2 * np.pi, 32, endpoint=False):
            ball(0.008, [0.23, 0.6, 0.36, 1], self.path(phase))
        return ball(PAYLOAD_RADIUS if self.payload else 1e-3, [0.78, 0.27, 0.24, 1], self._home)
