"""The outcome of tuning: its candidates, their table, and the parallel-coordinates plot."""

from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.patheffects import withStroke

from mbrl.core.storage import PathLike
from mbrl.pictures import GREY, INK, ORANGE, RED, figure
from mbrl.studies.ranges import Range, as_text
from mbrl.studies.results import Run, Study


@dataclass
class Candidate:
    """A setting that was tried.

    Attributes:
        point: the setting as numbers, with an index for each choice.
        runs: one for each seed.
        score: the mean over them, as far as they got. NaN if one failed.
    """

    number: int
    point: dict[str, float]
    setting: dict[str, Any]
    runs: list[Run]
    score: float

    @property
    def error(self) -> str | None:
        return next((run.error for run in self.runs if run.error), None)

    @property
    def state(self) -> str:
        """One of complete, pruned and failed."""
        if self.error:
            return "failed"
        return "pruned" if any(run.rows[-1].get("pruned") for run in self.runs) else "complete"

    def __str__(self) -> str:
        setting = ", ".join(f"{name}={as_text(value)}" for name, value in self.setting.items())
        outcome = self.error.strip().splitlines()[-1] if self.error else f"{self.score:.4g}"
        return f"Candidate {self.number} ({setting}): {self.state}, {outcome}"


@dataclass
class Tuning:
    """Every candidate in order, and the winner's runs on seeds that the search never saw.

    Attributes:
        sign: 1 if more of `column` is better, or −1.
        fresh: a study of the winner, as "tuned". Quote this: the winner's own score was picked as
            the best of many, so it holds their luck.
    """

    candidates: list[Candidate]
    ranges: dict[str, Range]
    column: str
    sign: int
    fresh: Study | None = None

    @property
    def winner(self) -> Candidate:
        complete = [one for one in self.candidates if one.state == "complete"]
        return max(complete, key=lambda one: self.sign * one.score)

    @property
    def best(self) -> dict[str, Any]:
        """The winner's setting, as keyword arguments."""
        return dict(self.winner.setting)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each candidate. A setting named like another column becomes "setting NAME"."""
        rows = []
        for one in self.candidates:
            cpu = sum(run.cpu_seconds for run in one.runs)
            row = {"candidate": one.number, "state": one.state, "score": one.score}
            rest = {"cpu_seconds": cpu, "error": one.error}
            setting = {"setting " * (k in row | rest) + k: v for k, v in one.setting.items()}
            rows.append(row | setting | rest)
        return pd.DataFrame(rows)

    def plot(self, path: PathLike, title: str = "") -> None:
        """Draw parallel coordinates: a line for each candidate, through its settings and score."""
        ranges = {name: axis for name, axis in self.ranges.items() if axis.low < axis.high}
        scores = np.array([one.score for one in self.candidates])
        low, high = np.nanmin(scores), np.nanmax(scores)
        scale = Range(low, high) if low < high else Range(low - 1, high + 1)
        ranked = sorted(self.candidates, key=lambda one: self.sign * np.nan_to_num(one.score))
        complete = [one for one in ranked if one.state == "complete"]
        shades = matplotlib.colormaps["Blues"](np.linspace(0.3, 1, len(complete)))
        looks: list[tuple[Candidate, str, dict[str, Any]]] = [
            *(
                (one, "pruned", {"color": GREY, "lw": 0.6})
                for one in ranked
                if one.state == "pruned"
            ),
            *((one, "failed", {"color": RED, "lw": 0.8, "ls": ":"}) for one in ranked if one.error),
            *(
                (one, "complete: the darker, the better", {"color": shade, "lw": 1.3})
                for one, shade in zip(complete, shades, strict=True)
            ),
            (self.winner, f"winner: candidate {self.winner.number}", {"color": ORANGE, "lw": 3}),
        ]
        with figure(path, max(7, 1.4 * (len(ranges) + 1)), 4.4) as canvas:
            axes, legend = canvas.subplots(), {}
            for one, label, look in looks:
                heights = [axis.height(one.point[name]) for name, axis in ranges.items()]
                marker = "x" if one.error else None  # its line has no score to end in
                line = [*heights, scale.height(one.score)]
                (legend[label],) = axes.plot(line, marker=marker, markersize=4, **look)
            halo = [withStroke(linewidth=3, foreground="white")]
            for x, axis in enumerate([*ranges.values(), scale]):
                axes.vlines(x, 0, 1, color=INK, lw=0.8)
                for point, text in axis.ticks().items():
                    place = x + 0.04, axis.height(point)
                    axes.text(*place, text[:24], va="center", size=8, path_effects=halo)
            axes.set_xticks(range(len(ranges) + 1), [*ranges, self.column], size=9)
            axes.set(yticks=[], xlim=(-0.1, len(ranges) + 0.4), title=title, frame_on=False)
            axes.tick_params(length=0, grid_alpha=0)
            canvas.legend(legend.values(), legend, loc="outside lower center", ncols=4, fontsize=9)
