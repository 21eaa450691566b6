"""Counting where a model's prices are not monotone or not convex in the strike."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.display import Block, Displayed
from feynkac.errors import FeynkacError
from feynkac.frames import Table, as_mapping
from feynkac.market.desk import Desk, desk_for, over_rows
from feynkac.market.pricing import complain, fuller_model, read_trades
from feynkac.market.products.base import flat
from feynkac.market.terms import Place, by_index
from feynkac.model.model import Model
from feynkac.options import check_whole
from feynkac.problem.sampling import uniform_points

MAX_LADDERS = 20_000
_RUNGS = 41
_AROUND = np.linspace(0.7, 1.3, _RUNGS)
# As a share of the strike. The network computes in single precision, so less is rounding.
_ROUNDING = 1e-7


@dataclass(frozen=True)
class Violations:
    tested: int
    violations: int
    worst: float
    """The most that a spread or butterfly of one option is worth below 0, as a share of its strike."""
    where: str | None


@dataclass(frozen=True)
class ArbitrageCheck(Displayed):
    ladders: int
    monotonicity: Violations
    """Of neighbouring strikes: a call must not rise, and a put must not fall."""
    convexity: Violations
    """Of three neighbouring strikes."""

    def blocks(self) -> list[Block]:
        kinds = {"monotonicity": self.monotonicity, "convexity": self.convexity}
        rows = [["", "tested", "violations", "worst / strike"]]
        rows += [[name, f"{v.tested:,}", f"{v.violations:,}", f"{v.worst:.1e}"] for name, v in kinds.items()]
        places = [f"Worst {name}: {found.where}" for name, found in kinds.items() if found.where]
        return [f"On {self.ladders:,} ladders of up to {_RUNGS} strikes:", rows, *places]


def check(
    model: Model, table: Table = None, /, *, ladders: int = 1000, seed: int = 0, place: Place = by_index, **terms: Any
) -> ArbitrageCheck:
    """Price ladders of strikes, and count the spreads and butterflies that cost less than nothing.

    With trades, each gets a ladder from 70% to 130% of its strike, as far as the box reaches. Without, there are
    `ladders` random trades, with strikes across the whole box.
    """
    table = as_mapping(table)
    model = fuller_model(model.problem, [*(() if table is None else table.keys()), *terms]) or model
    desk, rng = desk_for(model.problem), np.random.default_rng(check_whole("seed", seed, 0))
    if desk.product.strike_input is None:
        raise FeynkacError(f"check prices ladders of strikes, and {desk.product.name} has no strike")
    strike, right = desk.terms.box.locate("strike"), desk.terms.box.locate("right")
    if table is None and not terms:
        rungs = _random_ladders(desk, check_whole("ladders", ladders, 1, MAX_LADDERS), rng)
    else:
        given = read_trades(desk, table, terms, place)
        trades = given.piece(0, check_whole("the number of trades", len(given), 1, MAX_LADDERS))
        trades = trades[(rows := np.flatnonzero(~desk.product.is_certain(desk.terms.by_name(trades))))]
        if not rows.size:
            raise FeynkacError("none of these trades needs the model, so there is nothing to check")
        points = desk.points(trades)
        if (beyond := model.problem.box.outside(points).any(axis=1)).any():
            raise FeynkacError(f"{place(rows[beyond][0])}: {complain(model.problem, points[beyond][0])}")
        rungs = np.repeat(trades[:, None], _RUNGS, axis=1)
        rungs[..., strike] *= _AROUND
    trades = rungs.reshape(-1, rungs.shape[-1])
    points = desk.points(trades)
    values = np.where(model.problem.box.outside(points).any(axis=1), np.nan, model.evaluate(points))
    prices, strikes = desk.settle(trades, values)["price"].reshape(-1, _RUNGS), rungs[..., strike]
    share = np.diff(strikes)[:, :-1] / (strikes[:, 2:] - strikes[:, :-2])
    spreads = -rungs[:, 1:, right] * np.diff(prices) * np.sign(np.diff(strikes))
    butterflies = (1 - share) * prices[:, :-2] + share * prices[:, 2:] - prices[:, 1:-1]

    def count(costs: np.ndarray) -> Violations:
        tested, losses = int(np.isfinite(costs).sum()), np.nan_to_num(-costs / strikes[:, 1 : 1 + costs.shape[1]])
        found, (ladder, rung) = int((losses > _ROUNDING).sum()), np.unravel_index(losses.argmax(), losses.shape)
        if not found:
            return Violations(tested, 0, 0.0, None)
        return Violations(tested, found, float(losses.max()), desk.terms.describe(rungs[ladder, rung + 1]))

    return ArbitrageCheck(len(rungs), count(spreads), count(butterflies))


def _random_ladders(desk: Desk, count: int, rng: np.random.Generator) -> np.ndarray:
    box, right = desk.product.problem.box, desk.terms.terms["right"]
    points, along = (
        np.repeat(uniform_points(box, count, rng), _RUNGS, axis=0),
        box.locate_free(str(desk.product.strike_input)),
    )
    points[:, along] = box.from_unit(np.tile(np.linspace(0, 1, _RUNGS), count)[:, None], along)

    def trade_at(point: Array, right: Array) -> Array:
        return flat(desk.terms.box.inputs, {**desk.product.trade_at(box.unpack(point)), "right": jnp.asarray(right)})

    rights = np.repeat(rng.choice([right.low, right.high], count), _RUNGS)
    return over_rows(jax.jit(jax.vmap(trade_at)), points, rights).reshape(count, _RUNGS, -1)
