"""A model as a CasADi function whose fit is an argument."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import casadi
import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array, InputError
from mbrl.core.tracing import from_torch
from mbrl.models.dynamics import Dynamics
from mbrl.models.expansion import Expansion
from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.lagrangian.terms import Series, is_mechanism, series_form
from mbrl.models.mechanics.mechanism import MOST_SUBSTEPS, Mechanism
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.transition import Transition
from mbrl.symbolic.forms import typical_inputs


class ParametricDynamics:
    """A mechanism, GP or linear model whose fit is a vector, so that a solver outlives a refit.

    Attributes:
        function: (state, action, parameters) → the mean of the next state. It has room for as many
            inducing points as the GP may ever have, and for a mechanism if a fit may choose one.
    """

    def __init__(self, model: Dynamics) -> None:
        spec, self._memory = model.spec, model.memory
        self._n_centres = getattr(model.for_spec(spec).regressor, "inducing", 0)
        self._form = None
        if model.mechanism and not isinstance(model.mechanism.mean.form.terms, Series):
            raise InputError(
                "Each fit of this model has terms of its own. Use `dynamics_function`."
            )
        if model.mechanism is not None or (model.rigid_body and is_mechanism(spec)):
            self._form = series_form(spec, np.ones(spec.n_states))
        builders: list[Callable[..., Transition]] = [self._black_box, self._grey_box]
        state, action = casadi.MX.sym("s", model.memory.size), casadi.MX.sym("u", spec.n_actions)
        fit = casadi.MX.sym("parameters", len(self.parameters(model)))
        forms, start = [], 1  # the first parameter says which form holds
        for build, parts in zip(builders, self._parts(model), strict=False):
            end = start + sum(part.numel() for part in parts)
            own = _traced(build, parts, model)(state, action, fit[start:end])
            forms.append(casadi.Function("form", [state, action, fit], [own]))
            start = end
        step = casadi.Function.conditional("chosen", forms, forms[0])
        names = ["state", "action", "parameters"], ["step"]
        after = step(fit[0], state, action, fit)
        self.function = casadi.Function("step", [state, action, fit], [after], *names)

    def parameters(self, model: Dynamics) -> Array:
        """The vector for this fit of the model."""
        parts = [part.ravel() for form in self._parts(model) for part in form]
        return np.append(model.mechanism is not None, torch.cat(parts).numpy())

    def _parts(self, model: Dynamics) -> list[list[Tensor]]:
        """The arguments of `_black_box`, and of `_grey_box` if there may be a mechanism."""
        spec, step, grey = model.spec, model.transition(), model.mechanism is not None
        if model.memory != self._memory or (grey and self._form is None):
            raise InputError(
                "This fit has another memory or mean than the function was made for. Make a new "
                "one, and give `Dynamics` a `memory` so that refits keep it."
            )
        n, inputs = spec.n_states, step.space.feature_size
        regression = self._padded(None if grey else step.function, n, inputs)
        forms = [[step.carry, _pad(None if grey else step.effect, len(step.carry), n), *regression]]
        if self._form is not None:
            mean = Mechanism(self._form, np.zeros((1, Layout.of(self._form).size)))
            residual = None
            if model.mechanism is not None:
                assert isinstance(step.function, MechanismStep)
                mean, residual = model.mechanism.mean, step.function.residual
            arrays: Any = mean.coefficients, mean.form.scale, [float(mean.form.substeps)]
            inputs = spec.space.extended(spec.n_actions).feature_size
            own = [torch.tensor(array, dtype=torch.float64) for array in arrays]
            forms.append([*own, *self._padded(residual, len(spec.velocities), inputs)])
        return forms

    def _black_box(self, carry: Tensor, effect: Tensor, *regression: Tensor) -> Transition:
        space = self._memory.space.extended(self._memory.spec.n_actions)
        return Transition(carry, effect, space, Expansion(*regression))

    def _grey_box(
        self, coefficients: Any, scale: Any, substeps: Any, *residual: Tensor
    ) -> Transition:
        assert self._form is not None
        mechanism: Any = _Unrolled(self._form._replace(scale=scale), coefficients, substeps)
        return MechanismStep(mechanism, self._memory, Expansion(*residual)).transition()

    def _padded(self, f: object, o: int, given: int) -> list[Tensor]:
        """The fields of the `Expansion` f, or of zero, at full size, for `given` inputs."""
        b, k = self._n_centres, len(self._memory.spec.velocities)
        if not isinstance(f, Expansion | None):
            raise InputError(
                "Only a mechanism, a GP with the default kernel or a linear model has a fit of "
                "fixed size. Use `dynamics_function`."
            )
        if f is not None and f.rbf_weights.shape[-1] > b:
            raise InputError(
                "This fit has more inducing points than the function was made for. Make a new one."
            )
        i = given + k
        shapes = {"origin": (i,), "inverse_lengthscale": (o, i), "offset": (o,)}
        shapes |= {"slopes": (1, o, i), "centres": (o, b, i), "rbf_weights": (1, o, b)}
        shapes |= {"frequencies": (o, 0, i), "phases": (o, 0), "fourier_weights": (1, o, 0)}
        shapes |= {"signs": (k, given)}
        names = [field.name for field in dataclasses.fields(Expansion)]
        return [_pad(getattr(f, name, None), *shapes[name]) for name in names]


class _Unrolled:
    """A `Mechanism` in torch, whose number of `substeps` is a tensor too."""

    def __init__(self, form: Form, coefficients: Any, substeps: Any) -> None:
        self.form, self.actuate = form, Mechanism(form, coefficients).actuate
        self._brief = Mechanism(form._replace(dt=form.dt / substeps), coefficients)
        self._substeps = substeps

    def integrate(self, x: Tensor, outputs: Tensor) -> Tensor:
        for done in range(MOST_SUBSTEPS):
            x = torch.where(self._substeps > done, self._brief.integrate(x, outputs), x)
        return x


def _traced(
    build: Callable[..., Transition], parts: Sequence[Tensor], model: Dynamics
) -> casadi.Function:
    """(state, action, all of `parts` in a row) → the step that `build` makes of them."""

    def step(state: Tensor, action: Tensor, parameters: Tensor) -> Tensor:
        pieces = parameters.split([part.numel() for part in parts])
        return build(*map(Tensor.view_as, pieces, parts))(state[None], action[None])

    parameters = torch.cat([part.ravel() for part in parts]).numpy()
    return from_torch("step", step, {**typical_inputs(model), "parameters": parameters})


def _pad(tensor: Tensor | None, *shape: int) -> Tensor:
    """With zeros added, until it has this shape."""
    padded = torch.zeros(shape, dtype=torch.float64)
    if tensor is not None:
        padded[tuple(map(slice, tensor.shape))] = tensor
    return padded
