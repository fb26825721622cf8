"""Where episodes start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, InputError, as_array, check_names
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

if TYPE_CHECKING:
    from mbrl.models.base import ForwardModel

ByName = Mapping[str, float] | ArrayLike
UNSEEN = 0.02  # the least spread of a rough plant's starts, in the states' scale
SURE = 0.995  # the chance that a new start isn't beyond one end of the ranges
WIDE = 0.15  # starts are wide in a state if their deviation is this share of its scale


@dataclass
class Starts:
    """A Gaussian round each of some states. What is `None` is taken from the episodes."""

    states: Array | None = None  # (k, n)
    spread: Array | None = None  # (n,): the standard deviation
    ranges: Array | None = None  # (2, n): where starts may yet come; NaN if only near those seen

    @classmethod
    def read(cls, spec: SystemSpec, start: ByName | None, spread: ByName | None) -> Self:
        """From a user's state or states, and spread. States that a dict leaves out are 0."""
        n, starts = spec.n_states, cls()
        if start is not None:
            starts.states = as_array("start", np.atleast_2d(_in_order(spec, start)), ("k", n))
        if spread is not None:
            values = as_array("start_spread", _in_order(spec, spread))
            starts.spread = as_array("start_spread", values if values.ndim else [values] * n, (n,))
            if (starts.spread < 0).any():
                raise InputError("start_spread is a standard deviation, so it can't be negative.")
        return starts

    def fitted(self, model: "ForwardModel", episodes: Sequence[Episode]) -> "Starts":
        """With the blanks filled in.

        Starts that differ hint at others further out. In a position where they differ widely, a
        few episodes show little of their range, so any value that the plant has had may be one.
        """
        spec, first = model.spec, np.array([episode.observations[0] for episode in episodes])
        spread, ranges = model.fitted.sensor_sd, None
        if model.estimator is not None:  # an encoder's count says nothing of how starts vary
            spread = np.maximum(spread, UNSEEN * model.fitted.scale[: spec.n_states])
        if self.states is None and self.spread is None and len(first) > 1:
            deviation = spec.difference(first, first[0]).std(0, ddof=1)
            wide = deviation > np.maximum(WIDE * model.fitted.scale[: spec.n_states], 5 * spread)
            wide[spec.index(spec.velocities.values())] = False
            wide[spec.index(spec.context)] = False
            spread = np.maximum(spread, deviation / 2)
            if wide.any():
                seen = np.vstack([spec.difference(e.observations, first[0]) for e in episodes])
                k, middle = len(first), spec.difference(first, first[0]).mean(0)
                room = (
                    scipy.special.stdtrit(k - 1, SURE) * np.sqrt(1 + 1 / k) * deviation
                )  # a prediction interval
                ends = np.clip([seen.min(0), seen.max(0)], middle - room, middle + room)
                ranges = np.where(wide, first[0] + ends, np.nan)
        if places := spec.index(spec.context):
            spread = spread.copy()
            spread[places] = _spread_of_context([e.observations[:, places] for e in episodes])
        states = first if self.states is None else self.states
        return Starts(states, spread if self.spread is None else self.spread, ranges)

    def usual_context(self, spec: SystemSpec) -> tuple[Array, Array]:
        """The most central of the starts' contexts (c,), and their standard deviation."""
        assert self.states is not None and self.spread is not None
        values, spread = (
            part[..., spec.index(spec.context)] for part in (self.states, self.spread)
        )
        spread = np.hypot(spread, values.std(0))
        offsets = (values - values.mean(0)) / np.where(spread > 0, spread, 1)
        return values[np.square(offsets).sum(1).argmin()], spread

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """(count, n), round each of the states in turn, and some anywhere in the `ranges`."""
        assert self.states is not None and self.spread is not None
        centres = np.resize(rng.permutation(self.states), (count, len(self.spread)))
        starts = centres + self.spread * rng.standard_normal(centres.shape)
        if self.ranges is not None:
            # A new draw falls outside the span of k earlier ones with the chance 2 / (k + 1).
            some = rng.choice(count, 2 * count // (len(self.states) + 1), replace=False)
            low, high = self.ranges
            anywhere = low + (high - low) * rng.random((len(some), len(low)))
            starts[some] = np.where(np.isnan(anywhere), starts[some], anywhere)
        return starts


def _spread_of_context(runs: Sequence[Array]) -> Array:
    """(c,). As wide as all values seen. One value alone shows only how large they are."""
    values = np.vstack(runs)
    if np.ptp(values, axis=0).any():
        means = np.array([run.mean(0) for run in runs])
        between = means.var(0, ddof=1) if len(runs) > 1 else 0
        return np.sqrt(between + np.mean([run.var(0) for run in runs], axis=0))
    return np.full(values.shape[1], np.sqrt(np.square(values).mean()) / 2 * (len(runs) == 1))


def _in_order(spec: SystemSpec, values: ByName) -> ArrayLike:
    if not isinstance(values, Mapping):
        return values
    check_names("the start", values, spec.states)
    return [values.get(name, 0.0) for name in spec.states]
