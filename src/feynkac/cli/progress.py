"""Showing how training goes: a bar on a terminal, plain lines elsewhere."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.console
import rich.progress

from feynkac.training.loop import Progress


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        shown = -1

        def line(now: Progress) -> None:
            nonlocal shown
            if int(10 * now.share) > shown:
                shown = int(10 * now.share)
                print(f"{now.share:4.0%}  {now.seconds:5.0f} s  {_status(now)}", file=sys.stderr, flush=True)

        yield line
        return
    columns = rich.progress.BarColumn(), rich.progress.TaskProgressColumn(), rich.progress.TimeElapsedColumn()
    with rich.progress.Progress(
        *columns, "{task.description}", console=rich.console.Console(stderr=True), refresh_per_second=4
    ) as bar:
        task = bar.add_task("measuring time steps and compiling", total=1)
        yield lambda now: bar.update(task, completed=now.share, description=_status(now))


def _status(now: Progress) -> str:
    return f"step {now.steps:,}  scaled error about {now.error:.1e}" + "; validating" * (now.share >= 1)
