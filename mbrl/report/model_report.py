"""The model report."""

import copy
import math
import textwrap
from collections.abc import Sequence

import pandas as pd

from mbrl.core.progress import progress_bar, report
from mbrl.core.storage import PathLike
from mbrl.models.dynamics import Dynamics
from mbrl.report.measures import Measures, hold_out
from mbrl.report.verdict import Verdict
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec

SHOWN = 1, 2, 5, 10, 20  # the horizons that are printed, beside the longest [steps]


class ModelReport:
    """How a fitted `model` does on the `test` episodes. Print it, or `plot` it.

    Attributes:
        table: a row for each horizon and state: the RMS errors of the `model`, of `hold` and of a
            tuned `linear` (ARX) model, and the 90% interval's `coverage`. Context has no rows: the
            predictions are told it.
        parameters: what was found in physical terms, as a table of each `value` and its `sd`.
        verdict: sentences, the judgement first.
        trusted: whether the model predicts well, and knows what each action does.
        horizon: the most steps ahead at which it does; 0 if there is none.
    """

    def __init__(
        self, model: Dynamics, training: Sequence[Episode], test: Sequence[Episode]
    ) -> None:
        self.model, spec = model, model.spec
        self.training, self.test = (
            [e.completed(spec, model.memory.derived) for e in as_episodes(part, spec)]
            for part in (training, test)
        )
        self.measures = Measures.of(model, self.training, self.test)
        judged = Verdict(model, self.training, self.measures)
        self.verdict, self.trusted, self.horizon = (
            judged.sentences,
            judged.trusted,
            judged.horizon,
        )

    @property
    def table(self) -> pd.DataFrame:
        spec, horizons = self.model.spec, range(1, len(self.measures.model) + 1)
        rows = pd.MultiIndex.from_product([horizons, spec.states], names=["steps", "state"])
        names = "model", "hold", "linear", "coverage"
        columns = {name: getattr(self.measures, name).ravel() for name in names}
        table = pd.DataFrame(columns, rows).reset_index()
        table.insert(1, "seconds", table.steps * spec.dt)
        return table[~table.state.isin(spec.context)].reset_index(drop=True)

    @property
    def parameters(self) -> pd.DataFrame:
        model, found = self.model, {}
        if model.mechanism is not None:
            found = {k: tuple(pair) for k, pair in model.mechanism.parameters(model.spec).items()}
        elif model.physics is not None:
            found = {name: (value, math.nan) for name, value in model.physics.parameters.items()}
        if found:
            found["delay [s]"] = model.delay * model.spec.dt, math.nan
        return pd.DataFrame(found.values(), list(found), ["value", "sd"])

    def plot(self, path: PathLike) -> None:
        """Save a picture: predictions over a held-out stretch, and errors by horizon."""
        from mbrl.report.plots import plot_report  # matplotlib is slow to import

        plot_report(path, self.model, self.test, self.measures, self.horizon)

    def __str__(self) -> str:
        table = self.table
        shown = table[table.steps.isin([*SHOWN, table.steps.max()])]
        shown = shown.sort_values(
            "state", key=lambda s: s.map(self.model.spec.states.index), kind="stable"
        )
        text = (
            shown.set_index(["state", "steps"])
            .reset_index()
            .to_string(
                index=False, float_format="{:.3g}".format, formatters={"coverage": "{:.0%}".format}
            )
        )
        learned, held = (sum(map(len, part)) for part in (self.training, self.test))
        title = f"RMS errors on {held} held-out steps, after learning from {learned}:"
        findings = [
            textwrap.fill(s, 96, initial_indent="- ", subsequent_indent="  ")
            for s in self.verdict[1:]
        ]
        if len(found := self.parameters):
            units = ", with forces in the action's unit" * (self.model.mechanism is not None)
            text += f"\n\nFound{units}:\n{found.to_string(float_format='{:.3g}'.format, na_rep='')}"
        return "\n".join([title, text, "", textwrap.fill(self.verdict[0], 96), *findings])


def report_model(
    model: Dynamics | SystemSpec,
    episodes: Episode | Sequence[Episode],
    test: Episode | Sequence[Episode] | None = None,
    *,
    progress: bool = True,
) -> ModelReport:
    """Fit a copy of `model`, or a spec's default model, to `episodes` and judge it on `test`.

    Without `test`, a quarter of the episodes' steps is held out for that.
    """
    model = Dynamics(model) if isinstance(model, SystemSpec) else copy.copy(model)
    training = as_episodes(episodes, model.spec)
    training, held = (
        hold_out(training) if test is None else (training, as_episodes(test, model.spec))
    )
    with progress_bar(progress):
        model.fit(training)
        report("Predicting the held-out steps")
        return ModelReport(model, training, held)
