"""This module keeps one pool of threads for the whole process."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from ._checks import whole_number
from ._cores import usable_cores

Part = TypeVar("Part")
Result = TypeVar("Result")
_CORES = usable_cores()


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(_CORES, 32), thread_name_prefix="quadmix")


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # The parent's threads are gone in the child.


def worker_count(workers: int | None) -> int:
    return _CORES if workers is None else whole_number("workers", workers)


def share(work: Callable[[bool], None], stop: Callable[[], None], threads: int) -> None:
    """Run `work` on this thread, with the argument True, and with False on `threads - 1` helpers.

    Each call takes pieces of one job until none is left, so a helper that never starts is not
    missed. After any exception `stop` is called, and no helper outlives this function.
    """
    if threads <= 1:
        return work(True)
    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # The pool takes no work once the main thread has ended.
            for _ in range(threads - 1):
                helpers.append(_pool.submit(work, False))
        work(True)
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException:
        stop()
        wait([helper for helper in helpers if not helper.cancel()])
        raise


def in_parts(
    function: Callable[[Part], Result], parts: Sequence[Part], threads: int
) -> list[Result]:
    """Return the function's value on each part, which up to this many threads take in turn."""
    waiting, results = deque(range(len(parts))), {}

    def work(_: bool) -> None:
        while True:
            try:
                index = waiting.popleft()
            except IndexError:
                return
            results[index] = function(parts[index])

    share(work, waiting.clear, min(threads, len(parts)))
    return [results[index] for index in range(len(parts))]
