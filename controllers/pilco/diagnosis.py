"""When learning stalls, which part failed?"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from mbrl.costs import GoalCost, step_costs
from mbrl.episode import Episode
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import Forecast
from mbrl.search.search import PolicySearch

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

    def excess(costs: np.ndarray) -> np.ndarray:
        return (costs - goal.floor) / goal.cost_range

    def ending(costs: np.ndarray) -> np.ndarray:
        return excess(costs[..., -max(costs.shape[-1] // 5, 1) :].mean(-1))

    def total(episode: Episode, lost: bool) -> float:
        missing = lost * max(search.horizon - len(episode), 0)
        return (excess(step_costs(cost, episode)).sum() + missing) / (len(episode) + missing)

    if promised is None or len(episodes) <= PATIENCE:
        return "", ""
    totals = list(map(total, episodes, failed))
    improving = min(totals[-PATIENCE:]) < (1 - PROGRESS) * min(totals[:-PATIENCE])
    last_cost = cost.with_goal(last_goal) if isinstance(cost, GoalCost) else cost
    if improving or (not failed[-1] and ending(step_costs(last_cost, episodes[-1])) < SOLVED):
        return "", ""
    if ending(np.diff(promised.cost, prepend=0)) < 2 * SOLVED:
        return "model", MODEL_WRONG
    with torch.no_grad():
        states, drives = search.rollout(policy, 64)
        states = states[:, :-1, : search.model.spec.n_states]
        reached = ending(cost(states, policy.squash(drives)).numpy()) < SOLVED
        reached &= (search.objective.limits.depth(states).abs() <= 1).all(-1).all(-1).numpy()
    if reached.mean() > 0.5:
        return "", ""  # the last trial has taught it the way
    return ("model", MODEL_UNSURE) if reached.any() else ("search", SEARCH_FAILED)
