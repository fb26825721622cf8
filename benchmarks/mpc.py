"""MPC on the cart-pole: its speed beside do-mpc's, a rail limit, and MPC as a learner."""

import functools
import math
import time

import gymnasium as gym
import numpy as np

import mbrl
from benchmarks.common import main, show
from benchmarks.plants import PLANTS
from controllers import MPC, MPCLearner
from mbrl.pictures import BLUE, INK, ORANGE, figure

CART_POLE = "mbrl/CartPoleSwingUp-v0"
HORIZON, STEPS = 20, 60
WEIGHTS = {"x": 10.0, "x_dot": 0.1, "theta": 10.0, "theta_dot": 0.1, "force": 0.01}
RAIL = 0.4  # [m]
LIMITS = {"x": (-RAIL, RAIL)}
# The start's angle, and the cart's goal in each half of the episode.
TASKS = {
    "swing-up": (0.0, (0.0, 0.0)),
    "set-points": (math.pi - 0.2, (0.3, -0.3)),
    "end of the rail": (math.pi, (RAIL, -RAIL)),
}


@functools.cache
def cart_pole_gp(seed):
    """A GP on 300 steps: an episode of noise, and four noisy swing-ups."""
    env = gym.make(CART_POLE)
    learner = MPCLearner.from_env(env, seed=seed).learn(env, 1, progress=False)
    explorer = mbrl.Explorer(learner.policy, 0.2, seed)
    episodes = [mbrl.run_episode(env, explorer, seed=4 * seed + i) for i in range(4)]
    return mbrl.Dynamics(learner.spec).fit([*learner.episodes, *episodes])


def quadratic_cost(spec):
    return mbrl.QuadraticCost(spec, {"x": 0.0, "theta": math.pi}, WEIGHTS)


def drive(controller, task, seed):
    """One episode's true states, its total cost, and the CPU time [ms] of each step."""
    env, (angle, goals) = gym.make(CART_POLE).unwrapped, TASKS[task]
    start = np.random.default_rng(seed).normal([0, 0, angle, 0], 0.01)
    observation, _ = env.reset(seed=2**31 + seed, options={"state": start})
    cost, states, total, times = quadratic_cost(env.system_spec), [start], 0.0, []
    controller.reset()
    for goal in np.repeat(goals, STEPS // 2):
        controller.set_goal({"x": goal})
        started = time.process_time()
        action = controller(observation)
        times.append(1e3 * (time.process_time() - started))
        total += float(cost.with_goal({"x": goal})(env.state, action))
        observation, *_ = env.step(action)
        states.append(env.state)
    return np.array(states), total, times


def race(seed, tasks):
    from benchmarks.mpc_rival import DoMPC

    model, rows = cart_pole_gp(seed), []
    makers = {
        "MPC": MPC,
        "MPC, mean only": functools.partial(MPC, confidence=None, offset_free=False),
        "do-mpc": DoMPC,
    }
    for name, make in makers.items():
        started = time.process_time()
        controller = make(model, quadratic_cost(model.spec), HORIZON, state_limits=LIMITS)
        set_up = time.process_time() - started
        for task in tasks:
            _, cost, times = drive(controller, task, seed)
            rows.append({"task": task, "by": name, "set_up": set_up, "cost": cost, "ms": times})
    return rows


def speed(bench):
    tasks = ["set-points"] if bench.quick else ["set-points", "swing-up"]
    table = bench.study("speed", race, 5, {"default": {"tasks": tasks}}).table
    rows = table.groupby(["task", "by"], sort=False).agg(
        set_up_s=("set_up", "median"),
        median_ms=("ms", lambda ms: np.median(ms.sum())),
        p99_ms=("ms", lambda ms: np.percentile(ms.sum(), 99)),
        cost=("cost", "mean"),
    )
    rival = rows.xs("do-mpc", level="by")
    rows["times_faster"] = rival["median_ms"] / rows["median_ms"]
    rows["percent_more_cost"] = 100 * (rows["cost"] / rival["cost"] - 1)
    show("A step of MPC and of do-mpc, in CPU time", rows.reset_index())


def on_the_rail(seed, confidence, episodes):
    model, rows = cart_pole_gp(seed), []
    mpc = MPC(
        model, quadratic_cost(model.spec), HORIZON, state_limits=LIMITS, confidence=confidence
    )
    for task in ("swing-up", "end of the rail"):
        for i in range(episodes):
            states, cost, _ = drive(mpc, task, seed * episodes + i)
            kept, upright = abs(states[:, 0]).max() <= RAIL, np.cos(states[-10:, 2]).max() < -0.9
            rows.append(
                {"task": task, "kept": kept, "upright": upright, "cost": cost}
                | {"x": states[:, 0].round(4).tolist()}
            )
    return rows


def rail(bench):
    settings = {
        name: {"confidence": confidence, "episodes": 1 if bench.quick else 20}
        for name, confidence in [("95% confidence", 0.95), ("mean only", None)]
    }
    table = bench.study("rail", on_the_rail, 10, settings).table
    groups = table.groupby(["task", "setting"], sort=False)
    summary = groups[["kept", "upright", "cost"]].mean().assign(episodes=groups.size())
    show(f"The share of episodes that stay within {RAIL} m", summary.reset_index())

    with figure(bench.folder / "mpc-rail.png", 8, 3.2) as canvas:
        episodes = table[table["task"] == "end of the rail"].groupby("setting", sort=False)
        panels = zip(canvas.subplots(1, 2, sharey=True), episodes, (BLUE, ORANGE), strict=True)
        for axes, (name, rows), colour in panels:
            axes.plot(0.05 * np.arange(STEPS + 1), np.transpose([*rows["x"]]), colour, alpha=0.1)
            axes.hlines([-RAIL, RAIL], 0, 0.05 * STEPS, INK, "--", lw=1)
            title = f"{name}: {rows['kept'].sum()} of {len(rows)} on the rail"
            axes.set(title=title, xlabel="time [s]", ylabel="cart [m]")
            axes.label_outer()


def learning(bench):
    curve = mbrl.LearningCurve(MPCLearner.from_env, CART_POLE, *(1, 1) if bench.quick else (2, 5))
    results = bench.study("learning", curve, 20)
    show("MPC as a learner: success by trial", results.summary("success"))
    show("CPU time [s] of each trial, with its episode", results.summary("cpu_seconds"))


def other_plants(bench):
    for name, plant in list(PLANTS.items())[: 1 if bench.quick else None]:
        curve = mbrl.LearningCurve(MPCLearner.from_env, plant, *(1, 1) if bench.quick else (4, 2))
        show(f"{name}: success by trial", bench.study(name, curve, 3).summary("success"))


if __name__ == "__main__":
    main("mpc", __doc__, [speed, rail, learning, other_plants])
