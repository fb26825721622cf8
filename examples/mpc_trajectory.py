"""A cart tracks a trajectory while it balances its pole. Seeing ahead removes the lag."""

import gymnasium as gym
import numpy as np

import mbrl
from controllers import MPC, MPCLearner
from mbrl.pictures import GREY, figure

env = gym.make("mbrl/CartPoleSwingUp-v0")
model = MPCLearner.from_env(env).learn(env, trials=2).model

cost = mbrl.QuadraticCost(
    model.spec,
    goal={"x": 0.0, "theta": np.pi},
    weights={"x": 30.0, "x_dot": 0.1, "theta": 1.0, "theta_dot": 0.1, "force": 0.01},
)
times = model.spec.dt * np.arange(160)
wanted = 0.2 * (1 - np.cos(np.minimum(0.3 * times**2, 4 * np.pi)))  # [m]: a sweep that speeds up


def track(preview):
    """The cart's positions when the controller knows this many steps of what is to come."""
    mpc, positions = MPC(model, cost), []
    state, _ = env.reset(seed=0, options={"state": [0, 0, np.pi, 0]})
    for t in range(len(times)):
        mpc.set_reference({"x": wanted[t : t + 1 + preview]})  # or all of it, once
        positions.append(state[0])
        state, *_ = env.step(mpc(state))
    return np.array(positions)


paths = {"a second of preview": track(20), "no preview": track(0)}
errors = {name: np.sqrt(np.mean((path - wanted) ** 2)) for name, path in paths.items()}
for name, error in errors.items():
    print(f"With {name}, the RMS error is {100 * error:.1f} cm.")

with figure("mpc-trajectory.png", height=3) as canvas:
    axes = canvas.subplots()
    axes.plot(times, wanted, GREY, linewidth=5, alpha=0.4, label="reference")
    for name, path in paths.items():
        axes.plot(times, path, label=name)
    axes.set(xlabel="time [s]", ylabel="cart [m]")
    canvas.legend(loc="outside upper center", ncols=3)
