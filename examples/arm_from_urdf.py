"""A 7-joint arm with an unknown payload learns from one lap, and then reaches round an obstacle.

It needs the extra `bullet`.
"""

from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pybullet_data
from matplotlib.patches import Circle

import mbrl
from controllers import MPC
from mbrl.pictures import GREY, figure

FLANGE = "lbr_iiwa_link_7"
BALL = {"centre": (0.56, -0.25, 0.5), "radius": 0.08}

env = gym.make("mbrl/ArmTracking-v0", payload=2.0, dry_friction=0.05, steps=200)
urdf = Path(pybullet_data.getDataPath(), "kuka_iiwa/model.urdf")
spec = replace(mbrl.spec_of(env), context=["phase"], urdf=urdf, keep_out={"ball": BALL})

servo = mbrl.FunctionPolicy(mbrl.spec_of(env), env.unwrapped.controller)
lap = mbrl.run_episode(env, mbrl.Explorer(servo, 0.03, seed=0), seed=0)
model = mbrl.Dynamics(spec).fit(lap)
print(f"The payload is {model.mechanism.parameters(spec)['payload'].value:.2f} kg.")

position, orientation = (spec.outputs[f"{FLANGE}.{part}"] for part in ("position", "orientation"))
start = lap.observations[0]
share = (1 - np.cos(np.linspace(0, np.pi, 160)))[:, None] / 2
wanted = position.function(start) + share * [-0.3, -0.6, 0.1]

goal = {f"{FLANGE}.position": wanted[0], f"{FLANGE}.orientation": orientation.function(start)}
mpc = MPC(model, mbrl.QuadraticCost(spec, goal, dict(zip(goal, [1.0, 0.05], strict=True))))
mpc.set_reference({f"{FLANGE}.position": wanted})
states = mbrl.run_episode(env, mpc, seed=0).observations
reached, clearance = position.function(states), spec.limited(states)[:, 0]
print(f"The arm kept {1e3 * clearance.min():.0f} mm from the ball.")

with figure("arm-from-urdf.png", height=3) as canvas:
    above, distance = canvas.subplots(1, 2, width_ratios=[3, 2])
    above.add_patch(Circle(BALL["centre"][1::-1], BALL["radius"], color=GREY, alpha=0.4))
    above.plot(*position.function(lap.observations).T[1::-1], ":", color=GREY, label="the data")
    above.plot(*wanted.T[1::-1], color=GREY, linewidth=5, alpha=0.4, label="reference")
    above.plot(*reached.T[1::-1], label="flange")
    above.set(xlabel="y [m]", ylabel="x [m]", aspect="equal", title="From above: over the ball")
    distance.plot(spec.dt * np.arange(len(states)), 100 * clearance)
    distance.set(xlabel="time [s]", ylabel="from the arm to the ball [cm]", ylim=(0, None))
    canvas.legend(loc="outside upper center", ncols=3)
