"""PILCO's time and memory: the wait, the gradients beside their peers, and growth with the data.

Times are CPU seconds on one thread. Each part runs in a new process, so its peak memory is its own.
"""

import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import mbrl
from benchmarks.common import main, show
from benchmarks.plants import RandomPlant
from controllers import MPC, PILCO
from mbrl.core.tables import save_csv
from mbrl.models.open_loop import open_loop
from mbrl.optim.base import TorchObjective
from mbrl.rollout.compiled import CompiledSimulator
from mbrl.rollout.reference import TorchSimulator
from mbrl.search.matching import MomentSearch
from mbrl.search.search import PolicySearch

CART_POLE = "mbrl/CartPoleSwingUp-v0"
MC_PILCO_SECONDS = 367  # its first policy search on one thread; it is not run here


def seconds(work, repeats=1):
    def once():
        started = time.process_time()
        work()
        return time.process_time() - started

    return statistics.median(once() for _ in range(repeats))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def on_one_thread(measure, *arguments):
    with threadpool_limits(1):
        return [{"peak MB": peak_megabytes()} | row for row in measure(*arguments)]


def apart(measure, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(on_one_thread, measure, *arguments).result()


def publish(bench, name, rows):
    save_csv(bench.folder / f"{name}.csv", pd.DataFrame(rows))
    show(name, pd.DataFrame(rows))


def random_episodes(count, steps):
    env = gym.make(CART_POLE, steps=steps)
    explorer = PILCO.from_env(env).explorer
    return [mbrl.run_episode(env, explorer, seed=seed) for seed in range(count)]


def cart_pole_search(count, steps):
    plant, episodes = gym.make(CART_POLE).unwrapped, random_episodes(count, steps)
    model = mbrl.Dynamics(plant.system_spec, mbrl.GaussianProcess()).fit(episodes)
    return PolicySearch(model, plant.cost, episodes, steps, np.random.default_rng(0))


WAITS = {
    "default": lambda spec: {},
    "GP only": lambda spec: {"rigid_body": False},
    "GP only, 400 particles": lambda spec: {"rigid_body": False, "particles": 400},
    "Ensemble": lambda spec: {"model": mbrl.Dynamics(spec, mbrl.Ensemble()), "rigid_body": False},
}


def waits_of(env, trials, **settings):
    learner, waits = PILCO.from_env(env, **settings), []
    for seed in range(trials):
        learner.add(mbrl.run_episode(env, learner.explorer, seed=seed))
        waits.append(seconds(learner.improve))
    return waits, learner


def measure_wait(name, trials):
    env = gym.make(CART_POLE)
    settings = WAITS[name](mbrl.spec_of(env))
    waits_of(env, 1, **settings | {"seed": 100, "iterations": 1})  # imports and compilation
    waits, learner = waits_of(env, trials, **settings)
    row = {"model": name, "median": statistics.median(waits), "longest": max(waits)}
    success = mbrl.evaluate(env, learner.policy, 20)["success"]
    return [row | {"MC-PILCO / ours": MC_PILCO_SECONDS / row["median"], "success": success}]


def measure_first_trial(cache):
    os.environ["NUMBA_CACHE_DIR"] = cache
    code = f"import gymnasium, mbrl, controllers as c; e = gymnasium.make({CART_POLE!r}); "
    code += "c.PILCO.from_env(e).learn(e, progress=False)"
    rows = []
    for run in ("the first", "a later one"):
        before = sum(os.times()[2:4])
        subprocess.run([sys.executable, "-c", code], check=True)
        rows.append({"process": run, "seconds": sum(os.times()[2:4]) - before})
    return rows


def measure_large(states, actions, trials):
    env = RandomPlant(states, actions)
    waits_of(RandomPlant(4, 2), 1, iterations=1)
    waits, learner = waits_of(env, trials)
    success = mbrl.evaluate(env, learner.policy, 5)["success"]
    row = {"states": states, "actions": actions, "median": statistics.median(waits)}
    return [row | {"longest": max(waits), "success": success}]


def measure_cores():
    """By the clock, so the machine must be idle."""
    cart_pole, large, rows = gym.make(CART_POLE), RandomPlant(14, 7), []
    for name, env, body in [
        ("mechanism", cart_pole, True),
        ("GP", cart_pole, False),
        ("GP, 14 states", large, False),
    ]:
        learner = PILCO.from_env(env)
        episodes = [mbrl.run_episode(env, learner.explorer, seed=seed) for seed in range(5)]
        model = mbrl.Dynamics(learner.spec, rigid_body=body).fit(episodes)

        def search(threads, model=model, cost=learner.cost, episodes=episodes):
            torch.set_num_threads(threads)
            started = time.perf_counter()
            own = PolicySearch(model, cost, episodes, 60, np.random.default_rng(0))
            own.improve(own.seeds())
            return time.perf_counter() - started

        one, two = np.min([[search(1), search(2)] for _ in range(2)], axis=0)
        rows.append({"model": name, "one core": one, "two": two, "ratio": one / two})
    return rows


def measure_gradients():
    search = cart_pole_search(5, 60)
    policy, particles = search.seeds()[0], search.batch(32).particles

    def measure(simulate):
        loss = TorchObjective(
            lambda: search.objective(simulate(policy, 30.0), policy).sum(), policy.parameters()
        )
        return *loss(loss.get()), seconds(lambda: loss(loss.get()), 31)

    ours, plain = (measure(kind(particles)) for kind in (CompiledSimulator, TorchSimulator))
    gaps = [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, plain, strict=True)]
    times = {"compiled": ours[2], "torch": plain[2], "ratio": plain[2] / ours[2]}
    return [times | {"value gap": gaps[0], "gradient gap": gaps[1]}]


def measure_our_moments():
    search = cart_pole_search(4, 40)
    matching = MomentSearch(search)
    policy = matching.blank(search.seeds()[0])
    loss = TorchObjective(lambda: matching.loss(policy), policy.parameters())
    return [{"method": "ours", "seconds": seconds(lambda: loss(loss.get()), 7)}]


def measure_torchrl_moments():
    """The same data, horizon and number of basis functions."""
    from tensordict import TensorDict
    from torchrl.modules import GPWorldModel, RBFController
    from torchrl.objectives import ExponentialQuadraticCost

    torch.set_default_dtype(torch.float64)
    parts = [(e.observations[:-1], e.actions, e.observations[1:]) for e in random_episodes(4, 40)]
    keys = "observation", "action", ("next", "observation")
    columns = (torch.tensor(np.vstack(part)) for part in zip(*parts, strict=True))
    model, policy, cost = (
        GPWorldModel(4, 1),
        RBFController(4, 1, 10.0, 40),
        ExponentialQuadraticCost(),
    )
    model.fit(TensorDict(dict(zip(keys, columns, strict=True)), [160]))
    model.requires_grad_(False)

    def gradient():
        state, total = {"mean": torch.zeros(1, 4), "var": 1e-4 * torch.eye(4)[None]}, 0
        for _ in range(40):
            action = policy(state["mean"], state["var"])
            action = dict(zip(("mean", "var", "cross_covariance"), action, strict=True))
            step = model(TensorDict({"observation": state, "action": action}, [1]))
            state, total = step["next", "observation"], total + cost(step["next"])["loss_cost"]
        total.backward()

    return [{"method": "TorchRL", "seconds": seconds(gradient, 3)}]


def measure_long_run(trials):
    env = gym.make(CART_POLE, steps=200)
    learner, rows = PILCO.from_env(env), []
    for seed in range(trials):
        learner.add(mbrl.run_episode(env, learner.explorer, seed=seed))
        rows.append({"trial": seed + 1, "seconds": seconds(learner.improve)})
        rows[-1]["peak MB"] = peak_megabytes()
    return rows


def measure_fits():
    spec, episodes = mbrl.spec_of(gym.make(CART_POLE)), random_episodes(100, 100)
    mbrl.Dynamics(spec).fit(episodes[0])  # the imports
    return [
        {
            "points": 100 * count,
            "seconds": seconds(lambda c=count: mbrl.Dynamics(spec).fit(episodes[:c])),
        }
        for count in (10, 100)
    ]


def equations(states, actions, cart, pole, length):
    """The cart-pole without its friction, as a user would write it."""
    speed, sin, cos, spin = (
        states[..., 1],
        states[..., 2].sin(),
        states[..., 2].cos(),
        states[..., 3],
    )
    force = actions[..., 0] + pole * sin * (length * spin**2 / 2 + 0.75 * 9.81 * cos)
    push = force / (cart + pole - 0.75 * pole * cos**2)
    return torch.stack([speed, push, spin, -1.5 * (9.81 * sin + push * cos) / length], -1)


def own_cost(states, actions):
    x, speed, angle, spin = states.unbind(-1)
    return (
        10 * x**2 + 20 * (1 + angle.cos()) + 0.1 * (speed**2 + spin**2) + actions[..., 0] ** 2 / 100
    )


def measure_calls():
    env, episodes = gym.make(CART_POLE), random_episodes(5, 60)
    spec, physics = mbrl.spec_of(env), mbrl.Physics(equations, {"cart": 1, "pole": 1, "length": 1})
    weights = {"x": 10, "theta": 10, "x_dot": 0.1, "theta_dot": 0.1, "force": 0.01}
    same_cost = mbrl.QuadraticCost(spec, {"theta": np.pi}, weights)
    models = {
        "GP": mbrl.Dynamics(spec, mbrl.GaussianProcess()),
        "mechanism": mbrl.RigidBody(spec),
        "GP over Physics": mbrl.Dynamics(spec, physics=physics),
    }

    def step(model, cost):
        mpc, times = MPC(model, cost), []

        def timed(observation):
            started = time.process_time()
            action = mpc(observation)
            times.append(time.process_time() - started)
            return action

        mbrl.run_episode(env, timed, seed=0)
        return statistics.median(times)

    def row(model):
        start, actions = np.zeros(4), np.random.default_rng(0).uniform(-3, 3, (100, 1))
        plain = model.transition().__call__  # the same steps, in torch
        return {
            "MPC": step(model, same_cost),
            "MPC, own cost": step(model, own_cost),
            "simulate": seconds(lambda: model.simulate(start, actions), 21),
            "simulate in torch": seconds(lambda: open_loop(plain, start[None], actions), 5),
            "predict_bands": seconds(lambda: mbrl.predict_bands(model, start, actions[:60]), 5),
        }

    return [{"model": name} | row(model.fit(episodes)) for name, model in models.items()]


def calls(bench):
    publish(bench, "calls", apart(measure_calls))


def wait(bench):
    names = ["default"] if bench.quick else WAITS
    rows = [apart(measure_wait, name, 1 if bench.quick else 5) for name in names]
    publish(bench, "wait", [row for (row,) in rows])


def first_trial(bench):
    with tempfile.TemporaryDirectory() as cache:
        publish(bench, "first-trial", apart(measure_first_trial, cache))


def large(bench):
    sizes = [(4, 1, 1)] if bench.quick else [(4, 1, 3), (14, 4, 3), (40, 12, 3)]
    publish(bench, "large", [apart(measure_large, *size)[0] for size in sizes])


def cores(bench):
    if not bench.quick:
        publish(bench, "cores", apart(measure_cores))


def gradients(bench):
    publish(bench, "gradients", apart(measure_gradients))


def moments(bench):
    publish(bench, "moments", apart(measure_our_moments) + apart(measure_torchrl_moments))


def growth(bench):
    publish(bench, "long-run", apart(measure_long_run, 1 if bench.quick else 30))
    publish(bench, "fits", apart(measure_fits))


if __name__ == "__main__":
    main("speed", __doc__, [wait, first_trial, large, cores, calls, gradients, moments, growth])
