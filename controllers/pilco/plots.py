"""Pictures of how PILCO is doing."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.storage import PathLike
from mbrl.learner.history import Trial, history_table
from mbrl.pictures import BLUE, GREY, INK, ORANGE, figure
from mbrl.rollout.forecast import Forecast
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec


def plot_learning_curve(path: PathLike, history: Sequence[Trial]) -> None:
    """Each trial's real cost beside the cost that was predicted for it, and the model's error."""
    table = history_table(history).drop(columns=["stalled", "note"]).astype(float)
    with figure(path, 9, 3.6) as canvas:
        cost, error = canvas.subplots(1, 2, sharex=True, width_ratios=[3, 2])
        cost.plot(table.trial, table.cost, "o-", color=INK, label="on the plant")
        predicted = table.trial + 0.06, table.predicted_cost, table.predicted_spread
        cost.errorbar(*predicted, fmt="s", color=BLUE, ms=4, capsize=3, label="predicted, ± 1 sd")
        cost.set(title="Cost of each trial", xlabel="trial")
        cost.legend()
        error.plot(table.trial, 100 * table.model_error, "o-", color=ORANGE)
        error.axhline(0, color=GREY, lw=0.8)  # it keeps zero in view
        error.set(title="Model error, one step ahead", xlabel="trial", ylabel="% of the change")
        error.locator_params(axis="x", integer=True)


def plot_forecast(
    path: PathLike,
    spec: SystemSpec,
    forecast: Forecast,
    episode: Episode | None = None,
    title: str = "",
) -> None:
    """Predicted bands for each state and action, under the episode that then took place."""
    names = [*spec.states, *spec.actions]
    bands = [*forecast.states.transpose(2, 0, 1), *forecast.actions.transpose(2, 0, 1)]
    real: list[np.ndarray] = []
    if episode is not None:
        path_taken = spec.unwrap(episode.observations)
        start = forecast.states[1, 0]  # whole turns between the two starts mean nothing
        path_taken += spec.space.nearest(path_taken[0], start) - path_taken[0]
        real = [*path_taken.T, *episode.actions.T]
    with figure(path, 8, 0.9 + 1.3 * len(names)) as canvas:
        column = canvas.subplots(len(names), sharex=True)
        for i, (axes, (low, median, high)) in enumerate(zip(column, bands, strict=True)):
            time = spec.dt * np.arange(len(median))
            axes.fill_between(
                time, low, high, color=BLUE, alpha=0.2, lw=0, label="predicted, 5% to 95%"
            )
            axes.plot(time, median, color=BLUE, lw=1, label="predicted median")
            if real:
                axes.plot(
                    spec.dt * np.arange(len(real[i])),
                    real[i],
                    color=INK,
                    lw=1.4,
                    label="on the plant",
                )
            for limit in filter(np.isfinite, spec.state_limits.get(names[i], ())):
                axes.axhline(limit, color=GREY, ls="--")
            axes.set(ylabel=names[i])
            axes.margins(x=0)
        column[0].set(title=title)
        column[-1].set(xlabel="time [s]")
        canvas.legend(*column[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        canvas.align_ylabels()
