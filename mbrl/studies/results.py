"""A study's results: the table, means with confidence intervals, and curves."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy

from mbrl.core.errors import InputError, check_names
from mbrl.core.storage import PathLike
from mbrl.pictures import figure


@dataclass
class Run:
    """One seed of one setting: its rows of figures, or the traceback of its failure."""

    setting: str
    seed: int
    arguments: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    error: str | None = None
    cpu_seconds: float = 0.0

    def __str__(self) -> str:
        outcome = f"FAILED: {self.error.strip().splitlines()[-1]}" if self.error else "done"
        return f"{self.setting}, seed {self.seed}: {outcome} ({self.cpu_seconds:.1f} s)"


@dataclass
class Study:
    """Every run that was asked for, in order, the failed ones too."""

    runs: list[Run]

    @property
    def failures(self) -> list[Run]:
        return [run for run in self.runs if run.error]

    @property
    def table(self) -> pd.DataFrame:
        """Each run's rows, with its setting and seed. A failed run has one row, with its error."""
        rows = [
            {"setting": run.setting, "seed": run.seed, **row}
            for run in self.runs
            for row in ([{"error": run.error}] if run.error else run.rows)
        ]
        return pd.DataFrame(rows)

    def summary(
        self, column: str, by: str | None = "trial", confidence: float = 0.95
    ) -> pd.DataFrame:
        """The mean of `column` over seeds, for each setting and each value of `by`.

        `low` and `high` bound the mean, by Student's t over seeds. `seeds` counts the
        runs behind it, and `failed` those of the setting that ended in an error. By "total_steps",
        at which seeds' tests seldom coincide, each seed counts with its latest test.
        """
        if len(self.failures) == len(self.runs):
            raise InputError(f"Every run failed. The first one:\n{self.failures[0].error}")
        if self.failures:
            warnings.warn(
                f"{len(self.failures)} runs failed, such as {self.failures[0]}", stacklevel=2
            )
        table = self.table
        check_names("the summary", [column], list(table.columns))
        keys = ["setting", by] if by in table else ["setting"]
        rows, is_share = [], column == "success" and table[column].dropna().between(0, 1).all()
        table = table.dropna(subset=column)
        if keys[-1] == "total_steps":
            table = _held(table, column, "total_steps")
        for key, group in table.groupby(keys, sort=False):
            values = group.groupby("seed")[column].mean().to_numpy(float)
            low, high = _interval(values, confidence, is_share)
            failed = sum(run.setting == key[0] for run in self.failures)
            rows.append((*key, values.mean(), low, high, len(values), failed))
        return pd.DataFrame(rows, columns=[*keys, "mean", "low", "high", "seeds", "failed"])

    def plot(self, path: PathLike, column: str, by: str = "trial", title: str = "") -> None:
        """Draw each setting's mean of `column` against `by`, with its 95% interval."""
        check_names("the plot", [by], list(self.table.columns))
        with figure(path) as canvas:
            axes = canvas.subplots()
            summary = self.summary(column, by)
            for setting, rows in summary.groupby("setting", sort=False):
                failed = f", {rows['failed'].max()} failed" if rows["failed"].any() else ""
                label = f"{setting} ({rows['seeds'].max()} seeds{failed})"
                (line,) = axes.plot(rows[by], rows["mean"], "o-", label=label, markersize=4)
                axes.fill_between(
                    rows[by], rows["low"], rows["high"], color=line.get_color(), alpha=0.15, lw=0
                )
            ends = summary.groupby("setting")[by].max()
            if pd.api.types.is_numeric_dtype(ends) and ends.max() > 10 * ends.min() > 0:
                axes.set_xscale("log")  # or the quickest learner would shrink to a dot
            else:
                axes.locator_params(axis="x", integer=True)
            axes.set(xlabel=by.replace("_", " "), ylabel=column.replace("_", " "), title=title)
            axes.legend()


def _held(table: pd.DataFrame, column: str, by: str) -> pd.DataFrame:
    """Each seed's latest value, at every `by` of its setting from where all seeds have one."""
    parts = []
    for setting, rows in table.groupby("setting", sort=False):
        wide = rows.pivot_table(column, by, "seed").ffill().dropna()
        parts.append(wide.stack().rename(column).reset_index().assign(setting=setting))
    return pd.concat(parts)


def _interval(values: np.ndarray, confidence: float, is_share: bool) -> tuple[float, float]:
    """Student's t for the mean; or Clopper and Pearson's, where each seed's share is 0 or 1."""
    if len(values) < 2:
        return np.nan, np.nan
    if is_share and np.isin(values, (0, 1)).all():
        return scipy.stats.binomtest(int(values.sum()), len(values)).proportion_ci(confidence)
    half = scipy.stats.t.ppf((1 + confidence) / 2, len(values) - 1) * scipy.stats.sem(values)
    low, high = values.mean() - half, values.mean() + half
    return (max(low, 0), min(high, 1)) if is_share else (low, high)
