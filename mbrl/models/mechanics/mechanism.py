"""Mechanisms with given coefficients: their step in NumPy, compiled, and in torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.core.storage import Saveable
from mbrl.models.mechanics import equations
from mbrl.models.mechanics.equations import SLIP, TINY
from mbrl.models.mechanics.form import Form, Layout, without_idle_harmonics

MOST_SUBSTEPS = 4
INTEGRATION_ERROR = 0.003  # as a share of the usual change in a step


@dataclass(frozen=True)
class Mechanism(Saveable, kind="Mechanism"):
    """p mechanisms of one `form`, with `coefficients` (p, c). A single one takes any batch.

    Its state is the plant's (n,) followed by the motors' outputs (m,).
    """

    form: Form
    coefficients: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "form", Form(*self.form))  # a file holds a plain list

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.form)

    def compact(self) -> Self:
        """The same, without the harmonics that none of them has."""
        form, kept = without_idle_harmonics(self.form, self.coefficients.any(0))
        return type(self)(form, self.coefficients[:, kept])

    def reformed(self, **changes: float) -> Self:
        return replace(self, form=self.form._replace(**changes))  # type: ignore[arg-type]

    def run(self, states: Array, commands: Array) -> Array:
        """The states (b, n + m) after `commands` (b, T, m)."""
        return self._run(states, commands, 0)[0]

    def linearise(self, states: Array, commands: Array) -> tuple[Array, Array]:
        """The states after `commands` (b, m), and the Jacobians (b, n, n) of the plant's own."""
        n = 2 * len(self.form.positions)
        after, slopes = self._run(states, commands[:, None], n)
        return after, from_blocks(slopes, len(states))[..., :n] + np.eye(n)

    def natural_rate(self, poses: Array) -> float:
        """[rad/s] of the fastest swing, or fall, from rest at any of `poses` (b, n)."""
        form, still = self.form, np.pad(poses, [(0, 0), (0, len(self.form.scale) - poses.shape[1])])
        still[:, form.velocities] = 0
        brief = self._frictionless().reformed(dt=form.dt / 100)
        slopes = brief.linearise(still, still[:, poses.shape[1] :])[1] / brief.form.dt
        stiffness = np.nan_to_num(slopes[:, form.velocities][..., form.positions])
        return float(np.quantile(abs(np.linalg.eigvals(stiffness)).max(1), 0.9) ** 0.5)

    def substeps_for(self, states: Array, commands: Array, dt: float) -> int:
        """The fewest that serve for steps of `dt` [s], from `states` (b, n) under `commands`."""
        some = slice(None, None, 1 + len(states) // 256)
        start, smooth = np.c_[states, commands][some], self._frictionless()

        def change(substeps: int) -> Array:
            after = smooth.reformed(dt=dt, substeps=substeps).run(start, commands[some, None])
            return (after - start)[:, : states.shape[1]]

        exact = change(2 * MOST_SUBSTEPS)
        allowed = INTEGRATION_ERROR**2 * np.square(exact).sum(0)
        good = (
            k
            for k in range(1, MOST_SUBSTEPS)
            if (np.square(change(k) - exact).sum(0) <= allowed).all()
        )
        return next(good, MOST_SUBSTEPS)

    def _frictionless(self) -> Self:
        coefficients = self.coefficients.copy()
        coefficients[:, self.layout.dry] = 0
        return replace(self, coefficients=coefficients)

    def _run(self, states: Array, commands: Array, rows: int) -> tuple[Array, Array]:
        blocks = to_blocks(states)
        slopes = np.empty((len(blocks), rows, blocks.shape[1], WIDTH))
        equations.run(self.form, self._blocks, blocks, to_blocks(commands), slopes)
        return from_blocks(blocks, len(states)), slopes

    @cached_property
    def _blocks(self) -> Array:
        return to_blocks(self.coefficients)

    def actuate(self, outputs: Tensor, commands: Tensor) -> tuple[Tensor, Tensor]:
        """The motors' mean and last outputs (..., p, m) in a step from `outputs`."""
        dead, inverse, lag = (self._part(part).to(commands) for part in self.layout[-3:])
        most, lags = 1 / inverse.clamp(min=TINY), self.form.dt / lag.clamp(min=TINY)
        commands = torch.minimum(torch.maximum(commands, -most), most)
        target = commands - torch.minimum(torch.maximum(commands / self.form.softness, -dead), dead)
        last, gap = torch.exp(-lags), outputs - target
        return target + (1 - last) / lags * gap, target + last * gap

    def integrate(self, x: Tensor, outputs: Tensor) -> Tensor:
        """The plant's states (..., p, n) a step after `x`, under the motors' mean `outputs`."""
        terms = [self._part(part).to(x) for part in self.layout[:5]]
        h = self.form.dt / self.form.substeps
        for _ in range(self.form.substeps):
            a = self._rate(x, outputs, *terms)
            b = self._rate(x + h / 2 * a, outputs, *terms)
            c = self._rate(x + h / 2 * b, outputs, *terms)
            x = x + h / 6 * (a + 2 * (b + c) + self._rate(x + h * c, outputs, *terms))
        return x

    def _part(self, places: np.ndarray) -> Tensor:
        part = torch.as_tensor(self.coefficients[:, places])
        return part[0] if len(part) == 1 else part

    def _rate(
        self,
        x: Tensor,
        u: Tensor,
        constant: Tensor,
        potential: Tensor,
        series: Tensor,
        forces: Tensor,
        dry: Tensor,
    ) -> Tensor:
        """M q̈ = F · (x, u, 1) − dry sign(q̇) + ∂(T − V)/∂q − Ṁ q̇."""
        form = self.form
        places, harmonics = (
            (form.positions.tolist(), form.velocities.tolist()),
            x.new_tensor(form.harmonics),
        )
        q, v = x[..., places[0]], x[..., places[1]]
        sine, cosine = (q @ harmonics.T).sin(), (q @ harmonics.T).cos()
        terms, slopes = torch.stack([cosine, sine], -1), torch.stack([-sine, cosine], -1)
        inertia = constant + (terms[..., None, None] * series).sum((-4, -3))
        momenta = ((slopes[..., None, None] * series).sum(-3) * v[..., None, None, :]).sum(-1)
        along_phase = (momenta * v[..., None, :]).sum(-1) / 2 - (slopes * potential).sum(-1)
        force = (forces[..., :-1] * torch.cat([x, u], -1)[..., None, :]).sum(-1) + forces[..., -1]
        force = force + along_phase @ harmonics - ((v @ harmonics.T)[..., None] * momenta).sum(-2)
        width = dry * (form.dt / form.substeps) / inertia.diagonal(0, -2, -1).clamp(min=TINY)
        width = width + SLIP * form.softness**2 * torch.as_tensor(form.scale[places[1]]).to(x)
        force = force - dry * v / (v * v + width * width).sqrt()
        acceleration = _solve(inertia, force, 1e-4 / form.scale[form.velocities] ** 2)
        return torch.cat([v, acceleration], -1)[..., np.argsort(np.ravel(places)).tolist()]


def _solve(matrix: Tensor, right: Tensor, least: Array) -> Tensor:
    """matrix⁻¹ right by elimination, with the same `least` pivots as the compiled step."""
    pivot = matrix[..., :1, 0].clamp(min=least[0])
    if len(least) == 1:
        return right / pivot
    factors = matrix[..., 1:, 0] / pivot
    schur = matrix[..., 1:, 1:] - factors[..., None] * matrix[..., None, 1:, 0]
    rest = _solve(schur, right[..., 1:] - factors * right[..., :1], least[1:])
    return torch.cat([right[..., :1] / pivot - (factors * rest).sum(-1, keepdim=True), rest], -1)
