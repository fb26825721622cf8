"""What `mbrl learn` keeps of its trials: their policies, their films and the plots."""

from pathlib import Path
from typing import Any

import numpy as np

from controllers.cli.folders import save_history
from controllers.pilco.plots import plot_forecast, plot_learning_curve
from mbrl.learner import Learner
from mbrl.pictures import caption, read_gif, save_gif, side_by_side


def clear(folder: Path) -> None:
    """Remove an earlier run's results, and nothing else."""
    pictures = "learning.gif", "prediction.png", "learning_curve.png"
    for pattern in "trials/trial-*.gif", "policies/trial-*.mbrl", *pictures:
        for file in folder.glob(pattern):
            file.unlink()


def record(folder: Path, learner: Learner, frames: list[np.ndarray], dt: float) -> None:
    """Keep the last trial's row and film (a frame each `dt` seconds), and the next policy."""
    learner.explorer.save(folder / "policies" / f"trial-{len(learner.history) + 1}.mbrl")
    save_history(folder, learner.history)
    if frames:
        save_gif(_clip(folder, len(learner.history)), frames, dt)


def draw(folder: Path, learner: Any, dt: float) -> None:
    """The learning curve, PILCO's last prediction, and the trials side by side."""
    plot_learning_curve(folder / "learning_curve.png", learner.history)
    picture = folder / "prediction.png"
    if forecast := getattr(learner, "last_forecast", None):
        title = f"Trial {len(learner.history)}: what the model predicted, and what happened"
        episode = learner.decoding.episode(learner.episodes[-1])
        plot_forecast(picture, learner.model.spec, forecast, episode, title)
    elif forecast := getattr(learner, "forecast", None):
        title = "The prediction for the next trial"
        plot_forecast(picture, learner.model.spec, forecast, title=title)

    filmed = [trial for trial in learner.history if _clip(folder, trial.trial).exists()]
    clips = []
    for trial in filmed[:-1][:2] + filmed[-1:]:  # the first two, and the last
        frames = read_gif(_clip(folder, trial.trial), dt)
        clips.append([caption(f, f"Trial {trial.trial}: cost {trial.cost:.3g}") for f in frames])
    if clips:
        save_gif(folder / "learning.gif", side_by_side(clips), dt)


def _clip(folder: Path, trial: int) -> Path:
    return folder / "trials" / f"trial-{trial}.gif"
