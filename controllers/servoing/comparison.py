"""Controllers side by side on the same fresh episodes, as a table and a bar chart."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import pandas as pd

from mbrl.core.progress import report
from mbrl.core.storage import PathLike
from mbrl.pictures import BLUE, GREY, INK, figure
from mbrl.studies.curves import evaluate


def compare(
    env: gym.Env, controllers: Mapping[str, Callable[[Any], Any]], episodes: int = 10
) -> pd.DataFrame:
    """A row for each controller and episode: its `cost`, and `success` if the environment tells."""
    rows = []
    for name, controller in controllers.items():
        for episode in range(episodes):
            report(f"Testing: {name}", episode / episodes)
            scores = evaluate(env, controller, 1, episode)
            cost = -scores.pop("return")
            rows.append({"controller": name, "episode": episode, "cost": cost, **scores})
    return pd.DataFrame(rows)


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each controller: its mean cost, that mean's standard error, and its successes."""
    groups = table.groupby("controller", sort=False)
    summary = groups["cost"].agg(episodes="size", cost="mean", error="sem", median="median")
    return (summary.join(groups["success"].mean()) if "success" in table else summary).reset_index()


def plot_comparison(path: PathLike, table: pd.DataFrame, highlight: str = "") -> None:
    """Draw the mean costs in a table from `compare`, with one controller's bar in colour."""
    summary = summarize(table).sort_values("cost", ascending=False)
    labels = [f"{cost:.3g}" for cost in summary["cost"]]
    if "success" in summary:
        labels = [
            f"{a}  ({b:.0%} succeed)" for a, b in zip(labels, summary["success"], strict=True)
        ]
    with figure(path, height=0.9 + 0.34 * len(summary)) as canvas:
        axes = canvas.subplots()
        bars = axes.barh(
            summary["controller"],
            summary["cost"],
            xerr=summary["error"].fillna(0),
            color=[BLUE if name == highlight else GREY for name in summary["controller"]],
            ecolor=INK,
        )
        axes.bar_label(bars, labels, padding=4, fontsize=9)
        axes.margins(x=0.4)
        axes.grid(False, axis="y")
        axes.set_xlabel("mean cost of an episode, ± its standard error")
