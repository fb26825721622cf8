"""Car following: the servo, its variants and the baselines, in new towns with novel cars."""

import dataclasses
import functools
import itertools
import time

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks.common import show
from benchmarks.servoing import classical, trpo
from controllers import VisualServo, load
from controllers.servoing.comparison import plot_comparison, summarize

CAR = "mbrl/CarFollowing-v0"
SEEDS, EPISODES, TRIALS = 3, 50, 10
TOWNS = range(1, 6)  # of seed 0's tests. Each seed has five of its own; training has town 0.
FIRST_TEST, TUNING = 2**31, range(1000, 1004)  # learners reset with seeds below the first
HOME_TESTS = range(FIRST_TEST, FIRST_TEST + 100, 3)
SERVO, QUICK_STEPS = "servo", 8


def grid(**values):
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


BASELINES = {
    "do nothing": (classical.Blind, [{}]),
    "blind constant speed": (classical.Blind, grid(speed=[1, 2, 3])),
    "ground-truth position": (classical.GroundTruth, grid(gain=[0.7, 1])),
    "ORB points": (classical.Orb, grid(patch=[15, 31], renew=[1, 5, 100], lead=[0.8])),
    "CSRT tracker's box": (
        classical.TrackedBox,
        [*grid(gain=[0.4, 0.7, 1]), {"axes": 4}, {"lead": 0.4}],
    ),
}


def make(quick, **settings):
    return gym.make(CAR, max_episode_steps=QUICK_STEPS if quick else None, **settings)


def run(env, start, seeds, **labels):
    """A row for each episode. `start` makes a controller of (observation, info) from an info."""
    rows = []
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        controller, cost, over = start(info), 0.0, False
        while not over:
            observation, reward, lost, timed_out, info = env.step(controller(observation, info))
            cost, over = cost - reward, lost or timed_out
        rows.append({**labels, "episode": seed, "cost": cost, "success": info["is_success"]})
    return rows


def uninformed(policy):
    def start(info):
        getattr(policy, "reset", lambda: None)()
        return lambda observation, info: policy(observation)

    return start


def in_new_towns(controllers, seed, quick, episodes):
    """Rows for each of `controllers`, on one training seed's test episodes."""
    rows, first = [], FIRST_TEST + seed * EPISODES
    for i, town in enumerate(TOWNS[:episodes]):
        with make(quick, town=town + len(TOWNS) * seed, split="novel", light_change=0.3) as env:
            for name, start in controllers.items():
                rows += run(
                    env, start, range(first + i, first + episodes, len(TOWNS)), controller=name
                )
    return rows


def step_time(env, policy):
    """The median CPU time of a control step [ms]."""
    (observation, _), times, over = env.reset(seed=0), [], False
    policy.reset()
    while not over:
        start = time.process_time()
        action = policy(observation)
        times.append(time.process_time() - start)
        observation, _, *ends, _ = env.step(action)
        over = any(ends)
    return 1000 * np.median(times)


def trained(env, seed, quick, trials=TRIALS, **settings):
    servo = VisualServo.from_env(env, seed=seed, **settings)
    servo.learn_dynamics(env, **{"steps": 24} if quick else {}, progress=False)
    return servo.learn(env, 1 if quick else trials, progress=False).policy


def default_servo(seed, quick, episodes, folder):
    env, started = make(quick), time.process_time()
    policy = trained(env, seed, quick)
    figures = {"training s": time.process_time() - started, "step ms": step_time(env, policy)}
    policy.save(f"{folder}/car-{seed}.mbrl")
    return [figures, *in_new_towns({SERVO: uninformed(policy)}, seed, quick, episodes)]


def without_fqi(seed, quick, episodes, folder):
    """The default servo's dynamics, box and cells, with equal weights on the channels."""
    policy = load(f"{folder}/car-{seed}.mbrl")
    policy.weights = dataclasses.replace(policy.weights, channels=1 + 0 * policy.weights.channels)
    return in_new_towns(
        {"servo with equal channel weights": uninformed(policy)}, seed, quick, episodes
    )


def on_pixels(seed, quick, episodes):
    policy = trained(make(quick), seed, quick, features="pixels")
    return in_new_towns({"servo on pixels": uninformed(policy)}, seed, quick, episodes)


def baseline(seed, quick, episodes, name, seeds):
    env, (kind, options) = make(quick), BASELINES[name]

    def tuning_cost(option):
        return sum(row["cost"] for row in run(env, functools.partial(kind, **option), TUNING))

    best = options[0] if quick or len(options) == 1 else min(options, key=tuning_cost)
    start = {name: functools.partial(kind, **best)}
    rows = [row for share in range(seeds) for row in in_new_towns(start, share, quick, episodes)]
    return [row | {"detail": str(best)} for row in rows]


def published(seed, quick):
    env = make(quick)
    policy = trained(env, seed, quick, trials=20, method="published")
    label = "the paper's law and FQI, on ResNet-18 with shared 3 × 3 filters"
    return run(env, uninformed(policy), HOME_TESTS[: 1 if quick else None], controller=label)


def model_free(seed, quick):
    env, steps = make(quick, size=trpo.SIZE), 100 if quick else 10_000
    policy, episodes = trpo.train(env, steps, seed)
    labels = {"controller": "CNN by TRPO", "detail": f"{steps} steps, {episodes} trajectories"}
    return run(env, uninformed(policy), HOME_TESTS[: 1 if quick else None], **labels)


def study(bench, name, experiment, seeds, episodes, **settings):
    settings |= {"quick": bench.quick, "episodes": 1 if bench.quick else episodes}
    return bench.study(f"car-{name}", experiment, seeds, {name: settings}).table


def car(bench, episodes=EPISODES):
    table = study(bench, SERVO, default_servo, SEEDS, episodes, folder=str(bench.folder))
    show("Training and speed", table[table.controller.isna()].dropna(axis=1))
    by_seed = table.groupby("seed", as_index=False)[["cost", "success"]].mean()
    show("The servo in new towns, by seed", by_seed)
    return table


def car_comparison(bench, episodes=EPISODES):
    tables = [
        car(bench, episodes),
        study(bench, "equal", without_fqi, SEEDS, episodes, folder=str(bench.folder)),
        study(bench, "pixels", on_pixels, SEEDS, episodes),
    ]
    shares = 1 if bench.quick else SEEDS
    tables += [baselines(bench, kind, shares, episodes) for kind in BASELINES]
    table = pd.concat(tables)
    show("The baselines' settings", table[["controller", "detail"]].dropna().drop_duplicates())
    show("Car following in new towns", summarize(table))
    plot_comparison(bench.folder / "comparison.png", table, SERVO)


def baselines(bench, kind, shares, episodes):
    settings = {"quick": bench.quick, "episodes": 1 if bench.quick else episodes}
    settings |= {"name": kind, "seeds": shares}
    return bench.study(f"car-{kind.split()[0]}", baseline, 1, {kind: settings}).table


def car_at_home(bench):
    """Two learners that lose the car even in the town where they were trained."""
    tables = [
        bench.study(
            f"car-{learner.__name__}", learner, 1, {"default": {"quick": bench.quick}}
        ).table
        for learner in (published, model_free)
    ]
    show("Car following in the training town", summarize(pd.concat(tables)))
