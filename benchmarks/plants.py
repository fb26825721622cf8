"""Plants that the package doesn't ship, to show that its defaults belong to no one plant.

They have other units, state orders and control periods, asymmetric limits and several motors.
Several aren't mechanisms at all. Each has Gaussian measurement noise of 1% of its states' range or
less, and succeeds if it is within `tolerance` of its goal throughout the last fifth of an episode.
"""

import gymnasium as gym
import numpy as np

import mbrl


class Plant(gym.Env):
    spec_arguments: dict
    start: tuple
    noise: tuple
    goal: dict
    tolerance: dict
    steps: int

    def __init__(self):
        self.system_spec = spec = mbrl.SystemSpec(**self.spec_arguments)
        self.cost = self.make_cost(spec)
        self.action_space = gym.spaces.Box(
            spec.actuators.low, spec.actuators.high, dtype=np.float64
        )
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (spec.n_states,), np.float64)

    def make_cost(self, spec):
        return mbrl.SaturatingCost(spec, self.goal, {k: 5 * v for k, v in self.tolerance.items()})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t, self.held = self.np_random.normal(self.start, self.noise), 0, 0
        return self.np_random.normal(self.state, self.noise), {}

    def step(self, action):
        spec, x, h = self.system_spec, self.state, self.system_spec.dt / 5
        reward = -float(self.cost(x, action))
        for _ in range(5):
            a = np.array(self.rate(x, action))
            b = np.array(self.rate(x + h / 2 * a, action))
            c = np.array(self.rate(x + h / 2 * b, action))
            x = x + h / 6 * (a + 2 * (b + c) + np.array(self.rate(x + h * c, action)))
        self.state, self.t = x, self.t + 1
        errors = abs(spec.difference(x, self.cost.target[: len(x)]))[spec.index(self.tolerance)]
        self.held = self.held + 1 if (errors < list(self.tolerance.values())).all() else 0
        over = self.t >= self.steps
        info = {"is_success": over and self.held >= self.steps // 5}
        return self.np_random.normal(x, self.noise), reward, False, over, info


class Tanks(Plant):
    """Two tanks in a row, with a pump in percent. Levels in cm, 4 s a step."""

    spec_arguments = dict(states=["lower", "upper"], actions={"pump": (0, 100)}, dt=4.0)
    start, noise, steps = (2, 2), (0.05, 0.05), 60
    goal, tolerance = {"lower": 15}, {"lower": 0.5}

    def rate(self, x, u):
        lower, upper = 0.2 * np.sqrt(np.maximum(x, 0))
        return upper - lower, 0.018 * u[0] - upper


class Reactor(Plant):
    """An exothermic stirred tank, held at its unstable middle steady state. Kelvin and minutes."""

    spec_arguments = dict(states=["heat", "reactant"], actions={"jacket": (270, 320)}, dt=0.05)
    start, noise, steps = (324.5, 0.877), (0.1, 0.002), 80
    goal, tolerance = {"heat": 350}, {"heat": 2}

    def rate(self, x, u):
        heat, reactant = x
        burn = min(7.2e10 * np.exp(-8750 / heat), 30) * reactant
        return 350 - heat + 209.2 * burn + 2.092 * (u[0] - heat), 1 - reactant - burn


class Levitator(Plant):
    """A ball under a magnet, starting on a soft rest. Millimetres, amperes, 5 ms a step."""

    spec_arguments = dict(
        states=["speed", "gap"],
        actions={"current": (0, 2.5)},
        dt=0.005,
        velocities={"gap": "speed"},
    )
    start, noise, steps = (0, 14), (0.5, 0.02), 100
    goal, tolerance = {"gap": 8}, {"gap": 0.3}

    def rate(self, x, u):
        speed, gap = x
        stops = min(gap - 2, 0) + max(gap - 14, 0)
        pull = 9810 * (u[0] * 18 / (max(gap, 0) + 10)) ** 2
        return 9810 - pull - 2e4 * stops - (2 + 60 * np.tanh(abs(stops))) * speed, speed


class Crane(Plant):
    """A trolley with dry friction, which must move its load 600 mm and leave it hanging still."""

    spec_arguments = dict(
        states=["swing_rate", "place", "swing", "speed"],
        actions={"volts": (-6, 12)},
        dt=0.08,
        angles=["swing"],
        velocities={"place": "speed", "swing": "swing_rate"},
    )
    start, noise, steps = (0, 0, 0, 0), (0.01, 1, 0.003, 4), 70
    goal, tolerance = {"place": 600, "swing": 0}, {"place": 30, "swing": 0.05}

    def make_cost(self, spec):
        return mbrl.QuadraticCost(spec, self.goal, {"place": 1e-5, "swing": 5, "volts": 1e-3})

    def rate(self, x, u):
        spin, _, swing, speed = x
        sin, cos = np.sin(swing), np.cos(swing)
        force = 0.8 * u[0] - 4e-3 * speed - 0.6 * np.tanh(speed / 40)
        trolley = (force + 0.5 * sin * (0.8 * spin**2 + 9.81 * cos)) / (2 + 0.5 * sin**2)
        return -(trolley * cos + 9.81 * sin) / 0.8, speed, spin, 1000 * trolley


class Arm(Plant):
    """Two links under gravity with two motors, from hanging to reaching out and up."""

    spec_arguments = dict(
        states=["shoulder", "elbow", "shoulder_rate", "elbow_rate"],
        actions={"shoulder_torque": (-4, 9), "elbow_torque": (-2, 3)},
        dt=0.04,
        angles=["shoulder", "elbow"],
        velocities={"shoulder": "shoulder_rate", "elbow": "elbow_rate"},
    )
    start, noise, steps = (0, 0, 0, 0), (0.005, 0.005, 0.02, 0.02), 75
    goal, tolerance = {"shoulder": 2.2, "elbow": -0.8}, {"shoulder": 0.08, "elbow": 0.08}

    def rate(self, x, u):
        shoulder, elbow, first, second = x
        near, off = 0.08 * np.cos(elbow), 0.08 * np.sin(elbow)
        inertia = [[0.3 + 2 * near, 0.06 + near], [0.06 + near, 0.06]]
        inertia = np.array(inertia) + 0.05 * np.eye(2)  # the rotors
        weight = 1.8 * np.sin(shoulder + elbow)
        bias = [
            off * second * (2 * first + second) - 5 * np.sin(shoulder) - weight,
            -off * first**2 - weight,
        ]
        friction = 0.2 * x[2:] + 0.15 * np.tanh(x[2:] / 0.3)
        return first, second, *np.linalg.solve(inertia, u + np.array(bias) - friction)


class Birotor(Plant):
    """A planar drone with air drag, whose two rotors only push. It must hover 1 m along and up."""

    spec_arguments = dict(
        states=["y", "z", "roll", "vy", "vz", "roll_rate"],
        actions={"left": (0, 6), "right": (0, 6)},
        dt=0.04,
        angles=["roll"],
        velocities={"y": "vy", "z": "vz", "roll": "roll_rate"},
    )
    start, noise, steps = (0,) * 6, (0.005, 0.005, 0.005, 0.02, 0.02, 0.02), 75
    goal, tolerance = {"y": 1, "z": 1}, {"y": 0.1, "z": 0.1}

    def rate(self, x, u):
        roll, velocity, spin = x[2], x[3:5], x[5]
        thrust = (u[0] + u[1]) / 0.5 * np.array([-np.sin(roll), np.cos(roll)])
        push = thrust - [0, 9.81] - 0.1 * np.hypot(*velocity) * velocity
        return *velocity, spin, *push, 8 * (u[1] - u[0]) - spin


class RandomPlant(Plant):
    """Stable and mildly nonlinear, of any size. It holds a state at 0.3 for every other action."""

    steps = 100

    def __init__(self, n, m):
        rng, names = np.random.default_rng([n, m]), [f"x{i}" for i in range(n)]
        self.a = 1.2 * rng.standard_normal((n, n)) / n**0.5 - 2.5 * np.eye(n)
        self.b = 4 * rng.standard_normal((n, m)) / m**0.5
        limits = {f"u{i}": (-1, 1) for i in range(m)}
        self.spec_arguments = dict(states=names, actions=limits, dt=0.05)
        self.start, self.noise = (0,) * n, (0.002,) * n
        self.goal = dict.fromkeys(names[: (m + 1) // 2], 0.3)
        self.tolerance = dict.fromkeys(self.goal, 0.05)
        super().__init__()

    def rate(self, x, u):
        return self.a @ x + self.b @ u + 0.3 * np.sin(3 * np.roll(x, 1))


PLANTS = {plant.__name__: plant for plant in (Tanks, Reactor, Levitator, Crane, Arm, Birotor)}
