"""`mbrl add`."""

from typing import Annotated

import typer

from controllers.cli.commands.improve import improve_in
from controllers.cli.inputs import files_of
from controllers.cli.options import LearnerFolder, Logs
from controllers.cli.rig_folder import RigFolder
from mbrl.core.errors import InputError


def add(
    context: typer.Context,
    folder: LearnerFolder,
    logs: Logs,
    force: Annotated[
        bool, typer.Option("--force", help="Add logs whole, even if they seem wrong or repeated.")
    ] = False,
    improve: Annotated[
        bool, typer.Option("--improve", help="Then improve, without the wait for a second start.")
    ] = False,
) -> None:
    """Add what is new in a rig's logs to a learner. If one is refused, none is added."""
    files = RigFolder.claim(context, folder)
    rig, learner = files.open()

    from mbrl.core.progress import progress_bar
    from mbrl.learner.overlap import unseen

    trial, lines = len(learner.history) + 1, []
    for path in logs:
        with progress_bar():
            log = rig.read_log(files_of(path))
        new = list(log)
        if not force:
            new = [part for episode in log for part in unseen(rig.spec, learner.episodes, episode)]
        if not new:
            raise InputError(
                f"{path} has been added before, or is a copy of a log that has. Twice, it would "
                "count as proof. If it is a run of its own, pass --force."
            )
        try:
            learner.add(new, force=force)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        lines.append(str(log))
        if repeated := sum(map(len, log)) - sum(map(len, new)):
            lines.append(f"  Took what is new, and left out {repeated} steps added before.")
    if files.next_file.exists():
        files.keep(files.next_file, f"trial-{trial}")
    files.save(learner, "add")
    print(*lines, sep="\n")
    if improve:
        improve_in(files, learner)
    else:
        print(f"The learner has {len(learner.episodes)} in all. Next: mbrl improve {folder}")
