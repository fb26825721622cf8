"""The Panda's tasks: TD3 and PPO from RGB-D, with their tuning; PILCO and SAC from states."""

import functools
import os

import gymnasium as gym

import mbrl
from benchmarks.common import main, show
from controllers import PILCO
from mbrl.core.tables import save_csv

DEVICE = os.environ.get("DEVICE", "cpu")  # for the runs on images
REACH, PICK = "mbrl/PandaReach-v0", "mbrl/PandaPickAndPlace-v0"
FROM_IMAGES = functools.partial(gym.make, REACH, observation="rgbd")
CANDIDATES, TUNING_STEPS = 24, {"TD3": 16_000, "PPO": 24_000}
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


def search(bench, name):
    steps = 64 if bench.quick else TUNING_STEPS[name]
    tests = [steps * quarter // 4 for quarter in (1, 2, 3)]
    experiment = mbrl.Baseline(
        name, FROM_IMAGES, steps=steps, episodes=1 if bench.quick else 12, tested=tests
    )
    tuning = mbrl.tune(
        experiment,
        SPACES[name] | {key: [value] for key, value in SHARED.items()},
        candidates=2 if bench.quick else CANDIDATES,
        fresh_seeds=0,  # the part named after the method does that, at length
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


def pilco(bench):
    curve = mbrl.LearningCurve(PILCO.from_env, REACH, *((1, 1) if bench.quick else (3, 50)))
    table = bench.study("pilco", curve, 5).table
    show(
        "PILCO, reaching from states", table[["seed", "trial", "return", "success", "cpu_seconds"]]
    )


if __name__ == "__main__":
    main("baselines", __doc__, [tune_td3, tune_ppo, pilco])
