"""The ways in which a run ends without finishing, and where its model then goes."""

from pathlib import Path

from feynkac.errors import FeynkacError
from feynkac.files import PathLike
from feynkac.model.model import Model


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped the training. `model` is what it had reached, saved at `path` if there was an output."""

    def __init__(self, model: Model, path: Path | None):
        super().__init__(_whereabouts(f"Stopped at step {model.training.steps:,}", model, path))
        self.model, self.path = model, path


class OutOfTime(FeynkacError):
    """The time ran out before the network had learnt anything. `model` is what it had, saved at `path`."""

    def __init__(self, model: Model, path: Path | None):
        cause = f"The time ran out after {model.training.seconds:.0f} s, when training had hardly begun"
        super().__init__(_whereabouts(cause, model, path))
        self.model, self.path = model, path


def _whereabouts(cause: str, model: Model, path: Path | None) -> str:
    saved = f" What it had is saved as {path}." if path else ""
    return f"{cause}, with a scaled error of {model.measured().scaled_error:.1e}.{saved}"


def unfinished_path(output: PathLike) -> Path:
    """Beside `output`, so that what is there stays."""
    path = Path(output)
    return path.with_name(f"{path.stem}.unfinished{path.suffix}")
