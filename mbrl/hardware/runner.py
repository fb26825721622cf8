"""A policy on a real rig, at a fixed rate."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mbrl.core.errors import Array, Error, InputError, as_array, as_count, as_positive
from mbrl.core.storage import PathLike
from mbrl.core.tables import defuse
from mbrl.hardware.frozen import FreezeDetector
from mbrl.hardware.recorder import Recorder
from mbrl.hardware.watchdog import Watchdog
from mbrl.policies.base import Policy, Status
from mbrl.policies.function import FunctionPolicy
from mbrl.system.episode import Episode
from mbrl.system.spec import SystemSpec

WARM_UP = 3  # calls of the policy; the first ones import, compile and allocate
STOP_PAUSES = 0.0, 0.01, 0.05, 0.2, 0.5  # [s] before each attempt to send the last, safe action
HUNG_WRITE = 2.0  # [s] after which the user is told that it hasn't gone out


class RigNotStoppedError(Error, OSError):
    """The safe action couldn't be sent, so the rig may still be driven."""


@dataclass
class HardwareRun:
    """How a run on the rig went.

    Attributes:
        steps: how many control periods it lasted.
        missed: the steps whose action wasn't sent before the next step was due.
        slowest: the longest time [s] from a step's being due to its action's being sent.
        faults: the steps in which a reading or the policy's status wasn't ok, with the reason.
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
        from mbrl.logs.reading import read_log  # a robot that only runs needs no readers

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
    frozen_after: float | None = None,
) -> HardwareRun:
    """Every `spec.dt` seconds, `read` an observation and `write` the policy's action.

    However the run ends, the last thing written is the spec's safe action. An exception is then
    raised again, and the log holds the steps up to it. Leaving the state limits ends the run,
    and so does a frozen sensor. Call it from the main thread, which alone can catch signals.

    Args:
        read: returns the states, or just those that are measured. It is called on another thread.
        log: a new CSV file, which gets a row at every step.
        timeout: [s] for a read, and for the policy; by default 3 steps, and at least 0.25 s.
        frozen_after: [s] for which a reading may repeat exactly while the rig should be moving.
    """
    if spec.safe_action is None:
        raise InputError("State `safe_action` in the spec: on a real rig it must not be a guess.")
    steps = as_count("steps", steps)
    timeout = max(3 * spec.dt, 0.25) if timeout is None else as_positive("timeout", timeout)
    if frozen_after is not None:
        frozen_after = as_positive("frozen_after", frozen_after)
    policy = policy if isinstance(policy, Policy) else FunctionPolicy(spec, policy)
    _check_policy(policy, spec)
    run = HardwareRun(spec, Path(log))

    with Watchdog() as watchdog, Recorder(run.log) as recorder:
        loop = _Loop(policy, run, read, write, recorder, watchdog, timeout)
        try:
            try:
                loop.warm_up()
                loop.control(steps, FreezeDetector(spec, loop.measured, frozen_after))
            finally:  # a signal may still raise in here, but no longer in the outer block
                watchdog.stopping = True
        finally:
            loop.stop()
    if run.missed:
        warnings.warn(f"The loop didn't keep its rate: {run}", stacklevel=2)
    return run


@dataclass
class _Loop:
    policy: Policy
    run: HardwareRun
    read: Callable[[], ArrayLike]
    write: Callable[[Array], object]
    recorder: Recorder
    watchdog: Watchdog
    timeout: float
    measured: Sequence[str] = ()
    last_row: Sequence[object] = ()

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
        self.recorder.add([_clock_header(spec), *map(defuse, [*self.measured, *spec.actions])])
        self.recorder.check(wait=True)

    def control(self, steps: int, sensors: FreezeDetector) -> None:
        """Run until the safe action is due, and leave its row in `last_row`."""
        run, spec, policy = self.run, self.run.spec, self.policy
        limits, safe = FunctionPolicy(spec), spec.actuators.safe_action()
        action, start = safe, time.perf_counter()
        now = start
        while True:
            observation = self._observe(self.timeout)
            limits(observation)  # not every policy watches the state limits by itself
            status = limits.status
            if not status.halt and (frozen := sensors.check(observation, action)):
                status = Status(False, frozen, halt=True)
            if not status.halt and run.steps < steps:
                action, status = self._decide(observation) if status.ok else (safe, status)
            if status.halt or run.steps >= steps:
                run.halted = status.reason if status.halt else ""
                self.last_row = [now - start, *observation, *safe]
                return
            self.write(action.copy())
            took = time.perf_counter() - start - run.steps * spec.dt
            self.recorder.add([now - start, *observation, *action])
            run.slowest = max(run.slowest, took)
            if not status.ok:
                run.faults[run.steps] = status.reason
            if took > spec.dt:
                run.missed.append(run.steps)
            if limits.status.ok:
                policy.applied(action)
            else:
                _bridge(policy, observation, action)
            # Rather than hurry to catch up, skip the steps that are over.
            skipped = min(max(round(took / spec.dt) - 1, 0), steps - run.steps - 1)
            for watcher in (policy, limits) * skipped:
                _bridge(watcher, observation, action)
            run.steps += 1 + skipped
            time.sleep(max(start + run.steps * spec.dt - time.perf_counter(), 0))
            self.recorder.check()
            now = time.perf_counter()

    def stop(self) -> None:
        """Send the safe action, and only then log it."""
        text = "The rig may still be driven: stop it by hand. `write` hangs on the safe action."
        alarm = threading.Timer(HUNG_WRITE, partial(print, text, file=sys.stderr, flush=True))
        with suppress(RuntimeError):  # no thread to spare must not mean no safe action
            alarm.start()
        try:
            self._send_safe_action()
        finally:
            alarm.cancel()
        if self.last_row:
            self.recorder.add(self.last_row)

    def _send_safe_action(self) -> None:
        for pause in STOP_PAUSES:
            if pause:
                time.sleep(pause)
            try:
                self.write(self.run.spec.actuators.safe_action())
            except Exception as error:
                failure = error
            else:
                return
        raise RigNotStoppedError(
            f"The rig may still be driven: stop it by hand. `write` failed to send the safe action "
            f"{len(STOP_PAUSES)} times, at last with {failure!r}."
        ) from failure

    def _decide(self, observation: Array) -> tuple[Array, Status]:
        """The policy's action, also while it brakes or falls back; but the rig's safe action."""
        policy, actuators = self.policy, self.run.spec.actuators
        wanted = self.watchdog.call("The policy", partial(policy, observation), self.timeout)
        own = policy.actuators
        if not policy.status.ok and own.has_safe_action and (wanted == own.safe_action()).all():
            wanted = actuators.safe_action()
        return actuators.snap(actuators.clip(wanted)), policy.status

    def _observe(self, timeout: float) -> Array:
        reading = np.ravel(self.watchdog.call("`read`", self.read, timeout))
        shape = (len(self.measured) or "states",)
        return as_array("What `read` returns", reading, shape, finite=False)


def _bridge(policy: Policy, like: Array, action: Array) -> None:
    """Tell a policy of a step without a reading, or the velocities that it derives would jump."""
    with suppress(InputError):  # it may know no safe action, but the rig's is the one sent
        policy(np.full_like(like, np.nan))
    policy.applied(action)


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
