"""Tuning an experiment's settings by Optuna's tree-structured Parzen estimator (TPE).

The search goes in rounds, and each round is a study. So it runs wherever a study does, and its
outcome doesn't depend on which run finishes first.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mbrl.core.errors import InputError, as_count, check_names, import_extra
from mbrl.core.progress import progress_bar, report, say, silence
from mbrl.core.storage import PathLike, write_atomically
from mbrl.studies.candidates import Candidate, Tuning
from mbrl.studies.identity import identify
from mbrl.studies.pruning import Pruned, curve, levels_of
from mbrl.studies.ranges import Range
from mbrl.studies.results import Run
from mbrl.studies.runner import study
from mbrl.studies.workers import Experiment

FIRST_SEED = 1000  # of the search's runs, clear of those that studies count from 0
RANDOM = 8  # candidates drawn at random, before TPE has enough to go by
SCORES: dict[str, Any] = {"last": lambda values: values[-1], "mean": np.mean}


def tune(
    experiment: Experiment,
    space: Mapping[str, Any],
    column: str = "return",
    *,
    candidates: int = 30,
    seeds: int = 1,
    fresh_seeds: int = 5,
    against: Mapping[str, Mapping[str, Any]] | None = None,
    minimise: bool = False,
    score: str = "last",
    prune: bool = True,
    batch: int = 4,
    seed: int = 0,
    folder: PathLike | None = None,
    jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
) -> Tuning:
    """Search for the setting with the most of `column`, and score it again on fresh seeds.

    Args:
        experiment: as for `study`.
        space: for each keyword, a range `(low, high)` or `(low, high, "log")`, or a list of
            choices. Whole bounds give whole numbers. A list of one fixes a keyword.
        candidates: how many settings to try.
        seeds: how many runs each gets. They count from 1000.
        fresh_seeds: how many more the winner gets. They count from 0.
        against: other settings to run beside the winner, by label, such as `{"default": {}}`.
        minimise: whether less of `column` is better.
        score: a run's "last" value, or the "mean" of them all, which favours quick learning.
        prune: whether to stop runs that lag behind earlier ones.
        batch: how many candidates are proposed at once, to run in parallel.
        seed: the search's own.
        folder: keeps the search, so that the same call resumes it. More `candidates` extend it.
        jobs: the number of local processes; by default one for each core.
        scheduler: the address of a Dask scheduler, to run there instead (extra `dask`).
    """
    optuna = import_extra("optuna", "tune")
    ranges = {name: Range.read(name, given) for name, given in space.items()}
    if all(axis.low == axis.high for axis in ranges.values()):
        raise InputError("There is nothing to tune: give a setting a range, or several choices.")
    check_names("`score`", [score], SCORES)
    for name, count in {"candidates": candidates, "seeds": seeds, "batch": batch}.items():
        as_count(name, count)
    as_count("fresh_seeds", fresh_seeds, 0, most=FIRST_SEED)
    tuning = Tuning([], ranges, column, -1 if minimise else 1)
    tried, sign = tuning.candidates, tuning.sign
    run = partial(study, folder=folder, jobs=jobs, scheduler=scheduler)

    search = [ranges, column, sign, score, seeds, prune, as_count("seed", seed, 0)]
    digest = hashlib.sha256(identify(experiment, {"search": search}).encode()).hexdigest()[:12]
    journal = Path(folder or "", f"search-{digest}.json")
    kept = json.loads(journal.read_bytes()) if folder and journal.exists() else []

    def rounds() -> Iterator[dict[str, Any]]:
        """The kept ones, and then new ones, each written down before it runs."""
        yield from list(kept)
        while True:
            curves = [curve(r.rows, column, sign) for c in tried if not c.error for r in c.runs]
            points = _propose(optuna, tuning, min(batch, candidates - len(tried)), seed)
            kept.append({"points": points, "levels": levels_of(curves, seeds) if prune else []})
            if folder:
                write_atomically(journal, json.dumps(kept).encode())
            yield kept[-1]

    def scored(runs: Sequence[Run]) -> float:
        if any(run.error for run in runs):
            return np.nan
        return float(np.mean([SCORES[score](curve(run.rows, column)) for run in runs]))

    with progress_bar(progress):
        done: dict[str, list[Run]] = {}  # by label: TPE may well propose a point twice
        for plan in rounds():
            report(f"{len(tried)} of {candidates} candidates", len(tried) / candidates)
            points = plan["points"][: candidates - len(tried)]
            settings = {str(p): {k: ranges[k].value(p[k]) for k in ranges} for p in points}
            if new := {label: settings[label] for label in settings if label not in done}:
                watched = Pruned(experiment, column, sign, plan["levels"])
                with silence():
                    found = run(watched, range(FIRST_SEED, FIRST_SEED + seeds), new, progress=False)
                done |= {label: [r for r in found.runs if r.setting == label] for label in new}
            for point in points:
                setting, runs = settings[str(point)], done[str(point)]
                tried.append(Candidate(len(tried) + 1, point, setting, runs, scored(runs)))
                say(tried[-1])
            if len(tried) >= min(RANDOM, candidates) and all(one.error for one in tried):
                raise InputError(f"Every candidate failed. The first one:\n{tried[0].error}")
            if len(tried) == candidates:
                break
        if fresh_seeds:
            say(f"Candidate {tuning.winner.number} won, and now runs on fresh seeds.")
            rivals = {**(against or {}), "tuned": tuning.best}
            tuning.fresh = run(experiment, fresh_seeds, rivals, progress=progress)
    return tuning


def _propose(optuna: Any, tuning: Tuning, count: int, seed: int) -> list[dict[str, float]]:
    """The next points to try: a function of the seed and of the candidates so far."""
    axes = {name: axis.distribution(optuna) for name, axis in tuning.ranges.items()}
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=RANDOM,
        multivariate=True,  # settings interact
        constant_liar=True,  # keeps a round's points apart
        seed=int(np.random.default_rng([seed, len(tuning.candidates)]).integers(2**31)),
    )
    with _quiet(optuna):
        history = optuna.create_study(direction="maximize", sampler=sampler)
    for one in tuning.candidates:
        outcome: dict[str, Any] = {"value": tuning.sign * one.score}
        if one.state != "complete":
            # TPE ranks pruned trials last, by how far they got. It would forget failed ones.
            got = {} if one.error else {min(len(run.rows) for run in one.runs): outcome["value"]}
            outcome = {"state": optuna.trial.TrialState.PRUNED, "intermediate_values": got}
        history.add_trial(optuna.create_trial(params=one.point, distributions=axes, **outcome))
    return [history.ask(axes).params for _ in range(count)]


@contextmanager
def _quiet(optuna: Any) -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
