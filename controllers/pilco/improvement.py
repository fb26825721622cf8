"""One round of PILCO's policy search, for each kind of network and of propagation."""

import copy
from typing import Literal

import torch
from torch import nn

from mbrl.policies.cloning import fit_network
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.forecast import Forecast
from mbrl.search.matching import MomentSearch
from mbrl.search.search import PolicySearch
from mbrl.system.memory import Memory

Network = Literal["rbf", "linear"] | nn.Module


def by_particles(
    search: PolicySearch, network: Network, old: list[NetworkPolicy], *, replan: bool = True
) -> NetworkPolicy:
    """The best of the policies so far, and with `replan` of fresh ones too, refined."""
    kept = still_fit(old, search)
    if kept and not replan:
        fresh = []
    elif network == "rbf":
        fresh = search.seeds()
    elif network == "linear":
        fresh = [search.seeder.linear()]
    else:
        teacher, memory = search.improve(search.seeds()), _bare(search.model.memory)
        origin, scale = teacher.origin[: memory.size], teacher.scale[: memory.size]
        fresh = [
            _teach(
                search.adopt(NetworkPolicy(memory, copy.deepcopy(network), origin, scale)),
                teacher,
                search,
            )
        ]
    return search.improve([*kept, *fresh])


def by_moments(search: PolicySearch, old: list[NetworkPolicy]) -> tuple[NetworkPolicy, Forecast]:
    """As `by_particles`, with the classic network, refined and forecast by moment matching."""
    matching, teacher = MomentSearch(search), search.improve(search.seeds())
    fresh = _teach(matching.blank(teacher), teacher, search)
    kept = [policy for policy in old if policy.memory == search.model.memory]
    policy = matching.improve([*kept, fresh], max(search.engine.iterations // 10, 1))
    return policy, matching.forecast(policy)


def _teach(pupil: NetworkPolicy, teacher: NetworkPolicy, search: PolicySearch) -> NetworkPolicy:
    """A network that is slow to roll out starts as the copy of one that was quick to find."""
    states = search.rollout(teacher, 128, holding=True).states.flatten(0, 1)
    states = states + torch.tensor(0.03 * teacher.scale * search.rng.standard_normal(states.shape))
    fit_network(pupil, states, teacher.pre_tanh(states).detach(), search.rng)
    return pupil


def still_fit(old: list[NetworkPolicy], search: PolicySearch) -> list[NetworkPolicy]:
    """The old policies, unless the model's memory has changed under them."""
    memory = search.model.memory
    known = memory, search.seeder.memory, _bare(memory)
    return [search.adopt(policy) for policy in old if policy.memory in known]


def _bare(memory: Memory) -> Memory:
    return Memory(memory.spec, derived=memory.derived)
