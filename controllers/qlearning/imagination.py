"""Steps that a learned model imagines, in short runs that branch off the real ones (Dyna)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from controllers.qlearning.choices import Choices, features
from controllers.qlearning.outcomes import Costs, Endings
from mbrl.core.errors import Array
from mbrl.core.storage import Saveable
from mbrl.models.dynamics import Dynamics
from mbrl.models.mechanics.lagrangian.terms import is_mechanism
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.rollout.linearise import MeanStep
from mbrl.system.decoding import Decoding
from mbrl.system.discovery import discover
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec
from mbrl.values.iteration import Steps
from mbrl.values.q import Batch, QFunction

FIT_STEPS, PIECE, INDUCING = 1500, 50, 100  # a model learns so many steps, in pieces of this length
GOOD, USABLE = 0.02, 0.15  # errors, as shares of the states' changes
MOSTLY = 0.8  # the quantile of the steps' errors that counts: no model foresees a first impact
RUN, STRAY = 12, 0.4  # [steps] imagined in a row, and the share of random actions among them
JITTER = 0.05  # of the states' standard deviations, added to a run's start
TRUSTED = 0.05  # how far past the real states' range a run may go, as a share of it


@dataclass
class World(Saveable, kind="QWorld"):
    """A one-step `model` of the states that `decoding` finds in the observations.

    Attributes:
        steps: how many the plant had taken when it was fitted.
    """

    decoding: Decoding
    model: Dynamics
    steps: int

    @classmethod
    def fit(
        cls,
        spec: SystemSpec,
        episodes: Sequence[Episode],
        discovers: bool,
        steps: int,
        rng: np.random.Generator,
    ) -> Self:
        """A small GP, or else a mechanism. Neither searches for lags, so a fit takes a second."""
        decoding = discover(spec, episodes) if discovers else Decoding.identity(spec)
        pieces = [
            Episode(e.observations[t : t + PIECE + 1], e.actions[t : t + PIECE], derived=e.derived)
            for e in episodes
            for t in range(0, len(e), PIECE)
        ]
        pieces = [decoding.episode(pieces[i]) for i in rng.permutation(len(pieces))]
        pieces = pieces[: 1 + np.searchsorted(np.cumsum([*map(len, pieces)]), FIT_STEPS)]
        own = decoding.spec
        plain = (GaussianProcess(INDUCING), Memory(own)) if not own.body else ()
        worlds = [cls(decoding, Dynamics(own, *plain).fit(pieces), steps)]
        if is_mechanism(own) and GOOD < worlds[0].error(episodes):
            worlds.append(cls(decoding, Dynamics(own, *plain, rigid_body=True).fit(pieces), steps))
        return min(worlds, key=lambda world: world.error(episodes))

    def error(self, episodes: Sequence[Episode]) -> float:
        """What it misses of most of these steps, as a share of the states' RMS change."""
        space, paths = (
            self.model.spec.space,
            [self.decoding.decode(e.observations) for e in episodes],
        )
        before, after = np.vstack([x[:-1] for x in paths]), np.vstack([x[1:] for x in paths])
        guess = self.stepper()(before, np.vstack([e.actions for e in episodes]))
        change = np.sqrt(np.square(space.difference(after, before)).mean(0))
        misses = space.difference(after, guess)[:, change > 0] / change[change > 0]
        shares = np.sqrt(np.square(misses).sum(1) / max(misses.shape[1], 1))
        return float(np.quantile(np.nan_to_num(shares, nan=1), MOSTLY))

    def stepper(self):
        """From states (b, n) and actions (b, m) to the next states."""
        control = self.model.for_control(coarse=False)
        step, memory = MeanStep(control.transition()), control.memory
        return lambda x, u: step(memory.at_rest(x, u), u)[:, : x.shape[1]]


class Imagination:
    """Adds imagined steps to a `batch` of real ones, whose `observations` (n, size) are given too."""

    def __init__(
        self,
        world: World,
        choices: Choices,
        batch: Batch,
        observations: Array,
        rng: np.random.Generator,
    ) -> None:
        self._decoding, self._step, self._choices = world.decoding, world.stepper(), choices
        self._batch, self._starts, real = batch, world.decoding.decode(observations), batch.steps
        self._endings, self._costs = Endings(real, rng), {}
        for terminal in np.unique(real.terminal):
            own = real.some(np.flatnonzero(real.terminal == terminal))
            self._costs[terminal] = Costs(self._parts(own), own.costs, rng)
        seen = np.vstack([real.states, real.following])
        room = TRUSTED * np.ptp(seen, axis=0)
        self._box = seen.min(0) - room, seen.max(0) + room

    def batch(self, q: QFunction, count: int, rng: np.random.Generator, *, wary: bool) -> Batch:
        """The real steps, and about `count` more, mostly under the greedy policy of `q`.

        A run stops where it leaves the real states' range. If `wary`, that counts as a failure.
        """
        real, runs = self._batch, count // RUN
        chances = (0.3 + real.relevance) / (0.3 + real.relevance).sum()
        first = rng.choice(len(chances), runs, p=chances)
        states = self._starts[first] + JITTER * self._starts.std(0) * rng.standard_normal(
            (runs, self._starts.shape[1])
        )
        path, taken = [self._features(states)], []
        for _ in range(RUN):
            greedy, random = (
                q.action_values(path[-1]).argmin(1),
                rng.integers(len(self._choices), size=runs),
            )
            taken.append(np.where(rng.random(runs) < STRAY, random, greedy))
            states = np.nan_to_num(self._step(states, self._choices.actions[taken[-1]])).clip(
                -1e9, 1e9
            )
            path.append(self._features(states))
        paths = np.stack(path, axis=1)
        ended = self._endings(np.vstack(paths)).reshape(runs, -1)
        sound = ((self._box[0] <= paths) & (paths <= self._box[1])).all(-1)
        alive = np.logical_and.accumulate(sound & ~ended, axis=1)
        kept = np.flatnonzero(alive[:, :-1] & (sound | ended | wary)[:, 1:])
        steps = Steps.along(paths, np.stack(taken, axis=1), np.zeros((runs, RUN)))
        steps.terminal[:] = ended[:, 1:].ravel()
        steps = steps.some(kept)
        for terminal, costs in self._costs.items():
            rows = np.flatnonzero(steps.terminal == terminal)
            steps.costs[rows] = costs(self._parts(steps.some(rows))) if len(rows) else 0
        astray = (~sound & ~ended)[:, 1:].ravel()[kept]
        steps.terminal[astray], steps.costs[astray] = True, real.bounds[1]
        relevance = np.append(real.relevance, real.relevance[first].repeat(RUN)[kept])
        return Batch(Steps.joined([real.steps, steps]), relevance, real.real, real.discount)

    def _features(self, states: Array) -> Array:
        return features(self._decoding.raw, self._decoding.encode(states))

    def _parts(self, steps: Steps) -> tuple[Array, Array, Array]:
        return steps.states, self._choices.actions[steps.actions], steps.following
