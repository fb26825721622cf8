"""Episodes as one table of steps, in the form that a regressor learns them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.base import InputHints
from mbrl.models.kinematics import Kinematics
from mbrl.models.outliers import find_repeats, find_spikes
from mbrl.models.transition import OverPrior, Transition
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

MOST_ROWS = 20_000  # of more steps than this, a random sample is learned
CURVED_CHANGES, MOST_CURVED = 2, 16  # the past changes and the inputs of a GP beside a linear mean

Function = Callable[[Tensor], Tensor]
Mean = Callable[[Memory, Kinematics], Function]
"""A prior mean: for a layout of a regressor's inputs and targets, the map between them."""


@dataclass(frozen=True)
class Transitions:
    """All N steps of some episodes, one after the other.

    Attributes:
        paths, sent: each episode's unwrapped observations (T + 1, n) and actions (T, m).
        age: (N,) the steps since the episode began, or since a reading that was a spike.
        outliers, repeats: (N,) steps that are not to be learned, being wrong or mere copies.
    """

    memory: Memory
    kinematics: Kinematics
    paths: Sequence[Array]
    sent: Sequence[Array]
    age: np.ndarray
    outliers: np.ndarray
    repeats: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Episode], memory: Memory) -> Self:
        spec, episodes = memory.spec, [episode for episode in episodes if len(episode)]
        paths = [spec.space.unwrap(episode.observations) for episode in episodes]
        sent, ages, spoiled = [episode.actions for episode in episodes], [], []
        for spikes in find_spikes(spec, paths, sent):
            index = np.arange(len(spikes))
            ages.append((index - np.maximum.accumulate(np.where(spikes, index + 1, 0)))[:-1])
            spoiled.append(spikes[:-1] | spikes[1:])
        outliers = np.concatenate(spoiled)
        kinematics = _fit_kinematics(spec, paths, outliers)
        repeats = find_repeats(paths, sent)
        return cls(memory, kinematics, paths, sent, np.concatenate(ages), outliers, repeats)

    def without(self, new_outliers: np.ndarray, kinematics: Kinematics | None = None) -> Self:
        """With the marked rows (rows,) among the outliers, and kinematics fitted anew.

        The step after each goes too, since it may start from the reading that was wrong.
        """
        outliers, marked = self.outliers.copy(), self.rows[new_outliers]
        outliers[marked] = outliers[np.minimum(marked + 1, len(outliers) - 1)] = True
        if kinematics is None:
            kinematics = _fit_kinematics(self.memory.spec, self.paths, outliers)
            kinematics.learned &= self.kinematics.learned
        return replace(self, kinematics=kinematics, outliers=outliers)

    def mended_paths(self) -> list[Array]:
        """`paths`, with each reading between two outlying steps set to its neighbours' mean."""
        marks = np.split(self.outliers, np.cumsum([len(sent) for sent in self.sent])[:-1])
        paths = [path.copy() for path in self.paths]
        for path, marked in zip(paths, marks, strict=True):
            spikes = np.flatnonzero(marked[:-1] & marked[1:]) + 1
            path[spikes] = (path[spikes - 1] + path[spikes + 1]) / 2
        return paths

    def episodes(self) -> list[Episode]:
        pairs = zip(self.paths, self.sent, strict=True)
        return [Episode(*pair, derived=self.memory.derived) for pair in pairs]

    def remembering(self, changes: int, actions: int) -> Self:
        return replace(self, memory=replace(self.memory, changes=changes, actions=actions))

    @cached_property
    def states(self) -> Array:
        """(N, size): the extended state before each step."""
        pairs = zip(self.paths, self.sent, strict=True)
        return np.vstack([self.memory.extend(*pair)[:-1] for pair in pairs])

    @cached_property
    def actions(self) -> Array:
        return np.vstack(self.sent)

    @cached_property
    def after(self) -> Array:
        """(N, n): the observation after each step."""
        return np.vstack([path[1:] for path in self.paths])

    @cached_property
    def rows(self) -> np.ndarray:
        """The steps to learn from: no outliers, and none whose history is only assumed."""
        known = self.age >= self.memory.depth + bool(self.memory.derived)
        useful = ~self.outliers & ~self.repeats
        rows = np.flatnonzero(useful & (known if known[useful].mean() >= 0.5 else True))
        if len(rows) > MOST_ROWS:  # in stretches, so that most steps keep their neighbours
            stretches = np.array_split(rows, len(rows) // 50)
            chosen = np.random.default_rng(0).permutation(len(stretches))[: MOST_ROWS // 50]
            rows = np.concatenate([stretches[i] for i in np.sort(chosen)])
        return rows

    @cached_property
    def inputs(self) -> Tensor:
        """(rows, i)."""
        return model_inputs(self.memory, self.states[self.rows], self.actions[self.rows])

    @cached_property
    def targets(self) -> Tensor:
        """(rows, o)."""
        targets = np.vstack([self.kinematics.targets(path) for path in self.paths])
        return torch.tensor(targets[self.rows][:, self.kinematics.learned])

    @cached_property
    def rms_change(self) -> Array:
        """(n,): the RMS change of each state in a step; 0 for context."""
        changes = self.after[self.rows] - self.states[self.rows, : self.after.shape[1]]
        changes[:, self.memory.spec.index(self.memory.spec.context)] = 0
        return np.sqrt(np.square(changes).mean(0))

    def context_changes(self, rows: np.ndarray, memory: Memory | None = None) -> Array:
        """The disturbances for rollouts over the steps `rows` (H, ...), in a `memory`'s layout."""
        return context_changes(memory or self.memory, self.states[rows[0]], self.after[rows])

    @property
    def horizon(self) -> int:
        """About as many steps as the plant takes to move by its own spread, if its runs allow."""
        spans = (
            self.after[self.rows].std(0)[self.rms_change > 0] / self.rms_change[self.rms_change > 0]
        )
        longest = min(np.median([len(sent) for sent in self.sent]) // 2, len(self.rows) // 10)
        return int(max(min(np.clip(2 * spans.max(initial=0), 5, 25), longest), 1))

    @property
    def deepest_lag(self) -> int:
        """The deepest memory that leaves most steps of an episode with a known history."""
        return int(np.median([len(sent) for sent in self.sent]) // 4)

    @property
    def lags(self) -> np.ndarray:
        """(i, 2): for each input, which state, change, action or cosine it is, and its age."""
        memory, n, m = self.memory, self.memory.spec.n_states, self.memory.spec.n_actions
        return np.array(
            [(j, age) for age in range(memory.changes + 1) for j in range(n)]
            + [(n + j, age) for age in [*range(1, memory.actions + 1), 0] for j in range(m)]
            + [(n + m + j, 0) for j in range(memory.space.feature_size - memory.size)]
        )

    @property
    def curved(self) -> np.ndarray:
        """(i,): what a GP beside a linear mean sees: the newest inputs, a step back or more."""
        (kind, age), n = self.lags.T, self.memory.spec.n_states
        useful = ((kind >= n) | (age <= CURVED_CHANGES)) & (self.hints().scale != 0)
        counts = np.cumsum(np.bincount(age[useful]))
        return useful & (age < max(np.count_nonzero(counts <= MOST_CURVED), 2))

    def sources(self, other: Self) -> np.ndarray:
        """(i,): where each input is among those of the `other` memory, or −1."""
        same = (self.lags[:, None] == other.lags).all(-1)
        return np.where(same.any(1), same.argmax(1), -1)

    def remainder(self, mean: Mean | None) -> Tensor:
        """The targets, less what a prior `mean` explains."""
        if mean is None:
            return self.targets.clone()
        return self.targets - mean(self.memory, self.kinematics)(self.inputs)

    def runs(self, values: Array) -> list[Array]:
        """`values` (rows, ...), cut wherever one row isn't the step after the last."""
        breaks = (np.diff(self.rows) > 1) | (self.age[self.rows[1:]] == 0)
        return np.split(values, np.flatnonzero(breaks) + 1)

    def starts(self, horizon: int) -> np.ndarray:
        """Which of the rows (as places in `rows`) begin a run of `horizon` steps."""
        runs = self.runs(np.arange(len(self.rows)))  # type: ignore[arg-type]
        return np.concatenate([run[: max(len(run) - horizon + 1, 0)] for run in runs])

    def hints(self, *, linear: bool = False) -> InputHints:
        """Angles and actions have a natural range, however little of it the data covers.

        A position's change repeats its velocity. Only a `linear` mean gains by a second reading.
        """
        memory, spec = self.memory, self.memory.spec
        space = memory.space.extended(spec.n_actions)
        scale, doubted = space.feature_scale(), np.ones(space.feature_size, bool)
        # Scarce data covers a short arc, on which the cosine could pass for the sine.
        doubted[: space.size] = space.select(periodic=False, plain=True)
        repeated = [p for p, v in spec.velocities.items() if not linear or v in memory.derived]
        repeated += [] if linear else spec.context
        for lag in range(1, memory.changes + 1):
            scale[[lag * spec.n_states + p for p in spec.index(repeated)]] = 0
        actions = slice(memory.size - memory.actions * spec.n_actions, memory.size + spec.n_actions)
        scale[actions] = np.tile(spec.actuators.reach / 2, memory.actions + 1)
        doubted[actions] = memory.actions > 0
        if memory.depth > 2:  # a long memory is a filter, whose weak taps only count together
            doubted[spec.n_states : actions.stop] = False
        return InputHints(scale, doubted)


def model_inputs(memory: Memory, states: Array, actions: Array) -> Tensor:
    """What a regressor sees (..., i) of extended states (..., size) and actions (..., m)."""
    rows = np.concatenate([states, actions], axis=-1)
    return torch.tensor(memory.space.extended(memory.spec.n_actions).features(rows))


def context_changes(memory: Memory, first: Array, later: Array) -> Array:
    """The disturbances (H, ..., size) that make a rollout's context follow the readings.

    Those are `first` (..., n or more) and then `later` (H, ..., n). No model foresees context.
    """
    spec = memory.spec
    places = spec.index(spec.context)
    readings = np.concatenate([first[None, ..., places], later[..., places]])
    return np.diff(readings, axis=0) @ memory.shift()[1].T[places]


def through(
    memory: Memory, kinematics: Kinematics, learned: Function, mean: Mean | None = None
) -> Transition:
    """The step in which `learned`, on top of `mean`, supplies what the kinematics leave open."""
    function = learned if mean is None else OverPrior(mean(memory, kinematics), learned)
    carry, enter = memory.shift()
    carry[:, : memory.spec.n_states] += enter @ kinematics.drift
    effect = torch.tensor(enter @ kinematics.effect)
    return Transition(
        torch.tensor(carry), effect, memory.space.extended(memory.spec.n_actions), function
    )


def _fit_kinematics(spec: SystemSpec, paths: Sequence[Array], outliers: np.ndarray) -> Kinematics:
    marks = np.split(outliers, np.cumsum([len(path) - 1 for path in paths])[:-1])
    pieces = [
        piece
        for path, marked in zip(paths, marks, strict=True)
        for piece in np.split(path, np.flatnonzero(marked) + 1)
    ]
    return Kinematics.fit(spec, [piece for piece in pieces if len(piece) > 1])
