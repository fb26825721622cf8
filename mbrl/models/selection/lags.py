"""Choosing a model's memory: past actions for a delay, and past changes for hidden states.

Lags are screened as linear terms on the present fit. Only a memory that passes costs a refit.
"""

from typing import NamedTuple

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.models.outliers import robust_sd
from mbrl.models.selection.cross_validation import CrossValidated, held_out_losses, log_error_ratio

MOST_CHANGES, MOST_ACTIONS = 6, 30  # the longest memory that is tried [steps]
EXACT = 1e-4  # a fit that leaves less than this share of the variance has nothing left to explain
# One-step evidence [nats], after the penalty on the added terms: for actions alone, and with
# changes. Changes always filter sensor noise a little, which isn't worth a larger state.
SIGNIFICANT = 12.0, 30.0
DECISIVE = 0.4  # the share of the noise that is left; filtering alone never gives below a half
CLEARLY_BETTER = np.log(0.8)  # in held-out multi-step error


class Proposal(NamedTuple):
    """A longer memory, its evidence [nats], and the share (o,) of the noise that it leaves."""

    changes: int
    actions: int
    evidence: float
    left: Array


def with_more_memory(model: CrossValidated) -> CrossValidated | None:
    """A refit with a longer memory, where the data clearly calls for one."""
    if not (proposals := _propose(model)):
        return None
    report("Looking for delay and hidden states")
    approximations = [_with_linear_memory(model, proposal) for proposal in proposals]
    losses = held_out_losses([model, *approximations])
    gains = np.zeros(len(approximations)) if losses is None else (losses[1:] - losses[0]).mean(1)
    best, left, gain = model, np.ones(len(model.priors)), 0.0
    for proposal, approximation, own_gain in zip(proposals, approximations, gains, strict=True):
        decisive = (proposal.left / left).min() < DECISIVE
        if decisive or own_gain < gain + CLEARLY_BETTER:
            refit = model.refit(approximation.steps)
            if _is_better(refit, best, decisive):
                best, left, gain = refit, proposal.left, own_gain
    return None if best is model else best


def _is_better(longer: CrossValidated, shorter: CrossValidated, decisive: bool) -> bool:
    """Whether a longer memory pays on held-out steps.

    Any memory averages sensor noise out, which lowers one-step errors by up to √2. Beyond that they
    decide alone: on an unstable plant under feedback, open-loop rollouts favour the wrong model.
    """
    misses = [robust_sd(candidate.residuals()[1]) for candidate in (longer, shorter)]
    if decisive and (misses[0] ** 2 < DECISIVE * misses[1] ** 2).any():
        return True
    return log_error_ratio(longer, shorter) < CLEARLY_BETTER


def _propose(model: CrossValidated) -> list[Proposal]:
    """The memories whose contents, as linear terms, best explain what the fit couldn't.

    First comes the best that adds only actions, and then the best of all, if they are significant.
    """
    steps, memory, spec = model.steps, model.steps.memory, model.steps.memory.spec
    n, m, rows = spec.n_states, spec.n_actions, len(steps.rows)
    open_outputs = model.noise_shares > EXACT
    reach = steps.deepest_lag
    deepest = steps.remembering(min(MOST_CHANGES, reach), min(MOST_ACTIONS, reach))
    columns = deepest.states[steps.rows, n:]
    columns = columns - columns.mean(0)
    useful = (deepest.hints().scale[n : deepest.memory.size] != 0) & (columns.std(0) > 0)
    standardised = columns / np.where(useful, columns.std(0), 1)
    gram = model.regression.unexplained(torch.tensor(standardised)).numpy()
    change_lags = np.arange(n * deepest.memory.changes) // n + 1
    action_lags = np.arange(m * deepest.memory.actions) // m + 1
    # The BIC penalty on a term, raised where the fit has left few degrees of freedom.
    price = np.log(rows) / 2 / (1 - model.regression.leverage.numpy()).mean(0).clip(min=1 / 3)

    options = []
    for changes in range(memory.changes, deepest.memory.changes + 1):
        for actions in range(memory.actions, deepest.memory.actions + 1):
            new_changes = (memory.changes < change_lags) & (change_lags <= changes)
            new_actions = (memory.actions < action_lags) & (action_lags <= actions)
            new = np.flatnonzero(np.append(new_changes, new_actions) & useful)
            if 0 < len(new) < rows / 4:
                left = np.where(open_outputs, _left_over(gram, new), 1)
                nats = -rows / 2 * np.log(left) - len(new) * price
                options.append(Proposal(changes, actions, nats.clip(min=0).sum(), left))

    proposals: dict[tuple[int, int], Proposal] = {}
    groups = [option for option in options if option.changes == memory.changes], options
    for group, enough in zip(groups, SIGNIFICANT, strict=True):
        if (most := max((option.evidence for option in group), default=0)) > enough:
            good = (option for option in group if option.evidence > 0.85 * most)
            shortest = min(good, key=lambda option: 2 * option.changes + option.actions)
            proposals[shortest.changes, shortest.actions] = shortest
    return list(proposals.values())


def _left_over(gram: Array, columns: np.ndarray) -> Array:
    """1 − R² (o,) of the last column on these, from Gram matrices (o, c + 1, c + 1)."""
    cross, total = gram[:, columns, -1:], gram[:, -1, -1]
    own = gram[:, columns][:, :, columns]
    own = own + (0.01 + 1e-12 * abs(own)) * np.eye(len(columns))  # exact data has huge entries
    explained = (cross * np.linalg.solve(own, cross)).sum((1, 2))
    return (1 - explained / np.maximum(total, 1e-300)).clip(min=1e-6)


def _with_linear_memory(model: CrossValidated, proposal: Proposal) -> CrossValidated:
    """A quick refit: the new inputs enter linearly, and nothing is tuned."""
    steps = model.steps.remembering(proposal.changes, proposal.actions)
    sources = steps.sources(model.steps)
    priors = [
        prior.with_inputs(sources).with_noise(max(prior.noise * left, min(prior.noise, EXACT)))
        for prior, left in zip(model.priors, proposal.left, strict=True)
    ]
    return model.refit(steps, priors)
