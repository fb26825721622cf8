"""Running a study, and picking a stopped one up again."""

import hashlib
import json
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from mbrl.errors import InputError, as_count, import_extra
from mbrl.progress import progress_bar, report, say, silence
from mbrl.storage import PathLike, write_atomically
from mbrl.studies.results import Run, Study

Row = Mapping[str, Any]
Experiment = Callable[..., Row | Sequence[Row]]


def study(
    experiment: Experiment,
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
            `LearningCurve` is one for any learner.
        seeds: the seeds, or how many, from 0.
        settings: keyword arguments for the experiment, under a label for each set.
        folder: keeps each finished run. A study with the same folder does only the runs that are
            missing or failed, or whose arguments have changed. It can't see a change of code.
        jobs: the number of local processes; by default one for each core.
        scheduler: the address of a Dask scheduler, to run there instead (extra `dask`).
    """
    seeds = range(as_count("seeds", seeds)) if isinstance(seeds, int) else seeds
    seeds = list(dict.fromkeys(as_count("A seed", seed, 0) for seed in seeds))
    settings = settings or {"default": {}}
    wanted = [
        Run(label, seed, _identify(experiment, settings[label]))
        for seed in seeds
        for label in settings
    ]
    if not wanted:
        raise InputError("A study needs at least one seed.")

    def path(run: Run) -> Path:
        name = hashlib.sha256(f"{run.setting}\n{run.arguments}".encode()).hexdigest()[:12]
        return Path(folder or "", f"run-{name}-{run.seed}.json")

    kept = [Run(**json.loads(path(r).read_bytes())) for r in wanted if folder and path(r).exists()]
    done = {(run.setting, run.seed): run for run in kept if run.error is None}
    tasks = [
        (experiment, r, settings[r.setting]) for r in wanted if (r.setting, r.seed) not in done
    ]
    with progress_bar(progress):
        report(f"{len(done)} of {len(wanted)} runs", len(done) / len(wanted))
        for run in _on_dask(tasks, scheduler) if scheduler else _on_processes(tasks, jobs):
            done[run.setting, run.seed] = run
            if folder:
                write_atomically(path(run), json.dumps(vars(run)).encode())
            report(f"{len(done)} of {len(wanted)} runs", len(done) / len(wanted))
            say(f"[{len(done)}/{len(wanted)}] {run}")
    return Study([done[run.setting, run.seed] for run in wanted])


def _identify(experiment: Experiment, setting: Mapping[str, Any]) -> str:
    """The experiment and its arguments, in a form that is the same in another process."""

    def describe(value: Any) -> Any:
        if hasattr(value, "__qualname__"):
            return value.__qualname__
        if hasattr(value, "keywords"):  # a functools.partial
            return [value.func, value.args, value.keywords]
        if hasattr(value, "tolist"):
            return value.tolist()
        return [type(value), vars(value)] if hasattr(value, "__dict__") else repr(value)

    return json.dumps([experiment, setting], default=describe, sort_keys=True)


def _execute(experiment: Experiment, run: Run, setting: Mapping[str, Any]) -> Run:
    import torch  # noqa: F401  (its threads can be limited only once it is loaded)

    started = time.process_time()
    try:
        with threadpool_limits(1), silence():
            result = experiment(run.seed, **setting)
        rows = [result] if isinstance(result, Mapping) else list(result)
        run.rows = json.loads(json.dumps(rows, default=lambda number: number.item()))
    except Exception:
        run.error = traceback.format_exc()
    run.cpu_seconds = time.process_time() - started
    return run


def _on_processes(tasks: Sequence[tuple], jobs: int) -> Iterable[Run]:
    parallel = joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")
    return parallel(joblib.delayed(_execute)(*task) for task in tasks)


def _on_dask(tasks: Sequence[tuple], scheduler: str) -> Iterable[Run]:
    distributed = import_extra("distributed", "dask")
    with distributed.Client(scheduler, set_as_default=False) as client:
        futures = {client.submit(_execute, *task, pure=False): task[1] for task in tasks}
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.status == "finished":
                yield future.result()
            else:  # its worker died
                futures[future].error = repr(future.exception())
                yield futures[future]
