"""Keeping a trial inside the state limits, whatever its policy wants and its model believes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mbrl.core.errors import Array
from mbrl.core.storage import given
from mbrl.models.response import Response
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.policies.brake import CAUTIOUS, WORKING, Brake
from mbrl.policies.explorer import Explorer
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.rates import Rates
from mbrl.policies.wrapper import Wrapper
from mbrl.system.observations import as_vector
from mbrl.system.spec import SystemSpec

HANDOVER, HOME = 0.8, 0.5  # of the usable room: a fallback takes over past the one, until the other
EXCITED = 0.15  # of the room: noise grows no further past this, until the response is known
FIRST_SHARE = 0.03  # of the noise, in the first step
DOUBLING = 3, 0.1  # the noise doubles in this many steps or seconds, whichever is longer


class LimitGuard(Wrapper, kind="LimitGuard"):
    """Brakes `policy` before each limit, except while its `keeps_limits` is true.

    It learns which way each action pushes from `responses`, or else from the episode as it goes.
    Until it knows, it ends an episode that is about to leave the limits.

    Args:
        spec: with the state limits to keep.
        fallback: a user's controller, which takes over near a limit until the plant is well inside.
        rate_limits: the largest change of each action in a step, by name.
    """

    share = WORKING
    _handed_over: bool

    def __init__(
        self,
        policy: Policy,
        spec: SystemSpec,
        responses: Mapping[str, Response] | None = None,
        fallback: Callable[[Array], Any] | None = None,
        rate_limits: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(policy)
        self.spec, self.responses, self.fallback = spec, dict(responses or {}), fallback
        self.rate_limits = dict(rate_limits or {})
        self._fallback = FunctionPolicy(spec, fallback, "fallback")
        self._begin()

    @property
    def overrides(self) -> int:
        return self._overrides

    def decide(self, observation: Any) -> Array:
        observation = as_vector(observation, self.spec.states)
        wanted = super().decide(observation)
        standby = self._fallback(observation)  # it runs throughout, to keep its memory current
        if not np.isfinite(observation).all():
            return wanted
        if self.status.halt or self._fallback.status.halt:
            raise NoDecision(self.status if self.status.halt else self._fallback.status)
        self._observe(observation)
        if (trusted := self.policy.keeps_limits) and not self._handed_over:
            return wanted
        brake, share = self._brake, self.share if trusted is None else CAUTIOUS
        if self.fallback is not None:
            near = HOME if self._handed_over else HANDOVER
            self._handed_over = bool(brake.dangers(wanted, near * share))
        action = standby if self._handed_over else wanted
        if not ((dangers := brake.dangers(action, share)) or self._handed_over):
            return wanted
        if (blind := {d.name for d in dangers} - {*brake.responses}) and not self._handed_over:
            reason = f"{min(blind)} is heading for a limit, and no action is known to turn it back"
            raise NoDecision(Status(False, reason, halt=True))
        self._overrides += 1
        return brake.restrain(action, dangers)

    def reset(self) -> None:
        super().reset()
        self._fallback.reset()
        self._begin()

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._fallback.applied(action)
        self._brake.applied(action)

    def _begin(self) -> None:
        self._brake = Brake(self.spec, self.responses, Rates(self.actuators, self.rate_limits))
        self._overrides, self._handed_over = 0, False

    def _observe(self, observation: Any) -> None:
        self._brake.observe(observation)

    def state(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("policy", "spec", "responses", "rate_limits")}
        return own | {"fallback": given("fallback", self.fallback)}


class CautiousExplorer(LimitGuard, kind="CautiousExplorer"):
    """A guarded `Explorer` whose noise starts small, and grows as the response becomes known."""

    policy: Explorer

    def __init__(self, policy: Explorer, *guard: Any, guided: bool = False, **named: Any) -> None:
        """A `guided` explorer has a policy under its noise, and that may use all of the room."""
        super().__init__(policy, *guard, **named)
        self.guided, self.share = guided, WORKING if guided else CAUTIOUS

    def _begin(self) -> None:
        super()._begin()
        self.policy.share, self.policy.recoil = FIRST_SHARE, 0.0

    def _observe(self, observation: Any) -> None:
        super()._observe(observation)
        brake, explorer, most = self._brake, self.policy, 1.0
        for name in brake.limits:
            if (response := brake.responses.get(name)) is not None:
                # A motor far too strong for the room would only ever be braked.
                push = explorer.size * abs(response.gain) @ self.actuators.reach
                stride = (4 + 2 * response.lateness) * push * response.block * response.dt
                most = min(most, sum(brake.room(name)) / 2 / max(stride, 1e-300))
            elif brake.straying(name) > EXCITED:
                most = min(most, explorer.share)
        doubling = max(DOUBLING[0], DOUBLING[1] / self.spec.dt)
        explorer.share = min(explorer.share * 2 ** (1 / doubling), most)
        # Taking back each push stops a free mass, whichever way the motor is wired.
        explorer.recoil = (len(brake.responses) < len(brake.limits)) / doubling

    def state(self) -> dict[str, Any]:
        return super().state() | {"guided": self.guided}
