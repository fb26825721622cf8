"""The files of one `mbrl learn` run."""

import json
from pathlib import Path

import numpy as np

from controllers.cli.folders import save_table
from controllers.pilco import PILCO
from controllers.pilco.plots import plot_forecast, plot_learning_curve
from mbrl.core.storage import write_atomically
from mbrl.learner.history import history_table
from mbrl.learner.state_learner import StateLearner
from mbrl.pictures import caption, read_gif, save_gif, side_by_side


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.learner_file = path / "learner.mbrl"
        self._run_file = path / "run.json"

    def settings(self) -> dict:
        """What the run was started with, if this is a run's folder."""
        return json.loads(self._run_file.read_bytes()) if self._run_file.exists() else {}

    def remember(self, **settings: object) -> None:
        write_atomically(self._run_file, json.dumps(settings).encode())

    def clear(self) -> None:
        """Remove an earlier run's results, and nothing else."""
        for pattern in (
            "trials/trial-*.gif",
            "policies/trial-*.mbrl",
            "learning.gif",
            "prediction.png",
            "learning_curve.png",
        ):
            for file in self.path.glob(pattern):
                file.unlink()

    def keep_explorer(self, learner: StateLearner) -> None:
        """Keep the policy that the next trial runs."""
        learner.explorer.save(self.path / "policies" / f"trial-{len(learner.history) + 1}.mbrl")

    def record(self, learner: StateLearner, frames: list[np.ndarray], dt: float) -> None:
        """Keep the last trial's row and film (a frame each `dt` seconds), and the next policy."""
        self.keep_explorer(learner)
        save_table(self.path / "history.csv", history_table(learner.history))
        if frames:
            save_gif(self._clip(len(learner.history)), frames, dt)

    def draw(self, learner: StateLearner, dt: float) -> None:
        """The learning curve, PILCO's last prediction, and the trials side by side."""
        self.record(learner, [], dt)
        plot_learning_curve(self.path / "learning_curve.png", learner.history)
        count, picture = len(learner.history), self.path / "prediction.png"
        if isinstance(learner, PILCO) and learner.last_forecast is not None:
            title = f"Trial {count}: what the model predicted, and what happened"
            episode = learner.decoding.episode(learner.episodes[-1])
            plot_forecast(picture, learner.model.spec, learner.last_forecast, episode, title)
        elif isinstance(learner, PILCO) and learner.forecast is not None:
            plot_forecast(
                picture,
                learner.model.spec,
                learner.forecast,
                title="The prediction for the next trial",
            )

        filmed = [trial for trial in learner.history if self._clip(trial.trial).exists()]
        clips = []
        for trial in filmed[:-1][:2] + filmed[-1:]:  # the first two, and the last
            frames = read_gif(self._clip(trial.trial), dt)
            clips.append(
                [caption(f, f"Trial {trial.trial}: cost {trial.cost:.3g}") for f in frames]
            )
        if clips:
            save_gif(self.path / "learning.gif", side_by_side(clips), dt)

    def _clip(self, trial: int) -> Path:
        return self.path / "trials" / f"trial-{trial}.gif"
