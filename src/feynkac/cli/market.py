"""Commands in an option desk's terms."""

from dataclasses import asdict, fields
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
from feynkac.tables.dialect import Dialect

if TYPE_CHECKING:
    from feynkac.market.terms import Terms

app = typer.Typer(help="Price and fit options in a desk's terms.", no_args_is_help=True, rich_markup_mode=None)

Trades = Annotated[
    str | None,
    Argument(metavar="[TRADES]", help="CSV, TSV, Parquet or a workbook, or - for standard input.", show_default=False),
]
TermsAt = Annotated[
    list[str] | None, Option("--at", metavar="NAME=VALUE", help="One value for a term, as in right=call or rate=0.03.")
]


def _terms_at(terms: "Terms", texts: list[str] | None) -> dict[str, Any]:
    from feynkac.arrays import as_numbers

    given: dict[str, Any] = pairs("--at", texts)
    for name, text in given.items():
        shape = terms.box.locate(name).shape
        if name in terms.numeric:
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
    outside: Annotated[str, Option(help="For a row outside the trained box: error, nan or simulate.")] = "error",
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
    from feynkac.market import pricing
    from feynkac.market.products import product_for
    from feynkac.tables.trades import answer_trades, read_trade_table

    protect(output, model, trades)
    if not simulate and (paths is not None or tolerance is not None or changes):
        raise FeynkacError("--paths, --tolerance and --set go with --simulate")
    loaded = None if simulate else open_model(model)
    problem = loaded.problem if loaded else open_problem(model, changes)
    product, source = product_for(problem), table_or_pipe(trades, at)
    given = _terms_at(product.terms, at)

    def answer_rows(table: Any, place: Any) -> Any:
        if loaded:
            return pricing.price(loaded, table, greeks=greeks, outside=outside, place=place, **given)  # type: ignore[arg-type]
        return pricing.simulate(problem, table, paths=paths, tolerance=tolerance, seed=seed, place=place, **given)

    results = pricing.SIMULATED if simulate else pricing.result_names(problem, outside, greeks)
    names = [prefix + name for name in results]
    table = None if source is None else read_trade_table(source, product, Dialect(sheet, decimal))
    answer_trades(table, given, names, answer_rows, output, as_json)


@app.command()
def fit(
    model: ModelFile,
    quotes: Annotated[
        list[str], Argument(metavar="QUOTES...", help="Tables of European prices or implied vols, or CBOE chains.")
    ],
    at: Annotated[list[str] | None, Option("--at", metavar="NAME=VALUE", help="Hold a parameter fixed.")] = None,
    within: Annotated[float | None, Option(help="Use only strikes within this share of the forward, as 0.3.")] = None,
    start: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Search from this one point only.")] = None,
    starts: Annotated[int | None, Option(help="How many starting points to try.")] = None,
    check: Annotated[bool, Option(help="Reprice the fit by simulation.")] = True,
    as_of: Annotated[
        str | None, Option(metavar="TIME", help="When the quotes were made, as 2025-10-01T15:30, in New York time.")
    ] = None,
    exercise: Annotated[
        str | None, Option(metavar="european|american", help="By default, read from the symbols and from parity.")
    ] = None,
    keep_outliers: Annotated[
        bool, Option("--keep-outliers", help="Also fit quotes that are far from the fit and from their neighbours.")
    ] = False,
    sheet: SheetName = None,
    decimal: Decimal = None,
    seed: Seed = 0,
    picture: Picture = None,
    output: Output = None,
    as_json: Json = False,
) -> None:
    """Fit heston or black-scholes to quotes, in vol points."""
    from feynkac import market
    from feynkac.tables.quotes import read_quotes

    protect(output, model, *quotes)
    options: dict[str, Any] = {"at": numbers("--at", at), "start": numbers("--start", start) or None}
    surface = read_quotes(*quotes, as_of=as_of, exercise=exercise, sheet=sheet, decimal=decimal)
    options |= {"within": within, "starts": starts, "check": check, "keep_outliers": keep_outliers, "seed": seed}
    result = market.fit(open_model(model), surface, **options)
    record = {field.name: getattr(result, field.name) for field in fields(result)} | {
        "parameters": {name: asdict(parameter) for name, parameter in result.parameters.items()},
        "expiries": [asdict(expiry) for expiry in result.expiries],
        "quotes": result.quotes.columns(),
        "dropped": [asdict(each) for each in result.dropped],
        "outliers": [asdict(each) for each in result.outliers],
    }
    answer(output, as_json, str(result), record)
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
    given = _terms_at(product.terms, at)
    if trades is None:
        result = market.check(loaded, ladders=ladders, seed=seed, place=lambda _: "--at", **given)
    else:
        table = read_trade_table(trades, product, Dialect(sheet, decimal))
        whole = table.whole()
        result = market.check(loaded, columns_of(table, whole), place=row_place(table, whole.rows), **given)
    answer(output, as_json, str(result), asdict(result))
