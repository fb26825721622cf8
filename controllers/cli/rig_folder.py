"""The files of a learner that works on a real rig, from one shell command to the next."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import typer

from controllers.cli.folders import LEARNER, lock, save_history
from controllers.loading import load
from mbrl.core.errors import InputError
from mbrl.core.storage import SavedFile, write_atomically
from mbrl.learner.history import Trial
from mbrl.policies.function import FunctionPolicy

if TYPE_CHECKING:
    from mbrl.hardware.rig import Rig
    from mbrl.learner.model_learner import ModelLearner


class RigFolder:
    """`learner.mbrl` is the record. `undo/` holds the files as they were before each command."""

    def __init__(self, path: Path) -> None:
        self.path, self.rig_file = path, path / "rig.toml"
        self.learner_file, self.picture = path / LEARNER, path / "prediction.png"
        self.next_file, self.best_file = path / "next.mbrl", path / "best.mbrl"
        # The learner is copied last, so a copy that was cut short can be made again.
        self._undoable = self.picture, self.next_file, self.best_file, self.learner_file

    @classmethod
    def claim(cls, context: typer.Context, path: Path) -> Self:
        """Wait until no other command uses the folder, and keep it until this one ends."""
        folder = cls(path)
        if not (folder.rig_file.is_file() and folder.learner_file.is_file()):
            raise InputError(f"{path} holds no rig's learner. Make one: mbrl new rig.toml")
        lock(context, path, wait=True)
        return folder

    def open(self) -> tuple["Rig", "ModelLearner"]:
        from mbrl.hardware.rig import read_rig

        rig, learner = read_rig(self.rig_file), load(self.learner_file)
        if rig.spec != learner.spec or not rig.cost or rig.cost.state() != learner.cost.state():
            raise InputError(
                f"The spec or the cost in {self.rig_file} is no longer the learner's. Undo the "
                "change, or make a new learner from the file and add the logs to that."
            )
        return rig, learner

    def save(self, learner: "ModelLearner", command: str) -> None:
        """Save what `command` has made of the learner, so that `undo` can take it back."""
        if self.learner_file.exists():
            earlier = self.path / "undo" / f"{self._last_step()[0] + 1}-{command}"
            for file in self._undoable:
                _copy(file, earlier / file.name)
        learner.save(self.learner_file)
        learner.explorer.save(self.next_file)
        if not isinstance(policy := learner.policy, FunctionPolicy):  # else nothing is learned yet
            policy.save(self.best_file)
        save_history(self.path, learner.history)

    def undo(self) -> tuple[str, list[Trial]]:
        """Go back to before the last command. Returns its name, and the trials until then."""
        if (earlier := self._last_step()[1]) is None:
            raise InputError(f"There is no `add` or `improve` to take back in {self.path}.")
        # This checks the copy too: a damaged one must not replace a whole learner.
        history = SavedFile.read(earlier / LEARNER, ["mbrl"]).part("learned", "history")
        for file in self._undoable:
            _copy(earlier / file.name, file)
        save_history(self.path, history)
        (earlier / LEARNER).unlink()
        shutil.rmtree(earlier)
        return earlier.name.partition("-")[2], history

    def keep(self, policy_file: Path, name: str) -> None:
        """Copy a policy to policies/NAME.mbrl, or NAME-v2 and so on. None is ever replaced."""
        content = policy_file.read_bytes()
        for version in itertools.count(1):
            file = self.path / "policies" / f"{name}{f'-v{version}' * (version > 1)}.mbrl"
            if not file.exists():
                write_atomically(file, content)
            if file.read_bytes() == content:
                return

    def advice(self, history: Sequence[Trial]) -> str:
        """Which file is for what."""
        lines = [f"Run {self.next_file} on the rig. Then: mbrl add {self.path} LOG --improve"]
        if self.best_file.exists() and any(trial.worked for trial in history):
            lines.append(f"When you stop learning, deploy {self.best_file}, the best so far.")
        elif self.best_file.exists():
            lines.append(f"No trial has worked yet, so don't deploy {self.best_file} untried.")
        return "\n".join(lines)

    def _last_step(self) -> tuple[int, Path | None]:
        steps = (file.parent for file in self.path.glob(f"undo/[0-9]*-*/{LEARNER}"))
        return max(((int(step.name.partition("-")[0]), step) for step in steps), default=(0, None))


def _copy(source: Path, target: Path) -> None:
    """If there is no `source`, there is then no `target`."""
    if source.exists():
        write_atomically(target, source.read_bytes())
    else:
        target.unlink(missing_ok=True)
