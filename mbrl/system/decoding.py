"""Finding angles and velocities in observations that nobody has described."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

ON_CIRCLE = 0.05  # how far sin² + cos² may stray from 1, as a root mean square
EXPLAINED = 0.9  # the share of a position's changes that its velocity must account for


@dataclass
class Decoding(Saveable, kind="Decoding"):
    """From observations as `raw` lists them to the states of `spec`.

    State i is the observation's entry `columns[i]`; or, where `cosines[i]` isn't negative, the
    angle whose sine and cosine stand in those two entries.
    """

    raw: SystemSpec
    spec: SystemSpec
    columns: np.ndarray
    cosines: np.ndarray

    @classmethod
    def identity(cls, spec: SystemSpec) -> Self:
        return cls(spec, spec, np.arange(spec.n_states), np.full(spec.n_states, -1))

    @property
    def joins_columns(self) -> bool:
        return bool((self.cosines >= 0).any())

    def decode(self, observations: Array) -> Array:
        """(..., raw n) to (..., n). An infinity gives a NaN, so that it stays a fault."""
        own, cosines = observations[..., self.columns], observations[..., self.cosines]
        angles = np.where(np.isfinite(own) & np.isfinite(cosines), np.arctan2(own, cosines), np.nan)
        return np.where(self.cosines >= 0, angles, own)

    def encode(self, states: Tensor) -> Tensor:
        """The inverse of `decode`."""
        joined, raw = self.cosines >= 0, states.new_empty(*states.shape[:-1], self.raw.n_states)
        raw[..., self.columns] = torch.where(
            torch.tensor(joined, device=raw.device), states.sin(), states
        )
        raw[..., self.cosines[joined]] = states[..., torch.tensor(joined)].cos()
        return raw

    def episode(self, episode: Episode) -> Episode:
        if not self.joins_columns:
            return episode
        return Episode(
            self.decode(episode.observations), episode.actions, episode.rewards, episode.terminated
        )


def discover(raw: SystemSpec, episodes: Sequence[Episode]) -> Decoding:
    """Find angles that are wrapped or given as sine and cosine, and then positions' velocities.

    A wrong find of a velocity does no harm: the model learns what the integration gets wrong.
    """
    rows = np.vstack([episode.observations for episode in episodes])
    partner: dict[int, int] = {}
    for a, b in itertools.combinations(range(raw.n_states), 2):
        unused = not {a, b} & {*partner, *partner.values()}
        off_circle = np.sqrt(np.mean((rows[:, a] ** 2 + rows[:, b] ** 2 - 1) ** 2))
        if (
            unused
            and off_circle < min(ON_CIRCLE, 0.2 * np.hypot(*rows[:, [a, b]].std(0)))
            and len(rows) > 10
        ):
            partner[b] = a  # gymnasium's habit is the cosine first
    columns = np.array([i for i in range(raw.n_states) if i not in partner.values()])
    cosines = np.array([partner.get(i, -1) for i in columns])
    names = [
        f"angle({raw.states[c]}, {raw.states[i]})" if c >= 0 else raw.states[i]
        for i, c in zip(columns, cosines, strict=True)
    ]

    jumps = abs(np.vstack([np.diff(episode.observations, axis=0) for episode in episodes]))
    wraps = (jumps > 1.7 * np.pi).any(0) & ~((jumps > np.pi / 2) & (jumps < 1.5 * np.pi)).any(0)
    periodic = (cosines >= 0) | (wraps & (np.ptp(rows, axis=0) < 2.05 * np.pi))[columns]
    spec = SystemSpec(
        names,
        raw.actions,
        raw.dt,
        list(itertools.compress(names, periodic)),
        safe_action=raw.safe_action,
    )
    decoding = Decoding(raw, spec, columns, cosines)

    rates = _rates(spec, [spec.unwrap(decoding.decode(e.observations)) for e in episodes])
    for (p, _), step in rates.items():
        if step < 0 and cosines[p] >= 0:  # the sine came first after all
            columns[p], cosines[p] = cosines[p], columns[p]
    rates = {pair: abs(step) for pair, step in rates.items() if step > 0 or cosines[pair[0]] >= 0}
    if rates:
        dt = next(iter(rates.values()))
        dt = raw.dt if abs(dt / raw.dt - 1) < 0.15 else float(f"{dt:.3g}")
        velocities = {
            names[p]: names[v] for (p, v), step in rates.items() if abs(step / dt - 1) < 0.15
        }
        decoding.spec = replace(spec, dt=dt, velocities=velocities)
    return decoding


def below_speed_caps(spec: SystemSpec, episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes in pieces, without the steps that end with a speed clipped by a simulator.

    A smooth model that bends to fit such a kink is the worse for it everywhere.
    """
    speeds = [abs(e.observations[1:, spec.index(spec.velocities.values())]) for e in episodes]
    top = np.vstack(speeds).max(0)
    is_cap = (top > 0) & ((np.vstack(speeds) == top).sum(0) > 2)
    capped = [((speed == top) & is_cap).any(1) for speed in speeds]
    if not 0 < np.concatenate(capped).mean() < 0.5:
        return list(episodes)
    return [
        Episode(episode.observations[before + 1 : end + 1], episode.actions[before + 1 : end])
        for episode, cuts in zip(episodes, capped, strict=True)
        for before, end in itertools.pairwise([-1, *np.flatnonzero(cuts), len(episode)])
        if end > before + 1
    ]


def _rates(spec: SystemSpec, paths: Sequence[Array]) -> dict[tuple[int, int], float]:
    """The time step that each pair (position, velocity) implies, the clearest pairs first."""
    before, after = np.vstack([x[:-1] for x in paths]), np.vstack([x[1:] for x in paths])
    fits = []
    for p, v in itertools.permutations(range(spec.n_states), 2):
        change, speeds = after[:, p] - before[:, p], np.column_stack([before[:, v], after[:, v]])
        if change.any() and spec.states[v] not in spec.angles and len(change) > 10:
            shares = np.linalg.lstsq(speeds, change)[0]
            left = np.square(change - speeds @ shares).sum() / np.square(change).sum()
            # An integration rule averages the two speeds. It doesn't take their difference.
            if left < 1 - EXPLAINED and abs(shares).sum() < 1.5 * abs(shares.sum()):
                fits.append((left, p, v, float(shares.sum())))
    rates: dict[tuple[int, int], float] = {}
    for _, p, v, step in sorted(fits):
        if not {p, v} & set(itertools.chain(*rates)):
            rates[p, v] = step
    return rates
