"""The record of one trial."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, InputError, as_array
from mbrl.core.storage import Saveable
from mbrl.system.observations import as_vector, has_parts, parts_of
from mbrl.system.spec import SystemSpec


@dataclass(init=False, eq=False)
class Episode(Saveable, kind="Episode"):
    """T steps on a plant. Action t was sent after observation t, and earned reward t.

    Args:
        observations: (T + 1, n). Camera and `Dict` observations are T + 1 dicts of arrays, or one
            dict of arrays with T + 1 rows, which is how they are kept.
        actions: (T, m).
        rewards: (T,), if there are any.
        terminated: whether the plant or a limit ended the episode, rather than the clock.
        derived: the velocities that weren't measured, but taken from differences of positions.
    """

    observations: Any
    actions: Array
    rewards: Array | None
    terminated: bool
    derived: tuple[str, ...]

    def __init__(
        self,
        observations: ArrayLike | Mapping[str, Any] | Sequence[Mapping[str, Any]],
        actions: ArrayLike,
        rewards: ArrayLike | None = None,
        terminated: bool = False,
        derived: Sequence[str] = (),
    ) -> None:
        self.actions = _read_rows("An episode's actions", actions)
        self.observations = _read_observations(observations)
        self.rewards = None
        if rewards is not None:
            self.rewards = as_array("An episode's rewards", rewards, (len(self),))
        self.terminated, self.derived = bool(terminated), tuple(derived)
        parts = self.observations.values() if self.has_images else [self.observations]
        for part in parts:
            if len(part) != len(self) + 1:
                raise InputError(
                    f"An episode of {len(self)} actions needs {len(self) + 1} observations, one "
                    f"before each action and one after the last, not {len(part)}."
                )

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def has_images(self) -> bool:
        return isinstance(self.observations, dict)

    def completed(self, spec: SystemSpec, derived: Sequence[str] = ()) -> "Episode":
        """The episode, checked, with the velocities that it lacks and the `derived` ones derived.

        Dicts become vectors of the spec's states. With nothing to do, this is the episode itself.
        """
        episode = self
        if self.has_images and all(part.ndim <= 3 for part in self.observations.values()):
            episode = copy.copy(self)
            episode.observations = as_vector(self.observations, spec.states, (len(self) + 1,))
            return episode.completed(spec, derived)
        width = spec.n_states if self.has_images else self.observations.shape[1]
        lacking = spec.lacking(width, derived) or ()
        if missing := {*lacking, *derived, *spec.derived} - {*self.derived}:
            episode = copy.copy(self)
            episode.derived = spec.read_derived({*missing, *self.derived})
            if lacking:
                episode.observations = spec.widen(self.observations, lacking)
        episode.check(spec)
        if missing:
            later = spec.derive(episode.observations, list(missing))[1:]
            episode.observations = np.vstack([episode.observations[:1], later])
        return episode

    def check(self, spec: SystemSpec) -> None:
        """Refuse an episode that can't be from the plant that `spec` describes."""
        if self.has_images:
            raise InputError("The episode holds images, but the spec describes a vector of states.")
        for what, rows, names in [
            ("observations", self.observations, spec.states),
            ("actions", self.actions, spec.actions),
        ]:
            if rows.shape[1] != len(names):
                raise InputError(
                    f"The episode's {what} have shape {rows.shape}, but the spec names "
                    f"{len(names)} columns: {', '.join(names)}. Correct the one or the other."
                )
            as_array(f"The episode's {what}", rows)  # they may have been edited since
        if spec.places:
            norms = np.linalg.norm(self.observations[:, spec.places.attitude], axis=1)
            if abs((norm := np.median(norms)) - 1) > 0.1 or not norms.all():
                raise InputError(
                    f"The episode's attitude has a norm of {norm if norms.all() else 0:.3g}, and a "
                    "quaternion's is 1. Check the order of the states, and the sensor."
                )


def as_episodes(episodes: Episode | Sequence[Episode], spec: SystemSpec) -> list[Episode]:
    """One episode or several as a list, checked against `spec`, with at least one step in all.

    A velocity that is derived in one of them is derived in all, so that it means one thing.
    """
    listed = [episodes] if isinstance(episodes, Episode) else list(episodes)
    for episode in listed:
        if not isinstance(episode, Episode):
            raise InputError(
                f"Expected an Episode, not a {type(episode).__name__}. "
                "Wrap your arrays: mbrl.Episode(observations, actions)."
            )
    listed = [episode.completed(spec) for episode in listed]
    derived = spec.read_derived({name for episode in listed for name in episode.derived})
    listed = [episode.completed(spec, derived) for episode in listed]
    if not any(map(len, listed)):
        raise InputError("There is no step to learn from: give an episode with an action in it.")
    return listed


def _read_rows(what: str, rows: Any) -> Array:
    array = as_array(what, rows)
    return as_array(what, array[:, None] if array.ndim == 1 else array, ("steps", "columns"))


def _read_observations(observations: Any) -> Array | dict[str, np.ndarray]:
    if isinstance(observations, Sequence) and observations and has_parts(observations[0]):
        rows = [parts_of(row) for row in observations]
        observations = {key: [row.get(key) for row in rows] for key in rows[0]}
    if not isinstance(observations, Mapping):
        return _read_rows("An episode's observations", observations)
    try:
        return {key: np.stack(list(rows)) for key, rows in observations.items()}
    except ValueError as error:
        raise InputError("An episode's observations must all have one shape.") from error
