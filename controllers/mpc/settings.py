"""The settings that MPC, its learner and the safety filter share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from mbrl.core.errors import InputError, as_count, as_positive, check_names
from mbrl.system.actuators import Limits
from mbrl.system.spec import SystemSpec

MAX_HORIZON = 1000  # [steps]


@dataclass(frozen=True)
class Settings:
    """Each is a keyword of `MPC`, `MPCLearner` and `SafetyFilter`.

    Attributes:
        horizon: the control steps in a plan, at most 1,000. By default the plant's time scales
            decide.
        stride: the control steps for which a plan holds each action. By default they decide too.
        terminal_cost: whether a plan's last state costs what LQR would still pay from there. The
            safety filter has no use for it.
        state_limits: (low, high) by name, within the spec's. They are soft, so a plan exists.
        rate_limits: the largest change of an action in one step, by name. They are hard.
        confidence: that a state stays inside a limit throughout a plan, given the model's
            uncertainty. `None` plans on the mean alone.
        offset_free: whether to estimate a constant disturbance, and plan with it.
        time_limit: [s] for one step, checked between iterations. By default there is none, and
            the same observations always give the same actions.
    """

    horizon: int | None = None
    state_limits: Limits = field(default_factory=dict)
    rate_limits: Mapping[str, float] = field(default_factory=dict)
    confidence: float | None = 0.95
    offset_free: bool = True
    time_limit: float | None = None
    stride: int | None = None
    terminal_cost: bool = True

    @classmethod
    def read(cls, spec: SystemSpec, **keywords: Any) -> Self:
        """Check a user's keywords, and add the spec's state limits to theirs."""
        check_names("the settings", keywords, [setting.name for setting in fields(cls)])
        given = cls(**keywords)
        for name in ("state_limits", "rate_limits"):
            if not isinstance(limits := getattr(given, name), Mapping | None):
                raise InputError(f"{name} must be a dict with a name for each, not {limits!r}.")
        rates, sure, time = given.rate_limits or {}, given.confidence, given.time_limit
        check_names("rate_limits", rates, spec.actions)
        if discrete := {*rates} & {*spec.levels}:
            raise InputError(
                f"{min(discrete)!r} jumps between its levels, so it can't have a rate limit. "
                "To switch less often, give the spec a longer dt."
            )
        if sure is not None and not 0.5 <= as_positive("confidence", sure) < 1:
            raise InputError(f"confidence must be from 0.5 to below 1, or None, not {sure}.")
        limits = dict(spec.state_limits)
        for name, (low, high) in spec.read_limits(given.state_limits or {}).items():
            lowest, highest = limits.get(name, (low, high))
            limits[name] = max(low, lowest), min(high, highest)
        return replace(
            given,
            horizon=_steps("horizon", given.horizon),
            stride=_steps("stride", given.stride),
            state_limits=spec.read_limits(limits),
            rate_limits={n: as_positive(f"The rate limit of {n!r}", rates[n]) for n in rates},
            time_limit=None if time is None else as_positive("time_limit", time),
        )


def _steps(name: str, count: int | None) -> int | None:
    return None if count is None else as_count(name, count, most=MAX_HORIZON)
