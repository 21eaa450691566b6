"""Commands in an option desk's terms."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from feynkac.cli.queries import Prefix, table_or_pipe
from feynkac.cli.shared import (
    Decimal,
    Json,
    ModelFile,
    Output,
    Picture,
    Seed,
    Set,
    SheetName,
    TableOutput,
    answer,
    numbers,
    open_model,
    open_problem,
    pairs,
    protect,
)
from feynkac.errors import FeynkacError
from feynkac.files import check_writable
from feynkac.tables.dialect import Dialect

if TYPE_CHECKING:
    from feynkac.market.curves import Curve
    from feynkac.market.products.base import Product

app = typer.Typer(help="Price and fit options in a desk's terms.", no_args_is_help=True, rich_markup_mode=None)

Trades = Annotated[
    str | None,
    Argument(metavar="[TRADES]", help="CSV, TSV, Parquet or a workbook, or - for standard input.", show_default=False),
]
TermsAt = Annotated[
    list[str] | None, Option("--at", metavar="NAME=VALUE", help="One value for a term, as in right=call or rate=0.03.")
]
AsOf = Annotated[str | None, Option(metavar="DATE", help="The day from which dates count, as 2025-10-01.")]
CurveFile = Annotated[
    str | None, Option("--curve", metavar="FILE", help="Zero rates and dividend yields by maturity, for rows without.")
]
Outside = Annotated[str, Option(help="For a row outside the trained box: error, nan or simulate.")]


def _curve(source: str | None, as_of: str | None, decimal: str | None) -> "Curve | None":
    from feynkac.tables.trades import read_curve

    return None if source is None else read_curve(source, as_of, decimal=decimal)


def _terms_at(product: "Product", texts: list[str] | None) -> dict[str, Any]:
    from feynkac.arrays import as_numbers
    from feynkac.tables.trades import all_terms

    given: dict[str, Any] = pairs("--at", texts)
    terms = all_terms(product)
    for name, text in given.items():
        if name in ("expiry", "underlying", *product.settled):
            continue
        shape = terms.box.locate(name).shape
        dated = name in terms.terms and terms.terms[name].dates and not re.fullmatch(r"[-+]?[\d,]*\.?[\d,]*", text)
        if name in terms.numeric and not dated:
            given[name] = numbers("--at", [f"{name}={text}"])[name]
            if as_numbers(name, given[name]).shape not in ((), shape):
                wanted = f"one value or {shape[0]}" if shape else "one value; use a table for more, or a decimal point"
                raise FeynkacError(f"--at {name} takes {wanted}")
    return given


@app.command()
def price(
    model: ModelFile,
    trades: Trades = None,
    at: TermsAt = None,
    as_of: AsOf = None,
    curve: CurveFile = None,
    fit: Annotated[
        str | None, Option("--fit", metavar="FILE", help="Take parameters, forwards and discounts from a saved fit.")
    ] = None,
    outside: Outside = "error",
    greeks: Annotated[bool, Option(help="Without Greeks, prices take a fraction of the time.")] = True,
    simulate: Annotated[
        bool, Option("--simulate", help="Price every row by Monte Carlo, without Greeks. MODEL may be a problem.")
    ] = False,
    paths: Annotated[int | None, Option(help="With --simulate: at least this many paths for each row.")] = None,
    tolerance: Annotated[float | None, Option(help="With --simulate: a 95% bound on each price's error.")] = None,
    seed: Seed = 0,
    changes: Set = None,
    sheet: SheetName = None,
    decimal: Decimal = None,
    prefix: Prefix = "",
    output: TableOutput = None,
    as_json: Json = False,
) -> None:
    """Append price, implied vol and Greeks to a table of trades."""
    from feynkac.market import load_fit, pricing
    from feynkac.market.products import product_for
    from feynkac.tables.trades import answer_trades, read_trade_table

    protect(output, model, trades, curve, fit)
    if not simulate and (paths is not None or tolerance is not None or changes):
        raise FeynkacError("--paths, --tolerance and --set go with --simulate")
    source: Any = open_problem(model, changes) if simulate else open_model(model)
    problem = source if simulate else source.problem
    if simulate and problem.equation.reads_solution:
        source = open_model(model)
    product, rows = product_for(problem), table_or_pipe(trades, at)
    given = _terms_at(product, at)
    day: dict[str, Any] = {"as_of": as_of, "curve": _curve(curve, as_of, decimal), "fit": fit and load_fit(fit)}

    def answer_rows(table: Any, place: Any) -> Any:
        if simulate:
            options: dict[str, Any] = {"paths": paths, "tolerance": tolerance, "seed": seed}
            return pricing.simulate(source, table, place=place, **options, **day, **given)
        return pricing.price(source, table, greeks=greeks, outside=outside, place=place, **day, **given)  # type: ignore[arg-type]

    results = pricing.SIMULATED if simulate else pricing.result_names(problem, outside, greeks)
    supplied = ["rate"] * bool(curve or fit) + ["spot"] * bool(fit) + ["maturity"] * bool(as_of)
    table = None if rows is None else read_trade_table(rows, product, Dialect(sheet, decimal), supplied)
    answer_trades(table, given, [prefix + name for name in results], answer_rows, output, as_json)


@app.command()
def book(
    source: Annotated[str, Argument(metavar="BOOK", help="Trades with the columns product, quantity and underlying.")],
    models: Annotated[
        list[str] | None, Option("--model", metavar="NAME=FILE", help="The model for a product that does not ship.")
    ] = None,
    at: Annotated[list[str] | None, Option("--at", metavar="NAME=VALUE", help="One number for a term.")] = None,
    as_of: AsOf = None,
    curve: CurveFile = None,
    outside: Outside = "error",
    trades: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the book with each trade's price, value and Greeks.")
    ] = None,
    sheet: SheetName = None,
    decimal: Decimal = None,
    prefix: Prefix = "",
    output: TableOutput = None,
    as_json: Json = False,
) -> None:
    """Total the value and the Greeks of a book of mixed products, for each underlying."""
    from feynkac import market
    from feynkac.tables.queries import check_clashes, row_place
    from feynkac.tables.trades import as_written, columns_of, read_book_table
    from feynkac.tables.writing import write_table

    files = pairs("--model", models)
    for target in (output, trades):
        protect(target, source, curve, *files.values())
    if trades and output and trades.resolve() == output.resolve():
        raise FeynkacError("--trades and --output name the same file")
    loaded = {name: open_model(file) for name, file in files.items()}
    table = read_book_table(source, loaded, Dialect(sheet, decimal))
    whole = table.whole()
    options: dict[str, Any] = {"as_of": as_of, "curve": _curve(curve, as_of, decimal), "outside": outside}
    place = row_place(table, whole.rows)
    result = market.book(columns_of(table, whole), loaded, place=place, **options, **numbers("--at", at))
    if trades is not None:
        check_clashes(table.header, names := [prefix + name for name in result.trades])
        write_table(
            trades, [*table.header, *names], [as_written([*whole.cells, *result.trades.values()], trades, False)]
        )
    write_table(output, list(result.totals), [list(result.totals.values())], as_json)


@app.command()
def fit(
    model: ModelFile,
    quotes: Annotated[
        list[str],
        Argument(metavar="QUOTES...", help="Tables of prices or implied vols, or chains of CBOE, yfinance or Deribit."),
    ],
    at: Annotated[list[str] | None, Option("--at", metavar="NAME=VALUE", help="Hold a parameter fixed.")] = None,
    within: Annotated[float | None, Option(help="Use only strikes within this share of the forward, as 0.3.")] = None,
    weigh: Annotated[
        str, Option(metavar="equal|spread", help="Count each miss in vol points, or in spreads.")
    ] = "equal",
    start: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE|FILE", help="Search from this one point only, or from a saved fit."),
    ] = None,
    starts: Annotated[int | None, Option(help="How many starting points to try.")] = None,
    check: Annotated[bool, Option(help="Reprice the fit by simulation.")] = True,
    as_of: Annotated[
        str | None,
        Option(
            metavar="TIME", help="When the quotes were made, as 2025-10-01T15:30: in New York, or for Deribit in UTC."
        ),
    ] = None,
    exercise: Annotated[
        str | None, Option(metavar="european|american", help="By default, read from the symbols and from parity.")
    ] = None,
    spot: Annotated[float | None, Option(help="The underlying's price, if the quotes lack it.")] = None,
    rate: Annotated[float | None, Option(help="One interest rate for all maturities, as 0.04.")] = None,
    dividend: Annotated[
        float | None, Option(help="One dividend yield. With spot and rate, it replaces parity.")
    ] = None,
    curve: CurveFile = None,
    keep_outliers: Annotated[bool, Option("--keep-outliers", help="Also fit the quotes that seem bad.")] = False,
    sheet: SheetName = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    picture: Picture = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Also save the fit as JSON, for price --fit and for --start.")
    ] = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Fit a model of European options, such as heston, sabr or your own, to quotes."""
    from feynkac import market
    from feynkac.market.calibration import exercise_for
    from feynkac.tables.quotes import read_quotes

    for target in (output, save):
        protect(target, model, curve, *quotes)
    if save is not None:
        check_writable(save)
    from_file = start and len(start) == 1 and ("=" not in start[0] or Path(start[0]).is_file())
    options: dict[str, Any] = {
        "start": market.load_fit(start[0]) if start and from_file else numbers("--start", start) or None
    }
    reading: dict[str, Any] = {"spot": spot, "rate": rate, "dividend": dividend, "curve": _curve(curve, as_of, decimal)}
    loaded = open_model(model)
    exercise = exercise or exercise_for(loaded)
    surface = read_quotes(*quotes, as_of=as_of, exercise=exercise, sheet=sheet, decimal=decimal, **reading)
    options |= {"at": numbers("--at", at), "within": within, "weigh": weigh, "starts": starts, "check": check}
    result = market.fit(loaded, surface, keep_outliers=keep_outliers, seed=seed, **options)
    if save is not None:
        result.save(save)
    answer(output, as_json, str(result), result.record())
    if picture is not None:
        from feynkac.plots.results import plot_result

        plot_result(result, picture)


@app.command()
def check(
    model: ModelFile,
    trades: Trades = None,
    at: TermsAt = None,
    ladders: Annotated[int, Option(help="Without trades: how many random ones to take.")] = 1000,
    sheet: SheetName = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Count a model's violations of monotonicity and convexity in the strike."""
    from feynkac import market
    from feynkac.market.products import product_for
    from feynkac.tables.queries import row_place
    from feynkac.tables.trades import columns_of, read_trade_table

    protect(output, model, trades)
    loaded = open_model(model)
    product = product_for(loaded.problem)
    given = _terms_at(product, at)
    if trades is None:
        result = market.check(loaded, ladders=ladders, seed=seed, place=lambda _: "--at", **given)
    else:
        table = read_trade_table(trades, product, Dialect(sheet, decimal))
        whole = table.whole()
        result = market.check(loaded, columns_of(table, whole), place=row_place(table, whole.rows), **given)
    answer(output, as_json, str(result), asdict(result))
