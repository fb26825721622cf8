"""The cost that an environment's rewards imply, where nobody has stated one.

A formula holds beyond the data, and for goals not yet seen, so formulas are tried first.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.learner.rewards.cost import CostRegression, LearnedCost, spanning
from mbrl.learner.rewards.distance import ROUNDED, Distance, DistanceFit, Gap, Samples
from mbrl.learner.rewards.endings import failures
from mbrl.learner.rewards.quadratic import DiagonalQuadratic
from mbrl.system.costs import Cost, QuadraticCost
from mbrl.system.decoding import Decoding
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

EXACT = 0.01  # a formula is the reward's own if it errs by less than this share of their spread
ROUGH = 0.5  # the same share, for a distance that the rewards mostly follow
ENOUGH = 20  # steps, or rewarded steps, for a match not to be chance
BRIEF = 25  # steps for each state: while all episodes fail within these, the task is to last
BEYOND = 0.05  # the share of a state's range by which to aim past a finish line


def learn_cost(decoding: Decoding | SystemSpec, episodes: Sequence[Episode]) -> Cost | None:
    """The cost of a step of the plant, on the decoded states. `episodes` hold raw observations.

    Where the rewards pay only for staying alive, it is the distance from the usual start. It is
    None while nothing tells one state from another.
    """
    if isinstance(decoding, SystemSpec):
        decoding = Decoding.identity(decoding)
    data = _RewardData(decoding, episodes)
    steps, size = len(data.steps.costs), decoding.spec.n_states
    if steps and not data.flat and (formula := data.quadratic()):
        return formula
    brief = all(data.failed) and steps < BRIEF * size
    if any(data.failed) and (data.flat or brief) and not data.arrived.any():
        return data.regulation()
    if data.flat and not data.arrived.any():
        return data.shaped(data.named, data.effort) if data.named else None
    return data.fitted()


class _RewardData:
    """All steps, by the entries that a reward may read: the states, and then their dependents."""

    def __init__(self, decoding: Decoding, episodes: Sequence[Episode]) -> None:
        self.spec, self.dependents = spec, dependents = decoding.spec, decoding.dependents
        costs = [-np.asarray(episode.rewards) for episode in episodes]
        self.failed, self.longest = failures(episodes, costs), max(map(len, episodes))
        outputs = np.zeros(0, int) if dependents is None else dependents.columns
        self.paths = [
            np.c_[decoding.decode(e.observations), e.observations[:, outputs]] for e in episodes
        ]
        parts = []
        for i, (episode, path, failed) in enumerate(
            zip(episodes, self.paths, self.failed, strict=True)
        ):
            last = (np.arange(len(episode)) == len(episode) - 1) & episode.terminated
            columns = path[:-1], path[1:], episode.actions, costs[i], last, np.full(len(episode), i)
            # A penalty for failing is the state limits' business.
            parts.append([column[: len(episode) - failed] for column in columns])
        self.before, after, self.actions, labels, self.arrived, self.episode = map(
            np.concatenate, zip(*parts, strict=True)
        )
        self.steps = Samples(after, np.square(self.actions).sum(1), labels, spec.space.angles)
        self.space = spec.space.extended(len(outputs) + spec.n_actions)
        self.context = spec.index(spec.context)
        still = [*self.context, *spec.index(spec.velocities.values())]
        self.copies = _copies(decoding)
        varied = np.flatnonzero(np.ptp(np.vstack(self.paths), axis=0) > 0).tolist()
        self.moving = [place for place in varied if place not in self.copies]
        self.positions = [place for place in self.moving if place not in still]
        self.named = _named_goal(decoding, [*decoding.columns, *outputs])
        self.effort, self.flat = self._effort()

    def quadratic(self, ties: Sequence[Gap] = ()) -> LearnedCost | None:
        """It may be of a step's first state or of its last."""
        some = spanning(self.steps.costs, 2000)
        for entries in (self.before, self.steps.entries):
            rows, costs = np.c_[entries, self.actions][some], self.steps.costs[some]
            mix = self._relative_to_goals(ties or self._centres_in_context(entries))
            if len(rows) > 3 * np.count_nonzero(np.ptp(rows @ mix, axis=0)) + ENOUGH // 2:
                formula = DiagonalQuadratic.fit(rows @ mix, costs, self.space)
                if formula.error(rows @ mix, costs) < EXACT * (costs - self._efforts[some]).std():
                    return LearnedCost(formula, mix, self.dependents, "formula")
        return None

    def fitted(self) -> LearnedCost:
        """A distance if one explains the rewards, or else a regression."""
        steps, own = self.steps, self.steps.costs - self._efforts
        best = own < own.min() + 0.5 * np.ptp(own)
        sparse = self.flat or np.mean(own > own.max() - 0.05 * np.ptp(own)) > 0.5
        stepped = bool((abs(own - own.min() - np.ptp(own) / 2) > 0.45 * np.ptp(own)).all())
        few = (best.sum() if sparse else len(own)) < ENOUGH
        guesses = [guess for guess in self._guesses(int(own.argmin())) if guess]
        fit = DistanceFit.search(steps, guesses, [] if few else [*self._gaps(best)], self.effort)
        ties = [gap for gap in fit.gaps if gap.partner in self.context and fit.error < ROUGH]
        if ties and not sparse and (formula := self.quadratic(ties)):
            return formula
        if fit.gaps and fit.error < (ROUGH if sparse and not few else 3 * EXACT):
            if formula := self._proportional(fit):
                return formula
            if stepped or self.context:  # a regression follows no step, and serves no new goal
                return self.shaped(fit.gaps, fit.effort)
        if self.flat or (stepped and few):
            return self._goal_from_few(self.arrived if self.arrived.any() else best)
        rows, mix = np.c_[self.before, self.actions], self._relative_to_goals(ties)
        costs = steps.costs
        if self.arrived.any():  # the goal itself is better than any step to it
            rows = np.r_[rows, np.c_[steps.entries, self.actions][self.arrived]]
            costs = np.r_[costs, np.full(self.arrived.sum(), costs.min() - np.ptp(costs))]
        regression = CostRegression.fit(rows @ mix, costs, self.space)
        return LearnedCost(regression, mix, self.dependents, "regression")

    def shaped(self, gaps: Sequence[Gap], effort: float) -> LearnedCost:
        """Reward shaping: a cost in proportion to the distance, on the scale of the rewards."""
        usual = np.sqrt(self.steps.squares(gaps).mean()) or 1.0
        own = self.steps.costs - effort * self.steps.efforts
        worth = np.ptp(own[~self.arrived]) if not self.flat else abs(np.median(own))
        worth = max(worth, np.ptp(own) / self.longest) or effort or 1.0
        return self._distance(gaps, worth / usual, effort, max(own.min(), -worth), "shaped")

    def regulation(self) -> QuadraticCost:
        """The squared distance from the mean start, with each state in its standard deviations."""
        spec, paths = self.spec, [path[:, : self.spec.n_states] for path in self.paths]
        starts = np.array([path[0] for path in paths])
        home = starts[0] + spec.difference(starts, starts[0]).mean(0)
        spread = np.vstack([spec.difference(path, home) for path in paths]).std(0)
        weights = np.divide(1, spread**2, out=np.ones_like(spread), where=spread > 0)
        weights[self.context] = 0
        return QuadraticCost(
            spec, *(dict(zip(spec.states, part, strict=True)) for part in (home, weights))
        )

    @property
    def _efforts(self) -> Array:
        return self.effort * self.steps.efforts

    def _effort(self) -> tuple[float, bool]:
        """The weight of the squared action, and whether ordinary steps' costs follow from that."""
        steps, u = self.steps.some(~self.arrived), self.actions[~self.arrived]
        if not len(u) or not np.ptp(steps.costs):
            return 0.0, True
        alone = np.c_[np.ones(len(u)), u**2, abs(u)]
        left = steps.costs - alone @ np.linalg.lstsq(alone, steps.costs)[0]
        flat = len(u) > 2 * alone.shape[1] and left.std() < 1e-3 * steps.costs.std()
        x = steps.entries - steps.entries.mean(0)
        terms = np.c_[steps.efforts, np.ones(len(u)), x, x**2]
        terms = terms[:, :2] if flat or len(u) < 1.5 * terms.shape[1] else terms
        effort = float(np.linalg.lstsq(terms, steps.costs)[0][0])
        return effort * bool(effort * steps.efforts.std() > EXACT * steps.costs.std()), bool(flat)

    def _centres_in_context(self, entries: Array, power: int = 1) -> list[Gap]:
        """The goals in the context: within one episode, each equals a quadratic's centre.

        The quadratic is fitted to this `power` of the costs: a distance's square is one too.
        """
        own = self.episode == np.bincount(self.episode).argmax()
        if not self.context:
            return []
        rows, costs = np.c_[entries, self.actions][own], self.steps.costs[own] ** power
        formula = DiagonalQuadratic.fit(rows, costs, self.space)
        weighed = formula.weight * rows.var(0) > 1e-4 * costs.std()
        return [
            Gap(i, j)
            for i, j in itertools.product(self.positions, self.context)
            if weighed[i]
            and abs(self.space.coordinate(i).wrap(formula.centre[[i]] - rows[0, j])[0])
            < 1e-3 * rows[:, i].std()
        ]

    def _guesses(self, best: int) -> Iterator[list[Gap]]:
        """The goal that the spaces name; offsets from context; what was near it at `best`."""
        yield self.named
        if self.dependents is not None:
            offsets = np.flatnonzero(self.dependents.slopes[self.context].any(0))
            yield [Gap(place) for place in self.positions if place - self.spec.n_states in offsets]
        row, gaps = self.steps.entries[best], list[Gap]()
        pairs = itertools.product(self.positions, self.context)
        for i, j in sorted(pairs, key=lambda pair: abs(row[pair[0]] - row[pair[1]])):
            if all(i != gap.place and j != gap.partner for gap in gaps):
                gaps.append(Gap(i, j))
        yield gaps
        yield self._centres_in_context(self.steps.entries, power=2)

    def _gaps(self, best: np.ndarray) -> Iterator[Gap]:
        x = self.steps.entries[best]
        middle = self.space.difference(np.c_[x, self.actions[best]], np.r_[x[0], self.actions[0]])
        middle = x[0] + (middle.min(0) + middle.max(0))[: x.shape[1]] / 2
        yield from map(Gap, self.positions)
        yield from itertools.starmap(Gap, itertools.product(self.positions, self.context))
        low, high = np.quantile(self.steps.entries, [0, 1], axis=0)
        low, high = low - (high - low) / 4, high + (high - low) / 4  # for "the more, the better"
        for i in sorted({*self.moving} - {*self.context, *self.space.angles}):
            yield from (Gap(i, -1, low[i]), Gap(i, -1, high[i]))
        if best.mean() < 0.5:
            yield from (Gap(i, -1, middle[i]) for i in self.positions)
            for i, j in itertools.combinations(self.positions, 2):
                yield Gap(i, j, float(np.median(x[:, i] - x[:, j])))

    def _proportional(self, fit: DistanceFit) -> LearnedCost | None:
        """If the cost is in proportion to the distance."""
        steps = self.steps
        terms = np.c_[np.sqrt(steps.squares(fit.gaps)), steps.efforts, np.ones(len(steps.costs))]
        slope, effort, floor = weights = np.linalg.lstsq(terms, steps.costs)[0]
        if (steps.costs - terms @ weights).std() >= EXACT * slope * terms[:, 0].std():
            return None
        return self._distance(fit.gaps, slope, max(effort, 0), floor, "formula")

    def _goal_from_few(self, there: np.ndarray) -> LearnedCost:
        """From a few rewarded steps: past a line that no other has crossed, or else near them."""
        x, spread = self.steps.entries, np.ptp(np.vstack(self.paths), axis=0)
        others = np.vstack([x[~there], self.before[~there], [path[0] for path in self.paths]])
        speeds = self.spec.index(self.spec.velocities.values())
        for i, side in itertools.product([*self.positions, *speeds], (1, -1)):
            line, turns = (side * x[there, i]).min(), i in self.space.angles and spread[i] > np.pi
            if line > (side * others[:, i]).max() and not turns:
                cost = self.shaped([Gap(i, -1, side * (line + BEYOND * spread[i]))], self.effort)
                if self.arrived.any():
                    cost.finish = side * np.eye(cost.mix.shape[1])[0], float(line)
                return cost
        gaps = [Gap(i, -1, x[there][-1, i]) for i in self.positions if i < self.spec.n_states]
        return self.shaped(gaps, self.effort)

    def _distance(
        self, gaps: Sequence[Gap], slope: float, effort: float, floor: float, form: str
    ) -> LearnedCost:
        identity = np.eye(self.space.size)
        columns = [identity[gap.place] - (gap.partner >= 0) * identity[gap.partner] for gap in gaps]
        mix = np.vstack([columns, identity[-self.spec.n_actions :]]).T
        angles = [k for k, gap in enumerate(gaps) if gap.place in self.space.angles]
        rounding = ROUNDED * np.sqrt(self.steps.squares(gaps).mean()) or 1e-3
        centre = np.array([gap.centre for gap in gaps])
        distance = Distance(centre, angles, rounding, slope, effort, floor)
        return LearnedCost(distance, mix, self.dependents, form)  # type: ignore[arg-type]

    def _relative_to_goals(self, ties: Sequence[Gap]) -> Array:
        """The mix that takes entries relative to their goals, and leaves those goals out."""
        mix = np.eye(self.space.size)
        mix[:, self.copies] = 0
        for place, partner, _ in ties:
            mix[partner, place], mix[partner, partner] = -1, 0
        return mix


def _copies(decoding: Decoding) -> list[int]:
    """The places of the dependents that only repeat one state, or a constant."""
    if (found := decoding.dependents) is None:
        return []
    plain = ~found.amplitudes.any(0) & (np.count_nonzero(found.slopes, axis=0) <= 1)
    return (decoding.spec.n_states + np.flatnonzero(plain)).tolist()


def _named_goal(decoding: Decoding, columns: Sequence[int]) -> list[Gap]:
    """The gaps between gymnasium's `achieved_goal` and `desired_goal`, if the spaces have them."""
    places = {decoding.raw.states[column]: place for place, column in enumerate(columns)}
    return [
        Gap(place, places[wanted])
        for name, place in places.items()
        if (wanted := name.replace("achieved_goal", "desired_goal")) != name and wanted in places
    ]
