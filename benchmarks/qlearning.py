"""Q-learning: beside DQN, under a cap on the table, and with each of the network's heads."""

import time
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import mbrl
from benchmarks.common import main, show
from controllers import QLearner

SEEDS, HEAD_SEEDS, EPISODES = 5, 10, 20
QUICK = {"marks": [100], "episodes": 1}


class Task(NamedTuple):
    env: str
    q: str
    solved: float
    steps: int  # ours: about a tenth of DQN's
    dqn_steps: int
    dqn: dict  # the settings of the RL Baselines3 Zoo


def zoo(rate, batch, buffer, starts, gamma, target, every, updates, fraction, epsilon):
    return {
        "learning_rate": rate,
        "batch_size": batch,
        "buffer_size": buffer,
        "learning_starts": starts,
        "gamma": gamma,
        "target_update_interval": target,
        "train_freq": every,
        "gradient_steps": updates,
        "exploration_fraction": fraction,
        "exploration_final_eps": epsilon,
        "net_arch": [256, 256],
    }


TASKS = {
    "mountain_car": Task(
        *("MountainCar-v0", "table", -110, 12_000, 120_000),
        zoo(4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    ),
    "cart_pole": Task(
        *("CartPole-v1", "residual", 475, 5000, 50_000),
        zoo(2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    ),
    "acrobot": Task(
        *("Acrobot-v1", "residual", -100, 10_000, 100_000),
        zoo(6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    ),
}


class Held(gym.Wrapper):
    """Holds each action for five steps."""

    def step(self, action):
        total = 0.0
        for _ in range(5):
            observation, reward, *rest = self.env.step(action)
            total += reward
        return observation, total, *rest


def dm_pendulum():
    env = Held(gym.make("shimmy:dm_control/pendulum-swingup-v0"))
    env.dt = 0.1
    return env


def maze():
    return gym.make("mbrl/Maze-v0")


def curve(seed, make, marks, episodes=EPISODES, solved=None, **settings):
    """A row for each of the `marks` [steps], until the policy's mean return is `solved`."""
    env, rows, cpu = gym.make(make) if isinstance(make, str) else make(), [], 0.0
    learner = QLearner.from_env(env, seed=seed, **settings)
    for mark in marks:
        started = time.process_time()
        while (steps := sum(trial.steps for trial in learner.history)) < mark:
            learner.learn(env, steps=marks[-1] - steps, progress=False)
        cpu += time.process_time() - started
        # Three episodes are enough to show that a policy is far off.
        score = (
            mbrl.evaluate(env, learner.policy, min(episodes, 3), seed)["return"] if solved else 0
        )
        if not solved or mark == marks[-1] or score > solved - abs(solved) / 2:
            score = mbrl.evaluate(env, learner.policy, episodes, seed)["return"]
        entries = max(trial.details.get("entries", 0) for trial in learner.history)
        row = {"mark": mark, "total_steps": steps, "trial": len(learner.history), "return": score}
        rows.append(row | {"entries": entries, "cpu": cpu})
        if solved and score >= solved:
            break
    return rows


def ours(name):
    def measure(bench):
        task = TASKS[name]
        marks = list(range(500, task.steps + 1, 500))
        common = {"make": task.env, "marks": marks, "solved": task.solved, "q": task.q}
        common |= QUICK if bench.quick else {}
        settings = {"default": common, "model-free": common | {"imagine": False}}
        last = bench.study(name, curve, SEEDS, settings).table.groupby(["setting", "seed"]).tail(1)
        show(f"{task.env}: at {task.solved}, or at the end", last.sort_values(["setting", "seed"]))

    measure.__name__ = name
    return measure


def dqn(name):
    def measure(bench):
        task = TASKS[name]
        steps = 200 if bench.quick else task.dqn_steps
        tested = [] if bench.quick else range(steps // 20, steps, steps // 20)
        until = {"return": task.solved}
        episodes = 1 if bench.quick else EPISODES
        baseline = mbrl.Baseline(
            "DQN", task.env, None, episodes, list(tested), steps=steps, until=until
        )
        table = bench.study(measure.__name__, baseline, SEEDS, {"DQN": task.dqn}).table
        table["cpu_seconds"] = table.groupby("seed").cpu_seconds.cumsum()
        show(f"{task.env}: DQN at {task.solved}, or at the end", table.groupby("seed").tail(1))

    measure.__name__ = f"dqn_{name}"
    return measure


def full_grid(seed, make, marks, episodes, side, box, actions, best):
    """Textbook Q-learning on every cell of the finest grid, as a reference for the table.

    Values start at an optimistic one, the `best`, and each episode is replayed backwards.
    """
    env, rng, low, high = make(), np.random.default_rng(seed), *np.array(box, float)
    values, rows, steps = np.full((side,) * len(low) + (len(actions),), float(best)), [], 0

    def cell(observation):
        flat = np.hstack([*observation.values()]) if isinstance(observation, dict) else observation
        return tuple(((flat - low) / (high - low) * side).astype(int).clip(0, side - 1))

    for mark in marks:
        while steps < mark:
            seen, _ = env.reset(seed=int(rng.integers(2**31)))
            path, ended, late = [], False, False
            here = cell(seen)
            while not (ended or late):
                choice = (values[here] + 1e-9 * rng.random(len(actions))).argmax()
                seen, reward, ended, late, _ = env.step(actions[choice])
                path.append(((*here, choice), reward, here := cell(seen), ended))
                back_up(values, *path[-1])
            for step in reversed(path):
                back_up(values, *step)
            steps += len(path)
        score = mbrl.evaluate(
            env, lambda seen: actions[values[cell(seen)].argmax()], episodes, seed
        )
        rows.append({"mark": mark, "return": score["return"], "entries": values.size})
    return rows


def back_up(values, entry, reward, following, ended):
    values[entry] += 0.5 * (reward + 0.99 * (not ended) * values[following].max() - values[entry])


def table_run(seed, plain=None, **settings):
    return full_grid(seed, **plain, **settings) if plain else curve(seed, **settings)


def capped(make, marks, long_marks, **grid):
    """Model-free: the table with 5% of the finest grid's entries, with no cap, and that grid."""

    def measure(bench):
        entries = grid["side"] ** len(grid["box"][0]) * len(grid["actions"])
        common = {"make": make, "marks": marks, "episodes": 10}
        ours = common | {"imagine": False, "finest": grid["side"]}
        settings = {
            "capped": ours | {"max_entries": entries // 20},
            "uncapped": ours | {"max_entries": 2 * entries},
            "full grid": common | {"marks": long_marks, "plain": grid},
        }
        if bench.quick:
            settings = {label: setting | QUICK for label, setting in settings.items()}
        table = bench.study(measure.__name__, table_run, SEEDS, settings).table
        summary = table.groupby(["setting", "mark"]).agg(
            mean=("return", "mean"), median=("return", "median"), entries=("entries", "max")
        )
        show(f"{make.__name__}: the return by steps", summary.reset_index())

    measure.__name__ = f"capped_{make.__name__}"
    return measure


def head_run(seed, q, steps):
    """A run collapses if, after its longest greedy trial, two in a row are under half of it."""
    learner = QLearner.from_env(env := gym.make("CartPole-v1"), q=q, imagine=False, seed=seed)
    while sum(trial.steps for trial in learner.history) < steps:
        learner.learn(env, progress=False)
    greedy = np.array([t.steps for t in learner.history if not t.details["exploring"]])
    low = greedy < np.maximum.accumulate(greedy) / 2
    after_peak = low[greedy.argmax() :]
    return {
        "return": mbrl.evaluate(env, learner.candidate, 4, seed)["return"],
        "peak": float(greedy.max()),
        "collapsed": bool((after_peak[1:] & after_peak[:-1]).any()),
    }


def heads(bench):
    steps = 30 if bench.quick else 3000
    settings = {q: {"q": q, "steps": steps} for q in ("residual", "regression", "hl-gauss")}
    table = bench.study("heads", head_run, HEAD_SEEDS, settings).table
    summary = table.groupby("setting").agg(
        mean=("return", "mean"),
        error=("return", "sem"),
        peak=("peak", "mean"),
        collapsed=("collapsed", "sum"),
    )
    show("CartPole-v1, model-free: the newest policy's return at the end", summary.reset_index())


MAZE = {"side": 64, "box": [[0, 0], [1, 1]], "actions": [0, 1, 2, 3], "best": -50}
PENDULUM = {
    "side": 32,
    "box": [[-1, -1, -10], [1, 1, 10]],
    "actions": [[-1], [0], [1]],
    "best": 500,
}
TABLES = [
    capped(maze, [12_000], [12_000, 300_000, 600_000], **MAZE),
    capped(dm_pendulum, [12_000], [12_000], **PENDULUM),
]

if __name__ == "__main__":
    main("qlearning", __doc__, [*map(ours, TASKS), *TABLES, heads, *map(dqn, TASKS)])
