"""What a learner records about each trial."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from mbrl.core.storage import Saveable

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Trial(Saveable, kind="Trial"):
    """One episode on the plant, and the improvement after it. `None` is for what isn't known.

    Attributes:
        trial: its number, from 1.
        steps: its length.
        cost: the real cost, summed over the steps.
        predicted_cost: what the model expected of this trial's policy, before it ran.
        predicted_spread: the standard deviation of that prediction.
        model_error: the one-step error on this trial of the model fitted before it, as a share
            of the error of predicting no change.
        plant_seconds: the time on the plant [s].
        compute_seconds: the wait for `improve` after it [s].
        stalled: if learning has stalled, the part at fault: "model" or "search".
        note: in plain words, anything that the user should know.
        worked: whether the trial reached the goal and held it, inside the limits.
        converged: whether further trials are unlikely to help.
        overrides: the steps in which a safeguard acted in the policy's place.
        details: figures that belong to one method, or to a `Curriculum`.
    """

    trial: int
    steps: int
    cost: float | None = None
    predicted_cost: float | None = None
    predicted_spread: float | None = None
    model_error: float | None = None
    plant_seconds: float | None = None
    compute_seconds: float = 0.0
    stalled: str = ""
    note: str = ""
    details: dict[str, float] = field(default_factory=dict)
    worked: bool | None = None
    converged: bool = False
    overrides: int = 0

    def remark(self, text: str) -> None:
        """Add a sentence to the note, unless it is there already."""
        if text not in self.note:
            self.note = f"{self.note} {text}".strip()

    def row(self) -> dict[str, Any]:
        """The fields and the details, side by side."""
        fields = asdict(self)
        details = fields.pop("details")
        return fields | details

    def __str__(self) -> str:
        parts = []
        if self.cost is not None:
            parts.append(f"cost {self.cost:.4g}")
        if self.predicted_cost is not None:
            parts.append(f"predicted {self.predicted_cost:.4g} ± {self.predicted_spread or 0:.2g}")
        if self.worked:
            parts.append("worked")
        if self.model_error is not None:
            parts.append(f"model error {self.model_error:.1%}")
        parts += [f"{name.replace('_', ' ')} {value:.3g}" for name, value in self.details.items()]
        if self.plant_seconds is not None:
            parts.append(f"{self.plant_seconds:.1f} s on the plant")
        parts.append(f"{self.compute_seconds:.1f} s computing")
        return f"Trial {self.trial}: {', '.join(parts)}" + (f"\n  {self.note}" if self.note else "")


def history_table(history: Sequence[Trial]) -> "pd.DataFrame":
    """A row for each trial, with a column for each field and each detail."""
    import pandas as pd

    return pd.DataFrame([trial.row() for trial in history])
