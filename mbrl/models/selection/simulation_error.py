"""Refining a fit's weights on its multi-step error, by Gauss-Newton steps.

A one-step fit takes noisy readings for the state, which biases it, and spends its freedom on the
fastest motion. Simulation error has neither fault, but it needs a good first guess.
Reference: Ljung, "System Identification", 1999, sections 7.2 and 10.2.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.models.base import Semiparametric
from mbrl.models.open_loop import open_loop
from mbrl.models.selection.cross_validation import FOLDS, CrossValidated, blocks_of, long_horizon
from mbrl.models.steps import model_inputs, through
from mbrl.models.transition import Transition

REACH = 4  # of a stretch, in horizons of the held-out rule
STRETCHES = 60
ITERATIONS = 8
WORTH = 0.3  # of a step's error, as evidence: those of a simulation are far from independent
MOST_WORK = 5e8  # multiplications in an iteration
CONVERGED = 0.005  # in the log of the error


def refined(model: CrossValidated) -> CrossValidated | None:
    """`model` with refined weights. None if its runs are too short, or it is too large."""
    steps, blocks = model.steps, blocks_of(model.steps)
    horizon = long_horizon(steps, REACH)
    first = steps.rows[steps.starts(horizon)]
    first = first[blocks[first] == blocks[first + horizon - 1]]
    first = first[:: 1 + len(first) // STRETCHES]
    weights = cast(Semiparametric, model.regressor).weights().numpy()
    work = len(first) * horizon * weights.size * (steps.memory.size**2 + weights.size)
    if len(first) < 2 * FOLDS or work > MOST_WORK:
        return None

    report("Refining the model on its simulations")
    problem = Stretches(model, first + np.arange(horizon)[:, None])
    loss = problem.loss(weights)
    if not np.isfinite(loss):
        return None
    for _ in range(ITERATIONS):
        grams, moments = problem.normal_equations(weights, blocks[first])
        goal = _solve(grams.sum(0), moments.sum(0)).reshape(weights.shape)
        trials = (weights + share * (goal - weights) for share in (1, 0.4, 0.1))
        better = next(((w, new) for w in trials if (new := problem.loss(w)) < loss), None)
        if better is None:
            break
        gain, (weights, loss) = (loss - better[1]) / problem.evidence, better
        if gain < CONVERGED:
            break
    # Without each block, the weights would move as the last linear problem's solution does.
    others = [np.arange(FOLDS) != k for k in range(FOLDS)]
    without = np.array([_solve(grams[kept].sum(0), moments[kept].sum(0)) for kept in others])
    folds = weights - goal + without.reshape(FOLDS, *weights.shape)
    regressor = cast(Semiparametric, model.regressor).with_weights(torch.tensor(weights))
    return replace(model, regressor=regressor, fold_weights=torch.tensor(folds))


def _solve(gram: Array, moment: Array) -> Array:
    """The weights' prior is standard normal."""
    return cast(Array, np.linalg.solve(gram + np.eye(len(gram)), moment))


class Stretches:
    """The open-loop errors over the steps `rows` (H, k), as a function of the weights (o, d).

    As in the held-out rule, each state's error at each horizon counts by its logarithm.
    """

    def __init__(self, model: CrossValidated, rows: np.ndarray) -> None:
        self.model, steps = model, model.steps
        self.start, self.actions = steps.states[rows[0]], steps.actions[rows]
        self.context = steps.context_changes(rows)
        self.moving = np.flatnonzero(steps.rms_change > 0)
        self.seen = steps.after[rows][..., self.moving]
        self.floor = 1e-12 * steps.rms_change[self.moving] ** 2
        self.evidence = WORTH * model.targets.numel()

    def loss(self, weights: Array) -> float:
        """The negative log posterior [nats]."""
        with np.errstate(all="ignore"):
            variance = self._variance(self._path(weights)[..., self.moving] - self.seen)
        return (self.evidence * np.log(variance).mean() + np.square(weights).sum()) / 2

    def normal_equations(self, weights: Array, blocks: np.ndarray) -> tuple[Array, Array]:
        """Each block's JᵀJ (folds, o d, o d) and Jᵀ(J w − errors), with unit noise."""
        path, advance = self._path(weights), self._advance(weights)
        before, size = np.concatenate([self.start[None], path[:-1]]), path.shape[-1]
        states = torch.tensor(before, requires_grad=True)
        with torch.enable_grad():
            rows = torch.cat([states, torch.tensor(self.actions)], -1)
            outputs = advance.function(advance.space.features(rows)).sum((0, 1))
            slopes = np.stack([_gradient(output, states) for output in outputs], -2)
        inputs = model_inputs(self.model.steps.memory, before, self.actions)
        features = cast(Semiparametric, self.model.regressor).features(inputs).numpy()
        carry, effect = advance.carry[:, :size].numpy(), advance.effect.numpy()

        sensitivity = np.zeros((len(self.start), size, weights.size))
        jacobian, own = (
            np.empty((*self.seen.shape, weights.size)),
            np.eye(len(weights))[..., None],
        )
        for t, (slope, feature) in enumerate(zip(slopes, features, strict=True)):
            direct = (own * feature[:, None]).reshape(len(feature), len(weights), -1)
            sensitivity = carry @ sensitivity + effect @ (slope @ sensitivity + direct)
            jacobian[t] = sensitivity[:, self.moving]
        errors = path[..., self.moving] - self.seen
        gain = np.sqrt(self.evidence / errors.size / self._variance(errors))
        jacobian *= gain[..., None]
        targets = jacobian @ weights.ravel() - gain * errors
        parts = [jacobian[:, blocks == k].reshape(-1, weights.size) for k in range(FOLDS)]
        moments = [targets[:, blocks == k].ravel() @ part for k, part in enumerate(parts)]
        return np.array([part.T @ part for part in parts]), np.array(moments)

    def _variance(self, errors: Array) -> Array:
        return np.square(errors).mean(1, keepdims=True) + self.floor

    def _advance(self, weights: Array) -> Transition:
        model, steps = self.model, self.model.steps
        learned = model.regressor.expand(torch.tensor(weights[None]))
        return through(steps.memory, steps.kinematics, learned, model.mean)

    def _path(self, weights: Array) -> Array:
        return open_loop(self._advance(weights), self.start, self.actions, self.context)


def _gradient(output: Tensor, states: Tensor) -> Array:
    return torch.autograd.grad(output, states, retain_graph=True)[0].numpy()
