"""The table, the network and its heads, against values that are known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mbrl.values.grid import Grids
from mbrl.values.heads import HEADS
from mbrl.values.iteration import Steps
from mbrl.values.network import QNetwork
from mbrl.values.q import Batch
from mbrl.values.table import QTable


def one_step_batch(states, actions, costs, relevance=None):
    ends = np.ones(len(costs), bool)
    steps = Steps(states, actions, costs, states, ends, ~ends)
    return Batch(steps, 1.0 * ends if relevance is None else relevance, 0.9)


@given(st.lists(st.floats(0.125, 0.875), min_size=2, max_size=2))
def test_a_state_is_the_blend_of_the_centres_of_its_cells(unit):
    box = np.array([[-1.0, 2], [1, 10]])
    grids, state = Grids(np.zeros(2, int), [4, 16], box), box[0] + unit * (box[1] - box[0])
    keys, shares = grids.locate(state[None])
    for level in 1, 2:
        centres = grids.extents(keys[level, 0])[1].mean(1)
        assert shares[level].min() > -1e-6
        np.testing.assert_allclose(shares[level, 0] @ centres, state, atol=1e-5)


def test_only_greedy_actions_carry_a_return_unless_it_is_cautious():
    costs, following = np.array([[1.0, 2, 4]]), np.array([[3.0, 5], [7, 6], [8, 9]])
    steps = Steps.along(np.zeros((1, 4, 1)), np.array([[1, 0, 0]]), costs)
    optimal, cautious = (
        Batch(steps, np.ones(3), 0.5, cautious=c).targets(steps, following, 1.0)
        for c in (False, True)
    )
    assert optimal.tolist() == [1 + 5 / 2, 2 + 6 / 2, 4 + 8 / 2]
    assert cautious.tolist() == [1 + 6 / 2, 2 + 8 / 2, 4 + 8 / 2]


def test_a_capped_table_is_fine_where_it_matters_and_coarse_elsewhere():
    rng = np.random.default_rng(0)
    states, actions = rng.random((6000, 2)), rng.integers(2, size=6000)
    truth, wanted = np.sin(25 * states[:, 0]) + actions, (states < 0.25).all(1)
    table = QTable.empty(np.zeros(2, int), 2, 4, 32, max_entries=300).refined(3, np.arange(2))
    table = table.fitted(one_step_batch(states, actions, truth, wanted + 1e-3), 30, rng)
    errors = abs(table.action_values(states)[np.arange(6000), actions] - truth)
    assert table.entries == 300
    assert errors[wanted].mean() < 0.06 < 0.3 < errors[~wanted].mean()
    more = table.refined(3, np.array([0, 0, 1]))
    assert more.entries == 300


def test_where_an_action_was_tried_in_a_cell_does_not_pass_for_its_worth():
    states = np.linspace(0, 1, 400)[:, None]
    actions = (states[:, 0] * 40 % 1 < 0.5).astype(int)
    batch = one_step_batch(states, actions, 100 * states[:, 0] + 0.5 * actions)
    table = QTable.empty(np.zeros(1, int), 2, 4, 16, 1000).refined(2, np.arange(2))
    values = table.fitted(batch, 40, np.random.default_rng(0)).action_values(states[80:320])
    np.testing.assert_allclose(values[:, 1] - values[:, 0], 0.5, atol=0.3)


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_learns_the_mean_and_keeps_it_when_its_range_grows(kind):
    head, targets = HEADS[kind](-2.0, 10.0), torch.tensor([0.3, 0.3, 2.5, 1.7])
    outputs = torch.zeros(head.width, requires_grad=True)
    optimiser = torch.optim.Rprop([outputs], 0.1, step_sizes=(1e-6, 0.5))
    for _ in range(60):
        optimiser.zero_grad()
        head.loss(outputs.expand(4, -1), targets).backward()
        optimiser.step()
    assert head.value(outputs).item() == pytest.approx(1.2, abs=0.02)
    wider = head.covering(-3, 0)
    assert (wider.low < -3, wider.high, wider.covering(-3, 10) is wider) == (True, 10, True)
    matrix, offset = wider.conversion(head)
    assert wider.value(outputs @ matrix + offset).item() == pytest.approx(1.2, abs=0.5)  # a bin


def test_a_cautious_network_reports_true_gaps_and_follows_new_units():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(500, 1)), rng.integers(2, size=500)
    costs = 5 * np.tanh(states[:, 0]) + 0.1 * actions
    batch = Batch(one_step_batch(states, actions, costs).steps, np.ones(500), 0.9, cautious=True)
    network = QNetwork.untrained(np.zeros(1, int), 2, HEADS["residual"], batch, rng)
    network = network.fitted(batch, 50, rng)
    values = network.action_values(states)
    assert np.median(values[:, 1] - values[:, 0]) == pytest.approx(0.1, abs=0.03)
    moved = network.fitted(
        Batch(
            one_step_batch(3 * states + 1, actions, costs).steps, np.ones(500), 0.9, cautious=True
        ),
        0,
        rng,
    )
    np.testing.assert_allclose(moved.action_values(states), values, atol=1e-3)
