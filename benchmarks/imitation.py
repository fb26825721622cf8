"""One demonstration on three tasks, and six ways to train its pose network for another world.

The networks are trained first, on a GPU if there is one, and are kept for the other parts.
"""

import functools
import resource
import time

import gymnasium as gym
import numpy as np
import pandas as pd
import torch
from PIL import Image

import mbrl
from benchmarks.common import main, show
from controllers import VisualServo, load
from controllers.imitation import (
    Demonstration,
    ImitationPolicy,
    ImitationStatus,
    train_pose_network,
)
from controllers.imitation.baselines import Replay
from mbrl.envs.bullet.demonstrator import demonstrate
from mbrl.envs.bullet.table_task import AXES
from mbrl.vision.pose.training import DEFAULT, METHODS, STEPS

SEEDS, OBJECTS, EPISODES = 3, 10, 5  # training seeds; objects; episodes of each on each
TASKS = "grasp", "place", "insert"
FIRST_ITEM = {"development": 100, "test": 0, "simple": 0}
SIZES = (192, 144), (640, 480), (1280, 720)
PATIENCE = 4.0  # of the servo, for each keyframe [s]
LIMITS = {name: (-reach, reach) for name, reach in AXES.items()}


def network_file(folder, method, seed, world="test"):
    """Only "invariant" depends on the world, whose unlabelled images it needs."""
    return folder / "networks" / f"{method}{f'-{world}' * (method == 'invariant')}-{seed}.mbrl"


def unlabelled(world, count):
    """Crowded tables of that world, with none of the objects that are scored."""
    frames = []
    for item in range(200, 200 + count):
        with gym.make(
            "mbrl/TableTask-v0", task="align", item=item, world=world, distractors=8
        ) as env:
            frames += [env.reset(seed=10 * item + i)[0]["image"] for i in range(10)]
    return frames


def train(seed, folder, method, world, steps):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    real = unlabelled(world, 1 + steps // 150) if method == "invariant" else None
    started = time.process_time()
    network = train_pose_network(
        method, steps=steps, real_images=real, seed=seed, device=device, progress=False
    )
    network.save(network_file(folder, method, seed, world))
    return {"cpu_seconds": time.process_time() - started, "gpu": device == "cuda"}


def networks(bench):
    kinds = [("invariant", "development"), *((method, "test") for method in METHODS)]
    shared = {"folder": bench.folder, "steps": 4 if bench.quick else STEPS}
    settings = {f"{m}, {w}": {"method": m, "world": w, **shared} for m, w in kinds}
    table = bench.study("networks", train, SEEDS, settings).table
    show("Training", table.groupby("setting", as_index=False)[["cpu_seconds", "gpu"]].mean())


def attempt(env, policy, seed, quick):
    """One episode. The errors are the hand's at its end, from the task's `goal`."""
    (observation, info), seconds = env.reset(seed=seed), []
    policy.reset()
    for _ in range(5 if quick else env.unwrapped.steps):
        started = time.process_time()
        action = policy(observation)
        seconds.append(time.process_time() - started)
        observation, *_, info = env.step(action)
        if policy.status.halt:
            break
    done = policy.status.state == "done"
    return {
        "success": info["is_success"] and done,
        "stopped": not done,
        "done_but_failed": done and not info["is_success"],
        "error_mm": 1000 * info["distance"],
        "error_deg": np.degrees(info["angle"]),
        "seconds": len(seconds) * env.unwrapped.dt,
        "mean_step_ms": 1000 * np.mean(seconds),
        "longest_step_ms": 1000 * max(seconds),
    }


def on_object(number, task, world, dt, makers, episodes, quick):
    """One demonstration on an object, and episodes of each (label, seed, maker of a policy)."""
    item, rows = FIRST_ITEM[world] + number, []
    with gym.make("mbrl/TableTask-v0", task=task, item=item, world=world, dt=dt) as env:
        episode, known = demonstrate(env, item), {}
        for label, seed, path, make in makers:
            try:
                demonstration = Demonstration.read(episode, load(path), LIMITS, dt, **known)
            except mbrl.InputError as error:
                print(f"Object {item}, {label}: {error}")
                rows += [
                    {"method": label, "training": seed, "success": False, "stopped": True}
                ] * episodes
                continue
            # The calibration doesn't depend on the network.
            known = {"camera": demonstration.camera, "height": demonstration.height}
            policy = make(demonstration)
            for i in range(episodes):
                scores = attempt(env, policy, 1000 * (item + 1) + episodes * seed + i, quick)
                rows.append({"method": label, "training": seed, **scores})
    return rows


def score(bench, name, makers, **scene):
    episodes = 1 if bench.quick else EPISODES
    experiment = functools.partial(
        on_object, makers=makers, episodes=episodes, quick=bench.quick, **scene
    )
    table = bench.study(name, experiment, OBJECTS).table
    by_seed = table.groupby(["method", "training"], sort=False)["success"].sum()
    summary = table.groupby("method", sort=False).agg(
        episodes=("success", "size"),
        success=("success", "mean"),
        stopped=("stopped", "sum"),
        done_but_failed=("done_but_failed", "sum"),
        median_mm=("error_mm", "median"),
        median_deg=("error_deg", "median"),
        seconds=("seconds", "median"),
        mean_step_ms=("mean_step_ms", "mean"),
        longest_step_ms=("longest_step_ms", "max"),
    )
    summary["by_seed"] = by_seed.groupby("method").agg(lambda counts: " ".join(map(str, counts)))
    show(name, summary.reset_index())


def seeds(bench):
    return range(1 if bench.quick else SEEDS)


def compare(bench, world):
    makers = [
        (method, seed, network_file(bench.folder, method, seed, world), ImitationPolicy)
        for method in METHODS
        for seed in seeds(bench)
    ]
    score(bench, world, makers, task="align", world=world, dt=0.2)


def development(bench):
    """The world in which the default method is chosen."""
    compare(bench, "development")


def test(bench):
    compare(bench, "test")


def tasks(bench):
    makers = [
        ("pose network", seed, network_file(bench.folder, DEFAULT, seed), ImitationPolicy)
        for seed in seeds(bench)
    ]
    for task in TASKS[: 1 if bench.quick else None]:
        score(bench, task, makers, task=task, world="simple", dt=0.1)


class ForServo(gym.Wrapper):
    """The hand's four axes, with the first image as the goal."""

    axes = [0, 1, 2, 5]  # noqa: RUF012

    def __init__(self, env):
        super().__init__(env)
        high = env.action_space.high[self.axes]
        self.action_space = gym.spaces.Box(-high, high)

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        self.goal = {"goal": observation["image"]}
        return observation | self.goal, info

    def step(self, action):
        observation, *rest = self.env.step(np.eye(7)[self.axes].T @ action)
        return observation | self.goal, *rest


class KeyframeServo:
    """Gives a servo each keyframe in turn, with a box round the object, and then replays.

    While the servo doesn't find the first, the hand turns on the spot, for one full turn.

    Args:
        servo: a policy on {"image", "goal"}, with `look_at(box)` and a `status.state` that says
            "converged" or "lost". Its actions are some of the hand's, by name.
    """

    def __init__(self, demonstration, servo):
        self.demonstration, self.servo = demonstration, servo
        names = demonstration.hand.actuators.names
        self._driven = [names.index(name) for name in servo.actuators.names]
        self._boxes = [_box(demonstration.mask(key)) for key in demonstration.keyframes]
        self._replay = Replay(demonstration.replay)
        self.reset()

    def reset(self):
        self._replay.reset()
        self._turned = 0.0
        self._seek(0)

    def __call__(self, observation):
        keyframes, hand = self.demonstration.keyframes, self.demonstration.hand
        if self._number == len(keyframes):
            action = self._replay(observation)
            self.status = self._replay.status
            return action
        key, self._waited = keyframes[self._number], self._waited + hand.dt
        action = hand.action(np.zeros(6), self.demonstration.actions[key.step])
        action[self._driven] = self.servo({"image": observation["image"], "goal": key.frame})
        if self.servo.status.state == "lost" and not self._number and self._turned < 2 * np.pi:
            action = hand.action(np.r_[np.zeros(5), 1], action)
            self._turned, self._waited = self._turned + hand.steps(action)[5], 0.0
        elif self.servo.status.state == "lost":
            self.status = ImitationStatus(False, "lost", True, "lost", self._number)
        elif self.servo.status.state == "converged" or self._waited > PATIENCE:
            self._seek(self._number + 1)
        return action

    def _seek(self, number):
        self._number, self._waited = number, 0.0
        self.status = ImitationStatus(state="aligning", keyframe=number)
        if number < len(self._boxes):
            self.servo.look_at(self._boxes[number])


def _box(mask):
    """(left, top, right, bottom), as shares of the image."""
    pixels = np.argwhere(mask)[:, ::-1]
    return np.ravel(np.divide([pixels.min(0), pixels.max(0) + 1], mask.shape[::-1]))


def servo_alone(demonstration, path):
    return KeyframeServo(demonstration, load(path))


def replay(demonstration):
    return Replay(demonstration.actions)


def baselines(bench):
    """The servo is given the same keyframes, and the object's box in each."""
    if not (servo := bench.folder / "servo.mbrl").exists():
        learner = VisualServo({name: LIMITS[name] for name in ("x", "y", "z", "yaw")})
        with ForServo(gym.make("mbrl/TableTask-v0", task="align", item=100)) as env:
            learner.learn_dynamics(env, 30 if bench.quick else 1000).policy.save(servo)
    path = network_file(bench.folder, DEFAULT, 0)
    rivals = {"replay": replay, "servo": functools.partial(servo_alone, path=servo)}
    makers = [(label, 0, path, make) for label, make in rivals.items()]
    for task in TASKS[: 1 if bench.quick else None]:
        score(bench, f"{task}-baselines", makers, task=task, world="simple", dt=0.1)


def speed(bench):
    """From small frames to a real camera's, in rising order, since a process has one peak."""
    network, rows = load(network_file(bench.folder, DEFAULT, 0)), []
    for size in SIZES:

        def resized(observation, size=size):
            image, margin = Image.fromarray(observation["image"]), 128 - 128 * size[1] / size[0]
            box = 0, margin, 256, 256 - margin
            return {"image": np.array(image.resize(size, Image.Resampling.NEAREST, box))}

        table = gym.make("mbrl/TableTask-v0", task="align", size=256, dt=0.2)
        with gym.wrappers.TransformObservation(table, resized, None) as env:
            episode, started = demonstrate(env, 0), time.process_time()
            policy = ImitationPolicy(Demonstration.read(episode, network, LIMITS, 0.2))
            row = {"frames": "{} × {}".format(*size), "reading_s": time.process_time() - started}
            runs = pd.DataFrame(attempt(env, policy, seed, bench.quick) for seed in range(1, 4))
        row |= runs.agg(
            {"success": "sum", "mean_step_ms": "mean", "longest_step_ms": "max"}
        ).to_dict()
        rows.append(row | {"MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024})
    show("speed", pd.DataFrame(rows))


if __name__ == "__main__":
    main("imitation", __doc__, [networks, development, test, tasks, baselines, speed])
