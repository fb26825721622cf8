"""Recent observations and actions as one vector, for plants with delay or hidden states."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mbrl.core.errors import Array, as_count
from mbrl.core.storage import Saveable
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec


@dataclass
class Memory(Saveable, kind="Memory"):
    """The layout of the *extended state*, which is all that a model or a policy sees:

        s_t = (x_t,  x_t − x_{t−1}, …,  h_t,  a_t,  u_{t−1}, …)

    It holds the observation x, the last `changes` changes of x, and the last `actions` actions.
    Only a filter can find the `hidden` velocities h that the spec doesn't name, and with `motors`
    the outputs a of motors that lag; here zeros and the last action stand in for them. With no
    memory, s is x. Rollouts, planners and exports work on s and need no history.

    A policy computes the `derived` velocities in x by itself, as `SystemSpec.derive` does. `idle`
    is the action (m,) before an episode, if not the resting one: a drone is handed over in flight.
    """

    spec: SystemSpec
    changes: int = 0
    actions: int = 0
    derived: Sequence[str] = ()
    motors: bool = False
    hidden: int = 0
    idle: Array | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        self.changes = as_count("changes", self.changes, 0)
        self.actions = as_count("actions", self.actions, 0)
        self.derived = self.spec.read_derived({*self.derived, *self.spec.derived})

    @property
    def size(self) -> int:
        return self.motion + self.spec.n_actions * (self.motors + self.actions)

    @property
    def motion(self) -> int:
        """The size of s without the motors and the past actions."""
        return self.spec.n_states * (1 + self.changes) + self.hidden

    @property
    def before(self) -> Array:
        """The action (m,) that the plant is taken to have had before an episode."""
        return self.spec.actuators.resting_action if self.idle is None else self.idle

    @property
    def depth(self) -> int:
        """How many steps back it reaches."""
        return max(self.changes, self.actions)

    @property
    def space(self) -> StateSpace:
        """The geometry of s. A change of an angle is an ordinary number."""
        return self.spec.space.extended(self.size - self.spec.n_states)

    def extend(self, observations: Array, actions: Array, before: Array | None = None) -> Array:
        """The extended state (..., T + 1, size) at each of `observations` (..., T + 1, n).

        `actions` are (..., T, m). Before the first observation the plant is taken to have stood
        still, under the action `before` (..., m): by default the memory's own.
        """
        if before is None:
            before = self.before
        changes = self.spec.difference(observations[..., 1:, :], observations[..., :-1, :])
        still = np.zeros(self.spec.n_states)
        parts = [
            observations,
            *(_delay(changes, lag, still) for lag in range(1, self.changes + 1)),
            np.zeros((*observations.shape[:-1], self.hidden)),
            *[_delay(actions, 1, before)] * self.motors,
            *(_delay(actions, lag, before) for lag in range(1, self.actions + 1)),
        ]
        return np.concatenate(parts, axis=-1)

    def at_rest(self, states: Array, actions: Array | None = None) -> Array:
        """The extended state (..., size) of a plant that has stood in `states` under `actions`."""
        nothing = np.zeros((*states.shape[:-1], 0, self.spec.n_actions))
        return self.extend(states[..., None, :], nothing, actions)[..., 0, :]

    def shift(self) -> tuple[Array, Array]:
        """Matrices that age the memory: s' = carry (s, u) + enter Δx.

        `carry` is (size, size + m) and `enter` is (size, n).
        """
        n, m, size = self.spec.n_states, self.spec.n_actions, self.size
        carry, enter = np.zeros((size, size + m)), np.zeros((size, n))
        carry[:n, :n] = enter[:n] = np.eye(n)
        past = n * (1 + self.changes)
        if self.changes:
            enter[n : 2 * n] = np.eye(n)
            carry[2 * n : past, n : past - n] = np.eye(past - 2 * n)
        kept = np.arange(past, past := self.motion + m * self.motors)
        carry[kept, kept] = 1
        if self.actions:
            carry[past : past + m, size:] = np.eye(m)
            carry[past + m :, past : size - m] = np.eye(size - past - m)
        return carry, enter


def _delay(rows: Array, lag: int, fill: Array) -> Array:
    """T + 1 rows, of which row t is `rows[t - lag]`, or `fill` where there is none."""
    *batch, steps, width = rows.shape
    padding = np.broadcast_to(np.expand_dims(fill, -2), (*batch, lag, width))
    return np.concatenate([padding, rows], axis=-2)[..., : steps + 1, :]
