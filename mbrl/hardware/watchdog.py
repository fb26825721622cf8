"""What keeps the control loop in charge: time limits on calls, and signals as exceptions."""

import queue
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self

from mbrl.errors import Error


class RigTimeoutError(Error, TimeoutError):
    """A sensor or a policy didn't answer in time."""


class Watchdog:
    """Runs calls on one other thread, so that the caller can give up on one that hangs.

    Inside it, Ctrl-C and a request to terminate both raise `KeyboardInterrupt`, but only until
    `stopping` is set: an impatient second press must not interrupt the safe action.
    """

    def __init__(self) -> None:
        self.stopping = False
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future] | None] = (
            queue.SimpleQueue()
        )
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        # A pool's thread would keep the process alive for as long as a read hangs.
        threading.Thread(target=self._serve, name="rig", daemon=True).start()
        if threading.current_thread() is threading.main_thread():
            for name in "SIGINT", "SIGTERM", "SIGHUP":
                number = getattr(signal, name, None)  # Windows has no SIGHUP
                if number and signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._interrupt)
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def call(self, what: str, function: Callable[[], Any], timeout: float) -> Any:
        """The result of `function`, if it comes within `timeout` [s]."""
        answer: Future = Future()
        self._calls.put((function, answer))
        if not wait([answer], timeout).done:
            raise RigTimeoutError(
                f"{what} gave no answer in {timeout:g} s, so the run was stopped."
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
