"""A pendulum that is quick to start, and runs in real time, with a 4,096-count encoder.

The line "?" is answered with the angle [rad]. Any other line is a torque [N m] to hold.
"""

import math
import sys
import time

TICK, STEP = 2 * math.pi / 4096, 0.001

theta = omega = torque = 0.0
clock = time.monotonic()
for line in sys.stdin:
    while clock + STEP < time.monotonic():
        omega += STEP * (4 * torque - 12 * math.sin(theta) - 0.4 * omega)
        theta += STEP * omega
        clock += STEP
    if line.strip() == "?":
        print(math.remainder(TICK * round(theta / TICK), 2 * math.pi), flush=True)
    else:
        torque = float(line)
