"""A desk Furuta pendulum as it really is, which shares no code with the built-in rough plants.

It has 2048-count encoders and no tachometer, stiction, a dead zone, 3 ms of motor lag, one step of
delay, and end stops 0.36 rad past the spec's limits.
"""

import math

import gymnasium as gym
import numpy as np

import mbrl

RESISTANCE, TORQUE_CONSTANT, ARM, MASS, HALF_ROD = 8.4, 0.042, 0.085, 0.024, 0.0645  # SI
ARM_INERTIA, ROD_INERTIA = (0.095 / 3 + MASS) * ARM**2, 4 / 3 * MASS * HALF_ROD**2
COUPLING = MASS * HALF_ROD * ARM
COUNT, LIMIT, END_STOP = 2 * math.pi / 2048, 2.0, 2.356  # [rad]
DEAD_ZONE, LAG, SUBSTEP = 0.15, 0.003, 2.5e-4  # [V], [s], [s]


class DeskFuruta(gym.Env):
    """An episode succeeds if the rod is within 10° of upright throughout the last second."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-5.0, 5.0, (1,), np.float64)

    def __init__(self, dt=0.01, seconds=4.0):
        self.dt, self.steps = dt, round(seconds / dt)
        self.system_spec = mbrl.SystemSpec(
            ["arm", "rod", "arm_rate", "rod_rate"],
            {"volts": (-5.0, 5.0)},
            dt,
            angles=["rod"],
            velocities={"arm": "arm_rate", "rod": "rod_rate"},
            state_limits={"arm": (-LIMIT, LIMIT)},
            safe_action={"volts": 0.0},
        )
        goal, width = {"rod": math.pi, "arm": 0.0}, {"rod": 1.0, "arm": 1.5}
        self.cost = mbrl.SaturatingCost(self.system_spec, goal, width)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._state = [*self.np_random.normal(0, [0.03, 0.01]).tolist(), 0.0, 0.0]
        self._volts = self._waiting = 0.0
        self._tilts, self._hit = [], False
        return self._encoders(), {}

    def step(self, action):
        self._advance(float(np.ravel(action)[0]))
        self._tilts.append(abs(self._state[1] % (2 * math.pi) - math.pi))
        seen, over, second = self._encoders(), len(self._tilts) == self.steps, round(1 / self.dt)
        if halted := bool(abs(seen[0]) > LIMIT):
            for _ in range(second):  # it coasts on the safe action
                self._advance(0.0)
        success = over and not halted and max(self._tilts[-second:]) < math.radians(10)
        return seen, 0.0, halted, over, {"is_success": success, "end_stop": self._hit}

    def _encoders(self):
        return np.round(np.array(self._state[:2]) / COUNT) * COUNT

    def _advance(self, command):
        """By the semi-implicit Euler method. w and z are the arm's and the rod's rates."""
        command, self._waiting = self._waiting, command
        command = math.copysign(max(abs(command) - DEAD_ZONE, 0), command)
        arm, rod, w, z = self._state
        for _ in range(round(self.dt / SUBSTEP)):
            self._volts += (command - self._volts) * SUBSTEP / LAG
            s, c = math.sin(rod), math.cos(rod)
            motor = TORQUE_CONSTANT * (self._volts - TORQUE_CONSTANT * w) / RESISTANCE
            friction = 5e-4 * w + (3e-4 + 2e-4 * math.exp(-25 * w * w)) * math.tanh(100 * w)
            on_arm = motor - friction - 2 * ROD_INERTIA * s * c * w * z
            on_arm += COUPLING * s * z * z
            on_rod = ROD_INERTIA * s * c * w * w - MASS * 9.81 * HALF_ROD * s
            on_rod -= 3e-5 * z + 1e-5 * math.tanh(50 * z)
            if abs(arm) > END_STOP:
                self._hit = True
                on_arm -= 5 * (arm - math.copysign(END_STOP, arm)) + 0.02 * w
            a, b, d = ARM_INERTIA + ROD_INERTIA * s * s, COUPLING * c, ROD_INERTIA
            w += SUBSTEP * (d * on_arm - b * on_rod) / (a * d - b * b)
            z += SUBSTEP * (a * on_rod - b * on_arm) / (a * d - b * b)
            arm, rod = arm + SUBSTEP * w, rod + SUBSTEP * z
        self._state = [arm, rod, w, z]
