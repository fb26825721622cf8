"""What a real plant asks of a model beyond a fit: a memory, fewer outliers, less freedom.

The plain GP comes first. Each addition is screened by cheap linear algebra on that fit, and only
one that passes costs another. So a plant that needs none of them pays almost nothing.
"""

import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.models.outliers import GUILTY, RARE, find_suspects, robust_sd
from mbrl.models.selection.candidate import Candidate, held_out_losses
from mbrl.models.selection.pseudo_observations import Imagined
from mbrl.models.steps import Steps

MOST_CHANGES, MOST_ACTIONS = 6, 30  # the longest memory that is tried [steps]
ROUNDS = 3
EXACT = 1e-4  # a fit that leaves less than this share of the variance has nothing left to explain
# One-step evidence [nats], after the price of the added terms: for actions alone, and with changes.
# Changes always filter sensor noise a little, which isn't worth a larger state.
SIGNIFICANT = 12.0, 30.0
GLARING = 0.4  # the share of the noise that is left; sensor noise alone never gives below a half
CLEARLY_BETTER = np.log(0.8)  # in held-out multi-step error
LINEAR = 1e-3  # a sharpness at which an input acts only through the kernel's linear term
DROWNED = 0.25  # the share of a change's variance that is noise, in a plant that is logged fast
FILTER = 15  # [steps] the memory that is then tried

IDLE = 0.8  # the share of unexplained variance at which an output isn't worth a GP
ROUGH = 0.01  # the share of unexplained variance at which the likelihood may chase misfit
ENOUGH_ROWS = 200  # to tell one complexity from another
SHORTEST_LENGTHSCALES = (2.0, 4.0, 8.0)  # in the inputs' scales
HEAD_START = np.log(1.1)  # the free fit's hyperparameters have bent to the held-out rows too


def choose_structure(plain: Candidate, *, choose_memory: bool) -> Candidate:
    """The best model that can be reached from the `plain` fit."""

    def remembering(model: Candidate) -> Candidate:
        for _ in range(ROUNDS if choose_memory else 0):
            if (longer := with_more_memory(model)) is None:
                break
            model = longer
        return model

    # The steps that an unknown delay spoils look like outliers, and outliers can hide a delay.
    model = without_idle_outputs(remembering(plain))
    if (cleaner := without_outliers(model)) is not None:
        model = remembering(cleaner)
    if (mechanism := guided(model, choose_memory)) is not None:
        return mechanism
    return filtered(smoothed(model)) if choose_memory else smoothed(model)


class Proposal(NamedTuple):
    """A longer memory, its evidence [nats], and the share (o,) of the noise that it leaves."""

    changes: int
    actions: int
    evidence: float
    left: Array


def with_more_memory(model: Candidate) -> Candidate | None:
    """A refit with a longer memory, where the data clearly calls for one."""
    if not (proposals := _propose(model)):
        return None
    report("Looking for delay and hidden states")
    sketches = [_with_linear_memory(model, proposal) for proposal in proposals]
    losses = held_out_losses([model, *sketches])
    gains = np.zeros(len(sketches)) if losses is None else (losses[1:] - losses[0]).mean(1)
    best, left, gain = model, np.ones(len(model.priors)), 0.0
    for proposal, sketch, own_gain in zip(proposals, sketches, gains, strict=True):
        glaring = (proposal.left / left).min() < GLARING
        if glaring or own_gain < gain + CLEARLY_BETTER:
            refit = model.refit(sketch.steps)
            if _is_better(refit, best, glaring):
                best, left, gain = refit, proposal.left, own_gain
    return None if best is model else best


def _is_better(longer: Candidate, shorter: Candidate, glaring: bool) -> bool:
    """Whether a longer memory pays on held-out steps.

    Any memory averages sensor noise out, which lowers one-step errors by up to √2. Beyond that they
    decide alone: on an unstable plant under feedback, open-loop rollouts favour the wrong model.
    """
    misses = [robust_sd(candidate.residuals()[1]) for candidate in (longer, shorter)]
    if glaring and (misses[0] ** 2 < GLARING * misses[1] ** 2).any():
        return True
    return _excess(longer, shorter) < CLEARLY_BETTER


def _excess(rival: Candidate, model: Candidate) -> float:
    """The log of `rival`'s held-out error over `model`'s. Infinite, if the data can't tell."""
    losses = held_out_losses([model, rival])
    return np.inf if losses is None else float((losses[1] - losses[0]).mean())


def without_outliers(model: Candidate) -> Candidate | None:
    """A refit without the few steps that all the others contradict."""
    trimmed = model
    for _ in range(ROUNDS):  # outliers bend the fit, and so hide each other
        learned = trimmed.steps.kinematics.learned
        suspects = find_suspects(*trimmed.residuals(), trimmed.steps.pace[learned])
        if not suspects.any() or len(trimmed.steps.rows) < (1 - RARE) * len(model.steps.rows):
            break
        report("Looking for outliers")
        trimmed = trimmed.refit(trimmed.steps.without(suspects))
    if trimmed is model:
        return None
    # The fit that never saw the suspects judges them, and those that it can explain come back.
    steps = replace(trimmed.steps, outliers=model.steps.outliers)
    guilty = (abs(trimmed.scores(steps)) > GUILTY).any(1) & trimmed.steps.outliers[steps.rows]
    if not guilty.any():
        return None
    return trimmed.refit(steps.without(guilty, steps.kinematics), trimmed.priors)


def without_idle_outputs(model: Candidate) -> Candidate:
    """Leave a position to its velocity, if the GP finds only noise in what that rule misses."""
    steps, spec = model.steps, model.steps.memory.spec
    learned, positions = steps.kinematics.learned.copy(), np.isin(spec.states, [*spec.velocities])
    idle = positions[learned] & np.array([prior.noise > IDLE for prior in model.priors])
    if not idle.any():
        return model
    learned[learned] = ~idle
    steps = replace(steps, kinematics=replace(steps.kinematics, learned=learned))
    return model.refit(steps, list(itertools.compress(model.priors, ~idle)))


def guided(model: Candidate, choose_memory: bool) -> Candidate | None:
    """A refit that leans on Lagrange's equations, if it has a lower held-out multi-step error."""
    steps, memory = model.steps, model.steps.memory
    # One rough output among exact ones is a want of data, which isn't worth the wait.
    rough = np.median([prior.noise for prior in model.priors]) > ROUGH
    possible = (
        memory.spec.velocities and model.mean is None and (choose_memory or not memory.changes)
    )
    if not (rough and possible and len(steps.rows) >= ENOUGH_ROWS):
        return None
    steps = steps.remembering(0, memory.actions)
    if (imagined := Imagined.of(steps)) is None:
        return None
    rival = Candidate.guided(steps, model.gp, imagined)
    return rival if _excess(rival, model) < 0 else None


def smoothed(model: Candidate) -> Candidate:
    """The fit with the lowest held-out multi-step error, among ever smoother ones.

    What a real plant does beyond its states is not independent noise, so the marginal likelihood
    follows it with short lengthscales that hold nowhere else. One-step errors don't show this.
    """
    rough = [prior.noise > ROUGH for prior in model.priors]
    best, head_start = model, HEAD_START
    for shortest in SHORTEST_LENGTHSCALES if len(model.steps.rows) >= ENOUGH_ROWS else ():
        sharp = [bool(prior.sharpness.max() > 1 / shortest) for prior in best.priors]
        if not (outputs := np.logical_and(rough, sharp)).any():
            break
        report("Choosing the model's complexity")
        smoother = best.smoother(shortest, outputs)
        if _excess(smoother, best) > head_start:
            break
        best, head_start = smoother, 0.0
    return best


def filtered(model: Candidate) -> Candidate:
    """A long, linear memory, if noise drowns a step's change and that clearly predicts better.

    No single lag then shows in the evidence, though together they reveal the slow motion.
    """
    steps, memory, spec = model.steps, model.steps.memory, model.steps.memory.spec
    free = ~np.isin(spec.states, [*spec.velocities])[steps.kinematics.learned]
    lags = min(FILTER, _reach(steps), len(steps.rows) // (8 * (spec.n_states + spec.n_actions)))
    noise = np.array([prior.noise for prior in model.priors])
    if lags <= max(memory.changes, 3) or not (noise[free] > DROWNED).any():
        return model
    report("Trying a long memory")
    longer = Proposal(lags, max(lags, memory.actions), 0.0, np.ones(len(noise)))
    rival = _with_linear_memory(model, longer)
    # Inputs that were dropped on a sample of the rows may well show in all of them.
    priors = [replace(p, sharpness=p.sharpness.clamp(min=LINEAR)) for p in rival.priors]
    rival = rival.refit(rival.steps, priors)
    return rival if _excess(rival, model) < CLEARLY_BETTER else model


def _reach(steps: Steps) -> int:
    """The deepest memory that leaves most steps of an episode with a known history."""
    return int(np.median([len(sent) for sent in steps.sent]) // 4)


def _propose(model: Candidate) -> list[Proposal]:
    """The memories whose contents, as linear terms, best explain what the GP couldn't.

    First comes the best that adds only actions, and then the best of all, if they are significant.
    """
    steps, memory, spec = model.steps, model.steps.memory, model.steps.memory.spec
    n, m, rows = spec.n_states, spec.n_actions, len(steps.rows)
    open_outputs = np.array([prior.noise > EXACT for prior in model.priors])
    reach = _reach(steps)
    deepest = steps.remembering(min(MOST_CHANGES, reach), min(MOST_ACTIONS, reach))
    columns = deepest.states[steps.rows, n:]
    columns = columns - columns.mean(0)
    useful = (deepest.hints().scale[n : deepest.memory.size] != 0) & (columns.std(0) > 0)
    gram = model.unexplained(columns / np.where(useful, columns.std(0), 1))
    change_lags = np.arange(n * deepest.memory.changes) // n + 1
    action_lags = np.arange(m * deepest.memory.actions) // m + 1
    # Schwarz's price of a term, raised where the GP has left few degrees of freedom to test it on.
    price = np.log(rows) / 2 / model.kept.mean(0).clip(min=1 / 3)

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
    own = gram[:, columns][:, :, columns] + 0.01 * np.eye(len(columns))
    explained = (cross * np.linalg.solve(own, cross)).sum((1, 2))
    return (1 - explained / np.maximum(total, 1e-300)).clip(min=1e-6)


def _with_linear_memory(model: Candidate, proposal: Proposal) -> Candidate:
    """A quick sketch of the refit: the new inputs enter linearly, and nothing is tuned."""
    old, spec = model.steps.memory, model.steps.memory.spec
    places = [spec.n_states * (1 + old.changes)] * spec.n_states * (proposal.changes - old.changes)
    places += [old.size] * spec.n_actions * (proposal.actions - old.actions)
    priors = [
        replace(
            prior,
            sharpness=torch.tensor(np.insert(prior.sharpness.numpy(), places, LINEAR)),
            slope=max(prior.slope, 10.0),
            noise=max(prior.noise * left, min(prior.noise, EXACT)),
        )
        for prior, left in zip(model.priors, proposal.left, strict=True)
    ]
    return model.refit(model.steps.remembering(proposal.changes, proposal.actions), priors)
