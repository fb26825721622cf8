"""`PathLimits`: its rows, and their bounds with the margins of the tube."""

from dataclasses import dataclass

import casadi
import numpy as np
import scipy.sparse
import torch
from casadi import DM, MX

from controllers.mpc.limits import CLEARANCE, RESERVE, SOFTENING, SOFTNESS, WIDEST, PathLimits
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from mbrl.policies.rates import Rates
from mbrl.symbolic import functions as fn

RATE_SOFTNESS = 0.01  # of a rate limit. The action that is sent keeps it exactly.
FLOAT_EPSILON = 2.0**-23


@dataclass(frozen=True)
class Margins:
    """As `Constraints`, and `rest` (c,): how far from its limits a state can come to rest."""

    low: MX
    high: MX
    softness: MX
    rest: MX


class SymbolicLimits:
    """The rows of a flat path x are `matrix` x, and then `mixing` times its stages' `outputs`.

    Attributes:
        outputs: from a stage (w,) to those that are limited, and their Jacobian.
    """

    def __init__(self, model: SymbolicPredictor, limits: PathLimits) -> None:
        self._model, self.own, self.horizon = model, limits, limits._horizon
        curved = limits._outputs
        self._count, others = len(limits._columns), len(curved.outputs)
        self.matrix = DM(scipy.sparse.csc_matrix(limits._matrix))
        self.mixing = casadi.sparsify(DM(np.kron(curved.mixing, np.eye(others))))
        along = lambda row: MX(0, 1)  # noqa: E731
        if others:
            along = fn.traced(
                "limits",
                lambda row: torch.cat([output.function(row) for output in curved.outputs]),
                model.predictor.origin + 0.1 * model.scale,
            )
        self.outputs = fn.small(
            "outputs", lambda x: (y := along(x), casadi.jacobian(y, x)), model.width
        )

    def values(self, path: MX) -> MX:
        """What is limited, (l, k), at `path` (w, k): the states, and then the outputs."""
        outputs = self.outputs.map(path.shape[1])(path)[0]
        return casadi.vertcat(fn.rows(path, self.own._columns), outputs)

    def is_broken(self, path: MX) -> MX:
        if not len(self.own._low):
            return MX(0)
        values = self.values(path)
        return fn.some(casadi.logic_or(values < self.own._low, values > self.own._high))

    def margins(self, path: MX, jacobians: MX, epistemic_sd: MX) -> Margins:
        """For paths near `path`, whose steps have these `jacobians` and sd (n, H)."""
        own, horizon, count = self.own, self.horizon, self._count
        actuators, sizes, deviations = own.spec.actuators, own._sizes, own._deviations
        rates = DM(own._rates[1])
        if not len(sizes) and not own._backup:
            return Margins(-MX(rates), MX(rates), MX(RATE_SOFTNESS * rates), MX(0, 1))
        spread, effort = MX.zeros(len(sizes), horizon), MX.zeros(len(actuators), horizon - 1)
        if own.tightens:
            spread, effort = self._tube(path, jacobians, epistemic_sd)
            spread = casadi.fmin(spread, WIDEST * own._room / deviations)
        parts: list[tuple] = [(-rates, rates, RATE_SOFTNESS * rates)]
        limits, rest = [MX(0, horizon)] * 3, MX(0, 1)
        if len(sizes):
            values, margins = self.values(path), deviations * spread + CLEARANCE * sizes
            if own._stride > 1 and horizon > 1:
                bends = casadi.vertsplit(casadi.fabs(casadi.diff(values, 2, 1)))
                bulge = (casadi.vertcat(*map(casadi.mmax, bends)) + own._bend) / 8
                margins += casadi.fmin(bulge, (1 - WIDEST) / 2 * own._room)
            excess = casadi.fabs(values[:, 0] - fn.clip(values[:, 0], own._low, own._high))
            softness = SOFTENING * (spread + excess) + SOFTNESS * sizes
            limits = [margins + own._low, -margins + own._high, softness]
            rest = fn.rows(casadi.fmin(margins[:, -1], 3 * margins[:, 0]), range(count))
        states, outputs = (
            tuple(fn.rows(part, places) for part in limits)
            for places in (range(count), range(count, len(sizes)))
        )
        parts.insert(0, states)
        if own._backup:
            reserve = casadi.fmin(deviations * effort, RESERVE * actuators.reach)
            slack = SOFTENING * reserve + SOFTNESS * actuators.reach
            parts.append(tuple(part[:, -1] for part in states))
            parts.append((reserve + actuators.low, -reserve + actuators.high, slack))
        parts += [outputs, *[tuple(part[:, -1] for part in outputs)] * own._backup]
        low, high, softness = (fn.flat(*part) for part in zip(*parts, strict=True))
        return Margins(low, high, softness, rest)

    def admissible(self, targets: MX, margins: Margins) -> MX:
        own, count = self.own, self._count
        if not (own.tightens and count):
            return targets
        targets, low, high = self.in_turn(targets), own._low[:count], own._high[:count]
        inside = fn.clip(fn.rows(targets, own._columns), margins.rest + low, -margins.rest + high)
        targets[own._columns.tolist(), :] = inside
        return targets

    def in_turn(self, states: MX) -> MX:
        states, (low, high) = MX(states), self.own.spec.state_bounds()
        for i in self.own.spec.space.angles:
            if high[i] - low[i] < 2 * np.pi:
                middle = (low[i] + high[i]) / 2
                states[i, :] = middle + casadi.remainder(states[i, :] - middle, 2 * np.pi)
        return states

    def _tube(self, path: MX, jacobians: MX, epistemic_sd: MX) -> tuple[MX, MX]:
        """The sd of what is limited (l, H) and of the actions (m, H − 1), after the first stage."""
        model, horizon = self._model, self.horizon
        size, width, n = model.size, model.width, model.spec.n_states
        weights, m = self.own.scale**-2, width - size
        weights[n:size] = 0
        backwards = casadi.horzcat(*casadi.horzsplit(jacobians, width)[::-1])
        gains = model.riccati.mapaccum(horizon)(np.diag(weights[:size]), backwards, weights)[1]
        later = casadi.horzsplit(gains, size)[-2::-1] if horizon > 1 else []
        sensor, process = model.predictor.covariances
        sensor, enter = (casadi.sparsify(DM(x)) for x in (sensor, model.predictor.coupling))

        def step(
            noise: MX, error: MX, jacobian: MX, gain: MX, after: MX, row: MX, sd: MX
        ) -> list[MX]:
            steering = jacobian[:, size:] @ gain
            closed = jacobian[:, :size] + steering
            noise = closed @ noise @ closed.T + steering @ sensor @ steering.T + process
            noise = casadi.tril2symm(casadi.tril(noise))
            error = closed @ error + enter @ casadi.diag(sd)
            seen = fn.rows(DM.eye(size), self.own._columns), self.outputs(row)[1][:, :size], after
            seen = casadi.vertcat(*seen)
            variance = casadi.sum2(seen @ (noise + sensor) * seen) + casadi.sum2(
                (seen @ error) ** 2
            )
            return [*map(casadi.densify, (noise, error, casadi.sqrt(casadi.fabs(variance))))]

        shapes = (size, size), (size, n), (size, width), (m, size), (m, size), width, n
        forwards, none = fn.small("tube", step, *shapes).mapaccum("tubes", horizon, 2), MX(m, size)
        acting, next_ones = casadi.horzcat(none, *later), casadi.horzcat(*later, none)
        sd = forwards(sensor, 0, jacobians, acting, next_ones, path[:, 1:], epistemic_sd)[2]
        return sd[:-m, :], sd[-m:, : horizon - 1]


def reachable(rates: Rates, last: MX, known: MX) -> tuple[MX, MX]:
    """As `Rates.reachable`, after the action `last` (m,) if that is `known`."""
    actuators = rates._actuators
    most = np.minimum(rates.limits, 4 * actuators.reach)
    most = casadi.fmax(most - FLOAT_EPSILON * (casadi.fabs(last) + most), most / 2)
    most = casadi.if_else(known, most, 4 * actuators.reach)
    low, high = (fn.clip(last + side * most, actuators.low, actuators.high) for side in (-1, 1))
    return low, high
