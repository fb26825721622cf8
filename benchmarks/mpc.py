"""MPC's speed beside other solvers, in C and at scale; a rail limit; the filter; the learner.

It needs `cc`.
"""

import functools
import itertools
import math
import os
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

import mbrl
from benchmarks.common import main, show
from benchmarks.export import InC
from controllers import MPC, MPCLearner, SafetyFilter
from controllers.mpc.learner import ExploringMPC
from mbrl.pictures import BLUE, INK, ORANGE, figure

CART_POLE = "mbrl/CartPoleSwingUp-v0"
HORIZON, STEPS = 20, 60
WEIGHTS = {"x": 10.0, "x_dot": 0.1, "theta": 10.0, "theta_dot": 0.1, "force": 0.01}
RAIL = 0.4  # [m]
LIMITS = {"x": (-RAIL, RAIL)}
MEAN_ONLY = {"confidence": None, "offset_free": False, "terminal_cost": False}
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


def race(controllers, tasks, seeds):
    """A row for each episode. They take turns, so that a busy machine slows all alike."""
    rows = []
    for task, seed, name in itertools.product(tasks, seeds, controllers):
        states, cost, ms = drive(controllers[name], task, seed)
        kept = abs(states[:, 0]).max() <= RAIL
        rows.append({"task": task, "by": name, "cost": cost, "ms": ms, "kept": kept})
    return rows


def tabulate(title, table, reference, keys=("task",)):
    """With each time and cost as a multiple of those of the controller `reference`."""
    rows = table.groupby([*keys, "by"], sort=False).agg(
        median_ms=("ms", lambda ms: np.median(ms.sum())),
        p99_ms=("ms", lambda ms: np.percentile(ms.sum(), 99)),
        cost=("cost", "mean"),
        kept=("kept", "sum"),
        episodes=("kept", "size"),
    )
    rows["time_ratio"] = rows["median_ms"] / rows.xs(reference, level="by")["median_ms"]
    rows["percent_more_cost"] = 100 * (rows["cost"] / rows.xs(reference, level="by")["cost"] - 1)
    show(f"{title}, in CPU time", rows.reset_index())


def against_solvers(seed, tasks, episodes, folder):
    from benchmarks.mpc_casadi import CasadiMPC
    from benchmarks.mpc_do_mpc import DoMPC

    def in_c(*problem, **limits):
        mpc = MPC(*problem, **limits, **MEAN_ONLY)
        return InC(mpc, folder / f"c-{seed}", flags=("-O3", "-march=native"))

    makers = {
        "MPC": MPC,
        "MPC, mean only": partial(MPC, **MEAN_ONLY),
        "MPC, mean only, in C": in_c,
        "sqpmethod, 1 iteration": partial(CasadiMPC, solver="sqpmethod", iterations=1),
        "sqpmethod": partial(CasadiMPC, solver="sqpmethod"),
        "fatrop, 1 iteration": partial(CasadiMPC, solver="fatrop", iterations=1),
        "fatrop": partial(CasadiMPC, solver="fatrop"),
        "do-mpc": DoMPC,
    }
    model, controllers, set_up = cart_pole_model(seed), {}, {}
    for name, make in makers.items():
        started = time.process_time() + os.times().children_user
        controllers[name] = make(model, quadratic_cost(model.spec), HORIZON, state_limits=LIMITS)
        set_up[name] = time.process_time() + os.times().children_user - started
    rows = race(controllers, tasks, range(seed * episodes, (seed + 1) * episodes))
    return [row | {"set_up_s": set_up[row["by"]]} for row in rows]


def speed(bench):
    tasks = ["set-points"] if bench.quick else ["set-points", "swing-up"]
    settings = {"tasks": tasks, "episodes": 1 if bench.quick else 2, "folder": bench.folder}
    table = bench.study("speed", against_solvers, 5, {"default": settings}).table
    tabulate("A step of MPC and of other solvers", table, "MPC")
    show("Setting up", table.groupby("by", sort=False)["set_up_s"].median().reset_index())


def in_c(bench):
    gp, env, rows, builds = cart_pole_model(0), gym.make(CART_POLE), [], []
    explorer = mbrl.Explorer(MPC(gp, env.unwrapped.cost), 0.2, 0)
    episodes = [mbrl.run_episode(env, explorer, seed=seed) for seed in range(3)]
    for name, model in {"mechanism": mbrl.Dynamics(gp.spec).fit(episodes), "GP": gp}.items():
        python = MPC(model, quadratic_cost(model.spec), HORIZON, state_limits=LIMITS)
        both = {"Python": python, "C": InC(python, bench.folder / name)}
        builds.append({"model": name} | both["C"].costs)
        rows += [row | {"model": name} for row in race(both, TASKS, range(1 if bench.quick else 5))]
    tabulate("A step of MPC in C and in Python", pd.DataFrame(rows), "Python", ("model", "task"))
    show("Building it", pd.DataFrame(builds))


def chain(masses, episodes):
    """A GP of masses between stiffening springs, of which the first is pushed, and their step."""
    positions = [f"x{i}" for i in range(masses)]
    rates = {name: f"{name}_dot" for name in positions}
    spec = mbrl.SystemSpec([*rates, *rates.values()], {"force": (-5, 5)}, 0.05, velocities=rates)
    rng, runs = np.random.default_rng(0), []

    def step(state, action):
        x, v = np.split(state, 2)
        stretch = np.diff(x, prepend=0, append=0)
        v = v + spec.dt * (np.diff(4 * stretch + stretch**3) - 0.3 * v + np.eye(masses)[0] * action)
        return np.append(x + spec.dt * v, v) + rng.normal(0, 1e-3, 2 * masses)

    for actions in rng.uniform(-5, 5, (episodes, STEPS, 1)):
        states = itertools.accumulate(actions, step, initial=rng.normal(0, 0.3, 2 * masses))
        runs.append(mbrl.Episode([*states], actions))
    return mbrl.Dynamics(spec, mbrl.GaussianProcess(), mbrl.Memory(spec)).fit(runs), step


def scaling(bench):
    """The goal lies beyond a limit, which is therefore active."""

    def own_cost(states, actions):
        return (
            (states[..., 0] - 0.5) ** 2
            + 0.01 * states.square().sum(-1)
            + 1e-3 * actions[..., 0] ** 2
        )

    def pushing(model, _, horizon, **limits):
        return SafetyFilter(lambda _: 5.0, model, horizon, **limits)

    cases = {
        "MPC": (MPC, 2, 5, 20),
        "a cost of one's own": (lambda m, _, h, **limits: MPC(m, own_cost, h, **limits), 2, 5, 20),
        "the safety filter": (pushing, 2, 5, 20),
        "MPCLearner's trials": (ExploringMPC, 2, 5, 20),
    }
    if not bench.quick:
        cases |= {"10 × the data": (MPC, 2, 50, 20), "10 × the states": (MPC, 20, 5, 20)}
        cases |= {
            "10 × the stages": (MPC, 2, 5, 200),
            "the filter, 10 × the stages": (pushing, 2, 5, 200),
        }
    rows, fitted = [], functools.cache(chain)
    for name, (make, masses, episodes, stages) in cases.items():
        (model, step), state, ms = fitted(masses, episodes), np.zeros(2 * masses), []
        weights = dict.fromkeys(model.spec.states, 0.01) | {"x0": 1.0, "force": 1e-3}
        cost, started = mbrl.QuadraticCost(model.spec, {"x0": 0.5}, weights), time.process_time()
        controller = make(model, cost, stages, stride=1, state_limits={"x0": (-RAIL, RAIL)})
        set_up = 1e3 * (time.process_time() - started)
        for _ in range(STEPS):
            started = time.process_time()
            action = controller(state)
            ms.append(1e3 * (time.process_time() - started))
            state = step(state, action)
        times = {"first_ms": ms[0], "median_ms": np.median(ms), "longest_ms": max(ms)}
        rows.append({"case": name, "set_up_ms": set_up} | times | {"x0": state[0]})
    show("A step on a chain of masses, in CPU time", pd.DataFrame(rows))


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
        name: {"confidence": confidence, "episodes": 1 if bench.quick else 10}
        for name, confidence in [("95% confidence", 0.95), ("mean only", None)]
    }
    table = bench.study("rail", on_the_rail, 5, settings).table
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
    groups = bench.study("safety", behind_the_filter, 5, settings).table.groupby("model")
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
    groups = bench.study("planners", swing_ups, 2, settings).table.groupby(["model", "planner"])
    show("Each planner's swing-up", groups[["success", "return", "mean_ms"]].mean().reset_index())


def learning(bench):
    curve = mbrl.LearningCurve(MPCLearner.from_env, CART_POLE, *(1, 1) if bench.quick else (2, 5))
    results = bench.study("learning", curve, 5)
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    table["median trial [CPU s]"] = results.table.cpu_seconds.median()
    show("MPC as a learner, success after each trial", table.reset_index())


if __name__ == "__main__":
    main("mpc", __doc__, [speed, in_c, scaling, rail, safety, planners, learning])
