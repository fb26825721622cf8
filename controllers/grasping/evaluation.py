"""Testing grasps under pushes that no adversary uses."""

from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import as_count
from mbrl.core.progress import report
from mbrl.studies.curves import FIRST_TEST_SEED


def evaluate_grasps(
    env: gym.Env, policy: Any, attempts: int = 200, seed: int = 0
) -> dict[str, float]:
    """The shares of fresh attempts that `lifted`, and that `failed` to lift or to hold.

    Each push has the full force, in a direction drawn evenly from the sphere. The same seed gives
    every policy the same objects and pushes.
    """
    lifted = held = 0
    for i in range(as_count("attempts", attempts)):
        report("Testing", i / attempts)
        start = FIRST_TEST_SEED + seed * attempts + i
        action = np.array(policy(env.reset(seed=start)[0]))
        if float(env.step(action)[1]) > 0:
            push = np.random.default_rng([start, 1]).standard_normal(3)
            action[3:] = push / np.linalg.norm(push)
            lifted, held = lifted + 1, held + (float(env.step(action)[1]) >= 0)
    return {"lifted": lifted / attempts, "failed": 1 - held / attempts}
