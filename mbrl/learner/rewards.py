"""What an environment's rewards and endings say of the task, where nobody has stated it."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.learner.quadratic import DiagonalQuadratic
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.transition import Transition
from mbrl.rollout.linearise import MeanStep, with_slope
from mbrl.system.costs import Cost, QuadraticCost
from mbrl.system.episode import Episode
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec

TRUSTED = 0.25  # how far past the data's range a learned cost keeps its slope, as a share of it
EXACT = 0.01  # a formula is the reward's own if it errs by less than this share of their spread


class LearnedCost:
    """A function of states and actions side by side, as a cost."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.function(torch.cat([states, actions], dim=-1))


class _GPCost:
    """A GP from rows (n, i) to their costs (n,).

    It levels off a little outside the data's range, so no search gains by running away.
    """

    def __init__(self, rows: Array, costs: Array, space: StateSpace) -> None:
        room = space.select(np.inf, TRUSTED * np.ptp(rows, axis=0))
        self.bounds = np.array([rows.min(0) - room, rows.max(0) + room])
        gp = GaussianProcess(inducing=100).fit(
            space.features(torch.tensor(rows)), torch.tensor(costs[:, None])
        )
        one = torch.ones(1, 1, dtype=torch.float64)
        self.function = Transition(one.new_zeros(1, space.size), one, space, gp.expansion())
        self._compiled = MeanStep(self.function)

    def __call__(self, both: Tensor) -> Tensor:
        both = both.clamp(*both.new_tensor(self.bounds))
        if both[..., 0].numel() < 100 or both.device.type != "cpu":
            return self.function.to(both.device)(both[..., :1], both[..., 1:])[..., 0]
        # On whole rollouts the compiled kernel is much faster, though it has no second derivative.
        rows = both.flatten(0, -2)
        linearised = self._compiled.linearise(*np.hsplit(rows.numpy(force=True), [1]))
        return with_slope(*linearised, rows).reshape(both.shape[:-1])


def failures(episodes: Sequence[Episode], costs: Sequence[Array]) -> list[bool]:
    """Which episodes the plant ended as failures, given each one's step costs.

    An end is a success if its step is cheaper than every ordinary one, or if each step costs the
    same and more than nothing: then the task is to finish soon.
    """
    ordinary = np.concatenate(
        [c[:-1] if e.terminated else c for e, c in zip(episodes, costs, strict=True)]
    )
    if not len(ordinary):
        return [True] * len(episodes)
    hurry = np.ptp(ordinary) == 0 and ordinary[0] > 0
    return [
        e.terminated and not (c[-1] < ordinary.min() or (hurry and c[-1] <= ordinary[0]))
        for e, c in zip(episodes, costs, strict=True)
    ]


def learn_cost(spec: SystemSpec, episodes: Sequence[Episode]) -> Cost:
    """The cost that the episodes' rewards imply.

    Where they reward nothing but staying alive, it is the distance from the usual start.
    """
    costs = [-np.asarray(episode.rewards) for episode in episodes]
    before, after, labels = [], [], []
    for episode, cost, failed in zip(episodes, costs, failures(episodes, costs), strict=True):
        steps = len(episode) - failed  # a penalty for failing is the state limits' business
        before.append(np.hstack([episode.observations[:-1], episode.actions])[:steps])
        after.append(np.hstack([episode.observations[1:], episode.actions])[:steps])
        labels.append(cost[:steps])
        if episode.terminated and not failed:  # the goal itself is better than any step to it
            before.append(after[-1][-1:])
            after.append(after[-1][-1:])
            labels.append(cost.min(keepdims=True) - (np.ptp(cost) or 1))
    if len(known := np.concatenate(labels)) and np.ptp(known) > 0:
        space = spec.space.extended(spec.n_actions)
        # A formula is exact beyond the data too. It may be of a step's first state or of its last.
        if len(known) > 8 * space.size:
            for rows in map(np.vstack, (before, after)):
                formula = DiagonalQuadratic.fit(rows, known, space)
                if formula.error(rows, known) < EXACT * known.std():
                    return LearnedCost(formula)
        return LearnedCost(_GPCost(np.vstack(before), known, space))
    starts = np.array([episode.observations[0] for episode in episodes])
    home = starts[0] + spec.difference(starts, starts[0]).mean(0)
    spread = np.vstack([spec.difference(episode.observations, home) for episode in episodes]).std(0)
    weights = np.divide(1, spread**2, out=np.ones_like(spread), where=spread > 0)
    return QuadraticCost(
        spec, *(dict(zip(spec.states, part, strict=True)) for part in (home, weights))
    )


def infer_limits(
    spec: SystemSpec, episodes: Sequence[Episode], failed: Sequence[bool]
) -> dict[str, tuple[float, float]]:
    """The spec's state limits, and as few more as explain why the `failed` episodes ended.

    A new limit stands at the furthest value that any episode has survived.
    """
    alive = np.vstack(
        [e.observations[: len(e) + 1 - lost] for e, lost in zip(episodes, failed, strict=True)]
    )
    ends = [e.observations[-2:] for e, lost in zip(episodes, failed, strict=True) if lost]
    last = np.reshape(
        [end[-1] for end in ends if not any(map(spec.broken_limit, end))], (-1, spec.n_states)
    )
    edges, limits = np.array([alive.min(0), alive.max(0)]), dict(spec.state_limits)
    beyond = np.stack([edges[0] - last, last - edges[1]], axis=1) / np.maximum(
        np.ptp(alive, axis=0), 1e-300
    )
    # Whatever falls over is also at its fastest, so a position is the likelier cause.
    likely = np.array([0.5 if name in spec.velocities.values() else 1 for name in spec.states])
    while (beyond > 0).any():
        votes = likely * ((beyond > 0).sum(0) + 0.1 * np.tanh(beyond.clip(min=0)).mean(0))
        side, column = np.unravel_index(votes.argmax(), votes.shape)
        pair = list(limits.get(spec.states[column], (-np.inf, np.inf)))
        pair[side] = edges[side, column]
        if pair[0] < pair[1]:
            limits[spec.states[column]] = pair[0], pair[1]
        beyond = beyond[beyond[:, side, column] <= 0]
    return limits
