"""Finding the structure of observations that nobody has described."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mbrl.core.errors import Array
from mbrl.system.decoding import Decoding
from mbrl.system.dependence import without_dependents
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

ON_CIRCLE = 0.05  # how far sin² + cos² may stray from 1, as a root mean square
EXPLAINED = 0.9  # the share of a position's changes that its velocity must account for
RARE = 0.1  # of the steps
LEAST_STEPS = 10


def discover(raw: SystemSpec, episodes: Sequence[Episode]) -> Decoding:
    """Find angles, velocities, context, and entries that are functions of the others.

    A wrong find of a velocity does no harm: the model learns what the integration gets wrong.
    """
    seen = [episode.observations for episode in episodes]
    held = _held(seen)
    decoding = _with_velocities(_with_angles(raw, seen, held), seen)
    spec, names = decoding.spec, np.array(decoding.spec.states)
    paired = np.isin(names, [*spec.velocities, *spec.velocities.values()])
    idle = _idle(seen)[decoding.columns] & ~paired
    context = held[decoding.columns] & ~paired & ~idle
    if (idle | context).all():  # nothing has moved yet
        return decoding
    decoding.spec = replace(spec, context=names[context].tolist())
    return without_dependents(decoding, seen, idle)


def _held(seen: Sequence[Array]) -> np.ndarray:
    """Which entries change only between episodes, or in rare and large single jumps."""
    changes = abs(np.vstack([np.diff(rows, axis=0) for rows in seen]))
    moves, span = changes > 0, np.ptp(np.vstack(seen), axis=0)
    creeps = (moves & (changes < 0.05 * span)).sum(0) > moves.sum(0) / 2
    return (moves.mean(0) < RARE) & ~(moves[1:] & moves[:-1]).any(0) & ~creeps


def _idle(seen: Sequence[Array]) -> np.ndarray:
    """Which entries are the same in all episodes, or zero but for pulses, like a contact force."""
    rows = np.vstack(seen)
    fixed = (rows == rows[0]).all(0) & (len(seen) > 2)
    return fixed | ((rows != 0).mean(0) < RARE)


def _with_angles(raw: SystemSpec, seen: Sequence[Array], held: np.ndarray) -> Decoding:
    """Angles are wrapped, or given as sine and cosine."""
    rows, partner = np.vstack(seen), dict[int, int]()
    fits = [
        (np.sqrt(np.mean((rows[:, a] ** 2 + rows[:, b] ** 2 - 1) ** 2)), a, b)
        for a, b in itertools.combinations(np.flatnonzero(~held).tolist(), 2)
    ]
    for off_circle, a, b in sorted(fits):
        allowed = min(ON_CIRCLE, 0.2 * np.hypot(*rows[:, [a, b]].std(0)))
        allowed = allowed if len(rows) > LEAST_STEPS else min(allowed, 1e-6)
        if off_circle < allowed and not {a, b} & {*partner, *partner.values()}:
            partner[b] = a  # gymnasium's habit is the cosine first
    columns = np.array([i for i in range(raw.n_states) if i not in partner.values()])
    cosines = np.array([partner.get(i, -1) for i in columns])
    names = [
        f"angle({raw.states[c]}, {raw.states[i]})" if c >= 0 else raw.states[i]
        for i, c in zip(columns, cosines, strict=True)
    ]
    jumps = abs(np.vstack([np.diff(path, axis=0) for path in seen]))
    wraps = (jumps > 1.7 * np.pi).any(0) & ~((jumps > np.pi / 2) & (jumps < 1.5 * np.pi)).any(0)
    periodic = (cosines >= 0) | (wraps & (np.ptp(rows, axis=0) < 2.05 * np.pi))[columns]
    angles = list(itertools.compress(names, periodic))
    safe, levels = raw.safe_action, raw.actuators.levels
    spec = SystemSpec(names, raw.actions, raw.dt, angles, safe_action=safe, levels=levels)
    return Decoding(raw, spec, columns, cosines)


def _with_velocities(decoding: Decoding, seen: Sequence[Array]) -> Decoding:
    """The pairs that agree on a time step."""
    spec, columns, cosines = decoding.spec, decoding.columns.copy(), decoding.cosines.copy()
    rates = _rates(spec, [spec.unwrap(decoding.decode(rows)) for rows in seen])
    for (p, _), step in rates.items():
        if step < 0 and cosines[p] >= 0:  # the sine came first after all
            columns[p], cosines[p] = cosines[p], columns[p]
    rates = {pair: abs(step) for pair, step in rates.items() if step > 0 or cosines[pair[0]] >= 0}
    if rates:
        dt = next(iter(rates.values()))
        dt = spec.dt if abs(dt / spec.dt - 1) < 0.15 else float(f"{dt:.3g}")
        pairs = sorted(pair for pair, step in rates.items() if abs(step / dt - 1) < 0.15)
        spec = replace(spec, dt=dt, velocities={spec.states[p]: spec.states[v] for p, v in pairs})
    return Decoding(decoding.raw, spec, columns, cosines)


def _rates(spec: SystemSpec, paths: Sequence[Array]) -> dict[tuple[int, int], float]:
    """The time step that each pair (position, velocity) implies, the clearest pairs first."""
    before, after = np.vstack([x[:-1] for x in paths]), np.vstack([x[1:] for x in paths])
    changes, fits = after - before, []
    moving = np.flatnonzero(changes.any(0)).tolist() if len(changes) > LEAST_STEPS else []
    for v in (v for v in moving if spec.states[v] not in spec.angles):
        speeds, moves = np.column_stack([before[:, v], after[:, v]]), changes[:, moving]
        shares = np.linalg.lstsq(speeds, moves)[0]
        lefts = np.square(moves - speeds @ shares).sum(0) / np.square(moves).sum(0)
        for p, left, own in zip(moving, lefts, shares.T, strict=True):
            # An integration rule averages the two speeds. It doesn't take their difference.
            if p != v and left < 1 - EXPLAINED and abs(own).sum() < 1.5 * abs(own.sum()):
                fits.append((round(left, 12), p, v, float(own.sum())))
    rates: dict[tuple[int, int], float] = {}
    for _, p, v, step in sorted(fits):
        if not {p, v} & set(itertools.chain(*rates)):
            rates[p, v] = step
    return rates
