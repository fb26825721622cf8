"""A policy on a real rig, at a fixed rate."""

import csv
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import ArrayLike

from mbrl.episode import Episode
from mbrl.errors import Array, InputError, as_array, as_count, as_positive
from mbrl.hardware.watchdog import Watchdog
from mbrl.logs.reading import read_log
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.spec import SystemSpec
from mbrl.storage import PathLike
from mbrl.tables import defuse

WARM_UP = 3  # calls of the policy; the first ones import, compile and allocate


@dataclass
class HardwareRun:
    """How a run on the rig went.

    Attributes:
        steps: how many control periods it lasted.
        missed: the steps whose action wasn't sent before the next step was due.
        slowest: the longest time [s] from a step's being due to its action's being sent.
        faults: the steps in which the policy's status wasn't ok, with the reason.
        halted: why the run ended early, if it did.
    """

    spec: SystemSpec = field(repr=False)
    log: Path
    steps: int = 0
    missed: list[int] = field(default_factory=list)
    slowest: float = 0.0
    faults: dict[int, str] = field(default_factory=dict)
    halted: str = ""

    def episodes(self) -> list[Episode]:
        """The log, as `read_log` reads it."""
        units = dict.fromkeys(self.spec.angles, "rad")
        episodes = read_log(self.log, self.spec, time=_clock_header(self.spec), units=units)
        episodes[-1].terminated = bool(self.halted)
        return episodes

    def __str__(self) -> str:
        lines = [
            f"{self.steps} steps in {self.log}; {len(self.missed)} missed their deadline. The "
            f"slowest took {1e3 * self.slowest:.1f} ms of {1e3 * self.spec.dt:g} ms."
        ]
        if self.faults:
            step, reason = next(iter(self.faults.items()))
            lines.append(f"{len(self.faults)} steps had a fault, first step {step}: {reason}.")
        return "\n".join(lines + [f"Halted: {self.halted}."] * bool(self.halted))


def run_on_hardware(
    policy: Callable[[Array], Any],
    spec: SystemSpec,
    read: Callable[[], ArrayLike],
    write: Callable[[Array], object],
    *,
    steps: int,
    log: PathLike,
    timeout: float | None = None,
) -> HardwareRun:
    """Every `spec.dt` seconds, `read` an observation and `write` the policy's action.

    However the run ends, the last thing written is the spec's safe action. An exception is then
    raised again, and the log holds the steps up to it. Leaving the state limits ends the run.

    Args:
        read: returns the states, or just those that are measured. It is called on another thread.
        log: a new CSV file, which gets a row at every step.
        timeout: [s] for a read, and for the policy; by default 3 steps, and at least 0.25 s.
    """
    if spec.safe_action is None:
        raise InputError("State `safe_action` in the spec: on a real rig it must not be a guess.")
    steps = as_count("steps", steps)
    timeout = max(3 * spec.dt, 0.25) if timeout is None else as_positive("timeout", timeout)
    policy = policy if isinstance(policy, Policy) else FunctionPolicy(spec, policy)
    _check_policy(policy, spec)
    run = HardwareRun(spec, Path(log))
    if run.log.exists():
        raise InputError(f"{log} exists already. Give this run's log a name of its own.")
    run.log.parent.mkdir(parents=True, exist_ok=True)

    with run.log.open("x", encoding="utf-8", newline="") as file, Watchdog() as watchdog:
        try:
            loop = _Loop(policy, run, read, write, file, watchdog, timeout)
            loop.warm_up()
            loop.control(steps)
        finally:
            watchdog.stopping = True
            write(spec.actuators.safe_action())
            if not file.tell():  # it never began, so the name is free for the next attempt
                file.close()
                run.log.unlink()
    if run.missed:
        warnings.warn(f"The loop didn't keep its rate: {run}", stacklevel=2)
    return run


@dataclass
class _Loop:
    policy: Policy
    run: HardwareRun
    read: Callable[[], ArrayLike]
    write: Callable[[Array], object]
    file: TextIO
    watchdog: Watchdog
    timeout: float
    measured: Sequence[str] = ()

    def warm_up(self) -> None:
        """Try the sensors and the policy out, while nothing is sent."""
        spec = self.run.spec
        observation = self._observe(max(self.timeout, 5.0))  # a driver may connect on first use
        if (lacking := spec.lacking(observation.size)) is None:
            raise InputError(
                f"`read` returned {observation.size} numbers, but the spec's states are "
                f"{', '.join(spec.states)}."
            )
        self.measured = [name for name in spec.states if name not in lacking]
        for _ in range(WARM_UP):
            self.watchdog.call("The policy", partial(self.policy, observation), 600.0)
        self.policy.reset()
        self._record([_clock_header(spec), *map(defuse, [*self.measured, *spec.actions])])

    def control(self, steps: int) -> None:
        run, spec, policy = self.run, self.run.spec, self.policy
        limits, safe = FunctionPolicy(spec), spec.actuators.safe_action()
        start = now = time.perf_counter()
        while True:
            observation = self._observe(self.timeout)
            limits(observation)  # not every policy watches the state limits by itself
            if limits.status.halt or run.steps >= steps:
                run.halted = limits.status.reason if limits.status.halt else ""
                self._record([now - start, *observation, *safe])
                return
            wanted = self.watchdog.call("The policy", partial(policy, observation), self.timeout)
            policy.applied(action := spec.actuators.clip(wanted))
            self.write(action.copy())
            took = time.perf_counter() - start - run.steps * spec.dt
            self._record([now - start, *observation, *action])
            run.slowest = max(run.slowest, took)
            if policy.status.halt:
                run.halted = policy.status.reason
                return
            if not policy.status.ok:
                run.faults[run.steps] = policy.status.reason
            if took > spec.dt:
                run.missed.append(run.steps)
            # Rather than hurry to catch up, skip the steps that are over. Policies with a memory
            # bridge them as unreadable, or their velocities would jump.
            skipped = min(max(round(took / spec.dt) - 1, 0), steps - run.steps - 1)
            for watcher in (policy, limits) * skipped:
                watcher(np.full_like(observation, np.nan))
                watcher.applied(action)
            run.steps += 1 + skipped
            time.sleep(max(start + run.steps * spec.dt - time.perf_counter(), 0))
            now = time.perf_counter()

    def _observe(self, timeout: float) -> Array:
        reading = np.ravel(self.watchdog.call("`read`", self.read, timeout))
        shape = (len(self.measured) or "states",)
        return as_array("What `read` returns", reading, shape, finite=False)

    def _record(self, row: Sequence[object]) -> None:
        csv.writer(self.file, lineterminator="\n").writerow(row)
        self.file.flush()


def _check_policy(policy: Policy, spec: SystemSpec) -> None:
    own = getattr(policy, "spec", None) or getattr(getattr(policy, "policy", None), "spec", spec)
    for what, made_for, given in [
        ("actions", policy.actuators.names, spec.actuators.names),
        ("states", own.states, spec.states),
        ("dt", own.dt, spec.dt),
    ]:
        if made_for != given:
            raise InputError(f"The policy was made for the {what} {made_for}, not {given}.")


def _clock_header(spec: SystemSpec) -> str:
    return "timestamp" if "time" in map(str.lower, [*spec.states, *spec.actions]) else "time"
