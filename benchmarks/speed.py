"""PILCO's time and memory: the wait, the gradients beside their peers, and growth with the data.

Times are CPU seconds on one thread. Each part runs in a new process, so its peak memory is its own.
"""

import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import mbrl
from benchmarks.common import main, show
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
    model = mbrl.Dynamics(plant.system_spec).fit(episodes)
    return PolicySearch(model, plant.cost, episodes, steps, np.random.default_rng(0))


def measure_wait(trials):
    env = gym.make(CART_POLE)
    learner, waits = PILCO.from_env(env), []
    for seed in range(trials):
        learner.add(mbrl.run_episode(env, learner.explorer, seed=seed))
        waits.append(seconds(learner.improve))
    wait = statistics.median(waits)
    return [{"first": waits[0], "median": wait, "MC-PILCO / ours": MC_PILCO_SECONDS / wait}]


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
    publish(bench, "wait", apart(measure_wait, 1 if bench.quick else 5))


def gradients(bench):
    publish(bench, "gradients", apart(measure_gradients))


def moments(bench):
    publish(bench, "moments", apart(measure_our_moments) + apart(measure_torchrl_moments))


def growth(bench):
    publish(bench, "long-run", apart(measure_long_run, 1 if bench.quick else 30))
    publish(bench, "fits", apart(measure_fits))


if __name__ == "__main__":
    main("speed", __doc__, [wait, calls, gradients, moments, growth])
