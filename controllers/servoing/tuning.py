"""From experience to weights: which features matter."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from controllers.servoing.experience import Experience
from controllers.servoing.fqi import Transitions, local_fqi, published_fqi
from controllers.servoing.law import Law, best_efforts, penalized
from controllers.servoing.weights import Weights
from mbrl.core.errors import Array

FEWEST_STEPS = 30
SHRINKAGE = {"by_channel": 0.5, "by_cell": 30.0}  # times 1,000 steps over the steps at hand
FLOOR = 0.15  # the share of equal weights that stays, for targets unlike those seen so far


def tune(experiences: Sequence[Experience], law: Law, prior: Weights, last: Weights) -> Weights:
    """Fit the channels and levels with the cells held at `prior`, and the reverse.

    The penalties and the lead stay as in the `last` weights.
    """
    if sum(len(e.usable_steps) for e in experiences) < FEWEST_STEPS:
        return dataclasses.replace(last, channels=prior.channels, cells=prior.cells)

    def greedy(grams: Array) -> Array:
        return best_efforts(penalized(grams, law.penalties(grams, prior.penalties)), law.dynamics)

    def factors(part: str) -> Array:
        data = _join(experiences, part, [e.usable_steps for e in experiences])
        # The policy is blind to the scale of a frame's G, so a bold target mustn't count for more.
        effect = law.penalties(data.grams.sum(axis=1), prior.penalties).sum(axis=1)
        data.grams[:] /= np.where(effect > 0, effect, 1)[:, None, None, None]
        theta = local_fqi(data, greedy, SHRINKAGE[part] * 1000 / min(len(data.costs), 1000))
        return FLOOR + (1 - FLOOR) * theta

    cells = prior.cells.copy()
    cells[cells > 0] *= factors("by_cell")
    channels = factors("by_channel").reshape(prior.channels.shape)
    return dataclasses.replace(last, channels=channels, cells=cells / cells.sum())


def tune_as_published(
    experiences: Sequence[Experience], law: Law, prior: Weights, last: Weights
) -> Weights:
    """Improve the `last` channels, levels and penalties, on every step of each episode."""
    data = _join(experiences, "by_channel", [np.arange(len(e.costs)) for e in experiences])
    actions = len(last.penalties)
    efforts = np.broadcast_to(
        penalized(np.float32(0), np.eye(actions)), (len(data.grams), actions, *data.grams.shape[2:])
    )
    theta = published_fqi(
        dataclasses.replace(data, grams=np.hstack([data.grams, efforts], dtype=np.float32)),
        lambda grams: best_efforts(grams, law.dynamics),
        np.r_[last.channels.ravel(), last.penalties],
    )
    channels = theta[:-actions].reshape(last.channels.shape)
    return Weights(channels, last.cells, theta[-actions:]) if channels.any() else last


def _join(experiences: Sequence[Experience], part: str, steps: Sequence[np.ndarray]) -> Transitions:
    firsts = np.cumsum([0, *(len(e.seen) for e in experiences)])
    pairs = list(zip(experiences, steps, strict=True))
    return Transitions(
        np.concatenate([getattr(e, part) for e in experiences]),
        np.concatenate([first + t for first, t in zip(firsts, steps, strict=False)]),
        np.concatenate([e.efforts[t] for e, t in pairs]),
        np.concatenate([e.costs[t] for e, t in pairs]),
    )
