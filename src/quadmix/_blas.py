"""This module keeps BLAS to one thread while a fit is running.

Its threads split sums in a way that depends on their number, which would change the last bits of
the results. They also spin between calls, on cores that `workers` does not allow.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import OpenBLASController, ThreadpoolController


@cache
def _libraries() -> tuple[ThreadpoolController, ThreadpoolController]:
    """Return the libraries whose limit is for the process, and those with one for each thread."""
    found = ThreadpoolController().select(user_api="blas")
    shared = found.select(internal_api="openblas").select(threading_layer=["pthreads", "windows"])
    return shared, found.select(internal_api="mkl", threading_layer="openmp")


class _SharedLimit:
    """A _SharedLimit holds the limit of the whole process, as for the OpenBLAS in NumPy's wheels.

    The first caller sets it and the last one lifts it, and these may be different threads.
    """

    def __init__(self) -> None:
        self.lock, self.callers = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.callers:
                self.limiter = _libraries()[0].limit(limits=1)
                # Without this, threadpoolctl would ignore calls from every other thread.
                OpenBLASController.clear_controlling_thread()
            self.callers += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.callers -= 1
            if not self.callers:
                self.lift()

    def lift(self) -> None:
        self.limiter.restore_original_limits()
        OpenBLASController.clear_controlling_thread()


_shared_limit = _SharedLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS, as a context or a decorator. Any number of threads may be inside at once."""
    with _shared_limit, _libraries()[1].limit(limits=1):
        yield


def _start_afresh() -> None:
    """Reset the limit in the child of a fork, where a thread that is gone may hold the lock."""
    global _shared_limit
    if _shared_limit.callers:
        _shared_limit.lift()
    _shared_limit = _SharedLimit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
