"""The compiled rollout, as one operation of torch's autograd.

The cost stays outside it: one batched torch call on the whole path, whose gradient feeds the
adjoint pass. So a cost that a user writes is as fast as a built-in one.
"""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.expansion import Expansion
from mbrl.models.mechanics.step import MechanismStep
from mbrl.models.regressors.networks import Networks
from mbrl.models.scaling import Scaling
from mbrl.models.transition import Transition
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import ScheduledNetwork
from mbrl.rollout import kernel
from mbrl.rollout.network_kernel import Net
from mbrl.rollout.particles import Particles, Rollout
from mbrl.rollout.step_kernel import Body, Model, Sum

Compilable = Expansion | MechanismStep | Networks


def can_compile(transition: Transition, policy: NetworkPolicy) -> bool:
    """Whether the model and the policy are made of the built-in parts."""
    return isinstance(transition.function, Compilable) and isinstance(
        policy.network, ScheduledNetwork
    )


class CompiledSimulator:
    """A `Simulator` whose blocks of `WIDTH` particles are shared among torch's number of threads.

    No sum crosses blocks until the end, so the result doesn't depend on that number.
    """

    def __init__(self, particles: Particles) -> None:
        self.particles, self.count = particles, len(particles.start)
        self.bounds = particles.bounds
        self.scale = particles.scale
        self.models = pack(particles.transition, self.count)
        self.start, self.sensor, self.process = map(
            to_blocks, (particles.start, particles.sensor, particles.process)
        )

    def __call__(
        self, policy: NetworkPolicy, clip: float = torch.inf, pushes: Tensor | None = None
    ) -> Rollout:
        assert isinstance(policy.network, ScheduledNetwork)
        return Rollout(
            *_Rollout.apply(
                self,
                policy,
                clip if torch.is_grad_enabled() else None,
                pushes,
                *policy.network.gain_schedule(),
            )
        )


class _Rollout(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        simulator: CompiledSimulator,
        policy: NetworkPolicy,
        clip: float | None,  # None: no gradient will be asked for
        pushes: Tensor | None,
        *gain_schedule: Tensor,
    ) -> tuple[Tensor, Tensor]:
        limits = policy.actuators.middle, policy.actuators.reach
        control = kernel.Control(
            policy.origin, 1 / policy.scale, *limits, *map(_plain, gain_schedule)
        )
        blocks, steps, size, _ = simulator.sensor.shape
        (laws, m, features), outputs = control.gains.shape, simulator.models[0].effect.shape[1]
        shapes = [
            (steps + 1, size),
            (steps, m),
            (steps, m),
            (steps, features),
            (steps, len(policy.origin)),
            (steps, laws),
            (steps, 0 if clip is None else outputs, size + m),
        ]
        tape = kernel.Tape(*(np.empty((blocks, *shape, WIDTH)) for shape in shapes))
        tape.states[:, 0], tape.pushes[:], sensor = simulator.start, 0, simulator.sensor
        if pushes is not None:
            tape.pushes[:] = to_blocks(_plain(pushes))
            sensor = to_blocks(simulator.particles.sensor_under(_plain(pushes)))
        if policy.setpoints:  # they are the last features, and shift the state like a sensor's bias
            setpoints = np.broadcast_to(policy.aims, (simulator.count, len(policy.setpoints)))
            tape.features[:, :, -setpoints.shape[1] :] = to_blocks(setpoints)[:, None]
            sensor = sensor.copy()
            sensor[:, :, : len(policy.origin)] -= to_blocks(setpoints @ policy.setpoints.shift)[
                :, None
            ]
        if policy.shift is not None:  # so does the context, which stays as it starts
            seen, sensor = len(policy.origin), sensor.copy()
            offsets = simulator.start[:, :seen] - policy.origin[:, None]
            sensor[:, :, :seen] -= (policy.shift.T @ offsets)[:, None]
        tapes = [kernel.Tape(*parts) for parts in zip(*tape, strict=True)]

        def run(b: int) -> None:
            noise = sensor[b], simulator.process[b]
            kernel.forward(simulator.models[b], control, *noise, simulator.bounds, tapes[b])

        _each(run, blocks)
        context.kept = simulator, control, tapes, clip
        states, pre_tanh = (
            from_blocks(part, simulator.count) for part in (tape.states, tape.pre_tanh)
        )
        return torch.from_numpy(states), torch.from_numpy(pre_tanh)

    @staticmethod
    def backward(context: Any, *to_outputs: Tensor) -> tuple[Tensor | None, ...]:
        simulator, control, tapes, clip = context.kept
        to_states, to_pre_tanh = (to_blocks(part.numpy(), fill=0) for part in to_outputs)
        totals = [np.zeros((len(tapes), *part.shape, WIDTH)) for part in control[-4:]]
        to_pushes = np.empty_like(to_pre_tanh)

        def run(b: int) -> None:
            own = tuple(total[b] for total in totals)
            kernel.adjoint(
                kernel.Frame(*simulator.models[b][:4]),
                control,
                tapes[b],
                to_states[b],
                to_pre_tanh[b],
                simulator.scale / clip,
                own,
                to_pushes[b],
            )

        _each(run, len(tapes))
        slope = None
        if context.needs_input_grad[3]:
            slope = torch.from_numpy(from_blocks(to_pushes, simulator.count))
        return None, None, None, slope, *(torch.from_numpy(part.sum(0).sum(-1)) for part in totals)


def pack(transition: Transition, count: int) -> list[Model]:
    """The kernel's form of a transition, for each block of `count` particles."""
    f, space = transition.function, transition.space
    angles, attitude = (np.array(places, np.intp) for places in (space.angles, space.attitude))
    frame = _plain(transition.carry), _plain(transition.effect), angles, attitude
    if isinstance(f, Expansion):
        return _sums(frame, f, count)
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
        _plain(part)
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
    plain = (
        Scaling(0 * own.mean, torch.ones_like(own.sd)) for own in (f.fit.inputs, f.fit.targets)
    )
    fit, o = f.fit.rescaled(*plain), len(f.fit.noise)
    first, *hidden, last, shortcut = (weight.mT for weight in fit.weights)
    k, width, _ = first.shape
    inner = torch.stack(hidden, 1) if hidden else first.new_zeros(k, 0, width, width)
    biases, offset = torch.cat(fit.biases[:-1], 1), fit.biases[-1][:, 0, :o]
    layers = [_plain(part) for part in (first, inner, biases, last[:, :o], shortcut, offset)]
    shares = to_blocks(f.shares.expand(count, -1).numpy())
    return [Net._make([*frame, *layers, own]) for own in shares]


def _plain(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _each(run: Callable[[int], None], blocks: int) -> None:
    threads = min(blocks, torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]

    def share(first: int) -> None:
        for block in range(first, blocks, threads):
            run(block)

    others = [_pool(os.getpid()).submit(share, first) for first in range(1, threads)]
    share(0)
    for other in others:
        other.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads don't survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="rollout")
