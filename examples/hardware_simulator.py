"""Stands in for a rig's microcontroller: the rough pendulum, in real time.

The line "?" is answered with the encoder's angle [rad]. Any other line is a torque [N m] to hold.
"""

import math
import sys
import time

import gymnasium as gym

import mbrl

STEP = 0.005  # [s]

rough = mbrl.Roughness(counts=4096, delay=2)  # and the usual friction, dead zone and lag
constants = {"mass": 0.5, "length": 1.2, "friction": 0.1, "max_torque": 2.0}
pendulum = gym.make("mbrl/PendulumSwingUp-v0", rough=rough, dt=STEP, **constants).unwrapped
pendulum.reset()
pendulum.step([0.0])  # the first step imports torch, which mustn't hold up a reading
(theta,), _ = pendulum.reset(options={"state": [0, 0]})
torque, clock = 0.0, time.monotonic()
for line in sys.stdin:
    while clock + STEP < time.monotonic():
        (theta,), *_ = pendulum.step([torque])
        clock += STEP
    if line.strip() == "?":
        print(math.remainder(theta, 2 * math.pi), flush=True)
    else:
        torque = float(line)
