"""The `feynkac` command. Each subcommand imports what it needs, so that `--help` does not wait for JAX."""

import logging
import sys

import typer

from feynkac.cli import analyses, export, market, models, queries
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
app.add_typer(market.app, name="market")
app.command()(export.export)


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
