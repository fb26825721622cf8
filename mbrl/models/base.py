"""What a regressor and a forward model are. Each further ability is a protocol of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from torch import Tensor

from mbrl.core.errors import Array
from mbrl.models.estimator import Estimator
from mbrl.models.fitted import DynamicsFit
from mbrl.models.scaling import no_signs
from mbrl.models.transition import Transition
from mbrl.models.weights import Regression
from mbrl.system.episode import Episode
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec


@runtime_checkable
class Regressor(Protocol):
    """A learned map on float64 tensors, differentiable in its inputs, in its data's units."""

    def fit(self, x: Tensor, y: Tensor) -> Self:
        """Learn from inputs (n, i) and targets (n, o)."""

    def predict(self, x: Tensor) -> Tensor:
        """The mean (..., o) at inputs (..., i)."""


@runtime_checkable
class Uncertain(Protocol):
    """A regressor that knows what it doesn't know."""

    @property
    def noise(self) -> Tensor:
        """The variance (o,) of the targets round the true function."""

    def variance(self, x: Tensor) -> Tensor:
        """The variance (..., o) of the function itself at inputs (..., i), without the noise."""


@runtime_checkable
class Drawable(Protocol):
    """A regressor that can sample whole functions from its posterior."""

    def draw(self, count: int, rng: np.random.Generator) -> Callable[[Tensor], Tensor]:
        """A map from (count, i) to (count, o) in which each row follows a function of its own."""


@runtime_checkable
class Expandable(Protocol):
    """A regressor whose mean is a sum of basis functions, and so can be compiled and exported."""

    def expansion(self) -> Callable[[Tensor], Tensor]:
        """The same function as `predict`: an `Expansion`, or `Networks`."""


def mean_function(regressor: Regressor) -> Callable[[Tensor], Tensor]:
    """`predict`, in the form that can be compiled if there is one."""
    return regressor.expansion() if isinstance(regressor, Expandable) else regressor.predict


@runtime_checkable
class Updatable(Protocol):
    """A regressor that can learn one more row, quickly enough to do between two actions."""

    def updated(self, x: Tensor, y: Tensor) -> Self:
        """A copy that has also learned the input (i,) and its target (o,)."""


@runtime_checkable
class Refittable(Protocol):
    """A regressor that can start from its last fit, at a cost that doesn't grow with the data."""

    def refitted(self, x: Tensor, y: Tensor) -> Self:
        """A copy that has gone on to learn all of these rows, in the same layout as before."""


class Prior(Protocol):
    """One output's hyperparameters, as far as model selection needs to know them."""

    @property
    def noise(self) -> float:
        """The share of the targets' variance that is noise."""

    def with_noise(self, noise: float) -> Self: ...

    def with_inputs(self, sources: np.ndarray) -> Self:
        """For other inputs: the old ones that `sources` (i,) name, and linear ones at −1."""


@runtime_checkable
class Tunable(Protocol):
    """A Bayesian linear regression on some features, which is cross-validated without refitting.

    Model selection works on such a regressor itself, and for any other on a GP in its place.
    It must be `Uncertain` too.
    """

    def tune(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Sequence[Prior]:
        """The slow half of `fit`. `label_variance` (n, o) adds to each target's noise."""

    def condition(
        self, priors: Sequence[Any], x: Tensor, y: Tensor, label_variance: Tensor | None = None
    ) -> Self:
        """The quick half: the posterior under a `Prior` for each output."""

    def regression(self, x: Tensor, y: Tensor, label_variance: Tensor | None = None) -> Regression:
        """The rows that it was conditioned on, in weight space."""

    def expand(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        """The map from (..., p, i) to (..., p, o) that weights (p, o, d) of that space give."""


class Bayesian(Regressor, Uncertain, Tunable, Protocol):
    """A `Tunable` regressor, once it is fitted."""


@runtime_checkable
class Smoothable(Protocol):
    """A `Tunable` regressor with lengthscales, which can be kept from overfitting."""

    def smooth(
        self, priors: Sequence[Any], x: Tensor, y: Tensor, shortest: float, outputs: np.ndarray
    ) -> Sequence[Prior] | None:
        """`priors`, retuned so that the marked `outputs` (o,) have no lengthscale below `shortest`.

        None if they have none already.
        """


@runtime_checkable
class Semiparametric(Protocol):
    """A `Tunable` regressor that can be a linear mean, with a bounded term on what that misses."""

    @property
    def takes_linear_mean(self) -> bool: ...

    def tune_residual(
        self, x: Tensor, y: Tensor, curved: np.ndarray, *, gentle: bool = False
    ) -> Sequence[Prior]:
        """As `tune`, with any slope for every input, and that term on the `curved` ones (i,).

        A `gentle` term isn't tuned, but given lengthscales as long as the data is wide.
        """

    def weights(self) -> Tensor:
        """(o, d): the posterior mean, in the space of `Tunable.regression`."""

    def with_weights(self, weights: Tensor) -> "Bayesian":
        """A copy whose posterior has this mean."""

    def features(self, x: Tensor) -> Tensor:
        """The derivatives (..., o, d) of the outputs in their weights, at inputs (..., i)."""


@dataclass(frozen=True)
class InputHints:
    """What an adapter knows about a regressor's inputs that the data can't show.

    Attributes:
        scale: (i,) the range over which an input matters, or NaN to take it from the data.
        doubted: (i,) which inputs may well have no effect at all.
        signs: (k, i) rows r for which tanh(r · x) is worth adding to the inputs.
    """

    scale: np.ndarray
    doubted: np.ndarray
    signs: Tensor = field(default_factory=no_signs)


@runtime_checkable
class Hintable(Protocol):
    """A regressor that can use hints."""

    def hint(self, hints: InputHints) -> None:
        """Keep `hints` for the fits to come."""


@dataclass(frozen=True)
class Prediction:
    """The mean and variance of states, (..., n), as they would be measured."""

    mean: Array
    variance: Array


class ForwardModel(Protocol):
    """All that a controller sees of a model. Its states are extended by the `memory`."""

    @property
    def spec(self) -> SystemSpec: ...

    @property
    def memory(self) -> Memory: ...

    @property
    def fitted(self) -> DynamicsFit: ...

    @property
    def estimator(self) -> Estimator | None:
        """What finds its states online. `None` if they are a plain stack of lags."""

    def estimate(self, episode: Episode) -> Array:
        """The extended state (T + 1, size) at each observation, from the steps up to it.

        Angles are unwrapped.
        """

    def as_read(self, path: Array, last: Array) -> Array:
        """States (H, ..., size) as observations (H, ..., n) would show them after `last` (..., n).

        A velocity that is derived from positions lags behind the true one.
        """

    def for_control(self, *, coarse: float = True) -> "ForwardModel":
        """The model to plan on, with an `estimator` that gives its states.

        If `coarse`, each of its steps may be several control steps: `fitted.stride`. A `coarse`
        below 1 asks for that share of the usual stride.
        """

    def transition(self) -> Transition:
        """The mean step, in torch."""

    def draw(self, count: int, rng: np.random.Generator) -> Transition:
        """A step for `count` particles, each through a plausible plant of its own."""

    def step(self, states: Array, actions: Array) -> Prediction:
        """The next state (..., n) after states (..., size) and actions (..., m)."""

    def epistemic_sd(self, rows: Array) -> Array:
        """The calibrated sd (..., n) of each target's mean, at (s, u) rows (..., size + m)."""

    def updated(self, before: Array, action: Array, after: Array) -> Self:
        """A copy that has learned one more step between states (size,), or itself if it can't."""
