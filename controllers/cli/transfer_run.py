"""One `mbrl transfer` run: each target's trials, and the files that show them."""

import warnings
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

import mbrl
from controllers.adjustment import PolicyAdjustment
from controllers.cli.folders import save_table
from controllers.cli.plants import Filmed, frame_time
from mbrl.core.progress import report, say
from mbrl.pictures import caption, figure, save_gif, side_by_side
from mbrl.system.costs import Cost

SOURCE_EPISODES = 5
MARKERS = "osD^v"  # of falling size, since curves that reach full success hide each other


class TransferRun:
    """Moves `policy` from `source`, scoring it on this many `episodes`, and writes to `folder`."""

    def __init__(
        self, folder: Path, source: gym.Env, policy: mbrl.Policy, episodes: int, seed: int
    ) -> None:
        self.folder, self.source, self.policy = folder, source, policy
        self.episodes, self.seed = episodes, seed
        self.rows: list[dict[str, Any]] = []
        self.learners: dict[str, PolicyAdjustment] = {}
        self._unadjusted: dict[str, mbrl.Policy] = {}
        policy.save(folder / "source.mbrl")
        for stale in [*folder.glob("target-[0-9]*.mbrl"), folder / "transfer.gif"]:
            stale.unlink(missing_ok=True)
        report("Recording the source")
        self.paths = [
            mbrl.run_episode(source, policy, seed=seed + i) for i in range(SOURCE_EPISODES)
        ]
        scores = mbrl.evaluate(source, policy, episodes, seed)
        self.score = "success" if "success" in scores else "return"
        say(f"On the source: {self.score} {scores[self.score]:.4g}")

    def adjust(self, name: str, env: gym.Env, cost: Cost | None, trials: int) -> None:
        """Learn on one more target. Its trial 0 is the policy as it came."""
        learner = PolicyAdjustment(mbrl.spec_of(env), self.policy, self.paths, cost, self.seed)
        self.learners[name], self._unadjusted[name] = learner, learner.policy
        file = self.folder / f"target-{len(self.learners)}.mbrl"

        def score(trial: mbrl.Trial) -> None:
            report(f"Testing on {name}", trial.trial / trials)
            scores = mbrl.evaluate(env, learner.policy, self.episodes, self.seed)
            self.rows.append({"target": name, "file": file.name} | trial.row() | scores)
            save_table(self.folder / "results.csv", self.rows)

        say(f"\nAdjusting to {name}")
        score(mbrl.Trial(0, 0))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # notes repeat them
            learner.learn(env, trials, checkpoint=file, on_trial=score)
        self._plot()

    def summary(self) -> pd.DataFrame:
        """A row for each target, with its score after each trial."""
        table = pd.DataFrame(self.rows)
        scores = table.pivot(index="target", columns="trial", values=self.score)
        scores = scores.rename(columns=lambda k: f"trial {k}" if k else "unadjusted")
        scores["computing [s]"] = table.groupby("target").compute_seconds.sum().round(1)
        return scores.loc[list(self.learners)].reset_index().rename_axis(columns=None)

    def film(self, name: str, env: gym.Env) -> None:
        """The source, and this target before and after, side by side, if both can render."""
        report("Filming")
        takes = {
            "Source": (self.source, self.policy),
            f"Unadjusted: {name}": (env, self._unadjusted[name]),
            f"Adjusted: {name}": (env, self.learners[name].policy),
        }
        clips, size = [], None
        for title, (plant, policy) in takes.items():
            mbrl.run_episode(filmed := Filmed(plant), policy, seed=self.seed)
            if not filmed.frames:
                return
            size = size or filmed.frames[0].shape[1::-1]
            fitted = (np.asarray(ImageOps.pad(Image.fromarray(f), size)) for f in filmed.frames)
            clips.append([caption(frame, title) for frame in fitted])
        save_gif(self.folder / "transfer.gif", side_by_side(clips), frame_time(filmed))

    def _plot(self) -> None:
        with figure(self.folder / "by_trial.png", 6, 3.4) as canvas:
            axes = canvas.subplots()
            for i, (name, rows) in enumerate(pd.DataFrame(self.rows).groupby("target", sort=False)):
                line, size = f"{MARKERS[i % 5]}-", 13 - 2.5 * (i % 5)
                axes.plot(rows["trial"], rows[self.score], line, label=name, ms=size, mfc="none")
            axes.locator_params(axis="x", integer=True)
            axes.set(xlabel="trials on the target", ylabel=self.score)
            axes.legend()
