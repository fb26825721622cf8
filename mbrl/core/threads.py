"""Sharing compiled work, which releases the GIL, among the cores."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_lent: ContextVar[int] = ContextVar("threads", default=0)


def thread_count() -> int:
    """torch's number of threads, which the user may set, as it is outside `serial_torch`."""
    return _lent.get() or torch.get_num_threads()


@contextmanager
def serial_torch() -> Iterator[None]:
    """Run torch on one thread, and lend the others to `for_each`.

    Small tensors gain nothing from OpenMP, whose idle threads spin on the cores that we need.
    """
    before, token = torch.get_num_threads(), _lent.set(thread_count())
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        _lent.reset(token)


def for_each(task: Callable[[int], None], count: int) -> None:
    """Run `task` on 0 to `count` − 1, in any order."""
    remaining = iter(range(count))

    def work() -> None:
        for index in remaining:
            task(index)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(count, thread_count()) - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():  # on a busy machine it may never have started
            helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads don't survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="mbrl")
