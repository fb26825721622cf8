"""An episode of any policy on a model's mean."""

import torch

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.policies.base import Policy
from mbrl.rollout.linearise import MeanStep
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode

FAR = 1e3  # of a state's scale: a path that gets here has diverged


def simulate_policy(
    model: ForwardModel, policy: Policy, start: Array, steps: int, decoding: Decoding | None = None
) -> Episode:
    """From rest at `start`. It is `terminated` where the policy halts or the path diverges.

    With a `decoding`, the start and the observations are raw ones.
    """
    step, fit, n = MeanStep(model.transition()), model.fitted, model.spec.n_states
    decoding = decoding or Decoding.identity(model.spec)
    state, seen, actions = model.memory.at_rest(decoding.decode(start)), [start], []
    policy.reset()
    for _ in range(steps):
        actions.append(policy(seen[-1]))
        state = step(state[None], actions[-1][None])[0]
        sound = (abs(state - fit.origin) < FAR * fit.scale)[:n].all()
        seen.append(decoding.encode(torch.tensor(state[:n])).numpy() if sound else seen[-1])
        if policy.status.halt or not sound:
            return Episode(seen, actions, terminated=True)
    return Episode(seen, actions)
