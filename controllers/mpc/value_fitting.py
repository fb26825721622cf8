"""The value that ends a plan, fitted on real steps and on those that the model simulates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from controllers.mpc.settings import Settings
from controllers.mpc.sharpening import sharpened
from controllers.mpc.stage_model import FAILED, StageModel, choose_stride
from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.learner.problem import Problem
from mbrl.models.dynamics import Dynamics
from mbrl.models.steps import MOST_ROWS
from mbrl.search.starts import Starts
from mbrl.values.actor_critic import ActorCritic, Training
from mbrl.values.iteration import Steps, fitted_iteration

DISCOUNT, TRACE = 0.98, 0.8  # for each stage
UNIT = 1 / (1 - DISCOUNT)  # the value of a cost of 1 for ever
ITERATIONS = 60
RUNS, STAGES = 192, 6  # simulated in each iteration
REAL_RUNS, RECENT = 48, 3  # of as many stages, from this many of the last episodes
LEAST_WEIGHT = 0.2  # of the costliest start, where the cheapest has 1 more
CANDIDATES, SPREAD = 8, 0.4  # actions tried in each simulated state, round the actor's


@dataclass(frozen=True)
class Run:
    """An episode's extended states (T + 1, size) and actions (T, m), and how it ended."""

    states: Array
    actions: Array
    terminated: bool
    failed: bool

    def steps(self, world: StageModel) -> Steps:
        """In stages, the last of which ends with the episode. A success costs nothing further."""
        ends = np.unique(np.append(np.arange(len(self.actions), 0, -world.stride), 0))
        means = np.add.reduceat(self.actions, ends[:-1]) / np.diff(ends)[:, None]
        path, shares = self.states[ends], world.shares(means)
        costs = world.costs(path[1:], shares)
        costs[-1] += self.failed * FAILED * UNIT
        return Steps.along(path[None], shares[None], costs[None], terminated=self.terminated)


def learn_value(
    model: Dynamics,
    problem: Problem,
    settings: Settings,
    former: ActorCritic | None,
    rng: np.random.Generator,
) -> tuple[StageModel, ActorCritic]:
    """All that a `ValueMPC` needs. The networks go on from the `former` ones."""
    assert problem.cost is not None
    spec, size, runs = model.spec, model.for_control(coarse=False).memory.size, list[Run]()
    for episode, failed in zip(problem.episodes[::-1], problem.failed[::-1], strict=True):
        if sum(len(run.actions) for run in runs) < MOST_ROWS:
            states = model.estimate(episode)[:, :size]
            runs.insert(0, Run(states, episode.actions, episode.terminated, failed))
    starts = np.vstack([run.states[1:] for run in runs])
    stride = settings.stride or choose_stride(spec, problem.episodes[0])
    limits = (problem.stops if model.mechanism else {}) | problem.limits | {**settings.state_limits}
    actions = np.vstack([run.actions for run in runs])
    cost = sharpened(problem.cost, problem.episodes)
    world = StageModel.of(model, cost, stride, limits, starts, actions)
    # Most runs begin where things went well, lest the long aftermath of a fall crowd those out.
    ranks = scipy.stats.rankdata(-world.costs(starts, world.shares(actions))) / len(starts)
    weights = LEAST_WEIGHT + ranks**2
    starts = rng.choice(starts, max(len(starts), MOST_ROWS // 4), p=weights / weights.sum())
    if context := spec.index(spec.context):  # the next trial's goal will be another
        drawn = Starts().fitted(model, problem.episodes).sample(len(starts), rng)
        starts[:, context] = drawn[:, context]
    return world, _fit(world, runs, starts, former, rng)


def _fit(
    world: StageModel,
    runs: Sequence[Run],
    starts: Array,
    former: ActorCritic | None,
    rng: np.random.Generator,
) -> ActorCritic:
    """Simulated runs begin at `starts` (N, size)."""
    space, m = world.control.memory.space, world.model.spec.n_actions
    networks = ActorCritic.untrained(space, starts, m, UNIT, rng)
    if former is not None:
        networks = replace(former, inputs=networks.inputs)
    real, done = Steps.joined([run.steps(world) for run in runs[-RECENT:]]), iter(range(ITERATIONS))

    def steps(training: Training) -> Steps:
        report("Fitting the value function", next(done) / ITERATIONS)
        rows = rng.integers(len(real), size=(min(REAL_RUNS, len(real)), 1)) + np.arange(STAGES)
        simulated = _greedy_steps(world, training.networks, rng.choice(starts, RUNS), rng)
        return Steps.joined([simulated, real.some(rows[rows < len(real)])])

    training = Training(networks, ITERATIONS, rng)
    return fitted_iteration(training, steps, DISCOUNT, ITERATIONS, TRACE).networks


def _among_levels(world: StageModel, shares: Array, rng: np.random.Generator) -> Array:
    """Candidates (b, m) at their levels. Most are drawn anew, since a neighbour may be no guide."""
    actuators, actions = world.model.spec.actuators, world.actions(shares)
    kept = len(shares) // CANDIDATES
    for name, levels in actuators.levels.items():
        actions[kept:, actuators.names.index(name)] = rng.choice(levels, len(shares) - kept)
    return world.shares(actions)


def _greedy_steps(
    world: StageModel, networks: ActorCritic, states: Array, rng: np.random.Generator
) -> Steps:
    """Runs that take, in each state, the best of a few actions by one stage's lookahead."""
    path, taken, paid = [states], [], []
    for stage in rng.integers(100) + np.arange(STAGES):
        mean = networks.actions(path[-1])
        noise = SPREAD * rng.standard_normal((CANDIDATES // 2, *mean.shape))
        shares = np.clip(mean + np.concatenate([noise, -noise]), -1, 1).reshape(-1, mean.shape[1])
        if world.model.spec.actuators.levels:
            shares = _among_levels(world, shares, rng)
        after = world.advance(np.tile(path[-1], (CANDIDATES, 1)), shares, stage)[0]
        costs = world.costs(after, shares)
        outlook = (costs + DISCOUNT * networks.values(after)).reshape(CANDIDATES, -1)
        best = outlook.argmin(0) * len(mean) + np.arange(len(mean))
        path.append(world.disturbed(after[best], rng))  # or the actor would take any risk
        taken.append(shares[best])
        paid.append(costs[best].clip(max=2 * FAILED))
    return Steps.along(*(np.stack(part, axis=1) for part in (path, taken, paid)))
