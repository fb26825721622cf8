"""One demonstration on three tasks, and six ways to train its pose network for another world.

The networks are trained first, on a GPU if there is one, and are kept for the other parts.
"""

import functools
import time

import gymnasium as gym
import numpy as np
import torch

import mbrl
from benchmarks.common import main, show
from controllers import load
from controllers.imitation import Demonstration, ImitationPolicy, train_pose_network
from mbrl.envs.bullet.demonstrator import demonstrate
from mbrl.envs.bullet.table_task import AXES
from mbrl.vision.pose_training import DEFAULT, METHODS, STEPS

SEEDS, OBJECTS, EPISODES = 3, 10, 5  # training seeds; objects; episodes of each on each
FIRST_ITEM = {"development": 100, "test": 0, "simple": 0}
LIMITS = {name: (-reach, reach) for name, reach in AXES.items()}


def network_file(folder, method, seed, world="test"):
    """Only "invariant" depends on the world, whose unlabelled images it needs."""
    return folder / "networks" / f"{method}{f'-{world}' * (method == 'invariant')}-{seed}.mbrl"


def unlabelled(world, count):
    """Crowded tables of that world, with none of the objects that are scored."""
    frames = []
    for item in range(200, 200 + count):
        with gym.make(
            "mbrl/TableTask-v0", task="align", item=item, world=world, distractors=8
        ) as env:
            frames += [env.reset(seed=10 * item + i)[0]["image"] for i in range(10)]
    return frames


def train(seed, folder, method, world, steps):
    device, path = (
        "cuda" if torch.cuda.is_available() else "cpu",
        network_file(folder, method, seed, world),
    )
    real = unlabelled(world, 1 + steps // 150) if method == "invariant" else None
    started = time.process_time()
    network = train_pose_network(
        method, steps=steps, real_images=real, seed=seed, device=device, progress=False
    )
    network.save(path)
    return {"cpu_seconds": time.process_time() - started, "gpu": device == "cuda"}


def networks(bench):
    kinds = [("invariant", "development"), *((method, "test") for method in METHODS)]
    shared = {"folder": bench.folder, "steps": 100 if bench.quick else STEPS}
    settings = {f"{m}, {w}": {"method": m, "world": w, **shared} for m, w in kinds}
    table = bench.study("networks", train, SEEDS, settings).table
    show("Training", table.groupby("setting", as_index=False)[["cpu_seconds", "gpu"]].mean())


def attempt(env, policy, seed):
    """One episode. `error` is the hand's from where it should be, when the episode ends."""
    (observation, info), seconds = env.reset(seed=seed), []
    policy.reset()
    for _ in range(env.unwrapped.steps):
        started = time.process_time()
        action = policy(observation)
        seconds.append(time.process_time() - started)
        observation, *_, info = env.step(action)
        if policy.status.halt:
            break
    done = policy.status.state == "done"
    return {
        "success": info["is_success"] and done,
        "stopped": not done,
        "mistaken": done and (info["angle"] > np.radians(20)),
        "error_mm": 1000 * info["distance"],
        "error_deg": np.degrees(info["angle"]),
        "seconds": len(seconds) * env.unwrapped.dt,
        "mean_step_ms": 1000 * np.mean(seconds),
        "longest_step_ms": 1000 * max(seconds),
    }


def on_object(number, task, world, dt, makers, episodes):
    """One demonstration on an object, and episodes of each (label, seed, maker of a policy)."""
    item, rows = FIRST_ITEM[world] + number, []
    with gym.make("mbrl/TableTask-v0", task=task, item=item, world=world, dt=dt) as env:
        episode, known = demonstrate(env, item), {}
        for label, seed, path, make in makers:
            try:
                demonstration = Demonstration.read(episode, load(path), LIMITS, dt, **known)
            except mbrl.InputError as error:
                print(f"Object {item}, {label}: {error}")
                rows += [
                    {"method": label, "training": seed, "success": False, "stopped": True}
                ] * episodes
                continue
            # The calibration doesn't depend on the network.
            known = {"camera": demonstration.camera, "height": demonstration.height}
            policy = make(demonstration)
            for i in range(episodes):
                scores = attempt(env, policy, 1000 * (item + 1) + episodes * seed + i)
                rows.append({"method": label, "training": seed, **scores})
    return rows


def score(bench, name, makers, episodes, **scene):
    experiment = functools.partial(on_object, makers=makers, episodes=episodes, **scene)
    table = bench.study(name, experiment, OBJECTS).table
    by_seed = table.groupby(["method", "training"], sort=False)["success"].sum()
    summary = table.groupby("method", sort=False).agg(
        episodes=("success", "size"),
        success=("success", "mean"),
        stopped=("stopped", "sum"),
        mistaken=("mistaken", "sum"),
        median_mm=("error_mm", "median"),
        median_deg=("error_deg", "median"),
        seconds=("seconds", "median"),
        mean_step_ms=("mean_step_ms", "mean"),
        longest_step_ms=("longest_step_ms", "max"),
    )
    summary["by_seed"] = by_seed.groupby("method").agg(lambda counts: " ".join(map(str, counts)))
    show(name, summary.reset_index())


def seeds(bench):
    return range(1 if bench.quick else SEEDS)


def compare(bench, world, episodes):
    makers = [
        (method, seed, network_file(bench.folder, method, seed, world), ImitationPolicy)
        for method in METHODS
        for seed in seeds(bench)
    ]
    score(bench, world, makers, episodes, task="align", world=world, dt=0.2)


def development(bench):
    """The world in which the default method is chosen."""
    compare(bench, "development", 1 if bench.quick else 2)


def test(bench):
    compare(bench, "test", 1 if bench.quick else EPISODES)


def tasks(bench):
    makers = [
        ("pose network", seed, network_file(bench.folder, DEFAULT, seed), ImitationPolicy)
        for seed in seeds(bench)
    ]
    for task in "grasp", "place", "insert":
        score(
            bench, task, makers, 1 if bench.quick else EPISODES, task=task, world="simple", dt=0.1
        )


if __name__ == "__main__":
    main("imitation", __doc__, [networks, development, test, tasks])
