"""Where a study's runs are done: on local processes or a Dask cluster, each on one thread."""

import contextlib
import dataclasses
import functools
import io
import json
import pickle
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any

import cloudpickle
import gymnasium as gym
import joblib
from threadpoolctl import threadpool_limits

from mbrl.core.errors import import_extra
from mbrl.core.progress import silence
from mbrl.studies.milestones import Row
from mbrl.studies.results import Run

Experiment = Callable[..., Row | Sequence[Row]]
Task = tuple[Experiment, Run, Mapping[str, Any]]
KILLED = "The run's process was killed or crashed. If memory ran out, try fewer `jobs`."


class _Job:
    """An experiment in one setting, which travels with the script's cached functions."""

    def __init__(self, experiment: Experiment, setting: Mapping[str, Any]) -> None:
        self.experiment, self.setting = experiment, setting

    def __reduce__(self) -> Any:
        _Pickler(packed := io.BytesIO()).dump((self.experiment, self.setting))
        return _unpacked, (packed.getvalue(),)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle sends those by name, which means nothing to a worker.
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _unpacked(packed: bytes) -> _Job:
    return _Job(*pickle.loads(packed))


def _cached(function: Callable[..., Any], parameters: Any) -> Any:
    return functools.lru_cache(**parameters)(function)


def on_processes(tasks: Sequence[Task], jobs: int) -> Iterator[Run]:
    """Each task's run, as it finishes.

    A worker's death breaks the whole pool, and nothing says whose it was. So the runs that were
    under way are done again, each alone, and one that dies even then has failed.
    """
    workers = joblib.effective_n_jobs(jobs)
    environments = _registered() if workers > 1 else {}
    left = {(task[1].setting, task[1].seed): task for task in tasks}

    def pool(some: list[Task]) -> Iterator[Run]:
        parallel = joblib.Parallel(jobs, batch_size=1, return_as="generator_unordered")
        for run in parallel(joblib.delayed(_execute)(*_job(t), environments) for t in some):
            del left[run.setting, run.seed]
            yield run

    while left:
        with contextlib.suppress(BrokenExecutor):
            yield from pool(list(left.values()))
        for key in list(left)[:workers]:
            try:
                yield from pool([left[key]])
            except BrokenExecutor:
                yield dataclasses.replace(left.pop(key)[1], error=traceback.format_exc() + KILLED)


def on_dask(tasks: Sequence[Task], scheduler: str) -> Iterator[Run]:
    """Each task's run, as it finishes on the cluster at the address `scheduler`."""
    distributed, environments = import_extra("distributed", "dask"), _registered()
    with distributed.Client(scheduler, set_as_default=False) as client:
        futures = {client.submit(_execute, *_job(t), environments, pure=False): t[1] for t in tasks}
        for future in distributed.as_completed(futures, loop=client.loop):
            if future.status == "finished":
                yield future.result()
            else:  # its worker died
                futures[future].error = repr(future.exception())
                yield futures[future]


def _job(task: Task) -> tuple[_Job, Run]:
    experiment, run, setting = task
    return _Job(experiment, setting), run


def _execute(job: _Job, run: Run, environments: Mapping[str, bytes]) -> Run:
    for name, packed in environments.items():
        with contextlib.suppress(ImportError, AttributeError):  # its code is not on this worker
            gym.registry[name] = cloudpickle.loads(packed)
    with _one_thread():
        started = time.process_time()
        try:
            with silence():
                result = job.experiment(run.seed, **job.setting)
            rows = [result] if isinstance(result, Mapping) else list(result)
            run.rows = json.loads(json.dumps(rows, default=lambda number: number.item()))
        except Exception:
            run.error = traceback.format_exc()
        run.cpu_seconds = time.process_time() - started
    return run


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    import torch

    # On its first use torch takes its count from MKL_NUM_THREADS, over any limit set before.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _registered() -> dict[str, bytes]:
    """Gymnasium's registry, by id, since a worker doesn't run the script that added to it."""
    packed = {}
    for name, spec in gym.registry.items():
        entry: Any = spec.entry_point
        with contextlib.suppress(Exception):  # one that can't travel mustn't stop others' studies
            if isinstance(entry, str) and entry.startswith("__main__:"):
                entry = gym.envs.registration.load_env_creator(entry)
            packed[name] = cloudpickle.dumps(dataclasses.replace(spec, entry_point=entry))
    return packed
