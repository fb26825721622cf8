"""Rough rigs of other kinds, rates and units, beside those that the defaults were chosen on.

Each one's `by_hand` does its task from the true state, which shows that the task can be done.
"""

import math

import numpy as np

import mbrl
from mbrl.envs.drawing import Sketch
from mbrl.envs.swing_up import SwingUp

G = 9.81


def describe(joints, actions, dt, angles):
    rates = {joint: f"{joint}_rate" for joint in joints}
    states = [name for pair in rates.items() for name in pair]
    return mbrl.SystemSpec(states, actions, dt, angles, rates, safe_action=[0.0] * len(actions))


def solve(a, b, d, first, second):
    """Two accelerations, for the inertia [[a, b], [b, d]] and these forces."""
    return (d * first - b * second) / (a * d - b * b), (a * second - b * first) / (a * d - b * b)


class ReactionWheel(SwingUp):
    """Swing up and balance a pendulum by the current [A] to a flywheel at its tip, at 250 Hz.

    The wheel's angle is against the pendulum. The motor has a third of the torque to lift it.
    """

    STEPS, ROUGH_SECONDS = 1500, 6.0
    WHEEL, BODY, MOMENT = 2.5e-4, 4.6e-3, 0.03  # [kg m²], [kg m²] without that, and [kg m]
    PER_AMP, DRAG = 0.033, 1e-4  # [N m/A], [N m s/rad]

    def __init__(self):
        spec = describe(["wheel", "tilt"], {"amps": (-3.0, 3.0)}, 0.004, ["wheel", "tilt"])
        goal, width = {"tilt": math.pi, "wheel_rate": 0.0}, {"tilt": 1.0, "wheel_rate": 400.0}
        rough = mbrl.Roughness(
            counts=4096, dry_friction=0.03, pivot_friction=0.002, dead_zone=0.02, lag=0.004, delay=3
        )
        super().__init__(spec, mbrl.SaturatingCost(spec, goal, width), None, rough=rough)

    def loads(self):
        return [self.MOMENT * G]

    def derivative(self, state, action):
        _, spin, tilt, rate = state
        on_wheel = self.PER_AMP * action[0] - self.DRAG * spin
        on_body = sum(action[1:]) - self.MOMENT * G * math.sin(tilt)
        wheel, body = solve(self.WHEEL, self.WHEEL, self.WHEEL + self.BODY, on_wheel, on_body)
        return spin, wheel, rate, body

    def by_hand(self, state, time):
        _, spin, tilt, rate = state
        if abs(off := math.remainder(tilt - math.pi, math.tau)) < 0.3:
            return [30 * off + 3.8 * rate + 0.015 * spin]
        lacking = 1 + math.cos(tilt) - self.BODY * rate**2 / (2 * self.MOMENT * G)
        return [-30 * lacking * math.copysign(1, rate)]

    def draw(self):
        sketch = Sketch(1.0)
        sketch.link(sketch.link((0, 0), 0.8, self.state[2]), 0.2, self.state[[0, 2]].sum())
        return sketch


class GearedArm(SwingUp):
    """Raise a hanging two-link arm and hold it within 3°, by two duty cycles [%], at 60 Hz.

    The elbow's angle is against the upper arm. Gears add inertia, drag and much friction.
    """

    STEPS, ROUGH_SECONDS = 300, 5.0
    UPPER, FORE, ELBOW_MASS, HAND_MASS = 0.28, 0.22, 0.7, 0.4  # [m], [m], [kg], [kg]
    ROTORS, PER_PERCENT, DRAGS = (0.03, 0.008), (0.065, 0.02), (0.5, 0.12)  # SI
    POSE = 1.3, 0.9

    def __init__(self):
        duties = dict.fromkeys(["shoulder_duty", "elbow_duty"], (-100.0, 100.0))
        spec = describe(["shoulder", "elbow"], duties, 1 / 60, ["shoulder", "elbow"])
        cost = mbrl.SaturatingCost(spec, {"shoulder": self.POSE[0], "elbow": self.POSE[1]}, 0.5)
        limits = {"shoulder": (-1.5, 2.4), "elbow": (-2.2, 2.2)}
        rough = mbrl.Roughness(
            counts=4096,
            dry_friction=0.07,
            stiction=1.3,
            dead_zone=0.06,
            lag=0.02,
            state_limits=limits,
        )
        super().__init__(spec, cost, None, rough=rough)

    def weights(self, shoulder, elbow):
        """Gravity's torques [N m]."""
        hand = self.HAND_MASS * G * self.FORE * math.sin(shoulder + elbow)
        return hand + (self.ELBOW_MASS + self.HAND_MASS) * G * self.UPPER * math.sin(shoulder), hand

    def derivative(self, state, action):
        shoulder, w, elbow, z = state
        fore, both = self.HAND_MASS * self.FORE**2, self.HAND_MASS * self.UPPER * self.FORE
        upper = (self.ELBOW_MASS + self.HAND_MASS) * self.UPPER**2 + self.ROTORS[0]
        along, across = both * math.cos(elbow), both * math.sin(elbow)
        joints = self.PER_PERCENT, action, self.DRAGS, (w, z), self.weights(shoulder, elbow)
        first, second = (k * u - b * v - g for k, u, b, v, g in zip(*joints, strict=True))
        inertia = upper + fore + 2 * along, fore + along, fore + self.ROTORS[1]
        one, two = solve(*inertia, first + across * z * (2 * w + z), second - across * w * w)
        return w, one, z, two

    def at_goal(self, state):
        return bool((abs(state[::2] - self.POSE) < math.radians(3)).all())

    def by_hand(self, state, time):
        aim = np.multiply(self.POSE, min(time / 1.5, 1))
        holding = np.divide(self.weights(*state[::2]), self.PER_PERCENT) + 6
        return holding + 250 * (aim - state[::2]) - 20 * state[1::2]

    def draw(self):
        sketch = Sketch(self.UPPER + self.FORE)
        elbow = sketch.link((0, 0), self.UPPER, self.state[0])
        sketch.link(elbow, self.FORE, self.state[[0, 2]].sum())
        return sketch


class Crane(SwingUp):
    """Carry a hanging load 600 mm, and stop within 20 mm and 2°, by a voltage, at 40 Hz.

    The trolley's position is in millimetres.
    """

    STEPS, ROUGH_SECONDS = 320, 8.0
    TROLLEY, LOAD, CABLE, PER_VOLT, DRAG = 3.0, 1.5, 0.8, 1.0, 14.0  # SI
    TARGET = 600.0

    def __init__(self):
        spec = describe(["trolley", "sway"], {"volts": (-24.0, 24.0)}, 0.025, ["sway"])
        goal, width = {"trolley": self.TARGET, "sway": 0.0}, {"trolley": 250.0, "sway": 0.25}
        rough = mbrl.Roughness(
            resolution=0.5,
            dry_friction=0.08,
            stiction=1.4,
            stribeck_speed=20.0,
            lag=0.04,
            delay=2,
            state_limits={"trolley": (-500.0, 1000.0)},
            overtravel=0.25,
        )
        super().__init__(spec, mbrl.SaturatingCost(spec, goal, width), None, rough=rough)

    def loads(self):
        return [self.LOAD * G * self.CABLE]

    def derivative(self, state, action):
        _, speed, sway, rate = state
        moment, sin = self.LOAD * self.CABLE, math.sin(sway)
        force = self.PER_VOLT * action[0] - self.DRAG * speed / 1000 + moment * sin * rate**2
        inertia = self.TROLLEY + self.LOAD, moment * math.cos(sway), moment * self.CABLE
        trolley, cable = solve(*inertia, force, sum(action[1:]) - moment * G * sin)
        return speed, 1000 * trolley, rate, cable

    def at_goal(self, state):
        return bool(abs(state[0] - self.TARGET) < 20 and abs(state[2]) < math.radians(2))

    def by_hand(self, state, time):
        trolley, speed, sway, _ = state
        push = 0.05 * (self.TARGET * min(time / 2, 1) - trolley) - 0.015 * speed + 40 * sway
        return [push + 3 * math.tanh(3 * push)]

    def draw(self):
        x = self.state[0] / 1000
        sketch = Sketch.of_cart(self.CABLE, x, self.effort, [stop / 1000 for stop in self.stops])
        sketch.link((x, 0), self.CABLE, self.state[2])
        return sketch


HELD_OUT = {"reaction wheel": ReactionWheel, "geared arm": GearedArm, "crane": Crane}
