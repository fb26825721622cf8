"""Behaviour cloning: a built-in network that acts like another policy."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.coverage import representative
from mbrl.optim.adam import Adam
from mbrl.optim.base import TorchObjective
from mbrl.policies.classic import ClassicNetwork
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import RBFNetwork
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory

CENTRES = 32
SAMPLES = 2000
JITTER = (0.02, 0.05, 0.15)  # how far from the paths the teacher is asked, in the states' spread
RIDGE = 1e-3
SATURATION = 0.99  # of an action's range: tanh reaches the limit itself only at infinity


def clone_policy(
    teacher: Callable[[Array], Array],
    memory: Memory,
    episodes: Sequence[Episode],
    rng: np.random.Generator,
    *,
    polish: bool = False,
) -> NetworkPolicy:
    """An RBF policy that acts like `teacher` on and near the paths of `episodes`.

    With its centres fixed the network is linear in its weights, so least squares fits it. `polish`
    then moves the centres too, by gradient descent.
    """
    actuators, seen = memory.spec.actuators, np.vstack([e.observations for e in episodes])
    spread = memory.spec.space.select(seen.std(0).clip(max=1), seen.std(0))
    states, actions = _demonstrations(teacher, memory, episodes, spread, rng)
    unit = torch.tensor((actions - actuators.middle) / actuators.reach)
    pre_tanh = unit.clamp(-SATURATION, SATURATION).atanh()
    scale = np.where(states.std(0) > 0, states.std(0), 1)
    student = NetworkPolicy(memory, torch.nn.Identity(), states.mean(0), scale)
    features = student.features(torch.tensor(states))

    anchors = features[representative(features.numpy(), 3 * CENTRES // 4)[:CENTRES]]
    distances = torch.cdist(features, anchors)
    width = distances.min(1).values.quantile(0.9).clamp(min=0.05)
    shares = (-0.5 * (distances / width) ** 2).softmax(1)
    local = torch.nn.functional.pad(features[:, None] - anchors, (1, 0), value=1.0)
    design = (shares[..., None] * local).flatten(1)
    gram = design.T @ design + RIDGE * torch.eye(design.shape[1], dtype=design.dtype)
    laws = torch.linalg.solve(gram, design.T @ pre_tanh).unflatten(0, (len(anchors), -1))
    offsets, gains = laws[:, 0].contiguous(), laws[:, 1:].mT.contiguous()
    student.network = RBFNetwork(anchors, offsets, gains, width.log().repeat(features.shape[1]))
    if polish:
        fit_network(student, torch.tensor(states), pre_tanh, rng)
    return student


def fit_network(
    policy: NetworkPolicy, states: Tensor, pre_tanh: Tensor, rng: np.random.Generator
) -> None:
    """Fit `policy`'s network to act as tanh(`pre_tanh`) (n, m) in extended `states` (n, size)."""
    features, targets = policy.features(states), pre_tanh.clamp(-3, 3)
    if isinstance(policy.network, ClassicNetwork):
        targets = 1.1 * (targets / 1.5).tanh()  # where its sine squashing gives nearly the same

    def loss() -> Tensor:
        rows = rng.integers(len(features), size=256)
        outputs = policy.network(features[rows])
        return torch.nn.functional.smooth_l1_loss(outputs, targets[rows], beta=0.1)

    TorchObjective(loss, policy.parameters()).minimize(Adam(1500, 0.02))


def _demonstrations(
    teacher: Callable[[Array], Array],
    memory: Memory,
    episodes: Sequence[Episode],
    spread: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Extended states and the teacher's actions, along perturbed copies of the episodes."""
    states, actions, count = [], [], 0
    while count < SAMPLES:
        for episode in episodes:
            path = episode.observations
            path = path + rng.choice(JITTER, (len(path), 1)) * spread * rng.normal(size=path.shape)
            getattr(teacher, "reset", lambda: None)()
            actions.append(np.array([teacher(state) for state in path[:-1]]))
            states.append(memory.extend(path, np.nan_to_num(actions[-1]))[:-1])
            count += len(episode)
    answered = np.isfinite(np.vstack(actions)).all(1)
    return np.vstack(states)[answered], np.vstack(actions)[answered]
