"""Holding the model to account: is it to be believed, and if learning stalls, which part failed?"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from mbrl.core.errors import Array
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import Forecast
from mbrl.rollout.particles import Rollout
from mbrl.search.goal import Goal
from mbrl.search.search import PolicySearch
from mbrl.system.costs import GoalCost, step_costs
from mbrl.system.episode import Episode

SOLVED = 0.15  # a cost this near the lowest, in the search's unit, counts as being at the goal
PATIENCE, PROGRESS = 2, 0.05  # stalled: this many trials without this share of improvement

MODEL_WRONG = (
    "Stalled, in the model: it predicted success and the plant disagreed. More trials often mend "
    "that. If not, look for what the spec leaves out: a hidden state, a delay, an angle that isn't "
    "declared, or a control period too long for the plant."
)
MODEL_UNSURE = (
    "Stalled, in the model: the goal is reached on some of the plants that fit the data, but not "
    "on most. It needs more trials, or a `first_policy` that goes nearer the goal."
)
SEARCH_FAILED = (
    "Stalled, in the search: it can't reach and hold the goal even on its own model. Check that "
    "the motors are strong enough for that, inside the state limits. If they are, try longer "
    "episodes or `horizon`, a wider cost, or more `iterations`."
)


def diagnose(
    search: PolicySearch,
    policy: NetworkPolicy,
    promised: Forecast | None,
    failed: Sequence[bool],
    last_goal: Mapping[str, float],
) -> tuple[str, str]:
    """The part at fault ("model", "search" or ""), and advice.

    `policy` is the search's new one. `promised` was predicted of the last trial, whose movable
    goals were `last_goal`. `failed` says which episodes ended early as failures.
    """
    goal, cost, episodes = search.goal, search.objective.cost, search.episodes

    def total(episode: Episode, lost: bool) -> float:
        missing = lost * max(search.horizon - len(episode), 0)
        excess = (step_costs(cost, episode) - goal.floor) / goal.cost_range
        return (excess.sum() + missing) / (len(episode) + missing)

    if promised is None or len(episodes) <= PATIENCE:
        return "", ""
    totals = list(map(total, episodes, failed))
    improving = min(totals[-PATIENCE:]) < (1 - PROGRESS) * min(totals[:-PATIENCE])
    last_cost = cost.with_goal(last_goal) if isinstance(cost, GoalCost) else cost
    if improving or (
        not failed[-1] and _ending(goal, step_costs(last_cost, episodes[-1])) < SOLVED
    ):
        return "", ""
    if _ending(goal, np.diff(promised.cost, prepend=0)) < 2 * SOLVED:
        return "model", MODEL_WRONG
    reached = _reached(search, policy, search.rollout(policy, 64), SOLVED)
    if reached.mean() > 0.5:
        return "", ""  # the last trial has taught it the way
    return ("model", MODEL_UNSURE) if reached.any() else ("search", SEARCH_FAILED)


def _ending(goal: Goal, costs: Array) -> Array:
    """The last fifth of step costs (..., T) above the lowest, in the search's unit."""
    return (costs[..., -max(costs.shape[-1] // 5, 1) :].mean(-1) - goal.floor) / goal.cost_range


@torch.no_grad()
def _reached(
    search: PolicySearch, policy: NetworkPolicy, paths: Rollout, near: float
) -> np.ndarray:
    """Which paths (p,) end this `near` to the goal, and keep to the limits on the way."""
    objective, states = search.objective, paths.states[:, :-1, : search.model.spec.n_states]
    costs = objective.cost(states, policy.squash(paths.drives)).numpy()
    inside = (objective.limits.depth(states).abs() <= 1).all(-1).all(-1).numpy()
    return inside & (_ending(search.goal, costs) < near)
