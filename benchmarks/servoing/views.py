"""Returning to a goal view with no reward: two six-axis cameras."""

import gymnasium as gym
import numpy as np

from benchmarks.common import show
from benchmarks.servoing.car import EPISODES, FIRST_TEST, QUICK_STEPS, SEEDS, grid
from benchmarks.servoing.orb import OrbServo, camera_twists
from controllers import VisualServo
from mbrl.envs.plates import Plates

SIX_AXES = "x", "y", "z", "roll", "pitch", "yaw"
CONDITIONS = {
    "near": {},
    "three times as far": {"start": 3.0},
    "uneven coloured light": {"uneven_light": True},
    "another tabletop": {"new_tabletop": True},
}
DEPTHS = {"wrist": 0.31, "plates": 0.47}  # of the middle of the goal image [m]
ORB_SETTINGS = grid(gain=[0.15, 0.4], damping=[0.0003, 0.003])


def make(camera, quick, **condition):
    steps = QUICK_STEPS if quick else 50
    if camera == "plates":
        return Plates(steps=steps, **condition)
    return gym.make(
        "mbrl/WristCamera-v0", max_episode_steps=steps, axes=SIX_AXES, **condition
    ).unwrapped


def episode(env, policy, seed):
    """The final error, the largest at which it said `converged`, and its last state."""
    (observation, info), over, said = env.reset(seed=seed), False, [[0, 0]]
    policy.reset()
    while not over:
        action = policy(observation)
        state = getattr(getattr(policy, "status", None), "state", "")
        if state == "converged":
            said.append([1000 * info["distance"], np.degrees(info["angle"])])
        observation, _, *ends, info = env.step(action)
        over = any(ends)
    errors = {"mm": 1000 * info["distance"], "deg": np.degrees(info["angle"])}
    worst = dict(zip(["said_mm", "said_deg"], np.max(said, axis=0), strict=True))
    return {**errors, "state": state, **worst}


def judge(camera, policy, seed, quick, episodes):
    rows, first = [], FIRST_TEST + seed * EPISODES
    for name, condition in CONDITIONS.items():
        with make(camera, quick, **condition) as env:
            rows += [{"start": name, **episode(env, policy, first + i)} for i in range(episodes)]
    return rows


def servo_run(seed, quick, camera, episodes):
    with make(camera, quick) as env:
        servo = VisualServo.from_env(env, seed=seed)
        servo.learn_dynamics(env, **{"steps": 60} if quick else {}, progress=False)
    return judge(camera, servo.policy, seed, quick, episodes)


def orb_run(seed, quick, camera, episodes):
    with make(camera, quick) as env:
        env.reset(seed=0)
        known = env.action_space, env.camera.fov, DEPTHS[camera], camera_twists(env)
        servos = [OrbServo(*known, **settings) for settings in ORB_SETTINGS[: 1 if quick else None]]
        errors = [[episode(env, servo, 1000 + i)["mm"] for i in range(3)] for servo in servos]
    best = np.median(errors, axis=1).argmin()
    rows = judge(camera, servos[best], seed, quick, episodes)
    return [row | {"detail": str(ORB_SETTINGS[best])} for row in rows]


def six_axes(bench, camera, run, seeds=SEEDS, episodes=EPISODES):
    settings = {"quick": bench.quick, "camera": camera, "episodes": 1 if bench.quick else episodes}
    name = f"{camera}-{run.__name__.removesuffix('_run')}"
    table = bench.study(name, run, seeds, {name: settings}).table
    table = table.assign(
        fine=(table.mm <= 1) & (table.deg <= 0.3),
        coarse=(table.mm <= 3) & (table.deg <= 1),
        converged=table.state == "converged",
        lost=table.state == "lost",
    )
    summary = table.groupby("start", as_index=False, sort=False).agg(
        episodes=("mm", "size"),
        **{name: (name, "sum") for name in ("fine", "coarse", "converged", "lost")},
        **{name: (name, "median") for name in ("mm", "deg")},
        **{name: (name, "max") for name in ("said_mm", "said_deg")},
    )
    show(f"{name}: fine is within 1 mm and 0.3°, coarse within 3 mm and 1°", summary)


def wrist(bench):
    six_axes(bench, "wrist", servo_run)


def wrist_orb(bench):
    six_axes(bench, "wrist", orb_run, seeds=1, episodes=20)


def plates(bench):
    six_axes(bench, "plates", servo_run, seeds=1, episodes=25)
