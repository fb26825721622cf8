"""What a user may tell PILCO beyond the spec and the cost. Every setting has a good default."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from controllers.pilco.improvement import Network
from mbrl.core.devices import check_device
from mbrl.core.errors import Array, InputError, as_array, as_count, as_positive, check_names
from mbrl.core.storage import given
from mbrl.policies.explorer import first_exploration
from mbrl.policies.network import check_network
from mbrl.rollout.engine import Engine
from mbrl.search.starts import ByName, Starts
from mbrl.system.actuators import Limits
from mbrl.system.costs import Cost, GoalCost
from mbrl.system.spec import SystemSpec

MAX_HORIZON = 5000  # [steps]


@dataclass
class Settings:
    """The keyword arguments of `PILCO`.

    Attributes:
        first_policy: any callable to run in the first trial. By default that is noise alone.
        fallback: your own controller, which takes over when a limit is near.
        exploration: the noise in the first trial, as a share of half of each action's range: 0.7,
            or 0.1 on top of a first policy. A later trial has none, or a quarter of it while data
            is scarce or the search is stuck.
        horizon: the steps that the search looks ahead, at most 5,000; by default those of the
            longest episode, up to 4 s or 200 steps of a plan, whichever is longer.
        start, start_spread: the state (or several) that episodes start in, and the standard
            deviation round it, by name or in order. By default both come from the episodes.
        goals: (low, high) for states whose goal the policy's `set_goal` may then move.
        adversary: train against the worst pushes of up to this share of each action's reach, which
            is half its range. They act in the model alone.
        discover: whether to look for angles, velocities, context and entries that follow from
            others, which the spec doesn't name.
        repeat: with `discover`, the most steps for which an action may be held.
        rigid_body: whether the model may be a mechanism. Moment matching always uses the GP.
        network: "rbf", "linear", or a torch module as `NetworkPolicy` describes it.
        propagation: "particles", or "moments" for the original PILCO's moment matching.
        rollouts, device: "compiled" on the CPU, or "torch" on any device.
        particles, iterations: of the gradient search.
    """

    first_policy: Callable[[Array], Any] | None = None
    fallback: Callable[[Array], Any] | None = None
    exploration: float | None = None
    horizon: int | None = None
    start: ByName | None = None
    start_spread: ByName | None = None
    goals: Limits | None = None
    adversary: float = 0.0
    discover: bool = False
    repeat: int = 1
    rigid_body: bool = True
    network: Network = "rbf"
    propagation: Literal["particles", "moments"] = "particles"
    rollouts: Literal["compiled", "torch"] = Engine.rollouts
    device: str = Engine.device
    particles: int = Engine.particles
    iterations: int = Engine.iterations

    @classmethod
    def read(cls, spec: SystemSpec, cost: Cost | None, **keywords: Any) -> "Settings":
        """Check the settings, so that a mistake shows before a trial is spent."""
        check_names("PILCO's settings", keywords, [field.name for field in fields(cls)])
        own = cls(**keywords)
        own.exploration = first_exploration(own.exploration, guided=own.first_policy is not None)
        if own.horizon is not None:
            own.horizon = as_count("horizon", own.horizon, most=MAX_HORIZON)
        starts = Starts.read(spec, own.start, own.start_spread)
        own.start, own.start_spread = starts.states, starts.spread
        own.goals = spec.read_limits(own.goals or {})
        if own.goals:
            as_array("The ranges in `goals`", list(own.goals.values()))
            if not isinstance(cost, GoalCost):
                raise InputError(
                    "`goals` needs a SaturatingCost or a QuadraticCost, to move its goal."
                )
            cost.with_goal(own.middle_goal)
        if isinstance(own.network, str):
            check_names("network", [own.network], ["rbf", "linear"])
        else:
            own.network = check_network(own.network, spec)
        check_names("propagation", [own.propagation], ["particles", "moments"])
        check_names("rollouts", [own.rollouts], ["compiled", "torch"])
        if own.propagation == "moments" and (own.network != "rbf" or own.goals):
            raise InputError(
                "Moment matching has its own network, and takes no `network` or `goals`."
            )
        own.adversary = as_positive("adversary", own.adversary, or_zero=True)
        if own.adversary >= 1:
            raise InputError(
                f"adversary is a share of each action's reach, below 1, not {own.adversary:g}."
            )
        if own.adversary and own.propagation == "moments":
            raise InputError(
                "An `adversary` pushes particles, so it can't go with moment matching."
            )
        if not isinstance(own.network, str) and (own.goals or own.discover):
            raise InputError(
                "Your own network's inputs are fixed, so it takes no `goals` or `discover`."
            )
        if own.discover and (spec.angles or spec.velocities or spec.state_limits or own.goals):
            raise InputError(
                "`discover` is for a spec without angles, velocities, limits or `goals`."
            )
        own.repeat = as_count("repeat", own.repeat)
        if own.repeat > 1 and not own.discover:
            raise InputError("`repeat` needs `discover`. A spec's own `dt` is the control period.")
        own.rigid_body = own.rigid_body and own.propagation == "particles"
        own.device = check_device(own.device)
        own.particles = as_count("particles", own.particles, 2)
        own.iterations = as_count("iterations", own.iterations)
        return own

    @property
    def engine(self) -> Engine:
        return Engine(self.rollouts, self.device, self.particles, self.iterations)

    @property
    def middle_goal(self) -> dict[str, float]:
        return {name: float(np.mean(pair)) for name, pair in (self.goals or {}).items()}

    def goal_of_trial(self, trial: int) -> dict[str, float]:
        """Trials spread evenly over the ranges, by steps of irrational size, from the middle."""
        shares = (0.5 + max(trial - 2, 0) * 0.618 ** np.linspace(1, 1.5, len(self.goals or {}))) % 1
        pairs = zip((self.goals or {}).items(), shares, strict=True)
        return {name: low + share * (high - low) for (name, (low, high)), share in pairs}

    def state(self) -> dict[str, Any]:
        network = self.network if isinstance(self.network, str) else given("network", self.network)
        return vars(self) | {"network": network}
