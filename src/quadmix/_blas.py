"""Keep BLAS to one thread while a fit is running.

Its threads split sums in a way that depends on their number, which would change the last bits of
the results. They also spin between calls, on cores that `workers` does not allow.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# The limit belongs to the process, so the first caller sets it and the last one lifts it.
_lock, _limit, _callers = threading.Lock(), ExitStack(), 0


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context, or a decorator, that any number of threads may be inside at once."""
    global _callers
    with _lock:
        if not _callers:
            _limit.enter_context(_libraries().limit(limits=1))
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()


def _forget_callers() -> None:
    """The parent's other threads are gone in the child of a fork, and one may hold the lock."""
    global _lock, _callers
    _lock, _callers = threading.Lock(), 0
    _limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_callers)
