"""A forward model of a robot that pushes an object, on their places and shapes in the image.

A state is 8 complex numbers, in object radii: the places of the robot and the object, the object's
four moments, and the last step of each. Actions are shares of their range, from −1 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.regressors.ensemble import Ensemble

ROBOT, OBJECT, MOMENTS, ROBOT_STEP, OBJECT_STEP = 0, 1, slice(2, 6), 6, 7
ORDERS = np.array([2, 3, 1, 0])  # turning by θ multiplies each moment by exp(i θ order)
LEAST_MOVE = 0.1  # [radii] in a step; less may be noise
FEWEST = 5  # steps that moved the object, for there to be a model


def states_along(track: np.ndarray) -> np.ndarray:
    """(T, 8), from a track (T, 6). A step that wasn't seen counts as none."""
    steps = np.diff(track[:, :2], axis=0, prepend=track[:1, :2])
    return np.c_[track, np.where(np.isnan(steps), 0, steps)]


def columns(*parts: np.ndarray) -> Array:
    """Arrays (n,) or (n, k) side by side, with two columns for each complex one."""
    blocks = [np.ascontiguousarray(part).reshape(len(part), -1) for part in parts]
    return np.concatenate([b.view(b.real.dtype) for b in blocks], axis=1)


def direction(z: np.ndarray) -> np.ndarray:
    return (z + 1e-9) / np.abs(z + 1e-9)


def turned(moments: np.ndarray, turn: np.ndarray) -> np.ndarray:
    """Moments (n, 4), turned by the unit complex numbers `turn` (n,)."""
    return moments * np.stack([turn * turn, turn * turn * turn, turn, np.ones_like(turn)], axis=1)


def has_moved(states: np.ndarray) -> np.ndarray:
    """(n,): whether the object's last step was more than noise."""
    steps = np.abs(states[:, OBJECT_STEP])
    return steps > max(LEAST_MOVE, 9 * np.quantile(steps, 0.1))


class Step(NamedTuple):
    """Predicted `states` (n, 8). The rest, (n,), are standard deviations of the object's place."""

    states: np.ndarray
    noise: Array
    epistemic: Array


@dataclass
class ContactDynamics(Saveable, kind="ContactDynamics"):
    """One ensemble moves the robot. Another moves the object, in the few steps that come near it.

    That one works in a frame that points from the robot to the object, so a push teaches pushes
    from all sides. Where no robot is seen to push, as with whole pokes, it reads the action.

    Attributes:
        tip: (3, 2) from the robot's place and 1 to where it touches, or None without a robot.
        count: of the steps seen that moved an object.
        gains: (7, m) a linear inverse model, from the mover's place, 1, last step and next step
            to the action. The mover is the robot, or else the object.
        spread: (m, m) a root of the covariance of actions about the one for a step of zero.
        area: (2, 2) the least and greatest coordinates at which objects were pushed.
        workspace: (2, 4) the least and greatest coordinates seen, of the robot and the object.
        range: the gap past which the object doesn't move.
        robot, pushes: the two ensembles.
    """

    tip: Array | None
    count: int = 0
    gains: Array = field(default_factory=lambda: np.zeros(0))
    spread: Array = field(default_factory=lambda: np.zeros(0))
    area: Array = field(default_factory=lambda: np.zeros(0))
    workspace: Array = field(default_factory=lambda: np.zeros(0))
    range: float = np.inf
    robot: Ensemble | None = None
    pushes: Ensemble | None = None

    @classmethod
    def fit(
        cls,
        tracks: Sequence[np.ndarray],
        actions: Sequence[Array],
        rng: np.random.Generator,
        device: str = "cpu",
        *,
        pokes: bool = False,
    ) -> Self | None:
        """From tracks (T + 1, 6) and their actions (T, m). None if too little has moved.

        With `pokes`, each action is known to be a whole one, wherever the robot is.
        """
        paths = [states_along(track) for track in tracks]
        before, after = (np.vstack([path[part] for path in paths]) for part in np.s_[:-1, 1:])
        moved = has_moved(after) & np.concatenate([_lasting(track) for track in tracks])
        model = cls(None if pokes else _find_tip(after[moved]))
        before, sent, after = model.states(before), np.vstack(actions), model.states(after)
        seen = np.isfinite(before + after).all(1)
        before, sent, after, moved = before[seen], sent[seen], after[seen], moved[seen]
        model.count = int(moved.sum())
        if model.count < FEWEST:
            return None
        model.area = np.quantile(columns(after[moved, OBJECT]), [0.02, 0.98], axis=0)
        model.workspace = np.quantile(columns(after[:, :2]), [0, 1], axis=0)

        rows, step = (moved, OBJECT_STEP) if model.tip is None else (moved | True, ROBOT_STEP)
        model.gains = _ridge(_linear(before[rows], after[rows, step]), sent[rows])
        offsets = (sent - model.action(before))[rows]
        covariance = offsets.T @ offsets / len(offsets) + 1e-4 * np.eye(sent.shape[1])
        model.spread = np.linalg.cholesky(covariance)

        def trained(x: Array, y: Array, **settings: Any) -> Ensemble:
            ensemble = Ensemble(seed=int(rng.integers(2**31)), device=device, **settings)
            return ensemble.fit(torch.tensor(x), torch.tensor(y))

        if model.tip is not None:
            x, y = model._robot_inputs(before, sent), columns(after[:, ROBOT_STEP])
            model.robot = trained(x, y, members=2, width=32, steps=min(len(x) // 4 + 30, 1500))
        gaps = model._gaps(before, sent, after[:, ROBOT_STEP])
        model.range = 1.15 * float(np.quantile(gaps[moved], 0.97))
        before, sent, after = (part[gaps <= model.range] for part in (before, sent, after))
        x, frame = model._push_inputs(before, sent, after[:, ROBOT_STEP])
        y = columns(after[:, OBJECT_STEP] / frame, _turn(before[:, MOMENTS], after[:, MOMENTS]))
        model.pushes = trained(x, y, width=48, steps=min(2 * len(x) + 30, 2000), decay=0.1)
        return model

    def states(self, seen: np.ndarray) -> np.ndarray:
        """Rows of `states_along`, with the robot at its tip, or else at the object."""
        states = seen.copy()
        if self.tip is None:
            states[:, ROBOT], states[:, ROBOT_STEP] = seen[:, OBJECT], 0
        else:
            linear = self.tip[:2] @ [1, 1j]
            states[:, ROBOT] = columns(seen[:, ROBOT]) @ linear + complex(*self.tip[2])
            states[:, ROBOT_STEP] = columns(seen[:, ROBOT_STEP]) @ linear
        return states

    def action(self, states: np.ndarray, steps: np.ndarray | None = None) -> Array:
        """(n, m): to first order, the actions that give the mover these steps (n,), or none."""
        return (
            _linear(states, np.zeros(len(states), complex) if steps is None else steps) @ self.gains
        )

    def step(self, states: np.ndarray, actions: Array) -> Step:
        """From states (n, 8), under actions (n, m)."""
        after, noise, epistemic = states.copy(), np.zeros(len(states)), np.zeros(len(states))
        moves = np.zeros(len(states), complex)
        if self.robot is not None:
            moves = self._fast[0](self._robot_inputs(states, actions))[0].mean(0) @ [1, 1j]
        after[:, ROBOT_STEP], after[:, OBJECT_STEP] = moves, 0
        if (near := self._gaps(states, actions, moves) <= self.range).any():
            x, frame = self._push_inputs(states[near], actions[near], moves[near])
            means, variances = self._fast[-1](x)
            mean = means.mean(0)
            after[near, OBJECT_STEP] = frame * (mean[:, :2] @ [1, 1j])
            after[near, MOMENTS] = turned(states[near, MOMENTS], np.exp(1j * mean[:, 2]))
            noise[near] = np.sqrt(variances[..., :2].mean((0, 2)))
            epistemic[near] = np.sqrt(means[..., :2].var(0).mean(1))
        after[:, OBJECT] += after[:, OBJECT_STEP]
        after[:, ROBOT] += after[:, OBJECT_STEP] if self.robot is None else moves
        return Step(after, noise, epistemic)

    def disturbed(self, states: np.ndarray, noise: Array, rng: np.random.Generator) -> np.ndarray:
        """Predicted states (n, 8) with a draw of their `noise` (n,), kept inside the workspace."""
        states, slips = states.copy(), noise * (rng.standard_normal((len(noise), 2)) @ [1, 1j])
        states[:, [OBJECT, OBJECT_STEP] + [ROBOT] * (self.tip is None)] += slips[:, None]
        states[:, :2] = columns(states[:, :2]).clip(*self.workspace).view(complex)
        return states

    @cached_property
    def _fast(self) -> list["_Members"]:
        return [_Members(e) for e in (self.robot, self.pushes) if e is not None]

    def _offsets(self, states: np.ndarray, actions: Array) -> Array:
        return (actions - self.action(states)) @ np.linalg.inv(self.spread).T

    def _gaps(self, states: np.ndarray, actions: Array, moves: np.ndarray) -> Array:
        """(n,): how near the robot's move comes to the object, or the action to those that push."""
        if self.tip is None:
            return np.linalg.norm(self._offsets(states, actions), axis=1)
        ahead = states[:, OBJECT] - states[:, ROBOT]
        gaps = np.abs(ahead - moves * (ahead / (moves + 1e-9)).real.clip(0, 1))
        return gaps * (np.abs(states[:, OBJECT_STEP]) < 2 * LEAST_MOVE)  # it may slide on

    def _robot_inputs(self, states: np.ndarray, actions: Array) -> Array:
        offsets = self._offsets(states, actions)
        return columns(states[:, [ROBOT, ROBOT_STEP]], offsets, np.tanh(3 * offsets))

    def _push_inputs(
        self, states: np.ndarray, actions: Array, moves: np.ndarray
    ) -> tuple[Array, np.ndarray]:
        """The rows, and the direction (n,) of each one's frame."""
        ahead = states[:, OBJECT] - states[:, ROBOT]
        frame = direction(ahead)
        shape = turned(states[:, MOMENTS], frame.conj())
        if self.tip is None:
            return columns(self._offsets(states, actions), states[:, OBJECT], shape), frame
        near = np.abs(ahead), np.abs(ahead - moves), moves / frame
        return columns(*near, shape, states[:, OBJECT_STEP] / frame, frame), frame


class _Members:
    """An ensemble's members in float32, from inputs (n, i) to means and variances (k, n, o)."""

    def __init__(self, ensemble: Ensemble) -> None:
        fit = ensemble.fitted
        weights, biases = ([p.float() for p in part] for part in (fit.weights, fit.biases))
        self._fit = replace(fit, weights=weights, biases=biases)
        self._centre, self._gain = fit.inputs.mean.numpy(), fit.inputs.gain.numpy()
        self._mean, self._sd = fit.targets.mean.numpy(), fit.targets.sd.numpy()

    def __call__(self, x: Array) -> tuple[Array, Array]:
        z = torch.from_numpy(((x - self._centre) * self._gain).clip(-6, 6).astype(np.float32))
        means, logs = self._fit.heads(z.expand(len(self._fit.weights[0]), -1, -1))
        return means.numpy() * self._sd + self._mean, np.exp(logs.numpy()) * self._sd**2


def _linear(states: np.ndarray, steps: np.ndarray) -> Array:
    return columns(states[:, ROBOT], np.ones(len(states)), states[:, ROBOT_STEP], steps)


def _ridge(x: Array, y: Array, penalty: float = 0.1) -> np.ndarray:
    return np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)


def _lasting(track: np.ndarray) -> np.ndarray:
    """(T,): whether the object is elsewhere after a step. A passing robot only makes it flicker."""
    places = np.pad(track[:, OBJECT], 3, "edge")
    return np.abs(places[7:] - places[:-7]) > 2 * LEAST_MOVE


def _find_tip(pushed: np.ndarray) -> Array | None:
    """From states (n, 8) just after a push, when the object is a fixed way ahead of the tip."""
    seen = np.isfinite(pushed[:, ROBOT])
    if seen.sum() < max(FEWEST, len(seen) / 2):
        return None
    pushed = pushed[seen]
    along = direction(pushed[:, ROBOT_STEP] * pushed[:, OBJECT_STEP].conj()).real
    if along.mean() < 0.25 and np.median(np.abs(pushed[:, ROBOT_STEP])) > 1:
        return None  # it came through the air
    pushed = pushed[along >= min(np.median(along), 0.3)]
    heading = direction(pushed[:, OBJECT_STEP])
    ahead = columns(pushed[:, OBJECT] - pushed[:, ROBOT])
    middle, weights = np.median(ahead, axis=0), np.ones((len(pushed), 1))
    x = columns(pushed[:, ROBOT] / 2, np.ones(len(pushed)), heading)
    for _ in range(10):  # Cauchy's weights, since what hides an object can seem to move it
        fit = _ridge(weights * x, weights * (ahead - middle), 2)
        weights = (1 + np.square(ahead - middle - x @ fit).sum(1, keepdims=True) / 0.5) ** -0.5
    return np.vstack([np.eye(2) + fit[:2] / 2, fit[2] + middle])


def _turn(before: np.ndarray, after: np.ndarray) -> Array:
    """(n,) the angle between moments (n, 4), by least squares. A disc has none."""
    products = after * before.conj()
    weights = np.abs(products) * ORDERS
    return (weights * np.angle(products)).sum(1) / (weights @ ORDERS + 0.05)
