"""The compiled rollout, as one operation of torch's autograd.

The cost stays outside it: one batched torch call on the whole path, whose gradient feeds the
adjoint pass. So a cost that a user writes is as fast as a built-in one.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.core.threads import for_each
from mbrl.models.compiled.packing import pack, plain
from mbrl.policies.network import NetworkPolicy
from mbrl.policies.networks import ScheduledNetwork
from mbrl.rollout import kernel
from mbrl.rollout.particles import Particles, Rollout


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
            policy.origin, 1 / policy.scale, *limits, *map(plain, gain_schedule)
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
            tape.pushes[:] = to_blocks(plain(pushes))
            sensor = to_blocks(simulator.particles.sensor_under(plain(pushes)))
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

        for_each(run, blocks)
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

        for_each(run, len(tapes))
        slope = None
        if context.needs_input_grad[3]:
            slope = torch.from_numpy(from_blocks(to_pushes, simulator.count))
        return None, None, None, slope, *(torch.from_numpy(part.sum(0).sum(-1)) for part in totals)
