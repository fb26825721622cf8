"""The picture of a model report."""

from collections.abc import Sequence

import numpy as np

from mbrl.core.storage import PathLike
from mbrl.models.dynamics import Dynamics
from mbrl.models.outliers import NINETY
from mbrl.pictures import BLUE, GREY, INK, ORANGE, figure
from mbrl.report.measures import Measures, unknown_steps
from mbrl.report.windows import Windows
from mbrl.system.episode import Episode

STRETCHES = 10  # in the overlay; more would be too small to read


def plot_report(
    path: PathLike, model: Dynamics, test: Sequence[Episode], measures: Measures, horizon: int
) -> None:
    """For each state, predictions of about `horizon` steps over the data, and the errors."""
    spec, skip, longest = model.spec, unknown_steps(model), len(measures.model)
    horizon, episode = min(max(horizon, 5), 25, longest), max(test, key=len)
    end = skip + min((len(episode) - skip) // horizon, STRETCHES) * horizon
    shown = Episode(episode.observations[: end + 1], episode.actions[:end], derived=episode.derived)
    windows = Windows.of([shown], model, horizon, skip, stride=horizon)
    first = windows.by_holding()[:1]
    predicted = np.vstack([first, windows.by_model(model)])
    margin = NINETY * np.vstack([0 * first, windows.spread(model)])
    measured, ahead = spec.unwrap(shown.observations), spec.dt * np.arange(1, longest + 1)
    times = spec.dt * (skip + np.arange(horizon + 1)[:, None] + horizon * np.arange(len(first[0])))

    with figure(path, 10, 1.2 + 1.6 * spec.n_states) as canvas:
        axes = canvas.subplots(spec.n_states, 2, sharex="col", width_ratios=[5, 2], squeeze=False)
        for j, (overlay, errors) in enumerate(axes):
            overlay.plot(
                spec.dt * np.arange(end + 1), measured[:, j], color=INK, lw=1, label="measured"
            )
            overlay.margins(y=0.2)
            overlay.set(ylabel=spec.states[j], ylim=overlay.get_ylim())
            if spec.states[j] in spec.context:
                errors.text(0.5, 0.5, "context: given", ha="center", transform=errors.transAxes)
                errors.set_yticks([])
                continue
            for t, mean, reach in zip(times.T, predicted[..., j].T, margin[..., j].T, strict=True):
                overlay.fill_between(t, mean - reach, mean + reach, color=BLUE, alpha=0.2, lw=0)
                overlay.plot(t, mean, "o-", color=BLUE, ms=3.5, markevery=[0])
            errors.plot(ahead, measures.model[:, j], color=BLUE, label="model, with its 90% band")
            errors.plot(
                ahead, measures.linear[:, j], color=ORANGE, label=f"ARX of order {measures.order}"
            )
            errors.plot(ahead, measures.hold[:, j], "--", color=GREY, label="hold the state")
            errors.set(xlim=(0, None), ylim=(0, 1.3 * measures.hold[:, j].max() or 1))
        axes[0, 0].set_title(
            f"Held-out data, predicted {horizon * spec.dt:.3g} s ahead from each dot"
        )
        axes[0, 1].set_title("RMS error")
        axes[-1, 0].set_xlabel("time [s]")
        axes[-1, 1].set_xlabel("horizon [s]")
        rows = zip(axes, spec.states, strict=True)
        full = next(row for row, name in rows if name not in spec.context)
        handles = [line for ax in full for line in ax.get_legend_handles_labels()[0]]
        canvas.legend(handles=handles, loc="outside lower center", ncols=4)
