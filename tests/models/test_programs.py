"""Users' traced equations in the compiled kernel, against torch."""

import functools

import numpy as np
import pytest
import torch

import mbrl
from mbrl.core import tape
from mbrl.models.compiled.linearise import MeanStep
from mbrl.models.compiled.packing import _PROGRAMS, can_pack
from mbrl.models.compiled.program_kernel import OPERATIONS
from mbrl.models.transition import OverPrior, Transition
from mbrl.system.space import StateSpace


@functools.cache
def nothing_learned(outputs):
    zeros = torch.zeros(4, 3).double(), torch.zeros(4, outputs).double()
    return mbrl.LinearRegressor().fit(*zeros).expansion()


def transition(prior):
    """Of two states and an action. The last state takes a different share of each output."""
    outputs = prior(torch.ones(1, 3).double()).shape[1]
    effect = torch.linspace(1, 2, 2 * outputs).double().view(2, -1)
    function = OverPrior(prior, nothing_learned(outputs))
    return Transition(torch.eye(2, 3).double(), effect, StateSpace(3), function)


def every_operation(x):
    a, b, c = x.unbind(-1)
    small, positive = 0.9 * a.tanh(), 1 + b.square()
    parts = [a.sin(), b.cos(), small.tan(), small.asin(), small.acos(), c.atan(), a.atan2(b)]
    parts += [a.exp(), a.expm1(), positive.log(), positive.log1p(), positive.sqrt(), 1 / positive]
    parts += [positive**c, positive**1.7, a.sinh(), b.cosh(), c.erf(), a.abs(), b.sign(), c.floor()]
    parts += [a.clamp(-0.3, 0.4), 2 * a - b, torch.where(a < b, -c, a / positive)]
    parts += [c * (a == b), c * (a != b), c * (a >= b)]
    return torch.stack(parts, -1)


def test_every_operation_and_its_slope_equal_torchs():
    step, rows = transition(every_operation), np.random.default_rng(0).normal(size=(40, 3))
    rows[0, 1] = rows[0, 0]
    after, jacobians = MeanStep(step).linearise(rows[:, :2], rows[:, 2:])
    assert set(_PROGRAMS[every_operation][1].steps[:, 0]) == set(range(len(OPERATIONS)))
    assert set(OPERATIONS) <= set(tape.OPERATIONS)

    def plain(row):
        return step(row[:2], row[2:])

    np.testing.assert_allclose(after, torch.vmap(plain)(torch.tensor(rows)), rtol=1e-10)
    expected = torch.vmap(torch.func.jacrev(plain))(torch.tensor(rows))
    np.testing.assert_allclose(jacobians, expected, rtol=1e-9, atol=1e-9)


def test_equations_that_have_changed_are_traced_again():
    gain = [1.0]
    step, states, actions = transition(lambda x: gain[0] * x[..., 2:]), [[0, 0]], [[1.0]]
    for gain[0] in 1.0, 3.0:
        np.testing.assert_allclose(MeanStep(step)(states, actions), [[gain[0], 2 * gain[0]]])


def test_an_empty_tank_keeps_the_slope_in_its_inflow():
    step = transition(lambda x: x[..., 2:] - (x[..., :1] + x[..., 2:]).clamp(min=0).sqrt())
    _, jacobians = MeanStep(step).linearise(np.array([[-1.0, 0.0]]), np.zeros((1, 1)))
    np.testing.assert_allclose(jacobians[0], [[1, 0, 1], [0, 1, 2]], atol=1e-12)


@pytest.mark.parametrize(
    "prior", [lambda x: x if x.sum() > 0 else -x, lambda x: (1 + x.square()).lgamma()]
)
def test_equations_that_cannot_be_traced_run_in_torch(prior):
    step, states, actions = transition(prior), -np.ones((1, 2)), np.zeros((1, 1))
    assert not can_pack(step)
    expected = step(torch.tensor(states), torch.tensor(actions))
    np.testing.assert_allclose(MeanStep(step)(states, actions), expected)
