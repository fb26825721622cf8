import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mbrl.system.space import StateSpace
from mbrl.values.actor_critic import ActorCritic, Training
from mbrl.values.iteration import Steps, fitted_iteration

DISCOUNT = 0.8
# Each state and action leads to these two states, equally often. State 3 is the end.
OUTCOMES = np.array([[[0, 1], [1, 2]], [[0, 0], [2, 3]], [[1, 2], [3, 0]]])
COSTS = np.array([[1.0, 2.0], [0.2, 3.0], [0.5, 4.0]])


@dataclass
class Table:
    q: np.ndarray

    def values(self, states):
        return self.q[states].min(1)

    def fitted(self, steps, targets):
        cells, size = steps.states * self.q.shape[1] + steps.actions, self.q.size
        means = np.bincount(cells, targets, size) / np.bincount(cells, minlength=size).clip(1)
        return Table(means.reshape(self.q.shape))


def exact_values():
    """The lowest, over all policies, of the solution of V = c + γ P V."""
    values = []
    for policy in itertools.product((0, 1), repeat=3):
        moves = np.eye(4)[OUTCOMES[range(3), policy]].mean(1)[:, :3]
        values.append(np.linalg.solve(np.eye(3) - DISCOUNT * moves, COSTS[range(3), policy]))
    return np.min(values, axis=0)


def single(state, action, cost, after, terminated):
    path, own = np.array([[state, after]]), (np.array([[action]]), np.array([[cost]]))
    return Steps.along(path, *own, terminated=terminated)


def test_a_table_reaches_the_exact_values_of_a_known_mdp():
    steps = Steps.joined(
        [
            single(s, u, COSTS[s, u], after, after == 3)
            for (s, u, _), after in np.ndenumerate(OUTCOMES)
        ]
    )
    table = fitted_iteration(Table(np.full((4, 2), 50.0)), steps, DISCOUNT, 150)
    np.testing.assert_allclose(table.values(np.arange(3)), exact_values())


@pytest.mark.parametrize(("terminated", "value"), [(False, 1 / (1 - DISCOUNT)), (True, 1)])
def test_a_time_limit_is_not_a_terminal_state(terminated, value):
    table = fitted_iteration(Table(np.zeros((1, 1))), single(0, 0, 1, 0, terminated), DISCOUNT, 150)
    assert table.q.item() == pytest.approx(value)


@given(st.integers(0, 1000), st.sampled_from([0, 0.5, 1]))
def test_returns_follow_their_recursion(seed, trace):
    rng = np.random.default_rng(seed)
    runs = [
        Steps.along(np.zeros((2, t + 1)), np.zeros((2, t)), rng.random((2, t)), terminated=t < 4)
        for t in rng.integers(1, 12, 3)
    ]
    steps = Steps.joined(runs)
    steps = steps.some(np.delete(np.arange(len(steps)), 2))
    values, expected, later = rng.random(len(steps)), [], 0.0
    for i in reversed(range(len(steps))):
        future = (1 - trace) * values[i] + trace * later if steps.continued[i] else values[i]
        expected.insert(0, later := steps.costs[i] + DISCOUNT * future * (not steps.terminal[i]))
    assert not steps.continued[1]
    np.testing.assert_allclose(steps.targets(values, DISCOUNT, trace), expected)


def test_networks_find_the_value_of_a_linear_law_and_imitate_it():
    # x′ = 0.9 x at a cost of x² is worth x² / (1 − 0.81 γ).
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 200)[:, None]
    steps = Steps.along(np.stack([x, 0.9 * x], 1), -0.5 * x[:, None], x**2)
    start = ActorCritic.untrained(StateSpace(1), x, 1, 3.0, rng)
    networks = fitted_iteration(Training(start, 30, rng), steps, DISCOUNT, 30).networks
    np.testing.assert_allclose(networks.values(x), x[:, 0] ** 2 / (1 - 0.81 * DISCOUNT), atol=0.12)
    np.testing.assert_allclose(networks.actions(x), -0.5 * x, atol=0.02)
    assert not start.values(x).any()
