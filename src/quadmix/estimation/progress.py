"""This module shows one line of progress for a long fit, if someone is there to see it."""

import sys
import time

_PATIENCE = 2.0  # It waits this many seconds before it shows itself unasked.


class Progress:
    """A Progress counts passes. If `wanted` is None, it shows on a terminal or in a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self.wanted, self.passes, self.width = wanted, 0, 0
        self.next_time = time.monotonic() + (0 if wanted else _PATIENCE)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self.width:
            self._write("", end="\r")

    def update(self, loglik: float) -> None:
        self.passes += 1
        if self.wanted is False or time.monotonic() < self.next_time:
            return
        self.next_time = time.monotonic() + 0.2
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        if self.wanted or in_notebook or (sys.stderr is not None and sys.stderr.isatty()):
            self._write(f"quadmix: pass {self.passes}, log-likelihood {loglik:.4f}")

    def _write(self, line: str, end: str = "") -> None:
        self.width = max(self.width, len(line))
        print(f"\r{line:{self.width}}", end=end, file=sys.stderr, flush=True)
