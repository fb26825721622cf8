"""Episodes cut into short segments, and a mechanism's errors on them (multiple shooting).

Each segment is simulated from a start of its own, which is fitted too. So neither a velocity nor an
acceleration need be measured, sensor noise biases nothing, and an unstable plant can't run away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from mbrl.core.errors import Array
from mbrl.core.simd import WIDTH, from_blocks, to_blocks
from mbrl.models.mechanics.equations import shoot
from mbrl.models.mechanics.form import Form
from mbrl.system.space import StateSpace
from mbrl.system.spec import SystemSpec

RESOLVED = 0.08  # [rad] of the data's fastest motion: a faster clock is thinned to this a step
MOTOR_MEMORY = 0.1  # [s] of commands before a segment, for a motor's lag
LONGEST_DELAY = 6, 0.15  # steps or seconds, whichever is longer
FAST = 0.25  # [rad] of the fastest motion, in a substep
STUCK = 0.03  # of the furthest that any of an arm's joints moves
NUDGE = 1e-6
WILD = 1e3  # in the states' scales


@dataclass(frozen=True)
class Record:
    """Runs of unwrapped states (T + 1, n), with smoothed velocities where none were measured.

    A body's runs all start at one place and heading, and its hidden velocities follow the states.

    Attributes:
        sent: each run's actions (T, m).
        measured: (n,) which states were.
        repeats: (N,) the steps, through all runs, that add no evidence.
        rate: [rad/s] of the fastest joint's usual motion.
        idle: as a `Memory`'s.
    """

    spec: SystemSpec
    paths: Sequence[Array]
    sent: Sequence[Array]
    measured: np.ndarray
    repeats: np.ndarray
    rate: float
    idle: Array | None = None

    @classmethod
    def of(
        cls,
        spec: SystemSpec,
        paths: Sequence[Array],
        sent: Sequence[Array],
        derived: Sequence[str],
        repeats: np.ndarray,
    ) -> Self:
        q, v = spec.index(spec.velocities), spec.index(spec.velocities.values())
        groups, measured = [[place] for place in q], ~np.isin(spec.states, derived)
        if body := spec.places:
            hidden = body.with_velocity(spec.n_states).velocity * (not body.velocity)
            q, v, groups = q + body.position * bool(hidden), v + hidden, [body.spin]
            groups += filter(None, [body.velocity or body.position])
            measured = np.pad(measured, (0, len(hidden)))
            paths = [body.seen_from(body.frame(path[0]), path) for path in paths]
            paths = [spec.space.unwrap(spec.space.aligned(path, spec.space.zero)) for path in paths]
        else:  # runs may count their turns from different places
            paths = [path + spec.space.nearest(path[0], paths[0][0]) - path[0] for path in paths]
        rate = _rate(spec, paths, [q] if spec.tree else groups)  # a stuck joint shows noise alone
        smooth = [np.pad(path, [(0, 0), (0, len(measured) - spec.n_states)]) for path in paths]
        half = int(np.clip(0.3 / max(rate * spec.dt, 1e-3), 2, 50))
        for path in smooth if q else ():
            window = min(2 * half + 1, len(path))
            rates = scipy.signal.savgol_filter(
                path[:, q], window, min(3, window - 1), 1, spec.dt, 0
            )
            path[:, v] = np.where(measured[v], path[:, v], rates)
        record = cls(spec, smooth, sent, measured, repeats, max(rate, 1e-3 / spec.dt))
        if spec.tree:  # before a run, something unknown held the arm up
            early = np.concatenate([np.arange(len(run)) < record.longest_delay for run in sent])
            return replace(record, repeats=repeats | early)
        return record

    @property
    def space(self) -> StateSpace:
        return self.spec.space.extended(len(self.measured) - self.spec.n_states)

    @cached_property
    def stuck(self) -> np.ndarray:
        """(n,): the states of an arm's joints that hardly move. What holds those is unknown."""
        spec, stuck = self.spec, np.zeros(len(self.measured), bool)
        if spec.tree:
            pairs = np.array([spec.index(pair) for pair in spec.velocities.items()])[
                spec.tree.columns
            ]
            moved = (
                np.max([path[:, pairs[:, 0]].std(0) for path in self.paths], 0) / spec.tree.moves
            )
            stuck[pairs[moved <= STUCK * moved.max()]] = True
        return stuck

    def rate_without(self, places: Sequence[int]) -> float:
        """As `rate`, but for the joints at these `places`."""
        others = [[q] for q in self.spec.index(self.spec.velocities) if q not in places]
        return _rate(self.spec, self.paths, others) if places and others else self.rate

    @property
    def stride(self) -> int:
        return max(int(RESOLVED / (self.rate * self.spec.dt)), 1)

    @property
    def substeps(self) -> int:
        """For the integration of a stride."""
        return int(np.clip(np.ceil(self.rate * self.stride * self.spec.dt / FAST), 1, 4))

    @property
    def longest_delay(self) -> int:
        """[steps] that is worth looking for."""
        longest = int(max(LONGEST_DELAY[0], LONGEST_DELAY[1] / self.spec.dt))
        return min(longest, max(map(len, self.sent)) // 4)

    def resolution(self) -> Array:
        """(n,): one count of each state's encoder, or 0 where the readings are continuous."""
        changes = abs(np.vstack([np.diff(path, axis=0) for path in self.paths]))
        least = np.where(changes > 1e-9 * changes.max(0), changes, np.inf).min(0)
        counts = changes / least
        whole = (abs(counts - counts.round()) < 0.05).mean(0) > 0.9
        whole[self.spec.index(self.spec.context)] = False
        return np.where(whole & np.isfinite(least), least, 0)


@dataclass(frozen=True)
class Segments:
    """S segments of up to T steps, each step being the record's `stride`.

    Attributes:
        seen: (S, T + 1, n) the states, and `valid` (S, T + 1) which of them exist.
        rows: (S,) where each starts in `actions`, which has the resting action before each run.
        steps: (S,) the same, counted through the runs' own steps.
    """

    record: Record
    seen: Array
    valid: np.ndarray
    rows: np.ndarray
    steps: np.ndarray
    actions: Array
    delay: int = 0

    @classmethod
    def cut(cls, record: Record, length: int, longest_delay: int, spacing: int = 0) -> Self:
        """Segments of `length` steps that start every `spacing` steps; by default end to end."""
        stride, resting = (
            record.stride,
            record.spec.actuators.resting_action if record.idle is None else record.idle,
        )
        padding = np.tile(resting, (longest_delay + (_warm_up(record) + length) * stride, 1))
        parts: list[tuple[np.ndarray, ...]] = []
        actions, passed = [padding], 0
        for path, sent in zip(record.paths, record.sent, strict=True):
            last = max(len(sent) - length * stride // 2, 1)
            starts = np.arange(0, last, (spacing or length + (length > 3)) * stride)
            index = starts[:, None] + stride * np.arange(length + 1)
            rows = passed + len(padding) * (len(parts) + 1) + starts
            parts.append(
                (path[index.clip(max=len(sent))], index <= len(sent), rows, passed + starts)
            )
            actions += [sent, padding]
            passed += len(sent)
        seen, valid, rows, steps = map(np.concatenate, zip(*parts, strict=True))
        segments = cls(record, seen, valid, rows, steps, np.vstack(actions))
        return segments.take(np.flatnonzero(~record.repeats[segments.steps]))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, some: np.ndarray) -> Self:
        names = "seen", "valid", "rows", "steps"
        return replace(self, **{name: getattr(self, name)[some] for name in names})

    @cached_property
    def commands(self) -> Array:
        """(S, warm-up + T, stride, m): what reaches the motors."""
        stride, steps = self.record.stride, self.seen.shape[1] - 1
        offsets = np.arange(-_warm_up(self.record) * stride, steps * stride).reshape(-1, stride)
        return self.actions[self.rows[:, None, None] + offsets - self.delay]

    def simulate(self, form: Form, coefficients: Array, starts: Array) -> Array:
        """Paths (sets, S, T + 1, n), for sets of coefficients (sets, c) and starts (sets, S, n)."""
        form, kept = form.compact(coefficients)
        blocks, spec = to_blocks(coefficients[:, kept]), self.record.spec
        form, context = form._replace(dt=self.record.stride * spec.dt), spec.index(spec.context)
        (_, count, n), steps = starts.shape, self.seen.shape[1] - 1
        # Context follows its readings. Where those change, the steps are taken one by one.
        changes, warm_up = self._context_changes, self.commands.shape[1] - steps
        length, paths = 1 if changes.any() else steps, np.empty((len(starts), count, steps + 1, n))
        states, paths[:, :, 0] = np.empty((len(blocks), count, len(form.scale), WIDTH)), starts
        for t in range(0, steps, length):
            sent = self.commands[None, :, t : t + warm_up + length, ..., None].repeat(WIDTH, -1)
            states[:, :, :n], states[:, :, n:] = to_blocks(paths[:, :, t]), sent[:, :, 0, 0]
            found = np.empty((len(blocks), count, length, n, WIDTH))
            shoot(form, blocks, states, sent, found)
            paths[:, :, t + 1 : t + 1 + length] = from_blocks(found, len(starts))
            if context:
                paths[:, :, t + length, context] += changes[:, t]
        return paths

    @cached_property
    def _context_changes(self) -> Array:
        return np.diff(self.seen[..., self.record.spec.index(self.record.spec.context)], axis=1)

    def errors(self, form: Form, coefficients: Array, starts: Array) -> Array:
        """Those of `simulate` in the measured states, (sets, S, T + 1, measured), bounded."""
        measured = self.record.measured
        errors = self.simulate(form, coefficients, starts) - self.seen
        # Whole rows of bounds, since NumPy is slow to broadcast along a short last axis.
        wild = np.tile(WILD * form.scale[: len(measured)], (*self.valid.shape, 1))
        wild *= self.valid[..., None]
        np.fmax(np.fmin(errors, wild, out=errors), -wild, out=errors)
        return errors if measured.all() else errors[..., measured]

    def linearise(
        self, form: Form, coefficients: Array, starts: Array, directions: Array
    ) -> tuple[Array, Array, Array]:
        """The errors (S, T + 1, measured), and on a last axis their slopes: along `directions`
        (d, c) of the coefficients, and in each start's states, in their scales.
        """
        n, d = starts.shape[1], len(directions)
        sets = np.tile(coefficients, (1 + d + n, 1))
        sets[1 : 1 + d] += NUDGE * directions
        nudges = NUDGE * np.eye(1 + d + n, n, -1 - d) * form.scale[:n]
        errors = self.errors(form, sets, starts + nudges[:, None])
        slopes = np.moveaxis(errors[1:] - errors[0], 0, -1) / NUDGE
        return errors[0], slopes[..., :d], slopes[..., d:]


def _rate(spec: SystemSpec, paths: Sequence[Array], groups: list[list[int]]) -> float:
    """[rad/s] of the fastest of these groups of states: its usual speed, over its spread."""
    member = np.array([np.isin(np.arange(spec.n_states), group) for group in groups])
    spread = spec.space.select(1.0, np.inf).clip(max=np.vstack(paths).std(0)) ** 2 @ member.T
    spread, lag, rate = np.where(spread > 0, spread, np.inf), 1, np.inf
    # Differences over ever more steps, until the noise no longer passes for motion.
    while lag < (max(map(len, paths)) - 1) / 4 or lag == 1:
        moved = np.vstack([path[lag:] - path[:-lag] for path in paths if len(path) > lag])
        shares = np.square(moved).mean(0) @ member.T / spread
        rate = min(rate, shares.max() ** 0.5 / (lag * spec.dt))
        if rate * lag * spec.dt > 0.3:
            break
        lag *= 2
    return rate


def _warm_up(record: Record) -> int:
    return int(np.clip(np.ceil(MOTOR_MEMORY / (record.stride * record.spec.dt)), 3, 20))
