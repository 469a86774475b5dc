"""This module shows one line of progress for a long fit, if someone is there to see it."""

import sys
import threading
import time

_PATIENCE = 1.5  # It waits this many seconds before it shows itself unasked.
_PERIOD = 0.25


class Progress:
    """A Progress counts passes. If `wanted` is None, it shows on a terminal or in a notebook.

    A thread of its own writes the line, so that it shows however long one pass takes.
    """

    def __init__(self, wanted: bool | None) -> None:
        self.wanted, self.passes, self.loglik = wanted, 0, 0.0
        self._writer: threading.Thread | None = None

    def __enter__(self) -> "Progress":
        in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        is_seen = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        if is_seen if self.wanted is None else self.wanted:
            self._ended = threading.Event()
            self._writer = threading.Thread(target=self._write_until_ended, daemon=True)
            self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer is not None:
            self._ended.set()
            self._writer.join()

    def update(self, loglik: float) -> None:
        self.passes, self.loglik = self.passes + 1, loglik

    def _write_until_ended(self) -> None:
        start, width = time.monotonic(), 0
        has_ended = not self.wanted and _PATIENCE and self._ended.wait(_PATIENCE)
        while not has_ended:
            line = f"quadmix: pass {self.passes + 1}, {time.monotonic() - start:.0f} s so far"
            if self.passes:
                line += f", log-likelihood {self.loglik:.4f}"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
            has_ended = self._ended.wait(_PERIOD)
        if width:
            print(f"\r{'':{width}}", end="\r", file=sys.stderr, flush=True)
