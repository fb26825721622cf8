"""Rough mechanisms with known constants, simulated without any of the package's code."""

import functools

import numpy as np
import scipy.signal

import mbrl

CART = {"mass": 0.8, "viscous": 0.6, "dry": 0.4, "dead_zone": 0.3, "lag": 0.012, "delay": 2}
BOB, ROD = 0.3, 0.4  # [kg], [m]
SPEC = mbrl.SystemSpec(
    ["x", "theta", "v", "omega"],
    {"force": (-8, 8)},
    0.01,
    angles=["theta"],
    velocities={"x": "v", "theta": "omega"},
)
COUNT = np.array([1e-4, 2 * np.pi / 4096])


def noise(seed, steps, columns=1):
    white = np.random.default_rng(seed).standard_normal((steps, columns))
    return scipy.signal.lfilter([0.45], [1, -0.9], white, axis=0).clip(-2, 2) / 2


@functools.cache
def crane(seed, saturation=np.inf, cogging=0.0):
    """A bob under a cart: its encoders' episode and true states. `cogging` varies with x."""
    sent, h, (x, theta, v, omega), motor = 8 * noise(seed, 400), SPEC.dt / 20, np.zeros(4), 0.0
    states = [np.zeros(4)]
    for command in np.r_[[0] * CART["delay"], sent[:, 0]][:400].clip(-saturation, saturation):
        for _ in range(20):
            motor += (command - np.clip(command, -0.3, 0.3) - motor) * -np.expm1(-h / CART["lag"])
            force = (
                motor
                - CART["viscous"] * v
                - CART["dry"] * np.tanh(200 * v)
                - cogging * np.sin(4 * x)
            )
            sin, cos = np.sin(theta), np.cos(theta)
            push = (force + BOB * sin * (ROD * omega**2 + 9.81 * cos)) / (
                CART["mass"] + BOB * sin**2
            )
            spin = -(push * cos + 9.81 * sin) / ROD
            x, theta = x + h * (v + h * push / 2), theta + h * (omega + h * spin / 2)
            v, omega = v + h * push, omega + h * spin
        states.append([x, theta, v, omega])
    states = np.array(states)
    return mbrl.Episode(np.round(states[:, :2] / COUNT) * COUNT, sent), states


@functools.cache
def identified(seed=0, **flaws):
    return mbrl.Dynamics(SPEC).fit(crane(seed, **flaws)[0])
