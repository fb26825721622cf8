"""What the ends of episodes say of the task: which were failures, and what caused them."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

MANY = 4  # failures, among which a limit must explain more than one
Face = tuple[int, int]
"""Of a box: its side, 0 for the lower and 1 for the upper, and the state's place."""


def failures(episodes: Sequence[Episode], costs: Sequence[Array]) -> list[bool]:
    """Which episodes the plant ended as failures, given each one's step costs.

    An end is a success if its step is cheaper than every ordinary one, or if each step costs the
    same and more than nothing: then the task is to finish soon.
    """
    ordinary = np.concatenate(
        [c[:-1] if e.terminated else c for e, c in zip(episodes, costs, strict=True)]
    )
    if not len(ordinary):
        return [True] * len(episodes)
    hurry = np.ptp(ordinary) == 0 and ordinary[0] > 0
    return [
        e.terminated and not (c[-1] < ordinary.min() or (hurry and c[-1] <= ordinary[0]))
        for e, c in zip(episodes, costs, strict=True)
    ]


def clear_failures(episodes: Sequence[Episode], costs: Sequence[Array]) -> list[bool]:
    """`failures`, but where every step costs something, an end at the usual cost is a success."""
    every = np.concatenate(costs)
    usual = np.median(every) if every.min() > 0 else -np.inf
    return [
        bool(bad and c[-1] > usual) for bad, c in zip(failures(episodes, costs), costs, strict=True)
    ]


def crossed_faces(
    edges: Array, ends: Array, votes: Callable[[Array], Array]
) -> Iterator[tuple[Face, int]]:
    """Faces of the box `edges` (2, n) that some `ends` (k, n) lie beyond, and how many do.

    A greedy set cover: `votes` (2, n) ranks the faces, given how far beyond each the ends not yet
    explained are (k, 2, n), as a share of the box's width.
    """
    beyond = np.stack([edges[0] - ends, ends - edges[1]], axis=1)
    beyond /= np.maximum(edges[1] - edges[0], 1e-300)
    while (beyond > 0).any():
        side, column = divmod(int(votes(beyond).argmax()), edges.shape[1])
        crossed = beyond[:, side, column] > 0
        yield (side, column), int(crossed.sum())
        beyond = beyond[~crossed]


def infer_limits(
    spec: SystemSpec, episodes: Sequence[Episode], failed: Sequence[bool]
) -> dict[str, tuple[float, float]]:
    """The spec's state limits, and as few more as explain why the `failed` episodes ended.

    A new limit stands at the furthest value that any episode has survived.
    """
    alive = np.vstack(
        [e.observations[: len(e) + 1 - lost] for e, lost in zip(episodes, failed, strict=True)]
    )
    ends = [e.observations[-2:] for e, lost in zip(episodes, failed, strict=True) if lost]
    last = np.reshape(
        [end[-1] for end in ends if not any(map(spec.broken_limit, end))], (-1, spec.n_states)
    )
    edges, limits = np.array([alive.min(0), alive.max(0)]), dict(spec.state_limits)
    last[:, spec.index(spec.context)] = edges[0, spec.index(spec.context)]  # it ends nothing
    # Whatever falls over is also at its fastest, so a position is the likelier cause.
    likely = np.array([0.5 if name in spec.velocities.values() else 1 for name in spec.states])

    def votes(beyond: Array) -> Array:
        return likely * ((beyond > 0).sum(0) + 0.1 * np.tanh(beyond.clip(min=0)).mean(0))

    for (side, column), count in crossed_faces(edges, last, votes):
        pair = list(limits.get(spec.states[column], (-np.inf, np.inf)))
        pair[side] = edges[side, column]
        # Among many failures, one that passed an edge may have done so by the way.
        if pair[0] < pair[1] and (len(last) < MANY or count > 1):
            limits[spec.states[column]] = pair[0], pair[1]
    return limits
