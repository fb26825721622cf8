"""Whether an adversary makes grasps hold, and whether a curriculum shortens learning."""

import time

import gymnasium as gym

from benchmarks.common import main, show
from controllers import GraspLearner
from controllers.grasping import evaluate_grasps
from mbrl.envs.bullet.objects import SHAPES


def grasps(seed, adversary, attempts=600, tests=300):
    with gym.make("mbrl/Grasping-v0") as env, gym.make("mbrl/Grasping-v0", objects=SHAPES) as other:
        started = time.process_time()
        learner = GraspLearner.from_env(env, adversary=adversary, seed=seed)
        policy = learner.learn(env, attempts, progress=False).policy
        row = {"cpu_seconds": time.process_time() - started}
        row |= evaluate_grasps(env, policy, tests, seed)
        unseen = evaluate_grasps(other, policy, tests // 3, seed)
    return row | {f"{name}_unseen": share for name, share in unseen.items()}


def grasping(bench):
    size = {"attempts": 110, "tests": 9} if bench.quick else {}
    settings = {name: {"adversary": name, **size} for name in ("none", "random", "learned")}
    table = bench.study("grasping", grasps, 3, settings).table
    show("Each run", table)
    means = table.drop(columns="seed").groupby("setting", sort=False).mean(numeric_only=True)
    means["ratio"] = means["failed"] / means["failed"]["none"]
    show("Grasps under pushes in new directions", means.reset_index())


if __name__ == "__main__":
    main("adversaries", __doc__, [grasping])
