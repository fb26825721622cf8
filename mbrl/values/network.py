"""A Q-network: two normalised hidden layers, and a `Head` for each action."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mbrl.core.errors import Array
from mbrl.core.progress import report
from mbrl.core.storage import Saveable
from mbrl.models.perceptron import initial_layers, perceptron
from mbrl.optim.training import Trainer, annealed
from mbrl.values.heads import Head
from mbrl.values.iteration import Steps
from mbrl.values.q import Batch

WIDTH, FAR = 64, 6.0  # the hidden units; the standard deviations at which an input is clipped
ALPHA, SMALL = 0.8, 0.1  # advantage learning's α; the gaps that it widens, of the values' range
TRACE, RUN = 0.9, 16  # λ, and the steps in a row that are drawn together
IMAGINED = 0.8  # the share of those runs that a model supplies
RATE, BATCH, UPDATES = 4e-3, 256, 6  # Adam's, in each iteration
WARM_UP = 3  # [iterations] of each fit
DECAY_TIME, LEAST_RATE = 100, 0.25  # of the rate over all fits [iterations]; its floor, as a share


@dataclass
class QNetwork(Saveable, kind="QNetwork"):
    """A `QFunction`. The last layer has outputs for each action, and more that all of them share.

    Attributes:
        categories: (d,) the number of values of a discrete state, which is one-hot, and else 0.
        scaling: (2, d) the states' means and standard deviations.
        layers: float32 weights and biases.
        age: the iterations so far. The learning rate falls with their root.
        small_gap: advantage learning (Bellemare et al., AAAI 2016). Up to this size, an action's
            gap to the best one is stored 1 / (1 − α) times as wide, so that noise doesn't hide it.
    """

    categories: np.ndarray
    scaling: Array
    head: Head
    layers: list[Tensor]
    age: int = 0
    small_gap: float = 0.0

    @classmethod
    def untrained(
        cls,
        categories: np.ndarray,
        actions: int,
        head: type[Head],
        batch: Batch,
        rng: np.random.Generator,
    ) -> Self:
        """For states and costs like the batch's."""
        inputs, outputs = np.maximum(categories, 1).sum(), (1 + actions, head.width)
        sizes = [inputs, WIDTH, WIDTH, math.prod(outputs)]
        *hidden, weight, bias = initial_layers(sizes, rng, bias_sd=0.5)
        hidden[0] *= math.sqrt(inputs / len(categories))  # of a one-hot state, one input is on
        layers = [*hidden, weight.unflatten(1, outputs), bias.view(outputs)]
        costs, terminal = batch.steps.costs, batch.steps.terminal
        usual = np.append(costs, np.mean(costs * ~terminal) / (1 - batch.discount))
        low, high = float(usual.min(initial=0)), float(usual.max(initial=0))
        return cls(categories, _scaling(batch), head(low, high if high > low else 1.0), layers)

    @property
    def details(self) -> dict[str, float]:
        return {}

    def action_values(self, states: Array) -> Array:
        stored = self._stored(states)
        return stored - self._widening(stored)

    def refined(self, times: int, parents: np.ndarray) -> Self:
        """It has no cells to refine, but only actions."""
        *hidden, weight, bias = self.layers
        own = np.append(0, 1 + parents)
        return replace(self, layers=[*hidden, weight[:, own], bias[own]])

    def fitted(self, batch: Batch, iterations: int, rng: np.random.Generator) -> Self:
        """Each iteration draws its own steps, most of them from the model if there is one."""
        network = self._rescaled(_scaling(batch), batch.device)
        network.small_gap = batch.cautious * SMALL * float(np.ptp(batch.bounds))
        trainer = Trainer(network.layers)
        runs, chances = UPDATES * BATCH // RUN, (1 + batch.relevance) / (1 + batch.relevance).sum()
        imagined = round(IMAGINED * runs) if batch.imagine else 0
        lasts = rng.choice(len(chances), (iterations, runs - imagined, 1), p=chances)
        rate = RATE * max((1 + self.age / DECAY_TIME) ** -0.5, LEAST_RATE)
        for iteration, last in enumerate(lasts):
            report("Fitting the Q-network", iteration / iterations)
            steps = batch.steps.some((last - np.arange(RUN)[::-1]).ravel() % len(chances))
            if batch.imagine:
                steps = Steps.joined([steps, batch.imagine(network, imagined, RUN)[0]])
            targets = batch.targets(steps, network._stored(steps.following), TRACE)
            if network.small_gap:
                widening = network._widening(network._stored(steps.states))
                targets += widening[np.arange(len(steps)), steps.actions]
            warm, settling = (
                rate * ((iteration + 1) / WARM_UP),
                annealed(rate, iteration / iterations),
            )
            network._regress(steps, targets, trainer, min(warm, settling), rng)
        layers = [layer.cpu() for layer in network.layers]
        return replace(network, layers=layers, age=self.age + iterations)

    def _regress(
        self, steps: Steps, targets: Array, trainer: Trainer, rate: float, rng: np.random.Generator
    ) -> None:
        """One pass over the steps, in place."""
        self._cover(targets)
        x = self._inputs(steps.states)
        y, actions = x.new_tensor(targets), torch.from_numpy(steps.actions)

        def loss(rows: Tensor) -> Tensor:
            outputs = self._outputs(x[rows])[torch.arange(len(rows)), actions[rows]]
            return self.head.loss(outputs, y[rows])

        order = torch.from_numpy(rng.permutation(len(steps)))
        trainer.train(loss, order.tensor_split(UPDATES), rate)

    @torch.inference_mode()
    def _stored(self, states: Array) -> Array:
        """(n, A): the action values, with their gaps widened."""
        return self.head.value(self._outputs(self._inputs(states))).cpu().numpy().astype(np.float64)

    def _widening(self, stored: Array) -> Array:
        return ALPHA * np.minimum(stored - stored.min(1, keepdims=True), self.small_gap)

    def _inputs(self, states: Array) -> Tensor:
        """The continuous states standardised, and then the discrete ones."""
        plain = ((states - self.scaling[0]) / self.scaling[1]).clip(-FAR, FAR)
        parts = [plain[:, self.categories == 0]]
        parts += [states[:, [j]] == np.arange(n) for j, n in enumerate(self.categories) if n]
        return torch.from_numpy(np.concatenate(parts, axis=1, dtype=np.float32)).to(self.layers[0])

    def _outputs(self, x: Tensor) -> Tensor:
        """(n, A, the head's width)."""
        *hidden, weight, bias = self.layers
        weight, bias = weight[:, :1] + weight[:, 1:], bias[:1] + bias[1:]
        layers = [*hidden, weight.flatten(1), bias.flatten()]
        return perceptron(layers, x, _normalised_silu).unflatten(1, bias.shape)

    def _rescaled(self, scaling: Array, device: str) -> Self:
        """A copy that is the same function, from inputs that are standardised in another way."""
        first, bias, *_ = layers = [layer.to(device, copy=True) for layer in self.layers]
        (mean, sd), (old_mean, old_sd) = (
            s[:, self.categories == 0] for s in (scaling, self.scaling)
        )
        bias += bias.new_tensor((mean - old_mean) / old_sd) @ first[: len(sd)]
        first[: len(sd)] *= bias.new_tensor(sd / old_sd)[:, None]
        return replace(self, scaling=scaling, layers=layers)

    def _cover(self, targets: Array) -> None:
        """Widen the head's range where the targets have left it, and keep the values."""
        head = self.head.covering(float(targets.min()), float(targets.max()))
        if head is not self.head:
            (matrix, offset), self.head = head.conversion(self.head), head
            for layer in self.layers[-2:]:
                layer.copy_(layer @ matrix.to(layer))
            self.layers[-1][0] += offset.to(layer)


def _normalised_silu(x: Tensor) -> Tensor:
    return functional.silu(functional.layer_norm(x, x.shape[1:]))


def _scaling(batch: Batch) -> Array:
    mean, sd = batch.steps.states.mean(0), batch.steps.states.std(0)
    return np.array([mean, np.where(sd > 1e-9 * abs(mean), sd, 1)])
