"""A script that knows where the object is, and does a table task as a careful person would."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from scipy.spatial.transform import Rotation

from mbrl.core.errors import Array, InputError
from mbrl.envs.bullet.table_task import HELD, TableTask
from mbrl.envs.graphics.camera import downwards
from mbrl.system.episode import Episode

SPEED, GENTLY, TURNING = 0.12, 0.08, 0.8  # [m/s], near the object [m/s], [rad/s]


def demonstrate(env: gym.Env, seed: int | None = None) -> Episode:
    """Wave the hand once, move over the object, descend, and do the task."""
    task = env.unwrapped
    if not isinstance(task, TableTask):
        raise InputError("Only mbrl/TableTask-v0 has a demonstrator. Record a demonstration.")
    observations, actions, rewards = [env.reset(seed=seed)[0]], [], []
    for action in _script(task):
        observation, reward, *_ = env.step(action)
        observations.append(observation)
        actions.append(action)
        rewards.append(float(reward))
    return Episode(observations, actions, rewards)


def _script(task: TableTask) -> Iterator[Array]:
    (position, axes), (goal, goal_axes) = task.hand(), task.goal()
    start, grip = position, 1.0 if task.task in HELD else -1.0

    def move(to: Array, to_axes: Array, speed: float) -> Iterator[Array]:
        nonlocal position, axes
        turn = Rotation.from_matrix(axes.T @ to_axes).as_rotvec()
        seconds = max(np.linalg.norm(to - position) / speed, np.linalg.norm(turn) / TURNING)
        steps = max(int(np.ceil(seconds / task.dt)), 1)
        shift, spin = (to - position) / steps, Rotation.from_rotvec(turn / steps).as_matrix()
        for _ in range(steps):
            yield np.r_[shift @ axes / task.dt, turn / steps / task.dt, grip]
            position, axes = position + shift, axes @ spin

    # The wave shows how the camera is mounted, wherever the object happens to lie.
    yield from move(start + np.array([0.05, 0, 0]), axes, SPEED)
    yield from move(start + np.array([0.05, 0.05, 0]), axes, SPEED)
    yield from move(position, downwards(0.5), SPEED)
    yield from move(np.r_[goal[:2], start[2]], goal_axes, SPEED)
    yield from move(goal + np.array([0, 0, 0.05]), goal_axes, SPEED)
    yield from move(goal, goal_axes, GENTLY)
    if task.task in ("grasp", "place"):
        grip = -grip
        yield from [np.r_[np.zeros(6), grip]] * int(np.ceil(0.4 / task.dt))
        yield from move(goal + np.array([0, 0, 0.11]), goal_axes, SPEED)
