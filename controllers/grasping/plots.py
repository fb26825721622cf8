"""The picture of a run."""

import numpy as np

from controllers.grasping.learner import GraspLearner
from controllers.grasping.network import PUSHES
from mbrl.core.storage import PathLike
from mbrl.learner.teachers.window import draw_curves
from mbrl.pictures import GREY, ORANGE, figure


def plot_attempts(path: PathLike, learner: GraspLearner) -> None:
    """Successes over time, and below them each push by its direction."""
    curves, pushes = learner.curves(), np.array(learner.pushes)
    lost, numbers = np.array(curves["lost when pushed"]), np.arange(1, len(pushes) + 1)
    with figure(path, 7, 5) as canvas:
        top, bottom = canvas.subplots(2, sharex=True, height_ratios=[2, 1])
        draw_curves(top, curves)
        if pretraining := min(learner.pretraining, len(pushes)):
            top.axvspan(0, pretraining, color=GREY, alpha=0.12, lw=0)
            top.text(pretraining / 2, 0.97, "pretraining", ha="center", va="top", color=GREY)
        for outcome, label, colour, size in (0, "held", GREY, 5), (1, "lost", ORANGE, 10):
            rows = [numbers[(pushes == name) & (lost == outcome)] for name in PUSHES]
            levels = np.repeat(np.arange(len(rows)), [*map(len, rows)])
            bottom.plot(np.concatenate(rows), levels, "|", color=colour, ms=size, label=label)
        top.set(xlabel="")
        bottom.set_yticks(range(len(PUSHES)), PUSHES)
        bottom.set(xlabel="Attempt", ylabel="Push", ylim=(len(PUSHES) - 0.4, -0.6))
        bottom.legend(ncols=2, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
