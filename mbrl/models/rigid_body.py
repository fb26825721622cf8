"""The forward model of a rigid mechanism alone."""

from collections.abc import Sequence
from typing import Self

from mbrl.core.errors import InputError
from mbrl.models.dynamics import Dynamics
from mbrl.models.grey_box import GreyBox
from mbrl.models.mechanics.lagrangian.terms import MOST_JOINTS, is_mechanism
from mbrl.models.selection.mechanism import MechanismFit
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


class RigidBody(Dynamics, kind="RigidBody"):
    """`Dynamics` without a residual: up to four joints, a URDF's arm, or a free body."""

    def __init__(self, spec: SystemSpec) -> None:
        if not (spec.body or spec.tree or is_mechanism(spec)):
            raise InputError(
                f"A rigid-body model needs a spec of up to {MOST_JOINTS} positions, each with its "
                "velocity in `velocities`, and no other state. Use Dynamics for this one."
            )
        super().__init__(spec)

    @classmethod
    def within(cls, model: Dynamics) -> Self | None:
        """The fitted `model` under this name, if its mean is a mechanism."""
        if model.mechanism is None:
            return None
        body = cls(model.spec)
        body._core = model._core
        return body

    def fit(self, episodes: Episode | Sequence[Episode], *, keep_form: bool = False) -> Self:
        self._core = GreyBox.of(MechanismFit.fit(self._transitions(episodes), None))
        return self
