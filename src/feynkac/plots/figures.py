"""Making and saving figures, without pyplot's global state."""

from pathlib import Path

from matplotlib.figure import Figure

from feynkac.errors import FeynkacError
from feynkac.files import PathLike, check_writable, replacing

MODEL, REFERENCE, SHADE, EXERCISE = "#1f5fa8", "#d1491f", "#8c8c8c", "#e0359a"


def new_figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def check_picture(output: PathLike | None) -> None:
    """Refuse a path that no picture could be saved to."""
    if output is None:
        return
    if Path(output).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise FeynkacError(f"cannot write {output}: a picture's name ends in .png, .svg or .pdf")
    check_writable(output)


def save(figure: Figure, output: PathLike | None) -> Figure:
    if output is not None:
        check_picture(output)
        with replacing(output) as scratch:
            figure.savefig(scratch, format=Path(output).suffix[1:].lower())
    return figure
