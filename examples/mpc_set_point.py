"""A cart balances its pole and follows a moving set-point, but never past the end of its rail."""

import gymnasium as gym
import numpy as np

import mbrl
from controllers import MPC, MPCLearner
from mbrl.pictures import GREY, RED, figure

RAIL = 0.5  # [m]
SET_POINTS = np.repeat([0.0, 0.3, -0.8, 0.1], 50)  # the third lies beyond the rail

env = gym.make("mbrl/CartPoleSwingUp-v0")
model = MPCLearner.from_env(env).learn(env, trials=3).model  # PILCO's model would do as well

cost = mbrl.QuadraticCost(
    model.spec,
    goal={"x": 0.0, "theta": np.pi},
    weights={"x": 10.0, "x_dot": 0.1, "theta": 10.0, "theta_dot": 0.1, "force": 0.01},
)
mpc = MPC(model, cost, state_limits={"x": (-RAIL, RAIL)}, rate_limits={"force": 5.0})

state, _ = env.reset(seed=0, options={"state": [0, 0, np.pi, 0]})
rows = []
for set_point in SET_POINTS:
    mpc.set_goal({"x": set_point})
    action = mpc(state)
    rows.append([state[0], np.degrees(state[2] - np.pi), action[0]])
    state, *_ = env.step(action)

cart, lean, force = np.transpose(rows)
print(f"The cart came within {RAIL - abs(cart).max():.3f} m of the end of the rail.")

with figure("mpc-set-point.png", height=4.5) as canvas:
    top, middle, bottom = canvas.subplots(3, sharex=True, height_ratios=[2.5, 1, 1])
    times = model.spec.dt * np.arange(len(cart))
    top.plot(times, SET_POINTS, GREY, drawstyle="steps-post", label="set-point")
    top.plot(times, cart, label="cart")
    top.hlines([-RAIL, RAIL], 0, times[-1], RED, "--", label="rail")
    top.set(ylabel="position [m]")
    top.legend(loc="lower left", ncols=3)
    middle.plot(times, lean)
    middle.set(ylabel="lean [°]")
    bottom.plot(times, force)
    bottom.set(xlabel="time [s]", ylabel="force [N]")
