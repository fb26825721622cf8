"""Whether learning has stalled, and which part is at fault."""

from collections.abc import Sequence

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.learner.history import Trial
from mbrl.learner.outcome import Outcome
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import Forecast
from mbrl.search.search import PolicySearch
from mbrl.system.episode import Episode

PATIENCE, PROGRESS = 2, 0.05  # stalled: this many trials without this share of improvement
SHORT, POOR = 0.6, 0.5  # a horizon's share of a trial, and a model's error
HOPEFUL = 3.0  # a forecast promised success if it ended within this many times a trial's tolerance

MODEL_WRONG = (
    "Stalled, in the model: it predicted success and the plant disagreed. More trials often mend "
    "that. If not, look for what the spec leaves out: a hidden state, a delay, an angle that isn't "
    "declared, or a control period too long for the plant."
)
MODEL_UNSURE = (
    "Stalled, in the model: the goal is reached on some of the plants that fit the data, but not "
    "on most. It needs more trials, or a `first_policy` that goes nearer the goal."
)
MODEL_POOR = (
    "Stalled, in the model: it misses {:.0%} of each step's change, too much to plan on. If noise "
    "drowns a step, name the positions' `velocities` in the spec, or lengthen the control period."
)
HORIZON_SHORT = (
    "Stalled, in the search: it looks only {:.3g} s ahead, of trials of {:.3g} s, and finds no way "
    "to the goal in that time. Raise `horizon`, or lengthen the control period."
)
SEARCH_FAILED = (
    "Stalled, in the search: it can't reach and hold the goal even on its own model. Check that "
    "the motors are strong enough for that, inside the state limits. If they are, try longer "
    "episodes or `horizon`, a wider cost, or more `iterations`."
)


def has_stalled(losses: Sequence[float]) -> bool:
    """Whether the last trials, with these losses, were no clear gain on those before."""
    earlier, recent = losses[:-PATIENCE], losses[-PATIENCE:]
    return bool(earlier) and min(recent) > (1 - PROGRESS) * min(earlier)


@torch.no_grad()
def diagnose(
    search: PolicySearch,
    policy: NetworkPolicy,
    promised: Forecast,
    history: Sequence[Trial],
    *,
    mechanism: bool,
) -> tuple[str, str]:
    """After a stall, the part at fault ("model", "search" or ""), and advice.

    `policy` is the search's new one, and `promised` was predicted of the last trial. A
    `mechanism` is identified through noise, so its error in one step says little.
    """
    goal, objective = search.goal, search.objective

    def works(states: Array, actions: Array, costs: Array, tolerance: float = 1.0) -> bool:
        """Whether a predicted episode would count as a trial that worked."""
        if not all(np.isfinite(part).all() for part in (states, actions, costs)):
            return False
        bad = goal.floor + tolerance * goal.cost_range
        return Outcome.judge([Episode(states, actions)], [costs], goal.floor, bad).worked

    if works(promised.states[1], promised.actions[1], np.diff(promised.cost, prepend=0), HOPEFUL):
        return "model", MODEL_WRONG
    paths = search.rollout(policy, 64)
    states, actions = paths.states[..., : policy.spec.n_states], policy.squash(paths.pre_tanh)
    costs = objective.cost(states[:, :-1], actions)
    inside = (objective.limits.depth(states).abs() <= 1).all(-1).all(-1).numpy()
    reached = inside & list(map(works, states.numpy(), actions.numpy(), costs.numpy()))
    if reached.mean() > 0.5:
        return "", ""  # the last trial has taught it the way
    if reached.any():
        return "model", MODEL_UNSURE
    # Only a sound model, searched over the whole task, can show that the motors are too weak.
    dt, longest = search.model.spec.dt, max(trial.steps for trial in history)
    if search.steps < SHORT * longest:
        return "search", HORIZON_SHORT.format(search.steps * dt, longest * dt)
    if (error := history[-1].model_error or 0) > POOR and not mechanism:
        return "model", MODEL_POOR.format(error)
    return "search", SEARCH_FAILED
