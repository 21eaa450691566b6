"""Prices, implied vols and Greeks of trades, from a model or by simulation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import cache, partial
from typing import Any

import numpy as np

from feynkac.batches import Rows
from feynkac.errors import FeynkacError, abridge
from feynkac.frames import Table, as_mapping, indexed_like
from feynkac.market.conditions import check_agreement, check_conditions, check_settled
from feynkac.market.curves import Curve
from feynkac.market.day import Day
from feynkac.market.desk import Desk, desk_for
from feynkac.market.greeks import certain_greeks, greek_names
from feynkac.market.products import product_for
from feynkac.market.products.originals import changes_to_equation
from feynkac.market.saved import SavedFit
from feynkac.market.terms import Place, by_index
from feynkac.market.valuation import IN_A_WING, OUTSIDE, valuation_for
from feynkac.model.model import Model, Outside, load_shipped
from feynkac.names import match_names
from feynkac.options import check_choice, check_positive, check_whole
from feynkac.problem.problem import Problem

Estimator = Callable[[np.ndarray, Place], np.ndarray]
"""Trades, and the wording of each one's place → `[trades, results]`."""

SIMULATED = ("price", "implied_vol", "stderr")

shipped_model = cache(load_shipped)


def result_names(problem: Problem, outside: str, greeks: bool) -> list[str]:
    simulated = ["stderr"] if outside == "simulate" else []
    return ["price", "implied_vol", *(greek_names(product_for(problem)) if greeks else []), "model_error", *simulated]


def price(
    model: Model,
    table: Table = None,
    /,
    *,
    greeks: bool = True,
    outside: Outside = "error",
    as_of: str | date | None = None,
    curve: Curve | Table = None,
    fit: SavedFit | Any = None,
    place: Place = by_index,
    **terms: Any,
) -> dict[str, np.ndarray]:
    """Price trades, given by name, as a table, or both. Leading axes broadcast.

    The result has `price`, `implied_vol`, the `greeks` and `model_error`, the model's RMS error over its box in the
    trade's currency. A trade outside the box is refused, unless `outside` asks for "nan" or to "simulate" it,
    which gives `stderr` and no Greeks. With `as_of`, dates may stand for maturities. A `curve` gives the rates and
    dividends that trades lack, and a `fit` gives those and the model's parameters. `place` words a row's position in
    messages.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'price takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    check_choice("outside", outside, ("error", "nan", "simulate"))
    columns = as_mapping(table)
    model = fuller_model(model.problem, [*(() if columns is None else columns.keys()), *terms]) or model
    desk, names = desk_for(model.problem), result_names(model.problem, outside, bool(greeks))
    trades = read_trades(desk, columns, terms, place, Day.of(as_of, curve, fit))
    # A simulation uses all cores by itself.
    most = len(trades) if outside == "simulate" else valuation_for(model, bool(greeks)).batch
    return _answer(desk, table, trades, most, names, partial(_from_model, model, bool(greeks), outside), place)


def simulate(
    source: Problem | Model,
    table: Table = None,
    /,
    *,
    paths: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    as_of: str | date | None = None,
    curve: Curve | Table = None,
    fit: SavedFit | Any = None,
    place: Place = by_index,
    **terms: Any,
) -> dict[str, np.ndarray]:
    """`price`, `implied_vol` and `stderr` by Monte Carlo, with no box. Only early exercise needs a model.

    `tolerance` is a 95% bound on the price's error, in the trade's currency. The rest is as for `price`.
    """
    if not isinstance(source, Problem | Model):
        raise FeynkacError(f"simulate takes a Problem or a Model, not {type(source).__name__}")
    columns, rng = as_mapping(table), np.random.default_rng(check_whole("seed", seed, 0))
    source = fuller_model(_problem_of(source), [*(() if columns is None else columns.keys()), *terms]) or source
    desk = desk_for(_problem_of(source))
    trades = read_trades(desk, columns, terms, place, Day.of(as_of, curve, fit))
    return _answer(
        desk, table, trades, len(trades), SIMULATED, partial(_simulate, source, paths, tolerance, rng), place
    )


def fuller_model(problem: Problem, labels: Iterable[object]) -> Model | None:
    """The shipped model that takes over for trades with these columns, if one does."""
    product = product_for(problem)
    name, terms = product.fuller or ("", [])
    if not terms or not any(match_names(labels, [term.name for term in terms])):
        return None
    if changes := changes_to_equation(problem, product.name):
        raise FeynkacError(
            f"these trades need {name}, but this copy of {product.name} changes {abridge(changes)}; make that change "
            f"in a copy of {name}"
        )
    return shipped_model(name)


def read_trades(desk: Desk, table: Table, terms: Mapping[str, Any], place: Place, day: Day | None = None) -> Rows:
    table, own, product = as_mapping(table), desk.terms.box.positions, desk.product
    settled = {name: value for name, value in terms.items() if name in product.settled}
    named = {name: value for name, value in terms.items() if name not in settled}
    trades = desk.terms.rows(table, named, place, partial((day or Day()).complete, product, table, place))
    check_settled(settled, product.settled, own, place)
    if table is not None:
        check_settled(table, product.settled, own, place)
        known = [*own, *product.settled]
        check_conditions(table, product.features, known, place)
        for name in desk.terms.terms.keys() & {"right", "barrier_type"}:
            check_agreement(table, desk.terms.terms[name], trades.column(own[name].item()), known, place)
    return trades


def _problem_of(source: Problem | Model) -> Problem:
    return source.problem if isinstance(source, Model) else source


def _answer(
    desk: Desk, table: Table, trades: Rows, most: int, names: Sequence[str], estimate: Estimator, place: Place
) -> dict[str, np.ndarray]:
    """These results: exact for the trades whose outcome is certain, and from `estimate` for the others."""

    def of_piece(piece: np.ndarray, first: int) -> np.ndarray:
        results, terms = np.full((len(piece), len(names)), np.nan), desk.terms.by_name(piece)
        if not len(piece):
            return results
        for faulty, fault in desk.product.faults(terms):
            if faulty.any():
                raise FeynkacError(f"{place(first + int(faulty.argmax()))}: {fault}")
        if not (certain := desk.product.is_certain(terms)).any():
            return estimate(piece, lambda row: place(first + row))
        if (rows := np.flatnonzero(~certain)).size:
            results[rows] = estimate(piece[rows], lambda row: place(first + rows[row]))
        known: dict[str, Any] = {"price": desk.certain_prices(piece[certain]), "model_error": 0.0, "stderr": 0.0}
        if "time_decay" in names:
            known |= dict(zip(greek_names(desk.product), certain_greeks(desk, piece[certain]).T, strict=True))
        for index, name in enumerate(names):
            results[certain, index] = known.get(name, np.nan)
        return results

    found = trades.answered(of_piece, most)
    return {name: indexed_like(table, found[..., index][()], [name]) for index, name in enumerate(names)}


def _from_model(model: Model, greeks: bool, outside: Outside, trades: np.ndarray, place: Place) -> np.ndarray:
    results, where = valuation_for(model, greeks)(trades)
    if outside == "simulate":
        results, rows = np.column_stack([results, np.full(len(trades), np.nan)]), np.flatnonzero(where)
        if rows.size:
            found = _simulate(model, None, None, np.random.default_rng(0), trades[rows], lambda row: place(rows[row]))
            results[rows[:, None], [0, 1, -1]] = found
        return results
    if not where.any():
        return results
    if outside == "error" and (where == OUTSIDE).any():
        row, remedy = int(where.argmax()), 'set outside to "simulate" or "nan", or train on a wider range'
        (point,) = desk_for(model.problem).points(trades[[row]])
        raise FeynkacError(f"{place(row)}: {complain(model.problem, point)}; {remedy}")
    if (wings := where == IN_A_WING).any():
        results[wings] = valuation_for(model, greeks, True)(trades[wings])[0]
    return results


def complain(problem: Problem, point: np.ndarray) -> str:
    """Say in the desk's words how a point misses its box. The strike comes last, as other misses can cause its own."""
    box, product = problem.box, product_for(problem)
    name = min(
        (name for name, part in box.slices.items() if box.outside(point)[part].any()),
        key=lambda name: name == product.strike_input,
    )
    position = box.slices[name].start + int(box.outside(point)[box.slices[name]].argmax())
    asset = f" of asset {position - box.slices[name].start}" if box.inputs[name].shape else ""
    if position in box.choices:
        return box.complain(point, position)
    return (
        f"{product.meanings.get(name, name)}{asset} is {point[position]:.6g}, "
        f"outside the trained range [{box.low[position]:.6g}, {box.high[position]:.6g}]"
    )


def _simulate(
    source: Problem | Model,
    paths: int | None,
    tolerance: float | None,
    rng: np.random.Generator,
    trades: np.ndarray,
    place: Place,
) -> np.ndarray:
    from feynkac.estimation.monte_carlo import simulate_points
    from feynkac.model.simulating import simulate_model

    desk = desk_for(_problem_of(source))
    # The price is linear in u.
    points, slopes = desk.points(trades), np.abs(desk.settle(trades, np.zeros(len(trades)))["slope"])
    allowed: Any = None if tolerance is None else check_positive("tolerance", tolerance) / slopes
    if isinstance(source, Model) and source.problem.equation.reads_solution:
        found = simulate_model(source, points, paths, None if allowed is None else allowed.min(), rng, place=place)
    else:
        found = simulate_points(_problem_of(source).equation, points, paths, allowed, rng, place=place)
    settled = desk.settle(trades, found.u, slopes * found.stderr)
    return np.column_stack([settled["price"], settled["implied_vol"], slopes * found.stderr])
