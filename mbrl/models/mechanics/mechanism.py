"""Mechanisms with given coefficients: their step in NumPy, compiled, and in torch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.core.storage import Saveable
from mbrl.models.mechanics import equations
from mbrl.models.mechanics.arm.terms import Links
from mbrl.models.mechanics.equations import NUDGE, SLIP, TINY
from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.free_body.terms import Products
from mbrl.models.mechanics.lagrangian.terms import Series
from mbrl.system.space import StateSpace

KINDS: dict[str, Any] = {"series": Series, "products": Products, "links": Links}  # in files
MOST_SUBSTEPS = 4
INTEGRATION_ERROR = 0.003  # as a share of the usual change in a step


@dataclass(frozen=True)
class Mechanism(Saveable, kind="Mechanism"):
    """p mechanisms of one `form`, with `coefficients` (p, c). A single one takes any batch.

    Its state is the plant's (n,) followed by the motors' outputs (m,).
    """

    form: Form
    coefficients: Array

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.form)

    def compact(self) -> Self:
        """The same, without the terms that none of them has."""
        form, kept = self.form.compact(self.coefficients)
        return type(self)(form, self.coefficients[:, kept])

    def reformed(self, **changes: float) -> Self:
        return replace(self, form=self.form._replace(**changes))  # type: ignore[arg-type]

    def run(self, states: Array, commands: Array) -> Array:
        """The states (b, n + m) after `commands` (b, T, m)."""
        blocks, sent = to_blocks(states[:, None]), to_blocks(commands[:, None, :, None])
        paths = np.empty((len(blocks), 1, commands.shape[1], self.form.n_states, WIDTH))
        equations.shoot(self.form, self._blocks, blocks, sent, paths)
        return from_blocks(blocks, len(states))[:, 0]

    def linearise(self, states: Array, commands: Array) -> tuple[Array, Array]:
        """A single one's states after `commands` (b, m), and the plant's Jacobians (b, n, n)."""
        n = self.form.n_states
        nudges = NUDGE * self.form.scale[:n]
        rows = states[:, None].repeat(n + 1, 1)
        rows[:, 1:, :n] += np.diag(nudges)
        moved = self.run(rows.reshape(-1, rows.shape[2]), commands.repeat(n + 1, 0)[:, None])
        moved = moved.reshape(rows.shape)
        return moved[:, 0], (moved[:, 1:, :n] - moved[:, :1, :n]).mT / nudges

    def natural_rate(self, poses: Array) -> float:
        """[rad/s] of the fastest swing, or fall, from rest at any of `poses` (b, n)."""
        form, still = self.form, np.pad(poses, [(0, 0), (0, len(self.form.scale) - poses.shape[1])])
        still[:, form.velocities] = 0
        brief = self._frictionless().reformed(dt=form.dt / 100)
        slopes = brief.linearise(still, still[:, poses.shape[1] :])[1] / brief.form.dt
        q, v = form.pairs
        rates = abs(np.linalg.eigvals(np.nan_to_num(slopes[:, v][..., q])))
        return float(np.quantile(rates.max(1, initial=0), 0.9) ** 0.5)

    def substeps_for(self, states: Array, commands: Array, dt: float, noise: Any = 0.0) -> int:
        """The fewest that serve for steps of `dt` [s], from `states` (b, n) under `commands`.

        An error below `noise` (n,) never counts.
        """
        some = slice(None, None, 1 + len(states) // 256)
        start, smooth = np.c_[states, commands][some], self._frictionless()

        def change(substeps: int) -> Array:
            after = smooth.reformed(dt=dt, substeps=substeps).run(start, commands[some, None])
            return (after - start)[:, : states.shape[1]]

        exact = change(2 * MOST_SUBSTEPS)
        allowed = INTEGRATION_ERROR**2 * np.square(exact).sum(0) + len(exact) * noise**2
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
        form, h = self.form, self.form.dt / self.form.substeps
        forces = form.terms.forces(form, self._part(np.arange(self.layout.size)).to(x))
        dry, v = self._part(self.layout.dry).to(x), form.velocities.tolist()
        scale, placed = torch.as_tensor(form.scale[v]).to(x), x.new_tensor(np.eye(form.n_states)[v])
        space = StateSpace(form.n_states, (), tuple(form.attitude.tolist()))

        def rate(x: Tensor) -> Tensor:
            rates, inertia = forces(x, outputs)
            width = dry * h / inertia.diagonal(0, -2, -1).clamp(min=TINY)
            width = width + SLIP * form.softness**2 * scale
            force = rates[..., v] - dry * x[..., v] / (x[..., v] ** 2 + width * width).sqrt()
            pushes = _solve(inertia, force, form.least_inertia / scale**2)
            return torch.where(placed.sum(0) > 0, pushes @ placed, rates)

        for _ in range(form.substeps):
            a = rate(x)
            b = rate(x + h / 2 * a)
            c = rate(x + h / 2 * b)
            x = space.normalised(x + h / 6 * (a + 2 * (b + c) + rate(x + h * c)))
        return x

    def _part(self, places: np.ndarray) -> Tensor:
        part = torch.as_tensor(self.coefficients[:, places])
        return part[0] if len(part) == 1 else part

    def state(self) -> dict[str, Any]:
        terms: Any = self.form.terms
        (kind,) = (name for name in KINDS if isinstance(terms, KINDS[name]))
        form = self.form._asdict() | {"terms": {kind: terms._asdict()}}
        return {"form": form, "coefficients": self.coefficients}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        ((kind, terms),) = state["form"]["terms"].items()
        return cls(Form(**state["form"] | {"terms": KINDS[kind](**terms)}), state["coefficients"])


def _solve(matrix: Tensor, right: Tensor, least: Tensor) -> Tensor:
    """matrix⁻¹ right by elimination, with the same `least` pivots as the compiled step."""
    pivot = torch.maximum(matrix[..., :1, 0], least[0])
    if len(least) == 1:
        return right / pivot
    factors = matrix[..., 1:, 0] / pivot
    schur = matrix[..., 1:, 1:] - factors[..., None] * matrix[..., None, 1:, 0]
    rest = _solve(schur, right[..., 1:] - factors * right[..., :1], least[1:])
    return torch.cat([right[..., :1] / pivot - (factors * rest).sum(-1, keepdim=True), rest], -1)
