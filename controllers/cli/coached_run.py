"""What `mbrl grasp` and `mbrl curriculum` share: runs of many short trials, maybe with a person."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import typer

from controllers.cli.folders import lock, output_folder
from mbrl.core.errors import InputError

if TYPE_CHECKING:
    from mbrl.learner import Learner

LEARNER, SETTINGS = "learner.mbrl", "run.json"
PLUMBING = "out", "resume", "overwrite", "replay"  # the options that aren't settings of a run
BLOCK = 10  # trials between saves, where no person's work is at stake
LINES = 12  # printed in a run


def earlier_run(context: typer.Context, free: Collection[str]) -> tuple[Any, dict[str, Any]]:
    """The learner that --resume or --replay names, if any, and the settings to go on with.

    Those are the earlier run's. Only the options in `free` may be given otherwise.
    """
    from controllers import load

    options = context.params
    given = json.loads(json.dumps({k: v for k, v in options.items() if k not in PLUMBING}))
    if options["resume"] and (not options["out"] or options["overwrite"] or options["replay"]):
        raise InputError(
            "--resume needs the run's folder as --out, and no --overwrite or --replay."
        )
    if not (source := options["out"] if options["resume"] else options["replay"]):
        return None, given
    folder = Path(source)
    if options["replay"] and options["out"] and Path(options["out"]).resolve() == folder.resolve():
        raise InputError("A replay would replace its own record. Choose another --out.")
    if options["resume"] and folder.is_dir():
        lock(context, folder)
    learner, settings = load(folder / LEARNER), None
    with suppress(OSError, ValueError):
        settings = json.loads((folder / SETTINGS).read_bytes())
    if not isinstance(settings, dict) or given.keys() - settings.keys():
        raise InputError(f"{folder} holds no run of `mbrl {context.info_name}`.")
    for name, value in given.items():
        if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
            if name not in free and value != settings[name]:
                raise InputError(
                    f"The run in {folder} has the {name} {settings[name]}, not {value}."
                )
            settings[name] = value
    return learner, settings


def run_folder(context: typer.Context, settings: dict[str, Any], learner: "Learner") -> Path:
    """The locked folder of this run, with its settings and its learner in it."""
    from mbrl.core.storage import write_atomically

    options = context.params
    folder = options["out"] and Path(options["out"])
    if not options["resume"]:
        name = str(context.info_name)
        folder = output_folder(context, folder, name, overwrite=options["overwrite"])
    learner.save(folder / LEARNER)
    write_atomically(folder / SETTINGS, json.dumps(settings).encode())
    print(f"Learning on {settings['env']}, in {folder}", flush=True)
    return folder


def learn_in_blocks(
    learner: "Learner", env: gym.Env, trials: int, folder: Path, summary: Callable[[int], str]
) -> int:
    """Learn until there are `trials`, the window is closed or Ctrl-C. Returns the exit status.

    `summary(first)` describes the trials from that index on.
    """
    from mbrl.core.progress import progress_bar, report, say, silence
    from mbrl.learner.environment.wrappers import layers
    from mbrl.learner.teachers.window import Window, WindowClosed

    file, told = folder / LEARNER, len(learner.history)
    windows = [layer for layer in layers(env) if isinstance(layer, Window)]
    checkpoint = file if windows else None
    try:
        with progress_bar(stdout=True):
            while (done := len(learner.history)) < trials:
                report(f"Trial {done + 1} of {trials}", done / trials)
                with silence():
                    count = min(trials - done, BLOCK)
                    learner.learn(env, count, checkpoint=checkpoint, progress=False)
                learner.save(file)
                if (done := done + count) == trials or done - told >= trials / LINES:
                    say(f"Trials {told + 1} to {done}: {summary(told)}")
                    told = done
    except (WindowClosed, KeyboardInterrupt) as stop:
        learner.save(file)
        print(f"Stopped after {len(learner.history)} trials.", end=" ")
        print(f"Carry on with the same command, and: --resume --out {folder}")
        return 130 if isinstance(stop, KeyboardInterrupt) else 0
    finally:
        for window in windows:
            window.dismiss()
    return 0
