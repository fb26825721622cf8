"""The files of a learner that works on a real rig, from one shell command to the next."""

import itertools
from contextlib import suppress
from pathlib import Path

import typer

from controllers.cli.folders import lock, save_table
from controllers.loading import load
from controllers.pilco import PILCO
from mbrl.core.errors import InputError
from mbrl.core.storage import write_atomically
from mbrl.hardware.rig import Rig, read_rig
from mbrl.learner.history import history_table


class RigFolder:
    """`learner.mbrl` is the record. `undo/` holds it as it was before each command."""

    def __init__(self, path: Path) -> None:
        self.path, self.rig_file = path, path / "rig.toml"
        self.learner_file, self.picture = path / "learner.mbrl", path / "prediction.png"
        self.next_file, self.best_file = path / "next.mbrl", path / "best.mbrl"

    def claim(self, context: typer.Context) -> None:
        """Wait until no other command uses the folder, and keep it until this one ends."""
        if not (self.rig_file.is_file() and self.learner_file.is_file()):
            raise InputError(f"{self.path} holds no rig's learner. Make one: mbrl new rig.toml")
        lock(context, self.path, wait=True)

    def open(self) -> tuple[Rig, PILCO]:
        rig, learner = read_rig(self.rig_file), load(self.learner_file)
        if rig.spec != learner.spec or not rig.cost or rig.cost.state() != learner.cost.state():
            raise InputError(
                f"The spec or the cost in {self.rig_file} is no longer the learner's. Undo the "
                "change, or make a new learner from the file and add the logs to that."
            )
        return rig, learner

    def save(self, learner: PILCO, command: str) -> None:
        """Save what `command` has made of the learner, so that `undo` can take it back."""
        if self.learner_file.exists():
            earlier = self.path / "undo" / f"{self._last_step()[0] + 1}-{command}.mbrl"
            write_atomically(earlier, self.learner_file.read_bytes())
        learner.save(self.learner_file)
        self._publish(learner)

    def undo(self) -> tuple[str, PILCO]:
        """Go back to before the last command. Returns its name, and the learner."""
        if (earlier := self._last_step()[1]) is None:
            raise InputError(f"There is no `add` or `improve` to take back in {self.path}.")
        learner = load(earlier)  # a damaged copy must not replace a whole learner
        earlier.replace(self.learner_file)
        self._publish(learner)
        self.draw(learner)
        return earlier.stem.partition("-")[2], learner

    def keep(self, policy_file: Path, name: str) -> None:
        """Copy a policy to policies/NAME.mbrl, or NAME-v2 and so on. None is ever replaced."""
        content = policy_file.read_bytes()
        for version in itertools.count(1):
            file = self.path / "policies" / f"{name}{f'-v{version}' * (version > 1)}.mbrl"
            if not file.exists():
                write_atomically(file, content)
            if file.read_bytes() == content:
                return

    def draw(self, learner: PILCO) -> None:
        from controllers.pilco.plots import plot_forecast

        if learner.forecast is None:
            self.picture.unlink(missing_ok=True)
        else:
            title = "The prediction for the next trial"
            plot_forecast(self.picture, learner.spec, learner.forecast, title=title)

    def advice(self, learner: PILCO) -> str:
        """Which file is for what."""
        lines = [f"Run {self.next_file} on the rig. Then: mbrl add {self.path} LOG"]
        if self.best_file.exists() and any(trial.worked for trial in learner.history):
            lines.append(f"When you stop learning, deploy {self.best_file}, the best so far.")
        elif self.best_file.exists():
            lines.append(f"No trial has worked yet, so don't deploy {self.best_file} untried.")
        return "\n".join(lines)

    def _publish(self, learner: PILCO) -> None:
        """Write the files that follow from the learner."""
        learner.explorer.save(self.next_file)
        if learner.forecast is None:  # nothing has been learned
            self.best_file.unlink(missing_ok=True)
        else:
            learner.policy.save(self.best_file)
        if learner.history:
            save_table(self.path / "history.csv", history_table(learner.history))
        else:
            with suppress(PermissionError):
                (self.path / "history.csv").unlink(missing_ok=True)

    def _last_step(self) -> tuple[int, Path | None]:
        files = self.path.glob("undo/[0-9]*-*.mbrl")
        return max(((int(file.name.partition("-")[0]), file) for file in files), default=(0, None))
