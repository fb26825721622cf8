"""The files of a learner that works on a real rig, from one shell command to the next."""

from pathlib import Path

from controllers.loading import load
from controllers.pilco import PILCO
from mbrl.errors import InputError
from mbrl.hardware.rig import Rig, read_rig
from mbrl.history import history_table
from mbrl.tables import save_csv


class RigFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.rig_file = path, path / "rig.toml"
        self.learner_file, self.next_file = path / "learner.mbrl", path / "next.mbrl"

    def open(self) -> tuple[Rig, PILCO]:
        if not (self.rig_file.is_file() and self.learner_file.is_file()):
            raise InputError(f"{self.path} holds no rig's learner. Make one: mbrl new rig.toml")
        rig, learner = read_rig(self.rig_file), load(self.learner_file)
        if rig.spec != learner.spec or not rig.cost or rig.cost.state() != learner.cost.state():
            raise InputError(
                f"The spec or the cost in {self.rig_file} is no longer the learner's. Undo the "
                "change, or make a new learner from the file and add the logs to that."
            )
        return rig, learner

    def save(self, learner: PILCO) -> None:
        """The learner, and the policy that the next trial should run."""
        learner.save(self.learner_file)
        learner.explorer.save(self.next_file)
        if learner.history:
            save_csv(self.path / "history.csv", history_table(learner.history))
