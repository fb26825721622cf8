"""Finding the entries of an observation that are functions of the others, by sparse regression.

The terms are the other states, and the harmonics of a planar chain's joints. The fit is to the
changes in each step: a smooth path can be matched by chance, and its changes can't. What is then
left of an entry is a constant in each episode. If that differs between episodes, it is a context.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.decoding import Decoding, Dependents
from mbrl.system.spec import SystemSpec

CLOSE = 0.03  # the share of an entry's changes, and of its spread, that its formula may miss
ROUNDING = 1e-4  # the same for a formula that is exact, in float32
MOST_ROWS, MOST_JOINTS = 2000, 6


def without_dependents(decoding: Decoding, seen: Sequence[Array], idle: np.ndarray) -> Decoding:
    """`decoding` without the states that follow from others, or are `idle` (n,).

    `seen` holds each episode's observations.
    """
    spec, n = decoding.spec, decoding.spec.n_states
    paths, harmonics = [decoding.decode(rows) for rows in seen], _harmonics(spec)
    terms = [np.c_[x, np.sin(x @ harmonics), np.cos(x @ harmonics)] for x in paths]
    changes = np.vstack([np.diff(rows, axis=0) for rows in terms])
    changes = changes[:: 1 + len(changes) // MOST_ROWS]
    is_context = np.isin(spec.states, spec.context)
    free = ~np.isin(spec.states, [*spec.angles, *spec.velocities, *spec.velocities.values()])
    usable = np.r_[~spec.is_angle & ~idle, np.ones(2 * harmonics.shape[1], bool)] & changes.any(0)

    formulas: dict[int, tuple[Array, float]] = {
        j: (np.zeros(len(usable)), np.median(np.vstack(paths)[:, j]))
        for j in np.flatnonzero(idle).tolist()
    }
    implied = []
    for j in np.flatnonzero(free & ~idle & ~is_context)[::-1].tolist():
        others = usable & (np.arange(len(usable)) != j)
        linear = others & (np.arange(len(usable)) < n)
        weights = _sparse_fit(changes, changes[:, j], linear, ROUNDING)
        if weights is None and harmonics.size:  # a chain's geometry is a function of its pose
            pose = others & ~np.isin(np.arange(len(usable)), np.flatnonzero(free))
            pose[spec.index(spec.velocities.values())] = False
            pose[spec.index(spec.context)] = others[spec.index(spec.context)]
            weights = _sparse_fit(changes, changes[:, j], pose, CLOSE)
        if weights is None or any(own[j] for own, _ in formulas.values()):
            continue
        lefts = [x[:, j] - rows @ weights for x, rows in zip(paths, terms, strict=True)]
        slack = CLOSE * np.concatenate([x[:, j] - x[:, j].mean() for x in paths]).std()
        if np.concatenate([left - left.mean() for left in lefts]).std() > slack:
            continue
        usable[j], offsets = False, np.array([np.median(left) for left in lefts])
        contexts = np.array([x[0] * (is_context & ~weights[:n].astype(bool)) for x in paths])
        if (found := _offset(offsets, contexts, slack / 3)) is None:
            implied.append(j)
            found = np.eye(n)[j], 0.0
        weights[:n] += found[0]
        formulas[j] = weights, found[1]
    if not formulas:
        return decoding

    entries = sorted(formulas)
    kept = [i for i in range(n) if i not in formulas or i in implied]
    weights = np.array([formulas[j][0] for j in entries])
    offset = np.array([formulas[j][1] for j in entries])
    amplitudes = weights[:, n:].reshape(len(entries), 2, -1)
    used = amplitudes.any((0, 1))
    dependents = Dependents(
        decoding.columns[entries],
        offset,
        weights[:, kept].T,
        harmonics[kept][:, used],
        amplitudes[..., used].reshape(len(entries), -1).T,
    )
    names = [f"offset({name})" if i in implied else name for i, name in enumerate(spec.states)]
    turning = harmonics[:, used].any(1) & ~weights[:, :n].any(0)
    spec = replace(
        spec,
        states=[names[i] for i in kept],
        angles=list(itertools.compress(names, spec.is_angle | turning)),
        context=[names[i] for i in kept if is_context[i] or i in implied],
    )
    return Decoding(decoding.raw, spec, decoding.columns[kept], decoding.cosines[kept], dependents)


def _harmonics(spec: SystemSpec) -> Array:
    """(n, h): the sum of each run of neighbouring joints, which may be angles."""
    joints = sorted(spec.index({*spec.angles, *spec.velocities}))
    if len(joints) > MOST_JOINTS:
        joints = sorted(spec.index(spec.angles))
    spans = itertools.combinations(range(len(joints) + 1), 2)
    runs = [np.isin(np.arange(spec.n_states), joints[slice(*span)]) for span in spans]
    return np.reshape(runs, (-1, spec.n_states)).T.astype(float)


def _sparse_fit(terms: Array, target: Array, usable: np.ndarray, tolerance: float) -> Array | None:
    """Weights for as few of the `usable` terms as give `target`, by backward elimination."""
    chosen = np.flatnonzero(usable).tolist()
    if not chosen or len(target) < len(chosen) * (1 if tolerance == ROUNDING else 2) + 3:
        return None
    # The triangular factor has the same least squares as the rows, at no cost for their number.
    factor = np.asarray(np.linalg.qr(np.c_[terms, target] / np.linalg.norm(target), mode="r"))

    def fit(some: list[int]) -> tuple[float, Array]:
        weights = np.zeros(len(usable))
        weights[some] = np.linalg.lstsq(factor[:, some], factor[:, -1])[0]
        return float(np.linalg.norm(factor[:, :-1] @ weights - factor[:, -1])), weights

    if (least := fit(chosen)[0]) > tolerance:
        return None
    while len(chosen) > 1:
        fewer = min(([i for i in chosen if i != out] for out in chosen), key=lambda s: fit(s)[0])
        if fit(fewer)[0] > np.clip(3 * least, ROUNDING, tolerance):
            break
        chosen = fewer
    # Many terms that nearly fit are an approximation of something else.
    return fit(chosen)[1] if least < ROUNDING or len(chosen) <= MOST_JOINTS else None


def _offset(offsets: Array, contexts: Array, slack: float) -> tuple[Array, float] | None:
    """Each episode's offset (k,) as slopes on their `contexts` (k, n) and a constant, if it is."""
    n = contexts.shape[1]
    options = np.vstack([np.zeros(n), np.eye(n), -np.eye(n)])
    misses = abs(offsets[:, None] - contexts @ options.T).max(0)
    if misses.min() <= slack:
        return options[misses.argmin()], 0.0
    if len(offsets) > 1 and np.ptp(offsets) <= slack:
        return np.zeros(n), float(offsets.mean())
    return None
