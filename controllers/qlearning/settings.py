"""The settings of `QLearner`."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch

from mbrl.core.devices import check_device
from mbrl.core.errors import InputError, as_count, as_positive, check_names
from mbrl.values.heads import HEADS

FINEST = 4096


@dataclass(frozen=True)
class Settings:
    """Each is a keyword of `QLearner`.

    Attributes:
        q: "table", or "residual" for a network. "hl-gauss" and "regression" are that network with
            other heads.
        imagine: whether Q also learns from steps that a learned model imagines, while that model
            predicts the plant well. False is purely model-free.
        discount: γ. A reward counts for about 1 / (1 − γ) steps back.
        exploration: the chance in each step of an exploring trial that a random action begins.
        max_entries: the most that a table ever holds. It has one for each action in each cell.
        coarsest, finest: a table's cells along each state, at first and at the most.
        effort: a factor on the computing after each trial.
        discover: whether the model looks for angles and velocities in the data.
        device: where a network is trained. Policies run on the CPU.
    """

    q: str = "table"
    imagine: bool = True
    discount: float = 0.99
    exploration: float = 0.1
    max_entries: int = 100_000
    coarsest: int = 4
    finest: int = 64
    effort: float = 1.0
    discover: bool = False
    device: str = "cpu"

    @classmethod
    def read(cls, choices: int, **keywords: Any) -> Self:
        """Check a user's keywords, for a plant with at most so many choices of action."""
        check_names("the settings", keywords, [setting.name for setting in fields(cls)])
        own = cls(**keywords)
        check_names("q", [own.q], ["table", *HEADS])
        if as_positive("discount", own.discount, or_zero=True) >= 1:
            raise InputError(f"discount must be below 1, not {own.discount}.")
        if as_positive("exploration", own.exploration, or_zero=True) > 1:
            raise InputError(f"exploration is a chance, from 0 to 1, not {own.exploration}.")
        as_count("max_entries", own.max_entries, choices)
        as_count("finest", own.finest, as_count("coarsest", own.coarsest), most=FINEST)
        as_positive("effort", own.effort)
        return replace(own, device=check_device(own.device, torch.float32))
