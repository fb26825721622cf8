"""Models with Stable-Baselines3's `predict`, as plain functions of an observation."""

import inspect
from collections.abc import Callable
from typing import Any

from mbrl.core.errors import InputError


class TrainedModel:
    """A model's deterministic action, for an observation in the plant's own units.

    It applies the `VecNormalize` that the model is attached to, without updating it, and carries
    a recurrent model's hidden state from one `reset` to the next.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._hidden: Any = None

    def __call__(self, observation: Any) -> Any:
        normaliser = getattr(self.model, "get_vec_normalize_env", lambda: None)()
        if normaliser is not None:
            observation = normaliser.normalize_obs(observation)
        memory = {} if self._hidden is None else {"state": self._hidden}
        action, self._hidden = self.model.predict(observation, deterministic=True, **memory)
        return action

    def reset(self) -> None:
        self._hidden = None
        getattr(self.model, "reset", lambda: None)()


def as_function(what: str, policy: Any) -> Callable[[Any], Any]:
    """`policy` itself, or a `TrainedModel` if it is a model."""
    predict = getattr(policy, "predict", None)
    # A model's network, `model.policy`, is callable too, but on batches of tensors.
    if callable(predict) and (
        not callable(policy) or "deterministic" in inspect.signature(predict).parameters
    ):
        return TrainedModel(policy)
    if not callable(policy):
        raise InputError(
            f"{what} must be callable, or a Stable-Baselines3 model, not a {type(policy).__name__}."
        )
    return policy
