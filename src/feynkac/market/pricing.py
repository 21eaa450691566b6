"""Prices, implied vols and Greeks of trades, from a model or by simulation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from feynkac.errors import FeynkacError
from feynkac.estimation.monte_carlo import simulate_points
from feynkac.market.black import implied_vols
from feynkac.market.conditions import check_agreement, check_conditions
from feynkac.market.desk import Desk, desk_for
from feynkac.market.greeks import certain_greeks, greek_names, greeks, models_of
from feynkac.market.products import product_for
from feynkac.market.terms import Place, by_index
from feynkac.model.model import Model, Outside, Table
from feynkac.options import check_choice, check_positive, check_whole
from feynkac.problem.problem import Problem

Results = dict[str, np.ndarray]

SIMULATED = ("price", "implied_vol", "stderr")
# As a share of the forward. The network's error is relative far from the money, but no label resolves less.
_LEAST_TIME_VALUE = 1e-7


def result_names(problem: Problem, outside: str) -> list[str]:
    simulated = ["stderr"] if outside == "simulate" else []
    return ["price", "implied_vol", *greek_names(product_for(problem)), "model_error", *simulated]


def price(
    model: Model, table: Table = None, /, *, outside: Outside = "error", place: Place = by_index, **terms: Any
) -> dict[str, np.ndarray]:
    """Price trades, given by name, as a table, or both. Leading axes broadcast.

    The result has `price`, `implied_vol`, the Greeks and `model_error`, the model's RMS error over its box in the
    trade's currency. A trade outside the box is refused, unless `outside` asks for "nan" or to "simulate" it,
    which gives `stderr` and no Greeks. `place` words a row's position in messages.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f'price takes a Model, such as load_model("heston") gives, not {type(model).__name__}')
    check_choice("outside", outside, ("error", "nan", "simulate"))
    desk = desk_for(model.problem)
    trades, shape = read_trades(desk, table, terms, place)
    names = result_names(model.problem, outside)
    results = _answer(desk, trades, names, partial(_from_model, model, outside), place)
    return {name: column.reshape(shape)[()] for name, column in results.items()}


def _answer(
    desk: Desk, trades: np.ndarray, names: Sequence[str], estimate: Callable[[np.ndarray, Place], Results], place: Place
) -> Results:
    """These results: exact for the trades whose outcome is certain, and from `estimate` for the others."""
    certain = desk.is_certain(trades)
    results = {name: np.full(len(trades), np.nan) for name in names}
    if (rows := np.flatnonzero(~certain)).size:
        for name, column in estimate(trades[rows], lambda row: place(rows[row])).items():
            results[name][rows] = column
    if certain.any():
        known: dict[str, Any] = {"price": desk.certain_prices(trades[certain]), "model_error": 0.0, "stderr": 0.0}
        if "time_decay" in names:
            known |= dict(zip(greek_names(desk.product), certain_greeks(desk, trades[certain]).T, strict=True))
        for name in known.keys() & results.keys():
            results[name][certain] = known[name]
    return results


def _from_model(model: Model, outside: Outside, trades: np.ndarray, place: Place) -> Results:
    desk, models = desk_for(model.problem), models_of(model)
    points = desk.points(trades)
    misses = [leg.problem.box.outside(each) for leg, each in zip(models, points, strict=True)]
    beyond = np.flatnonzero(np.concatenate(misses, axis=1).any(axis=1))
    if outside == "error" and beyond.size:
        row, leg = beyond[0], 0 if misses[0][beyond[0]].any() else 1
        cause = complain(desk.problems[leg], points[leg][row], int(misses[leg][row].argmax()))
        raise FeynkacError(f'{place(row)}: {cause}; set outside to "simulate" or "nan", or train on a wider range')

    values = np.column_stack([leg.evaluate(each) for leg, each in zip(models, points, strict=True)])
    settled = desk.settle(trades, values)
    results = {"price": settled["price"], "implied_vol": _implied_vols(desk, trades, settled, 0.0)}
    results |= dict(zip(greek_names(desk.product), greeks(model, trades).T, strict=True))
    results["model_error"] = np.abs(settled["slopes"]) @ [leg.measured().typical_error for leg in models]
    for column in results.values():
        column[beyond] = np.nan
    if outside == "simulate":
        results["stderr"] = np.full(len(trades), np.nan)
        rng = np.random.default_rng(0)
        for name, column in _simulate(desk, None, None, rng, trades[beyond], lambda row: place(beyond[row])).items():
            results[name][beyond] = column
    return results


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
    trades, shape = read_trades(desk, table, terms, place)
    found = _answer(desk, trades, SIMULATED, partial(_simulate, desk, paths, tolerance, rng), place)
    return {name: column.reshape(shape)[()] for name, column in found.items()}


def read_trades(desk: Desk, table: Table, terms: Mapping[str, Any], place: Place) -> tuple[np.ndarray, tuple[int, ...]]:
    """The trades as rows, and the shape that they came in."""
    trades = desk.terms.gather(table, terms, place)
    rows, own = trades.reshape(-1, trades.shape[-1]), desk.terms.box.positions
    if table is not None:
        check_conditions(table, desk.product.features, own, place)
        for term in desk.terms.terms.values():
            if term.words:
                check_agreement(table, term, rows[:, own[term.name]], own, place)
    return rows, trades.shape[:-1]


def complain(problem: Problem, point: np.ndarray, position: int) -> str:
    """Say in the desk's words how a point misses its box."""
    box = problem.box
    name = next(name for name, part in box.slices.items() if part.start <= position < part.stop)
    asset = f" of asset {position - box.slices[name].start}" if box.inputs[name].shape else ""
    return (
        f"{product_for(problem).meanings[name]}{asset} is {point[position]:.6g}, "
        f"outside the trained range [{box.low[position]:.6g}, {box.high[position]:.6g}]"
    )


def _implied_vols(
    desk: Desk, trades: np.ndarray, settled: dict[str, np.ndarray], stderr: np.ndarray | float
) -> np.ndarray:
    """NaN where the product has none, or where the time value is lost in the error."""
    if "time_value" not in settled:
        return np.full(len(trades), np.nan)
    value, least = settled["time_value"], np.maximum(3 * stderr / settled["unit"], _LEAST_TIME_VALUE)
    maturity = trades[:, desk.terms.box.locate("maturity")]
    return implied_vols(settled["log_strike"], np.where(value > least, value, np.nan), maturity)


def _simulate(
    desk: Desk, paths: int | None, tolerance: float | None, rng: np.random.Generator, trades: np.ndarray, place: Place
) -> dict[str, np.ndarray]:
    legs = list(zip(desk.problems, desk.points(trades), strict=True))
    # The price is linear in each u, once a vanilla is above its bound.
    slopes = np.abs(desk.settle(trades, np.full((len(trades), len(legs)), 1e9))["slopes"])
    allowed = None if tolerance is None else check_positive("tolerance", tolerance) / slopes.sum(axis=1)
    estimates = [
        simulate_points(problem.equation, points, paths, allowed, rng, place=place) for problem, points in legs
    ]
    settled = desk.settle(trades, np.column_stack([estimate.u for estimate in estimates]))
    stderr = np.linalg.norm(slopes * np.column_stack([estimate.stderr for estimate in estimates]), axis=1)
    return dict(zip(SIMULATED, [settled["price"], _implied_vols(desk, trades, settled, stderr), stderr], strict=True))
