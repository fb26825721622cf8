"""Limits on states, actions and rates, as the bounds and constraints of a path."""

import dataclasses
from statistics import NormalDist

import numpy as np
from scipy.sparse import eye_array, vstack

from controllers.mpc.output_limits import OutputRows
from controllers.mpc.predictor import Predictor
from controllers.mpc.settings import Settings
from controllers.mpc.tube import Tube
from mbrl.core.errors import Array
from mbrl.optim.base import Bounds
from mbrl.optim.sqp import Constraints
from mbrl.policies.rates import Rates

# All as shares of a limited state's scale, which is at most half of the room between its limits.
SOFTNESS = 3e-3  # an excess of this size costs as much as half of a bad step
CLEARANCE = 2e-3  # kept from each limit, since a soft one gives a little

WIDEST = 0.8  # the largest margin for uncertainty, as a share of half of that room
RESERVE = 0.6  # the same for an action of a backup trajectory
SOFTENING = 0.3  # the share of the uncertainty, or of a present excess, that adds to the softness


class PathLimits:
    """Hard limits on actions and their rates, and soft ones on states and outputs.

    A `backup` trajectory is put off until the last moment, so it needs more: its later actions
    leave some range for correcting the model's errors, and its last step's motion must stay inside
    the limits if kept up for another horizon. The `horizon` is in stages.

    Attributes:
        rates: from stage to stage: what a ramp at the rate limits can add to a stage's mean action.
        scale: (w,) of a row, in which a limited state's is within its room.
    """

    def __init__(
        self, predictor: Predictor, settings: Settings, horizon: int, backup: bool
    ) -> None:
        state_limits, self._stride = settings.state_limits, predictor.fit.stride
        self._size, self._horizon, self._backup = predictor.size, horizon, backup
        self.spec = spec = dataclasses.replace(predictor.spec, state_limits=state_limits)
        ramp = (self._stride + 1) / 2
        self.rates = Rates(spec.actuators, {n: ramp * r for n, r in settings.rate_limits.items()})
        # A quaternion's entry is limited whatever its sign, so it counts among the outputs.
        curved = [*spec.outputs, *(spec.body.attitude if spec.body else ())]
        names = sorted(spec.state_limits, key=lambda name: name in curved)
        self._columns = columns = np.array(spec.index(n for n in names if n not in curved), int)
        stages = np.eye(horizon + 1)
        kept_up = stages[-1] + horizon * (stages[-1] - stages[-2])
        self._outputs = OutputRows(
            [spec.limited_output(name) for name in names[len(columns) :]],
            np.vstack([stages[1:], *[kept_up] * backup]),
        )
        self._low, self._high = np.reshape([spec.state_limits[name] for name in names], (-1, 2)).T
        self.scale, room = predictor.scale.copy(), (self._high - self._low) / 2
        around = np.random.default_rng(0).standard_normal((64, len(self.scale))) * self.scale
        sizes = self._outputs.along(predictor.origin + around).std(0)
        self._sizes = usual = np.append(self.scale[columns], np.where(sizes > 1e-9, sizes, 1)).clip(
            0, room
        )
        self.scale[columns] = usual[: len(columns)]
        # Beside a single limit, the room reaches from there to the middle of the data.
        middle = self._values(predictor.origin)
        inside = np.minimum(middle - self._low, self._high - middle)
        self._room = np.where(room < np.inf, room, np.maximum(usual, inside))
        self._bend = np.pad(_full_bend(predictor)[columns], (0, len(sizes)))
        self._deviations = 0.0
        if settings.confidence is not None and names:
            risk = (1 - settings.confidence) / horizon  # for each step, by Boole's inequality
            self._deviations = NormalDist().inv_cdf(1 - risk)

        places = np.arange((horizon + 1) * len(self.scale)).reshape(horizon + 1, -1)
        states, actions = places[:, self._columns], places[:-1, self._size :]
        rated, entry = actions[:, self.rates.limited], eye_array(places.size, format="csr")
        rows = [entry[states[1:].ravel()], entry[rated[1:].ravel()] - entry[rated[:-1].ravel()]]
        if backup:
            last, before = entry[states[-1]], entry[states[-2]]
            rows += [last + horizon * (last - before), entry[actions[1:].ravel()]]
        self._matrix = vstack(rows, format="csr")
        self._rates = np.outer(
            [-1, 1, 0], np.tile(self.rates.limits[self.rates.limited], horizon - 1)
        )
        self._bounds = np.multiply.outer([-np.inf, np.inf], np.ones(places.shape))
        self._bounds[..., self._size :] = [[spec.actuators.low], [spec.actuators.high]]

    @property
    def tightens(self) -> bool:
        """Whether the constraints depend on the model's uncertainty."""
        return self._deviations > 0

    def bounds(self, last: Array | None) -> Bounds:
        """On a flat path."""
        low, high = self._bounds.copy()
        low[0, self._size :], high[0, self._size :] = self.rates.reachable(last)
        return low.ravel(), high.ravel()

    def constraints(self, predictor: Predictor, path: Array, epistemic_sd: Array) -> Constraints:
        """For paths near `path`, along which the model has this `epistemic_sd` (H, n)."""
        actuators, horizon = self.spec.actuators, self._horizon
        count, curved = len(self._columns), self._outputs if self._outputs.outputs else None
        if not (self._matrix.shape[0] or curved):
            return Constraints(self._matrix, *np.zeros((3, 0)))
        scale, values = self._sizes, self._values(path)
        spread, tube = np.zeros((horizon, len(scale))), None
        if self.tightens:
            tube = Tube(predictor, path, epistemic_sd, self.scale)
            spread[:, :count] = tube.of_states()[:, self._columns]
            if curved:
                spread[:, count:] = tube.of_outputs(curved.jacobians(path[1:])[..., : self._size])
            spread = np.minimum(spread, WIDEST * self._room / self._deviations)
        margins = self._deviations * spread + CLEARANCE * scale
        if self._stride > 1 and horizon > 1:
            # Between two stages a parabola bulges by an eighth of its second difference.
            bulge = (abs(np.diff(values, 2, axis=0)).max(0) + self._bend) / 8
            margins = margins + np.minimum(bulge, (1 - WIDEST) / 2 * self._room)
        # Were it stiff, a limit that is already broken would be mended at any cost to the task.
        excess = np.maximum(np.maximum(self._low - values[0], values[0] - self._high), 0)
        softness = SOFTNESS * scale + SOFTENING * (spread + excess)
        limits = np.array([self._low + margins, self._high - margins, softness])
        rows = [limits[..., :count], self._rates]
        if self._backup:
            effort = tube.of_actions() if tube else np.zeros((horizon - 1, len(actuators)))
            reserve = np.minimum(self._deviations * effort, RESERVE * actuators.reach)
            slack = SOFTNESS * actuators.reach + SOFTENING * reserve
            rows.append(limits[:, -1, :count])
            rows.append(np.array([actuators.low + reserve, actuators.high - reserve, slack]))
        rows += [limits[..., count:], *[limits[:, -1, count:]] * self._backup]
        low, high, softness = np.concatenate([part.reshape(3, -1) for part in rows], 1)
        return Constraints(self._matrix, low, high, softness, curved)

    def admissible(self, targets: Array, constraints: Constraints) -> Array:
        """`targets` (T, w), moved to where the plant can rest without touching the margins.

        Pulled on towards a goal that it mustn't reach, the plant would chatter at the margin.
        Reference: Limon et al., Automatica 2008.
        """
        if not (self.tightens and len(self._columns)):
            return targets
        count, columns = len(self._columns), self._columns
        low, high = (b[: self._horizon * count] for b in (constraints.low, constraints.high))
        lowest, highest = self._low[:count], self._high[:count]
        margins = np.fmin(low.reshape(-1, count) - lowest, highest - high.reshape(-1, count))
        rest = np.minimum(margins[-1], 3 * margins[0])
        targets = self.spec.in_turn(targets)
        targets[:, columns] = targets[:, columns].clip(lowest + rest, highest - rest)
        return targets

    def trouble(self, path: Array) -> str | None:
        """A sentence if `path` starts outside the state limits, or leaves them."""
        if not len(self._low):
            return None
        values = self._values(path)
        outside = ((values < self._low) | (values > self._high)).any(1)
        if not outside.any():
            return None
        step = int(outside.argmax())
        broken = self.spec.broken_limit(path[step])
        step *= self._stride
        return f"no plan keeps the limits: at step {step}, {broken}" if step else broken

    def _values(self, rows: Array) -> Array:
        """The limited states and then outputs, (..., l), at `rows` (..., n or more)."""
        states = rows.take(self._columns, -1)
        return (
            np.concatenate([states, self._outputs.along(rows)], -1)
            if self._outputs.outputs
            else states
        )


def _full_bend(predictor: Predictor) -> Array:
    """(n,) the second difference of each position, from stage to stage, under a full action."""
    spec, size, rest = predictor.spec, predictor.size, predictor.origin[None]
    pushes = abs(predictor.step(rest[:, :size], rest[:, size:])[1][0, :, size:])
    speeds, bend = np.nan_to_num(pushes @ spec.actuators.reach), np.zeros(spec.n_states)
    for position, velocity in map(spec.index, spec.velocities.items()):
        bend[position] = speeds[velocity] * predictor.fit.stride * spec.dt
    return bend
