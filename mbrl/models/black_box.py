"""A fitted forward model that is a regressor on recent steps, over any mean of the user's."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.storage import given
from mbrl.models.base import Drawable, Regressor, Uncertain, Updatable, mean_function
from mbrl.models.diagnostics import measure_fit
from mbrl.models.fitted import DynamicsFit
from mbrl.models.forward import FittedModel
from mbrl.models.physics import Physics
from mbrl.models.selection.cross_validation import Form
from mbrl.models.selection.fitting import Selection
from mbrl.models.steps import Function, model_inputs, through
from mbrl.models.transition import OverPrior, Transition

WILD = 30.0  # standard deviations: a step with a larger error is a bad reading


@dataclass(eq=False)
class BlackBox(FittedModel, kind="BlackBox"):
    """The regressor learns what the `physics` miss, if there are any.

    Attributes:
        surrogates: for a regressor that can't learn online, a GP of the same steps, as fitted and
            as updated. Their difference is what the later steps have taught.
        form: whether the regressor stands alone, or is a linear mean with or without a GP.
    """

    fitted: DynamicsFit
    regressor: Regressor
    physics: Physics | None = None
    surrogates: list[Regressor] = field(default_factory=list)
    form: Form = "regressor"
    _prior: Function | None = field(default=None, repr=False)  # updates share it, and so its trace

    @classmethod
    def of(cls, chosen: Selection, physics: Physics | None) -> Self:
        steps, regressor = chosen.steps, chosen.regressor
        mean = physics.mean if physics else None
        advance = through(steps.memory, steps.kinematics, mean_function(regressor), mean)
        online = chosen.surrogate is None or isinstance(regressor, Updatable)
        surrogates = [] if online else [chosen.surrogate]
        fitted = measure_fit(chosen, advance.__call__ if physics else advance)
        return cls(fitted, regressor, physics, surrogates, chosen.candidate.form)  # type: ignore[arg-type]

    def transition(self) -> Transition:
        return self._mean_step

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        if isinstance(self.regressor, Drawable):
            return self._through(self.regressor.draw(count, rng))
        return self.transition()

    @torch.no_grad()
    def epistemic_sd(self, rows: Array) -> Array:
        fit, variance = self.fitted, np.zeros((*rows.shape[:-1], self.spec.n_states))
        if isinstance(self.regressor, Uncertain):
            inputs = torch.tensor(self.memory.space.extended(self.spec.n_actions).features(rows))
            variance[..., fit.kinematics.learned] = self.regressor.variance(inputs).cpu().numpy()
        return np.sqrt(fit.calibration * variance)

    @torch.no_grad()
    def updated(self, before: Array, action: Array, after: Array) -> Self:
        """It is the model itself if the step is a bad reading, or it can't learn online."""
        learner, kinematics = [self.regressor, *self.surrogates][-1], self.fitted.kinematics
        if not isinstance(learner, Updatable):
            return self
        expected = self._mean_step(torch.tensor(before), torch.tensor(action)).numpy()
        miss = self.memory.space.difference(after, expected)[: self.spec.n_states]
        error = torch.tensor(kinematics.uncoupling[kinematics.learned] @ miss)
        x = model_inputs(self.memory, before, action)
        variance = torch.tensor(self.fitted.noise[kinematics.learned])
        if isinstance(learner, Uncertain):
            variance += learner.variance(x)
        if not (error.abs() <= WILD * variance.sqrt()).all():
            return self
        taught = learner.updated(x, learner.predict(x) + error)
        if self.surrogates:
            return replace(self, surrogates=[self.surrogates[0], taught])
        return replace(self, regressor=taught)

    @cached_property
    @torch.inference_mode(False)  # a later caller may need gradients
    def _mean_step(self) -> Transition:
        return self._through(mean_function(self.regressor))

    def _through(self, function: Function) -> Transition:
        if len(self.surrogates) == 2:
            own, (old, new) = function, self.surrogates

            def function(x: Tensor) -> Tensor:
                return own(x) + new.predict(x) - old.predict(x)

        if self.physics:
            self._prior = self._prior or self.physics.mean(self.memory, self.fitted.kinematics)
            function = OverPrior(self._prior, function)
        return through(self.memory, self.fitted.kinematics, function)

    def state(self) -> dict[str, Any]:
        state = super().state() | {"regressor": given("regressor", self.regressor)}
        del state["_prior"]
        return state
