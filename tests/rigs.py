"""Small simulated rigs with the faults of real ones."""

import functools

import numpy as np
import scipy.signal

import mbrl

PENDULUM = mbrl.SystemSpec(
    ["theta", "omega"],
    {"torque": (-2.0, 2.0)},
    dt=0.05,
    angles=["theta"],
    velocities={"theta": "omega"},
    safe_action=[0.0],
)
HEATER = mbrl.SystemSpec(["temperature"], {"power": (0.0, 100.0)}, dt=2.0, safe_action=[0.0])


def swing(state, torque, dt=PENDULUM.dt, dry=0.0):
    """A pendulum's state after `dt`, in many small steps."""
    (theta, omega), h = state, dt / 20
    for _ in range(20):
        theta += h / 2 * omega
        omega += h * (4 * torque - 12 * np.sin(theta) - 0.4 * omega - dry * np.tanh(omega / 0.1))
        theta += h / 2 * omega
    return np.array([theta, omega])


def pendulum(seed, steps=60, *, delay=0, noise=(0.002, 0.01), dry=0.0, torques=None):
    """An episode under smooth random torques, which act `delay` steps late."""
    rng = np.random.default_rng(seed)
    if torques is None:
        torques = scipy.signal.lfilter([1], [1, -0.6], rng.normal(0, 0.8, steps)).clip(-2, 2)
    states = [rng.normal(0, 0.1, 2)]
    for torque in np.append(np.zeros(delay), torques)[: len(torques)]:
        states.append(swing(states[-1], torque, dry=dry))
    return mbrl.Episode(rng.normal(states, noise), torques)


@functools.cache
def rubbing():
    """A model of slow sweeps with dry friction and a poor speed sensor, and their episode."""
    t = PENDULUM.dt * np.arange(240)
    torques = 1.2 * np.sin(1.3 * t) + 0.3 * np.sin(5 * t)
    episode = pendulum(0, noise=(0.002, 0.05), dry=1.0, torques=torques)
    return mbrl.Dynamics(PENDULUM).fit(episode), episode


def heater(seed, steps=300, *, delay=3, noise=0.03, tick=0.05):
    """A hidden element warms a coarse thermometer. Powers hold for a while, and act late."""
    rng = np.random.default_rng(seed)
    powers = np.repeat(rng.uniform(0, 100, steps), rng.integers(2, 20, steps))[:steps]
    element, readings = 21.0, [21.0]
    for power in np.append(np.zeros(delay), powers)[:steps]:
        element += 0.02 * power - 0.03 * (element - 21) - 2e-4 * (element - 21) ** 2
        readings.append(readings[-1] + 0.15 * (element - readings[-1]))
    return mbrl.Episode(np.round(rng.normal(readings, noise) / tick) * tick, powers)
