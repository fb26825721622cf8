"""From a `Transition` to the arrays that the kernels take."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import to_blocks
from mbrl.models.compiled.network_kernel import Net
from mbrl.models.compiled.program_kernel import Program
from mbrl.models.compiled.step_kernel import Body, Guided, Model, Sum
from mbrl.models.expansion import Expansion
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.regressors.networks import Networks
from mbrl.models.scaling import Scaling
from mbrl.models.steps import Function
from mbrl.models.transition import OverPrior, Transition

_PROGRAMS: WeakKeyDictionary[Function, tuple[bytes, Program | None]] = WeakKeyDictionary()


def can_pack(transition: Transition) -> bool:
    """Whether it is made of built-in parts, and of users' equations that can be traced."""
    f = transition.function
    if isinstance(f, OverPrior):
        return isinstance(f.learned, Expansion) and _program(f.prior, transition) is not None
    return isinstance(f, Expansion | MechanismStep | Networks)


def pack(transition: Transition, count: int) -> list[Model]:
    """The kernel's form of a transition, for each block of `count` particles."""
    f, space = transition.function, transition.space
    angles, attitude = (np.array(places, np.intp) for places in (space.angles, space.attitude))
    frame = plain(transition.carry), plain(transition.effect), angles, attitude
    if isinstance(f, Expansion):
        return _sums(frame, f, count)
    if isinstance(f, OverPrior):
        program = _program(f.prior, transition)
        assert program and isinstance(f.learned, Expansion)
        return [Guided(*frame, own, program) for own in _sums(frame, f.learned, count)]
    if isinstance(f, Networks):
        return _nets(frame, f, count)
    assert isinstance(f, MechanismStep)
    form, coefficients = f.mechanism.form, f.mechanism.coefficients
    blocks = to_blocks(np.broadcast_to(coefficients, (count, coefficients.shape[1])))
    residuals: Sequence[Sum | None] = [None] * len(blocks)
    if isinstance(f.residual, Expansion):
        no_carry = np.zeros((len(f.residual_effect), len(form.scale)))
        residuals = _sums(
            (no_carry, np.ascontiguousarray(f.residual_effect), angles, attitude), f.residual, count
        )
    return [
        Body(*frame, form, own, f.command, rest)
        for own, rest in zip(blocks, residuals, strict=True)
    ]


def _sums(frame: tuple[np.ndarray, ...], f: Expansion, count: int) -> list[Any]:
    bases = [
        plain(part)
        for part in (
            f.origin,
            f.inverse_lengthscale,
            f.centres,
            f.frequencies,
            f.phases,
            f.offset,
            f.signs,
        )
    ]
    weights = (
        to_blocks(w.expand(count, -1, -1).numpy())
        for w in (f.slopes, f.rbf_weights, f.fourier_weights)
    )
    return [Sum(*frame, *bases, *own) for own in zip(*weights, strict=True)]


def _nets(frame: tuple[np.ndarray, ...], f: Networks, count: int) -> list[Any]:
    unscaled = (
        Scaling(0 * own.mean, torch.ones_like(own.sd)) for own in (f.fit.inputs, f.fit.targets)
    )
    fit, o = f.fit.rescaled(*unscaled), len(f.fit.noise)
    first, *hidden, last, shortcut = (weight.mT for weight in fit.weights)
    k, width, _ = first.shape
    inner = torch.stack(hidden, 1) if hidden else first.new_zeros(k, 0, width, width)
    biases, offset = torch.cat(fit.biases[:-1], 1), fit.biases[-1][:, 0, :o]
    layers = [plain(part) for part in (first, inner, biases, last[:, :o], shortcut, offset)]
    shares = to_blocks(f.shares.expand(count, -1).numpy())
    return [Net._make([*frame, *layers, own]) for own in shares]


def plain(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


@torch.no_grad()
def _program(prior: Function, transition: Transition) -> Program | None:
    """From (s, u) to the `prior` and its Jacobian. It is traced again only if it has changed."""
    from mbrl.models.compiled.programs import traced  # CasADi is slow to import

    def function(both: Tensor) -> Tensor:
        return prior(transition.space.features(both[None]))

    near = transition.space.normalised(np.linspace(0.3, 0.7, transition.space.size))
    value, known = function(torch.tensor(near)).numpy().tobytes(), _PROGRAMS.get(prior)
    if known is None or (known[1] and known[0] != value):
        _PROGRAMS[prior] = value, traced(function, near)
    return _PROGRAMS[prior][1]
