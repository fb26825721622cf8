"""Policy adjustment's trials and compute, beside the unadjusted policy."""

import functools
import time
import warnings

import mbrl
from benchmarks.adjustment_targets import BULLET, LONG_POLE, MASSES, ROUGH
from benchmarks.common import main, show
from controllers import PILCO, PolicyAdjustment, load

PAIRS = MASSES | {"ODE to PyBullet": BULLET} | LONG_POLE | ROUGH
SOURCE_TRIALS, SOURCE_EPISODES = 2, 5


@functools.cache
def source_of(make, seed, folder):
    """A policy that PILCO learned on the source, and episodes of it. Many targets share it."""
    env, file = make(), folder / f"source-{make.__name__}-{seed}.mbrl"
    if not file.exists():
        PILCO.from_env(env, seed=seed).learn(env, SOURCE_TRIALS, progress=False).policy.save(file)
    policy = load(file)
    return policy, [mbrl.run_episode(env, policy, seed=i) for i in range(SOURCE_EPISODES)]


def adjusted(seed, name, scored, folder):
    """A row for each trial, with the success after those that are `scored`.

    Trial 0 is the source's policy as it is. Reading the source is charged to trial 1.
    """
    pair = PAIRS[name]
    policy, episodes = source_of(pair.source, seed, folder)
    with pair.target() as env, warnings.catch_warnings(action="ignore"):
        cost = env.get_wrapper_attr("cost") if pair.with_cost else None
        started = time.process_time()
        learner = PolicyAdjustment(mbrl.spec_of(env), policy, episodes, cost, seed)
        rows, reading = [], time.process_time() - started
        for trial in range(max(scored) + 1):
            row = {"trial": trial}
            if trial:
                started = time.process_time() - reading * (trial == 1)
                row |= learner.learn(env, progress=False).history[-1].row()
                row["cpu_seconds"] = time.process_time() - started
                row["left_limits"] = learner.episodes[-1].terminated
            if trial in scored:
                row |= mbrl.evaluate(env, learner.policy, seed=seed)
            rows.append(row)
    return rows


def tabulate(title, results):
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    last = results.table[results.table.trial == results.table.trial.max()]
    table["worst seed at the end"] = last.groupby("setting").success.min()
    table["CPU s a trial"] = results.table.groupby("setting").cpu_seconds.mean()
    show(f"Success after each trial: {title}", table.reset_index())


def adjust(bench, title, names, seeds, scored):
    shared = {"scored": (0, 1) if bench.quick else scored, "folder": bench.folder}
    results = bench.study(title, adjusted, seeds, {n: {"name": n} | shared for n in names})
    tabulate(title, results)
    return results


def masses(bench):
    adjust(bench, "masses", MASSES, 2, (0, 1, 2)).plot(bench.folder / "masses.png", "success")


def bullet(bench):
    adjust(bench, "bullet", ["ODE to PyBullet"], 1, (0, 3))


def long_pole(bench):
    adjust(bench, "long-pole", ["1.6× pole length, with a cost"], 1, (0, 3))
    table = adjust(bench, "long-pole-no-cost", ["1.6× pole length"], 1, (1,)).table
    said = table.query("trial == 1").note.str.contains("are infeasible").mean()
    print(f"The share of seeds that call the paths infeasible: {said:.2f}")


def rough(bench):
    table = adjust(bench, "rough", ROUGH, 10, (0, 1, 2)).table
    print(f"Trials that left the state limits: {table.left_limits.sum():.0f}")


if __name__ == "__main__":
    main("adjustment", __doc__, [rough, masses, bullet, long_pole])
