"""What keeps the control loop in charge: time limits on calls, and signals as exceptions."""

import queue
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self

from mbrl.core.errors import Error, InputError

# Ctrl-C, Ctrl-\, Ctrl-Z, Ctrl-Break, a closed terminal and `kill`. No system has them all.
REQUESTS = "SIGINT", "SIGQUIT", "SIGTSTP", "SIGBREAK", "SIGHUP", "SIGTERM"
# These end or suspend a process too, unless it has a use for them.
OTHERS = "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGPIPE", "SIGTTIN", "SIGTTOU"


class RigTimeoutError(Error, TimeoutError):
    """A sensor or a policy didn't answer in time."""


class Watchdog:
    """Runs calls on one other thread, so that the caller can give up on one that hangs.

    Inside it, a signal that would end or suspend the process raises `KeyboardInterrupt`. Once
    `stopping` is set, that waits for the exit: nothing may interrupt the safe action.
    """

    def __init__(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise InputError(
                "A rig must be run from the main thread. No other can catch signals, so `kill` or "
                "Ctrl-Z would leave the motor on. Move your other work to a thread, or run the "
                "rig in a process of its own."
            )
        self.stopping = self._deferred = False
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future] | None] = (
            queue.SimpleQueue()
        )
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        # A pool's thread would keep the process alive for as long as a read hangs.
        threading.Thread(target=self._serve, name="rig", daemon=True).start()
        for name in *REQUESTS, *OTHERS:
            if number := getattr(signal, name, None):
                handler = signal.getsignal(number)
                if handler == signal.SIG_DFL or (name in REQUESTS and callable(handler)):
                    self._handlers[number] = signal.signal(number, self._interrupt)
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._calls.put(None)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._deferred and kind is None:
            raise KeyboardInterrupt

    def call(self, what: str, function: Callable[[], Any], timeout: float) -> Any:
        """The result of `function`, if it comes within `timeout` [s]."""
        answer: Future = Future()
        started = time.perf_counter()
        self._calls.put((function, answer))
        done = wait([answer], timeout).done
        # A call that holds the GIL keeps this thread from waking until it has answered.
        took = time.perf_counter() - started
        if took > 1.5 * timeout:
            raise RigTimeoutError(
                f"{what} gave no answer in {timeout:g} s, and the run could only be stopped after "
                f"{took:.2f} s, with the last action still on. A driver that blocks while it holds "
                "Python's GIL does that: give it a timeout, or a process of its own."
            )
        if not done or took > timeout:
            raise RigTimeoutError(
                f"{what} gave no answer in {timeout:g} s, and was given up after {took:.2f} s."
            )
        return answer.result()

    def _serve(self) -> None:
        for function, answer in iter(self._calls.get, None):
            try:
                answer.set_result(function())
            except BaseException as error:
                answer.set_exception(error)

    def _interrupt(self, *_: object) -> None:
        if not self.stopping:
            self.stopping = True
            raise KeyboardInterrupt
        self._deferred = True
