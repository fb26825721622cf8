"""MPC's speed beside do-mpc's, a rail limit, the safety filter, and MPC as a learner."""

import functools
import math
import time

import gymnasium as gym
import numpy as np

import mbrl
from benchmarks.common import main, show
from benchmarks.plants import PLANTS
from controllers import MPC, MPCLearner, SafetyFilter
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
def cart_pole_model(seed, regressor=mbrl.GaussianProcess):
    """A model of 300 steps: an episode of noise, and four noisy swing-ups."""
    env = gym.make(CART_POLE)
    learner = MPCLearner.from_env(env, seed=seed).learn(env, 1, progress=False)
    explorer = mbrl.Explorer(learner.policy, 0.2, seed)
    episodes = [mbrl.run_episode(env, explorer, seed=4 * seed + i) for i in range(4)]
    return mbrl.Dynamics(learner.spec, regressor()).fit([*learner.episodes, *episodes])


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

    model, rows = cart_pole_model(seed), []
    makers = {
        "MPC": MPC,
        "MPC, mean only": functools.partial(
            MPC, confidence=None, offset_free=False, terminal_cost=False
        ),
        "do-mpc": DoMPC,
    }
    for name, make in makers.items():
        started = time.process_time()
        controller = make(model, quadratic_cost(model.spec), HORIZON, state_limits=LIMITS)
        set_up = time.process_time() - started
        for task in tasks:
            states, cost, times = drive(controller, task, seed)
            row = {"task": task, "by": name, "set_up": set_up, "cost": cost, "ms": times}
            rows.append(row | {"kept": abs(states[:, 0]).max() <= RAIL})
    return rows


def speed(bench):
    tasks = ["set-points"] if bench.quick else ["set-points", "swing-up"]
    table = bench.study("speed", race, 10, {"default": {"tasks": tasks}}).table
    rows = table.groupby(["task", "by"], sort=False).agg(
        set_up_s=("set_up", "median"),
        median_ms=("ms", lambda ms: np.median(ms.sum())),
        p99_ms=("ms", lambda ms: np.percentile(ms.sum(), 99)),
        cost=("cost", "mean"),
        median_cost=("cost", "median"),
        kept=("kept", "mean"),
    )
    rival = rows.xs("do-mpc", level="by")
    rows["times_faster"] = rival["median_ms"] / rows["median_ms"]
    rows["percent_more_cost"] = 100 * (rows["cost"] / rival["cost"] - 1)
    show("A step of MPC and of do-mpc, in CPU time", rows.reset_index())


def on_the_rail(seed, confidence, episodes):
    model, rows = cart_pole_model(seed), []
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


def behind_the_filter(seed, episodes):
    """Noise at full force, on a model of one gentle trial and on one of 300 steps."""
    env, rows = gym.make(CART_POLE).unwrapped, []
    spec, idle = env.system_spec, mbrl.FunctionPolicy(env.system_spec)
    spring = mbrl.FunctionPolicy(spec, lambda state: -40 * state[0] - 6 * state[1])
    gentle = mbrl.run_episode(env, mbrl.Explorer(spring, 0.5, seed), seed=seed)
    models = {
        "one gentle trial": mbrl.Dynamics(spec).fit(gentle),
        "300 steps": cart_pole_model(seed),
    }
    for name, model in {"no filter": None, **models}.items():
        for i in range(seed * episodes, (seed + 1) * episodes):
            policy = mbrl.Explorer(idle, 1.0, 2**31 + i)
            if model:
                policy = SafetyFilter(policy, model, state_limits=LIMITS)
            (observation, _), furthest = env.reset(seed=2**31 + i), 0.0
            for _ in range(STEPS):
                observation, *_ = env.step(policy(observation))
                furthest = max(furthest, abs(env.state[0]))
            rows.append({"model": name, "kept": furthest <= RAIL, "furthest": furthest})
    return rows


def safety(bench):
    settings = {"default": {"episodes": 1 if bench.quick else 10}}
    groups = bench.study("safety", behind_the_filter, 10, settings).table.groupby("model")
    summary = groups.agg({"kept": "mean", "furthest": "max"}).assign(episodes=groups.size())
    show(f"The share of noisy episodes that stay within {RAIL} m", summary.reset_index())


def swing_ups(seed, regressors, episodes):
    env, rows = gym.make(CART_POLE), []
    for regressor in regressors:
        for planner in ("auto", "sqp", "sampling"):
            mpc = MPC(cart_pole_model(seed, regressor), env.unwrapped.cost, planner=planner)
            started = time.process_time()
            scores = mbrl.evaluate(env, mpc, episodes, seed)
            ms = 1e3 * (time.process_time() - started) / (episodes * STEPS)
            rows.append({"model": regressor.__name__, "planner": planner, "mean_ms": ms} | scores)
    return rows


def planners(bench):
    regressors = [mbrl.GaussianProcess] + [mbrl.Ensemble] * (not bench.quick)
    settings = {"default": {"regressors": regressors, "episodes": 1 if bench.quick else 2}}
    groups = bench.study("planners", swing_ups, 3, settings).table.groupby(["model", "planner"])
    show("Each planner's swing-up", groups[["success", "return", "mean_ms"]].mean().reset_index())


def curve(seed, env, trials, episodes, **settings):
    env = PLANTS.get(env, env)
    return mbrl.LearningCurve(MPCLearner.from_env, env, trials, episodes)(seed, **settings)


def compare(bench, name, seeds, settings):
    if bench.quick:
        settings = {label: settings[label] | {"trials": 1, "episodes": 1} for label in settings}
    results = bench.study(name, curve, seeds, settings)
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    table["median trial [CPU s]"] = results.table.groupby("setting").cpu_seconds.median()
    show(f"MPC as a learner, success after each trial: {name}", table.reset_index())


def learning(bench):
    compare(bench, "cart-pole", 20, {"default": {"env": CART_POLE, "trials": 2, "episodes": 10}})


def other_plants(bench):
    settings = {name: {"env": name} for name in PLANTS}
    settings["Rough cart-pole"] = {"env": "mbrl/RoughCartPoleSwingUp-v0"}
    settings["GP only"] = {"env": CART_POLE, "rigid_body": False}
    common = {"trials": 4, "episodes": 2}
    compare(bench, "other-plants", 3, {name: settings[name] | common for name in settings})


if __name__ == "__main__":
    main("mpc", __doc__, [speed, rail, safety, planners, learning, other_plants])
