"""Free bodies: a swimmer's six behaviours, a mission moved to another, and a quadrotor."""

import time
import warnings

import gymnasium as gym
import numpy as np
import torch

import mbrl
from benchmarks.common import main, show
from controllers import PILCO, PolicyAdjustment, Repertoire, load
from mbrl.envs.free_body import at_goal
from mbrl.system import rotations

SWIMMER, QUADROTOR = "mbrl/Swimmer-v0", "mbrl/Quadrotor-v0"
LIMITS = {"z": (-0.5, 1.0), "tilt": (0.0, 0.7)}
MISSION = ["cruise", "dive", "knife-edge", "u-turn", "belly-up", "corkscrew"]
TARGET = {
    "mass": 17.0,
    "buoyancy": -0.15,
    "centre_of_buoyancy": (0.0005, 0, -0.002),
    "drag": 1.3,
    "dead_flippers": ["middle_left"],
}


def held(behaviour, frame, states):
    """Whether true `states`, seen from a `frame`, are all within 10° and 0.1 m of the goal.

    They must also be within a third of any speed that it asks for.
    """
    cost, own = behaviour.cost, behaviour.seen_from(frame, torch.tensor(np.array(states))).numpy()
    speeds = [i for i in cost.spec.places.velocity + cost.spec.places.spin if cost.target[i]]
    fast = abs(own[:, speeds] / cost.target[speeds] - 1) < 1 / 3
    return fast.all() and all(at_goal(cost, state) for state in own)


def score(mission, seed, policy=None, **constants):
    """Whether each stage of a mission that runs on time held its goal through its last second.

    A stage's goal counts from the goal of the one before if that was held, or else from the body.
    A `policy` that was made from the mission may run in its place.
    """
    lengths = [stage.behaviour.steps for stage in mission.stages]
    env = gym.make(SWIMMER, steps=sum(lengths), **constants)
    observation, info = env.reset(seed=seed)
    body, second = mission.spec.places, round(1 / mission.spec.dt)
    frame, results = body.frame(torch.tensor(info["state"])), []
    (policy := policy or mission).reset()
    for stage, steps in zip(mission.stages, lengths, strict=True):
        states = []
        for _ in range(steps):
            observation, *_, info = env.step(policy(observation))
            states.append(info["state"])
        results.append(held(stage.behaviour, frame, states[-second:]))
        last = stage.behaviour.seen_from(frame, torch.tensor(states[-1]))
        frame = body.within(frame, stage.behaviour.end_frame(last))
    return results


def successes(learner, seed, missions):
    """Each behaviour's share of successes, over missions of all six in random orders."""
    rng, results = np.random.default_rng(seed), {name: [] for name in learner.behaviours}
    for test in range(missions):
        names = rng.permutation([*results]).tolist()
        for name, success in zip(names, score(learner.mission(names), 1000 + test), strict=True):
            results[name].append(success)
    return {name: np.mean(own) for name, own in results.items()}


def repertoire(seed, folder, trials):
    """It is learned once, and serves two parts."""
    env, file = gym.make(SWIMMER), folder / f"swimmer-{seed}.mbrl"
    if not file.exists():
        Repertoire.from_env(env, seed=seed).learn(env, trials, progress=False).save(file)
    return load(file)


def swim(seed, folder, trials=5, missions=10):
    learner = repertoire(seed, folder, trials)
    wait = np.median([trial.compute_seconds for trial in learner.history])
    return successes(learner, seed, missions) | {"median wait [s]": wait}


def swimmer(bench):
    size = {"trials": 1, "missions": 1} if bench.quick else {}
    table = bench.study("swimmer", swim, 5, {"swimmer": {"folder": bench.folder} | size}).table
    show("Success of each behaviour after five trials", table.drop(columns="setting"))


def move(seed, folder, source_trials=5, trials=2, missions=2):
    """A row for each trial, with the shares of stages and of whole missions that are held.

    Trial 0 is the mission as it is.
    """
    mission, rows = repertoire(seed, folder, source_trials).mission(MISSION), []
    steps = sum(stage.behaviour.steps for stage in mission.stages)
    source, target = (gym.make(SWIMMER, steps=steps, **constants) for constants in ({}, TARGET))
    episode = mbrl.run_episode(source, mission, seed=seed)
    learner = PolicyAdjustment(mbrl.spec_of(target), mission, episode, seed=seed)
    for trial in range(trials + 1):
        started = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            learner.learn(target, int(trial > 0), progress=False)
        row = {"trial": trial, "cpu_seconds": time.process_time() - started}
        policy = learner.policy if trial else mission
        held = np.array([score(mission, 1000 + i, policy, **TARGET) for i in range(missions)])
        row |= {"stages": held.mean(), "success": held.all(1).mean()}
        rows.append(row | dict(zip(MISSION, held.mean(0), strict=True)))
    return rows


def moved(bench):
    size = {"source_trials": 1, "trials": 1, "missions": 1} if bench.quick else {}
    table = bench.study("moved", move, 5, {"moved": {"folder": bench.folder} | size}).table
    means = table.groupby("trial")[["success", "stages", *MISSION, "cpu_seconds"]].mean()
    show("The mission on another swimmer, after each trial", means.reset_index())


def poor_hover(state):
    """A PD on height and tilt, with a thrust 10% off and no hold on place or heading."""
    q, up, (p, q_rate, _) = state[3:7], state[9], state[10:]
    thrust = 0.61 - 0.15 * state[2] - 0.1 * up
    roll, pitch = -0.1 * rotations.roll(q) - 0.02 * p, -0.1 * rotations.pitch(q) - 0.02 * q_rate
    return thrust + roll * np.array([1, -1, -1, 1]) + pitch * np.array([-1, -1, 1, 1])


def fly(seed, limited, trials=3, episodes=5):
    env = gym.make(QUADROTOR, state_limits=LIMITS if limited else None)
    learner = PILCO.from_env(env, seed=seed, first_policy=poor_hover if limited else None)
    rows = []
    for trial in range(1, trials + 1):
        started = time.process_time()
        learner.learn(env, progress=False)
        wait, ended = time.process_time() - started, learner.episodes[-1].terminated
        success = mbrl.evaluate(env, learner.policy, episodes, seed).get("success", 0.0)
        rows.append({"trial": trial, "success": success, "ended": int(ended), "wait": wait})
    return rows


def quadrotor(bench):
    size = {"trials": 1, "episodes": 1} if bench.quick else {}
    names = {"from nothing": False, "a poor hover, and limits": True}
    results = bench.study("quadrotor", fly, 5, {n: {"limited": names[n]} | size for n in names})
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    runs = results.table.groupby("setting")
    table["trials ended by a limit"], table["a trial's CPU [s]"] = (
        runs.ended.sum(),
        runs.wait.median(),
    )
    show("The quadrotor's success after each trial", table.reset_index())


if __name__ == "__main__":
    main("bodies", __doc__, [swimmer, moved, quadrotor])
