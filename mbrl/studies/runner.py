"""Running a study, and picking a stopped one up again."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mbrl.core.errors import InputError, as_count
from mbrl.core.progress import progress_bar, report, say
from mbrl.core.storage import PathLike, write_atomically
from mbrl.studies.identity import identify
from mbrl.studies.results import Run, Study
from mbrl.studies.workers import Experiment, on_dask, on_processes


def study(
    experiment: Experiment | Mapping[str, Experiment],
    seeds: int | Iterable[int],
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    *,
    folder: PathLike | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
) -> Study:
    """Call `experiment(seed, **setting)` for every seed and setting, each on one thread.

    Args:
        experiment: returns a dict of figures, or a list of them, such as one for each trial.
            `LearningCurve` is one for any learner, and `Baseline` for a model-free one. To compare
            several, give a dict of them by label: each runs in every setting.
        seeds: the seeds, or how many, from 0.
        settings: keyword arguments for the experiment, under a label for each set.
        folder: keeps each finished run. A study with the same folder does only the runs that are
            missing or failed, or whose arguments or own code have changed.
        jobs: the number of local processes; by default one for each core.
        scheduler: the address of a Dask scheduler, to run there instead (extra `dask`).
    """
    seeds = seeds if isinstance(seeds, Iterable) else range(as_count("seeds", seeds))
    seeds = list(dict.fromkeys(as_count("A seed", seed, 0) for seed in seeds))
    if isinstance(experiment, Mapping):
        arms = {
            f"{name}, {label}" if settings else name: (one, setting)
            for name, one in experiment.items()
            for label, setting in (settings or {"": {}}).items()
        }
    else:
        arms = {label: (experiment, one) for label, one in (settings or {"default": {}}).items()}
    wanted = [Run(label, seed, identify(*arms[label])) for seed in seeds for label in arms]
    if not wanted:
        raise InputError("A study needs at least one seed and one experiment.")

    def path(run: Run) -> Path:
        name = hashlib.sha256(f"{run.setting}\n{run.arguments}".encode()).hexdigest()[:12]
        return Path(folder or "", f"run-{name}-{run.seed}.json")

    kept = [Run(**json.loads(path(r).read_bytes())) for r in wanted if folder and path(r).exists()]
    done = {(run.setting, run.seed): run for run in kept if run.error is None}
    tasks = [
        (arms[r.setting][0], r, arms[r.setting][1])
        for r in wanted
        if (r.setting, r.seed) not in done
    ]
    with progress_bar(progress):
        report(f"{len(done)} of {len(wanted)} runs", len(done) / len(wanted))
        for run in on_dask(tasks, scheduler) if scheduler else on_processes(tasks, jobs):
            done[run.setting, run.seed] = run
            if folder:
                write_atomically(path(run), json.dumps(vars(run)).encode())
            report(f"{len(done)} of {len(wanted)} runs", len(done) / len(wanted))
            say(f"[{len(done)}/{len(wanted)}] {run}")
    return Study([done[run.setting, run.seed] for run in wanted])
