"""The true error in the course of one training, from the checkpoints that it writes."""

import shutil
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import jax
from harness import WORK, paper_error, show

from feynkac.training.checkpoint import checkpoint_path, read_checkpoint
from feynkac.training.descent import Descent
from feynkac.training.recipes import recipe_for
from feynkac.training.team import Team


@contextmanager
def curve(name, problem, references):
    """Show the errors of the run `name` inside this block, against `references`: labels to points and values."""
    checkpoint, done = checkpoint_path(WORK / f"{name}.safetensors"), threading.Event()
    checkpoint.unlink(missing_ok=True)

    def keep(folder):
        started = time.monotonic()
        while not done.wait(max(5, 0.3 * (time.monotonic() - started))):
            if checkpoint.exists():
                shutil.copy(checkpoint, Path(folder, f"{time.monotonic() - started:09.0f}"))

    with tempfile.TemporaryDirectory() as folder:
        keeper = threading.Thread(target=keep, args=(folder,))
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join()
        rows, descent = [], None
        for path in sorted(Path(folder).iterdir()):
            position, arrays = read_checkpoint(path, problem, {})
            descent = descent or Descent(problem.task, position.plan, recipe_for(position.settings), Team(), 1)
            state = jax.tree.unflatten(jax.tree.structure(descent.initial_state()), arrays)
            weights = state.average | state.statistics
            readings = {
                label: jax.tree.map(lambda each: each[0], descent.read(points[None]))
                for label, (points, _) in references.items()
            }
            errors = {
                label: paper_error(descent.predict(weights, points, readings[label]), truth)
                for label, (points, truth) in references.items()
            }
            rows.append({"seconds": position.seconds, **errors})
    show(f"{name} curve", rows=rows)
