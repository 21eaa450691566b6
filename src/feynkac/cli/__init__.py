"""The `feynkac` command. Each subcommand imports what it needs, so that `--help` does not wait for JAX."""

import gc
import logging
import os
import sys
import warnings

import typer

from feynkac import cache
from feynkac.cli import analyses, explore, export, market, models, queries
from feynkac.errors import FeynkacError

app = typer.Typer(
    help="Train one neural network for a whole family of Kolmogorov PDEs, and use it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("list")(models.list_builtins)
app.command()(models.show)
app.command()(models.train)
app.command("eval")(queries.evaluate)
app.command()(queries.simulate)
app.command()(models.validate)
app.command()(models.report)
app.command()(analyses.calibrate)
app.command()(analyses.uncertainty)
app.command()(analyses.sensitivity)
app.command()(analyses.plot)
app.command()(explore.explore)
app.add_typer(market.app, name="market")
app.command()(export.export)


def run() -> None:
    """The command as a process of its own, which may set what a library must leave to its caller."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := cache.folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        # What cannot be read or written there is compiled anew.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    # Importing and tracing make many objects, and little garbage.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        cache.trim()
        gc.freeze()


def main(arguments: list[str] | None = None) -> None:
    log, handler = logging.getLogger("feynkac"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="feynkac")
    except FeynkacError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
