"""Whether an adversary makes grasps hold, and whether a curriculum shortens learning."""

import itertools
import time

import gymnasium as gym
import numpy as np

import mbrl
from benchmarks.common import main, show
from controllers import GraspLearner, QLearner
from controllers.grasping import evaluate_grasps
from mbrl.envs.graphics.shapes import SHAPES

TEACHERS = {"hardest only": [1.0], "uniform": "uniform", "progress": "progress"}
TESTS = 5  # episodes at full difficulty, all of which must succeed
PPO = {"copies": 4, "n_steps": 128, "batch_size": 128, "n_epochs": 5, "net_arch": [64]}
PPO |= {"learning_rate": 3e-3, "gamma": 0.97, "ent_coef": 0.02}


def grasps(seed, adversary, attempts=600, tests=300, **settings):
    with gym.make("mbrl/Grasping-v0") as env, gym.make("mbrl/Grasping-v0", objects=SHAPES) as other:
        started = time.process_time()
        learner = GraspLearner.from_env(env, adversary=adversary, seed=seed, **settings)
        policy = learner.learn(env, attempts, progress=False).policy
        row = {"cpu_seconds": time.process_time() - started}
        row |= evaluate_grasps(env, policy, tests, seed)
        unseen = evaluate_grasps(other, policy, tests // 3, seed)
    return row | {f"{name}_unseen": share for name, share in unseen.items()}


def grasping(bench):
    size = {"attempts": 20, "tests": 6, "pretraining": 10} if bench.quick else {}
    settings = {name: {"adversary": name, **size} for name in ("none", "random", "learned")}
    table = bench.study("grasping", grasps, 3, settings).table
    show("Each run", table)
    means = table.drop(columns="seed").groupby("setting", sort=False).mean(numeric_only=True)
    means["ratio"] = means["failed"] / means["failed"]["none"]
    show("Grasps under pushes in new directions", means.reset_index())


def q_learning(seed, teacher, steps=15_000):
    env = mbrl.Curriculum(gym.make("mbrl/Maze-v0"), teacher, seed=seed)
    learner, taken, solved = QLearner.from_env(env, imagine=False, seed=seed), 0, False
    while taken < steps and not solved:
        learner.learn(env, 2, progress=False)
        taken = sum(trial.steps for trial in learner.history)
        solved = mbrl.evaluate(env, learner.policy, TESTS, seed)["success"] == 1
    return {"steps": taken, "solved": solved}


def maze_for_ppo():
    """The place as 16 × 16 radial basis features, and a reward of 1 at the goal, else 0."""
    centres = np.linspace(0, 1, 16)

    def features(place):
        return np.outer(*np.exp(-0.5 * ((place[:, None] - centres) * 15 / 0.7) ** 2)).ravel()

    class GoalReward(gym.Wrapper):
        def step(self, action):
            observation, _, arrived, *rest = self.env.step(action)
            return observation, float(arrived), arrived, *rest

    space = gym.spaces.Box(0, 1, (16 * 16,), np.float64)
    return gym.wrappers.TransformObservation(GoalReward(gym.make("mbrl/Maze-v0")), features, space)


def ppo(seed, teacher, steps=102_400):
    seeds = itertools.count(100 * seed)  # each copy draws its own uniform levels
    baseline = mbrl.Baseline(
        "PPO",
        lambda: mbrl.Curriculum(maze_for_ppo(), teacher, seed=next(seeds)),
        steps=steps,
        episodes=TESTS,
        tested=range(4096, steps, 4096),
        until={"success": 1},
    )
    last = baseline(seed, **PPO)[-1]
    return {"steps": last["total_steps"], "solved": last["success"] == 1}


def teach(bench, experiment):
    size = {"steps": 512} if bench.quick else {}
    settings = {name: {"teacher": teacher, **size} for name, teacher in TEACHERS.items()}
    table = bench.study(experiment.__name__, experiment, 3, settings).table
    runs = table.groupby("setting", sort=False)
    means = runs.agg(solved=("solved", "sum"), steps=("steps", "mean"), each=("steps", list))
    means["ratio"] = means["steps"] / means["steps"]["uniform"]
    show(f"Steps to the hardest maze, for {experiment.__name__}", means.reset_index())


def curriculum_q(bench):
    teach(bench, q_learning)


def curriculum_ppo(bench):
    teach(bench, ppo)


if __name__ == "__main__":
    main("adversaries", __doc__, [grasping, curriculum_q, curriculum_ppo])
