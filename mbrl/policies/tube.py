"""A policy that knows whether the plant is still doing what a model forecast."""

from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from mbrl.core.errors import Array
from mbrl.policies.base import Policy
from mbrl.policies.wrapper import Wrapper
from mbrl.system.spec import SystemSpec

EARLY_OR_LATE = 0.015  # the share of the forecast by which the plant may be
BAND_TO_TUBE = 2.5  # from a forecast's 90% band to about four standard deviations


class InTube(Wrapper, kind="InTube"):
    """`keeps_limits` is true while the readings stay in a forecast that itself keeps the limits.

    Args:
        bands: (3, T + 1, n) the 5%, 50% and 95% quantiles of the state. The last row holds on.
        sensor_sd: (n,).
    """

    def __init__(self, policy: Policy, spec: SystemSpec, bands: Array, sensor_sd: Array) -> None:
        super().__init__(policy)
        self.spec, self.bands, self.sensor_sd = spec, bands, sensor_sd
        low, high = bands[1] + BAND_TO_TUBE * (bands[::2] - bands[1])
        span = 1 + 2 * round(EARLY_OR_LATE * len(low))
        low, high = minimum_filter1d(low, span, 0), maximum_filter1d(high, span, 0)
        self._tube = np.array([low - 4 * sensor_sd, high + 4 * sensor_sd]) - bands[1]
        edges, (lowest, highest) = spec.limited(np.array([low, high])), spec.limit_bounds()
        inside = ((lowest < edges) & (edges < highest)).all((0, 2))
        self._safe = np.flip(np.logical_and.accumulate(np.flip(inside)))  # from each step on
        self._step, self._inside = 0, False

    def decide(self, observation: Any) -> Array:
        action, spec = super().decide(observation), self.spec
        t, reading = min(self._step, len(self._safe) - 1), np.ravel(observation)
        lacking = spec.lacking(len(reading)) or ()
        gap = spec.difference(spec.widen(reading, lacking), self.bands[1, t])
        gap[spec.index([*lacking, *spec.derived])] = 0
        within = (self._tube[0, t] <= gap) & (gap <= self._tube[1, t])
        self._step, self._inside = self._step + 1, bool(self._safe[t] and within.all())
        return action

    def reset(self) -> None:
        super().reset()
        self._step, self._inside = 0, False

    @property
    def keeps_limits(self) -> bool:
        return self._inside

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("policy", "spec", "bands", "sensor_sd")}
