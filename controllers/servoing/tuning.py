"""From experience to weights: which features matter, and what the target tends to do."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from controllers.servoing.experience import Experience
from controllers.servoing.fqi import Transitions, local_fqi, published_fqi
from controllers.servoing.law import AlignedLaw, PublishedLaw, best_efforts, penalized
from controllers.servoing.weights import Weights
from mbrl.core.errors import Array

FEWEST_STEPS = 30
SHRINKAGE = {"by_channel": 0.5, "by_cell": 30.0}  # times 1,000 steps over the steps at hand
FLOOR = 0.15  # the share of equal weights that stays, for targets unlike those seen so far
MOST_LEAD = 0.8
STRETCH = 8  # [steps]


def tune(experiences: Sequence[Experience], law: AlignedLaw, prior: Weights) -> Weights:
    """Fit the channels and levels with the cells held at `prior`, and the reverse."""
    if sum(len(e.plain_steps) for e in experiences) < FEWEST_STEPS:
        return prior

    def greedy(grams: Array) -> Array:
        return best_efforts(penalized(grams, law.penalties(grams, prior.penalties)), law.dynamics)

    def factors(part: str) -> Array:
        data = _join(experiences, part, [e.plain_steps for e in experiences])
        # The policy is blind to the scale of a frame's G, so a bold target mustn't count for more.
        effect = law.penalties(data.grams.sum(axis=1), prior.penalties).sum(axis=1)
        data.grams[:] /= np.where(effect > 0, effect, 1)[:, None, None, None]
        theta = local_fqi(data, greedy, SHRINKAGE[part] * 1000 / min(len(data.costs), 1000))
        return FLOOR + (1 - FLOOR) * theta

    cells = prior.cells.copy()
    cells[cells > 0] *= factors("by_cell")
    channels = factors("by_channel").reshape(prior.channels.shape)
    return Weights(channels, cells / cells.sum(), prior.penalties, _lead(experiences))


def tune_as_published(
    experiences: Sequence[Experience], law: PublishedLaw, weights: Weights
) -> Weights:
    """Improve the channels, levels and penalties on every step, the last ones included."""
    data = _join(experiences, "by_channel", [np.arange(len(e.costs)) for e in experiences])
    actions = len(weights.penalties)
    efforts = np.broadcast_to(
        penalized(np.float32(0), np.eye(actions)), (len(data.grams), actions, *data.grams.shape[2:])
    )
    theta = published_fqi(
        dataclasses.replace(data, grams=np.hstack([data.grams, efforts], dtype=np.float32)),
        lambda grams: best_efforts(grams, law.dynamics),
        np.r_[weights.channels.ravel(), weights.penalties],
    )
    channels = theta[:-actions].reshape(weights.channels.shape)
    return Weights(channels, weights.cells, theta[-actions:]) if channels.any() else weights


def mean_effect(experiences: Sequence[Experience]) -> Array:
    """The mean JᵀJ (m, m): how much, and how alike, the actions move what the servo looks at."""
    grams = [e.by_cell[..., :-1, :-1].sum(axis=1).mean(axis=0) for e in experiences]
    return np.mean(grams, axis=0, dtype=float)


def _lead(experiences: Sequence[Experience]) -> float:
    """The feedforward gain: the AR(1) coefficient of successive stretches' mean efforts, in JᵀJ.

    It is near 1 after a moving target and 0 or less before a still one. Within a stretch, the
    servo's corrections cancel the exploration's noise. The first third of an episode is left
    out, since an approach from afar looks like pursuit.
    """
    effect, covariance, variance = mean_effect(experiences), 0.0, 1e-12
    for e in experiences:
        late = e.efforts[e.plain_steps[e.plain_steps >= len(e.costs) // 3]]
        if len(late) >= 2 * STRETCH:
            means = sliding_window_view(late, STRETCH, axis=0).mean(axis=-1)
            before, after = means[:-STRETCH], means[STRETCH:]
            covariance += np.sum(before @ effect * after)
            variance += np.sum(before @ effect * before)
    return float(np.clip(covariance / variance, 0, MOST_LEAD))


def _join(experiences: Sequence[Experience], part: str, steps: Sequence[np.ndarray]) -> Transitions:
    firsts = np.cumsum([0, *(len(e.seen) for e in experiences)])
    pairs = list(zip(experiences, steps, strict=True))
    return Transitions(
        np.concatenate([getattr(e, part) for e in experiences]),
        np.concatenate([first + t for first, t in zip(firsts, steps, strict=False)]),
        np.concatenate([e.efforts[t] for e, t in pairs]),
        np.concatenate([e.costs[t] for e, t in pairs]),
    )
