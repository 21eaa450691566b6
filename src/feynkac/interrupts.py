"""Ctrl-C during a training run."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Interruption:
    """Remembers Ctrl-C. Raising alone is not enough, since Python drops an exception that is raised in a callback."""

    def __init__(self) -> None:
        self.requested = False
        self.deferred = False
        """Whether the first Ctrl-C only sets `requested`, so that work can end in order. A second one always raises."""

    def check(self) -> None:
        if self.requested:
            raise KeyboardInterrupt

    def _on_signal(self, *_: object) -> None:
        at_once, self.requested = self.requested or not self.deferred, True
        if at_once:
            raise KeyboardInterrupt


@contextmanager
def watching_interrupts() -> Iterator[Interruption]:
    interruption = Interruption()
    if threading.current_thread() is not threading.main_thread():
        yield interruption
        return
    previous = signal.signal(signal.SIGINT, interruption._on_signal)
    report = sys.unraisablehook
    sys.unraisablehook = lambda dropped: None if dropped.exc_type is KeyboardInterrupt else report(dropped)
    try:
        yield interruption
    except Exception:
        # A library may have turned the interrupt into an error of its own, such as a failed import.
        if not interruption.deferred:
            interruption.check()
        raise
    finally:
        signal.signal(signal.SIGINT, previous)
        sys.unraisablehook = report
