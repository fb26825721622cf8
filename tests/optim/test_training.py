import numpy as np
import pytest
import torch

from mbrl.models.perceptron import initial_layers, perceptron
from mbrl.optim.training import Trainer


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_training_follows_the_formula_of_adamw(decay):
    weights = torch.tensor([[1.0, -2.0, 0.3], [0.5, 3.0, -1.0]], dtype=torch.float64)
    batches = np.random.default_rng(0).normal(size=(5, 3, 2))
    expected, mean, square = weights.numpy().copy(), 0, 0
    for t, x in enumerate(batches, 1):
        gradient = 2 * expected * x.T**2
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        step = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)
        expected -= 0.1 * (step + decay * expected)
    # The transpose gives the gradient another layout than the weights'.
    Trainer([weights], decay).train(
        lambda x: (weights.T.contiguous() * x).square().sum(), torch.tensor(batches), 0.1
    )
    np.testing.assert_allclose(weights.numpy(), expected, rtol=1e-9)


def test_a_perceptron_starts_at_zero_and_learns_a_curve_even_without_gradients_outside():
    layers = initial_layers([1, 16, 16, 1], np.random.default_rng(0))
    x = torch.linspace(-2, 2, 32)[:, None]
    assert not perceptron(layers, x).any()
    with torch.no_grad():
        Trainer(layers).train(
            lambda x: (perceptron(layers, x) - x**2).square().mean(), [x] * 200, 0.02
        )
    np.testing.assert_allclose(perceptron(layers, x).numpy(), x**2, atol=0.2)
