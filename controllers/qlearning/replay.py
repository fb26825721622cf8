"""Experience replay: the real steps that an improvement learns from, a bounded share of all."""

from collections.abc import Sequence

import numpy as np

from controllers.qlearning.choices import ActionGrid, features
from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec
from mbrl.values.iteration import Steps
from mbrl.values.q import Batch

MOST_STEPS = 20_000
FEW_VALUES = 100  # of each state, in a finite problem
BEST = 3  # so many of the cheapest episodes always count as recent
DECAY, LEAST = 0.85, 0.01  # of an episode's relevance: with each later episode, and its floor


def replayed(
    lengths: Sequence[int], totals: Sequence[float], rng: np.random.Generator
) -> dict[int, float]:
    """The places of the episodes to learn from, with their relevance, given all their costs.

    The cheapest and the newest fill up to half of `MOST_STEPS`, and random older ones the rest.
    """
    newest = np.arange(len(lengths))[::-1]
    best = newest[np.argsort(np.take(totals, newest), kind="stable")[:BEST]]
    order = np.array(list(dict.fromkeys([newest[0], *best, *newest])))
    rng.shuffle(order[1 + np.searchsorted(np.cumsum(np.take(lengths, order)), MOST_STEPS / 2) :])
    order = order[: 1 + np.searchsorted(np.cumsum(np.take(lengths, order)), MOST_STEPS)]
    return {
        int(i): 1.0 if i in best else max(DECAY ** (newest[0] - i), LEAST) for i in sorted(order)
    }


def real_batch(
    spec: SystemSpec,
    choices: ActionGrid,
    episodes: Sequence[Episode],
    costs: Sequence[Array],
    relevance: Sequence[float],
    discount: float,
) -> Batch:
    """Only an episode that `terminated` ends in a terminal step. One out of time goes on in Q."""
    steps = Steps.joined(
        [
            Steps.along(
                features(spec, e.observations)[None],
                choices.numbers(e.actions)[None],
                c[None],
                terminated=e.terminated,
            )
            for e, c in zip(episodes, costs, strict=True)
        ]
    )
    return Batch(steps, np.repeat(relevance, [*map(len, episodes)]), discount)


def tells_states_apart(steps: Steps) -> bool:
    """Whether any reward has depended on more than the action, or an end has cut rewards off."""
    if steps.terminal.any() and steps.costs.any():
        return True
    by_action = np.zeros(steps.actions.max() + 1)
    by_action[steps.actions] = steps.costs
    return not np.allclose(by_action[steps.actions], steps.costs, rtol=1e-5, atol=0)


def is_finite_problem(steps: Steps) -> bool:
    """Whether the same few states come up again and again, as on a board. It needs no model."""
    moved = steps.states[(steps.states != steps.following).any(1)]
    if any(len(np.unique(column)) > FEW_VALUES for column in moved.T):
        return False
    return 3 * len(np.unique(moved, axis=0)) <= len(moved)
