"""Keeping a trial inside the state limits, whatever its policy wants and its model believes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mbrl.episode import Episode
from mbrl.errors import Array
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.policies.braking import Channel, Response
from mbrl.policies.explorer import Explorer
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.rates import Rates
from mbrl.policies.wrapper import Wrapper
from mbrl.spec import SystemSpec
from mbrl.storage import given

# Shares of the room between where a trial starts and each limit.
WORKING = 0.9  # what a policy may use
ASTRAY = 0.7  # the same for noise alone, and for a policy that its model no longer vouches for
HANDOVER, HOME = 0.8, 0.5  # a fallback takes over this much sooner, and gives back inside this
STIRRED = 0.15  # noise grows no further past this, until the response is known
FIRST_SHARE = 0.03  # of the noise, in the first step
DOUBLING = 2, 0.1  # the noise doubles in this many steps or seconds, whichever is longer
RECENT = 12  # [blocks] in which a disturbance is remembered
ENOUGH, LONGEST = 40, 5000  # [steps] to fit a response on


class LimitGuard(Wrapper):
    """Changes `policy`'s action as little as it must for a full brake to stop before each limit.

    It stands back while the policy's own model vouches for it (`Policy.keeps_limits`).

    It learns which way each action pushes from `responses` (see `fit_responses`), or else from
    the episode as it goes. Until it knows, it ends an episode that is about to leave the limits.

    Args:
        spec: with the state limits to keep.
        fallback: a user's controller, which takes over near a limit until the plant is well inside.
        rate_limits: the largest change of each action in a step, by name.
    """

    share = WORKING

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
        self._rates = Rates(self.actuators, self.rate_limits)
        self._fallback = FunctionPolicy(spec, fallback, "fallback")
        self._begin()

    @property
    def overrides(self) -> int:
        return self._overrides

    def decide(self, observation: Any) -> Array:
        wanted = super().decide(observation)
        standby = self._fallback(observation)  # it runs throughout, to keep its memory current
        if not np.isfinite(observation).all():
            return wanted
        if self._fallback.status.halt or self.status.halt:
            raise NoDecision(self.status if self.status.halt else self._fallback.status)
        runs, vouched = self._observe(observation), self.policy.keeps_limits
        if vouched and not self._handed_over:
            return wanted
        action, share = wanted, self.share if vouched is None else ASTRAY
        self._facing = {name: known.facing(runs[name]) for name, known in self._known.items()}
        if self.fallback is not None:
            near = HOME if self._handed_over else HANDOVER
            self._handed_over = bool(self._dangers(runs, wanted, near * share))
            action = standby if self._handed_over else wanted
        for name, side, bound in self._dangers(runs, action, share):
            action = self._braked(name, runs[name], side, bound, action)
        if action is wanted:
            return wanted
        self._overrides += 1
        last = self._log.actions[-1] if self._log.actions else self._rates.first
        return np.clip(action, *self._rates.reachable(last))

    def reset(self) -> None:
        super().reset()
        self._fallback.reset()
        self._begin()

    def applied(self, action: Array) -> None:
        super().applied(action)
        self._fallback.applied(action)
        self._log.send(action)

    def _begin(self) -> None:
        self._log, self._known = _Log(self.spec), dict(self.responses)
        self._facing: dict[str, Response] = {}
        self._overrides, self._handed_over, self._next_fit = 0, False, 0

    def _observe(self, observation: Any) -> dict[str, Channel]:
        """The recent past of each limited state. Responses that weren't given are fitted anew."""
        self._log.append(np.ravel(observation))
        steps = len(self._log.states)
        if self._next_fit <= steps <= LONGEST and len(self.responses) < len(self.spec.state_limits):
            self._next_fit = steps + steps // 8
            self._known |= _fit(self.spec, [self._log.last(steps)]) | self.responses
        longest = max((response.block for response in self._known.values()), default=1)
        return self._log.last(RECENT * longest)

    def _dangers(
        self, runs: Mapping[str, Channel], action: Array, share: float
    ) -> list[tuple[str, int, float]]:
        """Each state, side (±1) and bound on side · state, that `action` would take it past."""
        return [
            (name, side, bound)
            for name, run in runs.items()
            for side, bound in zip((-1, 1), self._log.bounds(name, share), strict=True)
            if bound < np.inf and self._peak(name, run, side, action) > bound
        ]

    def _peak(self, name: str, run: Channel, side: int, action: Array) -> float:
        if (response := self._facing.get(name)) is None:  # as far again as it has just come
            return side * (2 * run.values[-1] - run.values[-RECENT // 2 :][0])
        brake = self._brake(response, side, action)
        lag = (abs(brake - action) / self._rates.limits).max() / 2
        return response.peak(run, side, action, brake, lag)

    def _brake(self, response: Response, side: int, action: Array) -> Array:
        push, actuators = side * response.gain, self.actuators
        return np.select([push > 0, push < 0], [actuators.low, actuators.high], action)

    def _braked(self, name: str, run: Channel, side: int, bound: float, action: Array) -> Array:
        if (response := self._known.get(name)) is None:
            if self._handed_over:
                return action
            reason = f"{name} is heading for a limit, and no action is yet known to turn it back"
            raise NoDecision(Status(False, reason, halt=True))
        safe = self._brake(response, side, action)
        for _ in range(8):  # bisection
            middle = (action + safe) / 2
            if self._peak(name, run, side, middle) > bound:
                action = middle
            else:
                safe = middle
        return safe

    def state(self) -> dict[str, Any]:
        names = "policy", "spec", "responses", "rate_limits"
        return {name: getattr(self, name) for name in names} | {
            "fallback": given("fallback", self.fallback)
        }


class CautiousExplorer(LimitGuard):
    """A guarded `Explorer` whose noise starts small, and grows as the response becomes known."""

    policy: Explorer

    def __init__(self, policy: Explorer, *guard: Any, guided: bool = False, **named: Any) -> None:
        """A `guided` explorer has a policy under its noise, and that may use all of the room."""
        super().__init__(policy, *guard, **named)
        self.guided, self.share = guided, WORKING if guided else ASTRAY

    def _begin(self) -> None:
        super()._begin()
        self.policy.share = FIRST_SHARE

    def _observe(self, observation: Any) -> dict[str, Channel]:
        runs, explorer, most = super()._observe(observation), self.policy, 1.0
        for name, run in runs.items():
            low, high = self._log.bounds(name, STIRRED)
            if (response := self._known.get(name)) is not None:
                # A motor far too strong for the room would only ever be braked.
                push = explorer.size * abs(response.gain) @ self.actuators.reach
                room = min((low + high) / STIRRED / 2, 1e300)
                most = min(most, room / max(4 * push * response.block * response.dt, 1e-8))
            elif not -low < run.values[-1] < high:
                most = min(most, explorer.share)
        growth = 2 ** (1 / max(DOUBLING[0], DOUBLING[1] / self.spec.dt))
        explorer.share = min(explorer.share * growth, most)
        return runs

    def state(self) -> dict[str, Any]:
        return super().state() | {"guided": self.guided}


def fit_responses(spec: SystemSpec, episodes: Sequence[Episode]) -> dict[str, Response]:
    """The response of each limited state that `episodes` show.

    The earliest steps serve, since under feedback an action's effect is mixed with its cause.
    """
    complete = [episode.completed(spec) for episode in episodes]
    runs = [_channels(spec, spec.in_turn(e.observations), e.actions, e.derived) for e in complete]
    found: dict[str, Response] = {}
    for count, steps in enumerate(np.cumsum([len(episode) for episode in episodes]), 1):
        if steps >= ENOUGH or count == len(runs):
            found = _fit(spec, runs[:count]) | found
            if len(found) == len(spec.state_limits):
                break
    return found


def _fit(spec: SystemSpec, runs: Sequence[Mapping[str, Channel]]) -> dict[str, Response]:
    fits = {
        name: Response.fit([run[name] for run in runs], spec.dt, inertial=name in spec.velocities)
        for name in spec.state_limits
    }
    return {name: response for name, response in fits.items() if response is not None}


def _channels(
    spec: SystemSpec, states: Array, actions: Array, derived: Sequence[str]
) -> dict[str, Channel]:
    columns = dict(zip(spec.states, states.T, strict=True))
    rates = {p: columns[v] for p, v in spec.velocities.items() if v not in derived}
    return {name: Channel(columns[name], rates.get(name), actions) for name in spec.state_limits}


class _Log:
    """The episode so far."""

    def __init__(self, spec: SystemSpec) -> None:
        self.spec = spec
        self.states: list[Array] = []
        self.actions: list[Array] = []
        self._derived: list[str] = []

    def append(self, observation: Array) -> None:
        spec, lacking = self.spec, self.spec.lacking(len(observation)) or ()
        self._derived = [*lacking, *spec.derived]
        both = np.array([*self.states[-1:], spec.in_turn(spec.widen(observation, lacking))])
        self.states.append(spec.derive(both, self._derived)[-1])

    def send(self, action: Array) -> None:
        if self.states:
            self.actions[len(self.states) - 1 :] = [action.copy()]

    def last(self, steps: int) -> dict[str, Channel]:
        actions = np.reshape(self.actions[-steps:], (-1, self.spec.n_actions))
        return _channels(self.spec, np.array(self.states[-steps - 1 :]), actions, self._derived)

    def bounds(self, name: str, share: float) -> tuple[float, float]:
        """On −state and on +state, this `share` of the way from the start to each limit."""
        start, (low, high) = (
            self.states[0][self.spec.states.index(name)],
            self.spec.state_limits[name],
        )
        return share * (start - low) - start, start + share * (high - start)
