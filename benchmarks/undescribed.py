"""PILCO on gymnasium's own environments, told nothing, beside Stable-Baselines3's SAC."""

import time

import gymnasium as gym

import mbrl
from benchmarks.common import main, show
from controllers import PILCO

GOOD_RETURN, EPISODE_STEPS = -200, 200


def pilco(seed, episodes):
    return mbrl.LearningCurve(PILCO.from_env, "Pendulum-v1", episodes)(seed)


def sac(seed, episodes):
    """With the learning rate that RL Zoo tuned for this task. It stops at the first good return."""
    from stable_baselines3 import SAC

    agent, rows = SAC("MlpPolicy", "Pendulum-v1", learning_rate=1e-3, seed=seed, device="cpu"), []

    def policy(observation):
        return agent.predict(observation, deterministic=True)[0]

    for trial in range(1, episodes + 1):
        started = time.process_time()
        agent.learn(EPISODE_STEPS, reset_num_timesteps=False)
        rows.append({"trial": trial, "cpu_seconds": time.process_time() - started})
        if trial % 2 == 0:  # on the same test episodes as PILCO
            rows[-1] |= mbrl.evaluate(gym.make("Pendulum-v1"), policy, seed=seed)
            if rows[-1]["return"] > GOOD_RETURN:
                break
    return rows


def run(seed, method, episodes):
    return method(seed, episodes)


def pendulum(bench):
    settings = {
        "PILCO": {"method": pilco, "episodes": 1 if bench.quick else 4},
        "SAC": {"method": sac, "episodes": 2 if bench.quick else 50},
    }
    results = bench.study("pendulum", run, 10, settings)
    show("Pendulum-v1: PILCO's return", results.summary("return").query("setting == 'PILCO'"))
    table, keys = results.table, ["setting", "seed"]
    table["steps"] = EPISODE_STEPS * table.trial
    table["cpu_seconds"] = table.groupby(keys).cpu_seconds.cumsum()
    first = table[table["return"] > GOOD_RETURN].groupby(keys).first().groupby("setting")
    needs = first[["steps", "cpu_seconds"]].median().assign(seeds_that_got_there=first.size())
    show(f"To a return above {GOOD_RETURN}, median", needs.reset_index())


def inverted_pendulum(bench):
    experiment = mbrl.LearningCurve(
        PILCO.from_env, "InvertedPendulum-v5", 1 if bench.quick else 3, 5
    )
    results = bench.study("inverted-pendulum", experiment, 10)
    show("InvertedPendulum-v5: the test episodes' length, of 1000", results.summary("length"))
    full = results.table.query("steps == 1000").groupby("seed").trial.min()
    show("The first trial that lasted the full length", full.reset_index())


if __name__ == "__main__":
    main("undescribed", __doc__, [pendulum, inverted_pendulum])
