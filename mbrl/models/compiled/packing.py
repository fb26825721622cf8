"""From a `Transition` to the arrays that the kernels take."""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, to_blocks
from mbrl.models.compiled.expansion_kernel import Sum
from mbrl.models.compiled.network_kernel import Net
from mbrl.models.compiled.program_kernel import Program
from mbrl.models.compiled.step_kernel import Body, Model, WithPhysics
from mbrl.models.expansion import Expansion
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.regressors.networks import Networks
from mbrl.models.scaling import Scaling
from mbrl.models.steps import Function
from mbrl.models.transition import OverPrior, Transition

_SINGLES: WeakKeyDictionary[Transition, list[Model]] = WeakKeyDictionary()
_PROGRAMS: WeakKeyDictionary[Function, tuple[bytes, Program | None]] = WeakKeyDictionary()


def can_pack(transition: Transition) -> bool:
    """Whether it is made of built-in parts, and of users' equations that can be traced."""
    f = transition.function
    if isinstance(f, OverPrior):
        return isinstance(f.learned, Expansion) and _program(f.prior, transition) is not None
    if isinstance(f, MechanismStep):
        return isinstance(f.residual, Expansion | None)
    return isinstance(f, Expansion | Networks)


def pack(transition: Transition, count: int) -> list[Model]:
    """The kernel's form of a transition, for each block of `count` particles.

    The particles take its p functions in turn. Blocks with the same ones share their arrays.
    """
    f, space = transition.function, transition.space
    angles = np.array(space.angles, np.intp)
    attitude = np.array(space.attitude, np.intp) if space.attitude else None
    frame = plain(transition.carry), plain(transition.effect), angles, attitude
    if isinstance(f, Expansion):
        if count == 1 and transition not in _SINGLES:
            _SINGLES[transition] = _sums(frame, f, 1)
        return _SINGLES[transition] if count == 1 else _sums(frame, f, count)
    if isinstance(f, OverPrior):
        program = _program(f.prior, transition)
        assert program and isinstance(f.learned, Expansion)
        return [WithPhysics(*frame, own, program) for own in _sums(frame, f.learned, count)]
    if isinstance(f, Networks):
        return _nets(frame, f, count)
    assert isinstance(f, MechanismStep)
    form, blocks = f.mechanism.form, _dealt(f.mechanism.coefficients, count)
    residuals: Sequence[Sum | None] = [None] * len(blocks)
    if isinstance(f.residual, Expansion):
        effect = np.ascontiguousarray(f.residual_effect)
        no_carry = np.zeros((len(effect), len(form.scale)))
        residuals = _sums((no_carry, effect, angles, attitude), f.residual, count)
    return [
        Body(*frame, form, own, f.command, rest)
        for own, rest in zip(blocks, residuals, strict=True)
    ]


def _dealt(functions: Array, count: int) -> list[Array]:
    """Blocks (..., WIDTH) of `count` particles, which take the `functions` (p, ...) in turn."""
    if len(functions) < count:
        functions = functions[
            np.arange(min(math.lcm(len(functions), WIDTH), count)) % len(functions)
        ]
    return list(islice(cycle(to_blocks(functions)), -(-count // WIDTH)))


def _sums(frame: tuple[Any, ...], f: Expansion, count: int) -> list[Any]:
    inverse_lengthscale, rbf_weights = plain(f.inverse_lengthscale), f.rbf_weights.numpy()
    order = (inverse_lengthscale == 0).argsort(1, kind="stable")
    in_use = rbf_weights.any(0) * np.arange(1, rbf_weights.shape[2] + 1)  # zeros pad the rest
    counts = np.stack([np.count_nonzero(inverse_lengthscale, axis=1), in_use.max(1, initial=0)], 1)
    centres, frequencies = (
        np.ascontiguousarray(np.take_along_axis(plain(part), order[:, None], 2))
        for part in (f.centres, f.frequencies)
    )
    bases = plain(f.origin), inverse_lengthscale, centres, frequencies
    shared = *frame, order, counts, *bases, *map(plain, (f.phases, f.offset, f.signs))
    weights = (_dealt(w, count) for w in (f.slopes.numpy(), rbf_weights, f.fourier_weights.numpy()))
    return [Sum._make([*shared, *own]) for own in zip(*weights, strict=True)]


def _nets(frame: tuple[Any, ...], f: Networks, count: int) -> list[Any]:
    unscaled = (
        Scaling(0 * own.mean, torch.ones_like(own.sd)) for own in (f.fit.inputs, f.fit.targets)
    )
    fit, o = f.fit.rescaled(*unscaled), len(f.fit.noise)
    first, *hidden, last, shortcut = (weight.mT for weight in fit.weights)
    k, width, _ = first.shape
    inner = torch.stack(hidden, 1) if hidden else first.new_zeros(k, 0, width, width)
    biases, offset = torch.cat(fit.biases[:-1], 1), fit.biases[-1][:, 0, :o]
    layers = [plain(part) for part in (first, inner, biases, last[:, :o], shortcut, offset)]
    return [Net._make([*frame, *layers, own]) for own in _dealt(f.shares.numpy(), count)]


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
