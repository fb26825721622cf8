"""The Panda's tasks: TD3 and PPO from RGB-D, with their tuning; PILCO and SAC from states."""

import functools
import os

import gymnasium as gym

import mbrl
from benchmarks.common import main, show
from controllers import PILCO
from mbrl.core.tables import save_csv

SEEDS = 5
DEVICE = os.environ.get("DEVICE", "cpu")  # for the runs on images
REACH, PICK = "mbrl/PandaReach-v0", "mbrl/PandaPickAndPlace-v0"
FROM_IMAGES = functools.partial(gym.make, REACH, observation="rgbd")
CANDIDATES, TUNING_STEPS = {"TD3": 24, "PPO": 20}, {"TD3": 16_000, "PPO": 24_000}
SPACES = {
    "TD3": {
        "learning_rate": (2e-4, 3e-3, "log"),
        "gamma": (0.5, 0.95),
        "tau": (0.005, 0.1, "log"),
        "noise": (0.1, 0.7),
        "batch_size": [64, 128, 256],
        "net_arch": [[128, 128], [256, 256]],
        "learning_starts": [2000],
    },
    "PPO": {
        "learning_rate": (1e-4, 3e-3, "log"),
        "gamma": (0.5, 0.95),
        "gae_lambda": (0.3, 0.95),
        "noise": (0.2, 1.0),
        "n_steps": [32, 64, 128],
        "n_epochs": (3, 10),
        "batch_size": [128],
    },
}
SHARED = {"copies": 8, "device": DEVICE}  # so TD3 makes one update for eight steps
WINNERS = {  # of those searches, rounded
    "TD3": {
        "learning_rate": 5.8e-4,
        "gamma": 0.72,
        "tau": 0.0057,
        "noise": 0.64,
        "batch_size": 128,
        "net_arch": [128, 128],
        "learning_starts": 2000,
    },
    "PPO": {
        "learning_rate": 1.7e-3,
        "gamma": 0.58,
        "gae_lambda": 0.92,
        "noise": 0.66,
        "n_steps": 64,
        "n_epochs": 4,
        "batch_size": 128,
    },
}
PICKING = {
    "learning_rate": 1e-3,
    "gamma": 0.8,
    "tau": 0.02,
    "ent_coef": "auto_0.05",
    "batch_size": 128,
    "net_arch": [128, 128],
    "learning_starts": 2000,
    "copies": 4,
}


def search(bench, name):
    steps = 64 if bench.quick else TUNING_STEPS[name]
    tests = [steps * quarter // 4 for quarter in (1, 2, 3)]
    experiment = mbrl.Baseline(
        name, FROM_IMAGES, steps=steps, episodes=1 if bench.quick else 12, tested=tests
    )
    tuning = mbrl.tune(
        experiment,
        SPACES[name] | {key: [value] for key, value in SHARED.items()},
        candidates=2 if bench.quick else CANDIDATES[name],
        fresh_seeds=0,  # `from_images` does that, at length
        folder=bench.folder / f"tune_{name}",
        jobs=bench.jobs,
    )
    save_csv(bench.folder / f"tune_{name}.csv", tuning.table)
    tuning.plot(bench.folder / f"tune_{name}.png", f"{name}, reaching from RGB-D")
    show(f"{name}: the best is {tuning.best}", tuning.table.drop(columns="error"))


def tune_td3(bench):
    search(bench, "TD3")


def tune_ppo(bench):
    search(bench, "PPO")


def winner(seed, name, quick, **setting):
    tests = [8] if quick else [5_000, 10_000, 15_000, 20_000, 30_000, 40_000, 60_000]
    baseline = mbrl.Baseline(
        name, FROM_IMAGES, steps=tests[-1], episodes=1 if quick else 50, tested=tests
    )
    return baseline(seed, **setting)


def from_images(bench):
    settings = {
        name: {"name": name, "quick": bench.quick} | WINNERS[name] | SHARED for name in WINNERS
    }
    report(bench, "from_images", winner, settings, "Reaching from RGB-D")


def scaled_picking():
    """Its states in units in which each is about one, as a network needs them."""
    env, scales = gym.make(PICK), (5, 5, 5, 1, 25, 20, 20, 20, 10, 10, 10, 1, 1, 1)
    return gym.wrappers.TransformObservation(env, lambda x: x * scales, env.observation_space)


def pick_and_place(bench):
    tests = [8] if bench.quick else [20_000, 40_000, 50_000, 70_000]
    sac = mbrl.Baseline(
        "SAC", scaled_picking, steps=tests[-1], episodes=1 if bench.quick else 50, tested=tests
    )
    report(bench, "pick_and_place", sac, {"SAC": PICKING}, "Pick and place from states")


def report(bench, name, experiment, settings, title):
    results = bench.study(name, experiment, SEEDS, settings)
    results.plot(bench.folder / f"{name}.png", "success", "total_steps", title)
    for column in "success", "return", "cpu_seconds":
        wide = results.table.pivot_table(column, ["setting", "total_steps"], "seed")
        show(f"{title}: {column}, by seed", wide.assign(mean=wide.mean(axis=1)).reset_index())


def pilco(bench):
    curve = mbrl.LearningCurve(PILCO.from_env, REACH, *((1, 1) if bench.quick else (3, 50)))
    table = bench.study("pilco", curve, SEEDS).table
    show(
        "PILCO, reaching from states", table[["seed", "trial", "return", "success", "cpu_seconds"]]
    )


if __name__ == "__main__":
    main("baselines", __doc__, [tune_td3, tune_ppo, from_images, pilco, pick_and_place])
