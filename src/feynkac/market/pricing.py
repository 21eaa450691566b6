"""Prices, implied vols and Greeks of trades, from a model or by simulation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from feynkac.batches import Rows
from feynkac.errors import FeynkacError
from feynkac.frames import Table, as_mapping, indexed_like
from feynkac.market.conditions import check_agreement, check_conditions
from feynkac.market.desk import Desk, desk_for
from feynkac.market.greeks import certain_greeks, greek_names
from feynkac.market.products import product_for
from feynkac.market.terms import Place, by_index
from feynkac.market.valuation import valuation_for
from feynkac.model.model import Model, Outside
from feynkac.options import check_choice, check_positive, check_whole
from feynkac.problem.problem import Problem

Estimator = Callable[[np.ndarray, Place], np.ndarray]
"""Trades, and the wording of each one's place → `[trades, results]`."""

SIMULATED = ("price", "implied_vol", "stderr")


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
    place: Place = by_index,
    **terms: Any,
) -> dict[str, np.ndarray]:
    """Price trades, given by name, as a table, or both. Leading axes broadcast.

    The result has `price`, `implied_vol`, the `greeks` and `model_error`, the model's RMS error over its box in the
    trade's currency. A trade outside the box is refused, unless `outside` asks for "nan" or to "simulate" it,
    which gives `stderr` and no Greeks. `place` words a row's position in messages.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'price takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    check_choice("outside", outside, ("error", "nan", "simulate"))
    desk, names = desk_for(model.problem), result_names(model.problem, outside, bool(greeks))
    trades, estimate = read_trades(desk, table, terms, place), partial(_from_model, model, bool(greeks), outside)
    # A simulation uses all cores by itself.
    most = len(trades) if outside == "simulate" else valuation_for(model, bool(greeks)).batch
    return _answer(desk, table, trades, most, names, estimate, place)


def simulate(
    problem: Problem,
    table: Table = None,
    /,
    *,
    paths: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    place: Place = by_index,
    **terms: Any,
) -> dict[str, np.ndarray]:
    """`price`, `implied_vol` and `stderr` by Monte Carlo, with no network and no box.

    `tolerance` is a 95% bound on the price's error, in the trade's currency.
    """
    if not isinstance(problem, Problem):
        raise FeynkacError(f"simulate takes a Problem, such as model.problem, not {type(problem).__name__}")
    desk, rng = desk_for(problem), np.random.default_rng(check_whole("seed", seed, 0))
    trades = read_trades(desk, table, terms, place)
    return _answer(desk, table, trades, len(trades), SIMULATED, partial(_simulate, desk, paths, tolerance, rng), place)


def read_trades(desk: Desk, table: Table, terms: Mapping[str, Any], place: Place) -> Rows:
    table, own = as_mapping(table), desk.terms.box.positions
    trades = desk.terms.rows(table, terms, place)
    if table is not None:
        check_conditions(table, desk.product.features, own, place)
        for term in desk.terms.terms.values():
            if term.words:
                check_agreement(table, term, trades.column(own[term.name].item()), own, place)
    return trades


def _answer(
    desk: Desk, table: Table, trades: Rows, most: int, names: Sequence[str], estimate: Estimator, place: Place
) -> dict[str, np.ndarray]:
    """These results: exact for the trades whose outcome is certain, and from `estimate` for the others."""

    def of_piece(piece: np.ndarray, first: int) -> np.ndarray:
        certain = desk.is_certain(piece)
        if len(piece) and not certain.any():
            return estimate(piece, lambda row: place(first + row))
        results = np.full((len(piece), len(names)), np.nan)
        if (rows := np.flatnonzero(~certain)).size:
            results[rows] = estimate(piece[rows], lambda row: place(first + rows[row]))
        if certain.any():
            known: dict[str, Any] = {"price": desk.certain_prices(piece[certain]), "model_error": 0.0, "stderr": 0.0}
            if "time_decay" in names:
                known |= dict(zip(greek_names(desk.product), certain_greeks(desk, piece[certain]).T, strict=True))
            for index, name in enumerate(names):
                results[certain, index] = known.get(name, np.nan)
        return results

    found = trades.answered(of_piece, most)
    return {name: indexed_like(table, found[..., index][()], [name]) for index, name in enumerate(names)}


def _from_model(model: Model, greeks: bool, outside: Outside, trades: np.ndarray, place: Place) -> np.ndarray:
    desk, (results, beyond) = desk_for(model.problem), valuation_for(model, greeks)(trades)
    if outside == "error" and beyond.any():
        row = int(beyond.argmax())
        for problem, (point,) in zip(desk.problems, desk.points(trades[[row]]), strict=True):
            for position in np.flatnonzero(problem.box.outside(point))[:1]:
                remedy = 'set outside to "simulate" or "nan", or train on a wider range'
                raise FeynkacError(f"{place(row)}: {complain(problem, point, position)}; {remedy}")
    if outside == "simulate":
        results, rows = np.column_stack([results, np.full(len(trades), np.nan)]), np.flatnonzero(beyond)
        if rows.size:
            found = _simulate(desk, None, None, np.random.default_rng(0), trades[rows], lambda row: place(rows[row]))
            results[rows[:, None], [0, 1, -1]] = found
    return results


def complain(problem: Problem, point: np.ndarray, position: int) -> str:
    """Say in the desk's words how a point misses its box."""
    box = problem.box
    name = next(name for name, part in box.slices.items() if part.start <= position < part.stop)
    asset = f" of asset {position - box.slices[name].start}" if box.inputs[name].shape else ""
    return (
        f"{product_for(problem).meanings[name]}{asset} is {point[position]:.6g}, "
        f"outside the trained range [{box.low[position]:.6g}, {box.high[position]:.6g}]"
    )


def _simulate(
    desk: Desk, paths: int | None, tolerance: float | None, rng: np.random.Generator, trades: np.ndarray, place: Place
) -> np.ndarray:
    from feynkac.estimation.monte_carlo import simulate_points

    legs = list(zip(desk.problems, desk.points(trades), strict=True))
    # The price is linear in each u, once a vanilla is above its bound.
    slopes = np.abs(desk.settle(trades, np.full((len(trades), len(legs)), 1e9))["slopes"])
    allowed = None if tolerance is None else check_positive("tolerance", tolerance) / slopes.sum(axis=1)
    estimates = [
        simulate_points(problem.equation, points, paths, allowed, rng, place=place) for problem, points in legs
    ]
    stderr = np.linalg.norm(slopes * np.column_stack([estimate.stderr for estimate in estimates]), axis=1)
    settled = desk.settle(trades, np.column_stack([estimate.u for estimate in estimates]), stderr)
    return np.column_stack([settled["price"], settled["implied_vol"], stderr])
