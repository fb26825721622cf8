"""Runs on a simulator that can be stopped and resumed: `mbrl learn`, `grasp` and `curriculum`."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import typer

from controllers.cli.folders import LEARNER, lock, output_folder
from controllers.loading import load
from mbrl.core.errors import InputError
from mbrl.core.storage import write_atomically

if TYPE_CHECKING:
    from mbrl.learner import Learner

SETTINGS = "run.json"
NO_SETTINGS = "out", "resume", "overwrite", "replay"  # the options that a run doesn't keep
BLOCK = 10  # trials between saves, where no person's work is at stake
LINES = 12  # printed in a run


def settings_in(folder: Path) -> dict[str, Any]:
    """What the run in `folder` was started with, if there is one."""
    with suppress(OSError, TypeError, ValueError):
        return dict(json.loads((folder / SETTINGS).read_bytes()))
    return {}


def earlier_run(
    context: typer.Context,
    free: Collection[str],
    implied: Callable[[Any, dict[str, Any]], dict[str, Any]] = lambda learner, given: {},
) -> tuple[Any, dict[str, Any]]:
    """The learner that --resume or --replay names, if any, and the settings to go on with.

    Those are the earlier run's, or else `implied` by its learner and the options given. Only the
    options in `free` may differ from them.
    """
    options = context.params
    out, resume, replay = options["out"], options["resume"], options.get("replay")
    given = json.loads(json.dumps({k: v for k, v in options.items() if k not in NO_SETTINGS}))
    if resume and (not out or options["overwrite"] or replay):
        others = "--overwrite" + " or --replay" * ("replay" in options)
        raise InputError(f"--resume needs the run's folder as --out, and no {others}.")
    if replay and out and Path(out).resolve() == Path(replay).resolve():
        raise InputError("A replay would replace its own record. Choose another --out.")
    if out and Path(out, LEARNER).exists() and not (resume or options["overwrite"]):
        raise InputError(
            f"{out} holds an earlier run. Pass --resume to carry it on, --overwrite to replace "
            "it, or another --out."
        )
    if not (resume or replay):
        return None, given
    folder = Path(replay or out)
    if resume and folder.is_dir():
        lock(context, folder)
    learner = load(folder / LEARNER)
    settings = implied(learner, given) | settings_in(folder)
    if given.keys() - settings.keys():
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
    options = context.params
    folder = options["out"] and Path(options["out"])
    if not options["resume"]:
        folder = output_folder(context, folder, options["overwrite"])
    learner.save(folder / LEARNER)
    write_atomically(folder / SETTINGS, json.dumps(settings).encode())
    print(f"Learning on {settings['env']}, in {folder}", flush=True)
    return folder


def how_to_resume(context: typer.Context, learner: "Learner", folder: Path) -> str:
    line = f"mbrl {context.info_name} --resume --out {folder}"
    return f"Stopped after {len(learner.history)} trials. Carry on with: {line}"


def learn_in_blocks(
    context: typer.Context,
    learner: "Learner",
    env: gym.Env,
    trials: int,
    folder: Path,
    summary: Callable[[int], str],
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
        print(how_to_resume(context, learner, folder))
        return 130 if isinstance(stop, KeyboardInterrupt) else 0
    finally:
        for window in windows:
            window.dismiss()
    return 0
