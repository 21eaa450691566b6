"""Calls and puts with one barrier, which is watched continuously."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market import features as kinds
from feynkac.market.black import black_value
from feynkac.market.products.base import VANILLA, VOL, Many, Product, Settlement, Values, discount, forwards
from feynkac.market.terms import Term, flag

# The sign is that of spot less barrier, and 2 is a knock-in.
_BARRIER_TYPE = Term("barrier_type", -2, 2, words={"down_out": 1, "down_in": 2, "up_out": -1, "up_in": -2})
_HITS = ("barrier_hit", "knocked_in", "knocked_out")


class Barrier(Product):
    """A knock-in is Black's vanilla less a knock-out that pays minus the rebate if it survives."""

    name = "barrier"
    meanings: Mapping[str, str] = {
        "t": "maturity",
        **{name: f"{name} / spot" for name in ("strike", "barrier", "rebate")},
        **{name: name for name in ("vol", "rate", "dividend", "call")},
        "cash": "-rebate / spot",
    }
    lognormal = True
    features = (
        *kinds.NOT_EUROPEAN,
        *kinds.NOT_ONE_ASSET,
        *(kinds.PAST_HIT, kinds.DISCRETE_WATCHING, kinds.OTHER_BARRIER, kinds.REBATE_TIMING),
        *(kinds.AVERAGE, kinds.VANILLA),
    )

    def list_terms(self) -> list[Term]:
        rebate = Term("rebate", 0, default=0.0, misnomer=r"\breb(?!al)")
        return [*VANILLA, VOL, _BARRIER_TYPE, Term("barrier"), rebate, *map(flag, _HITS)]

    def faults(self, trades: Many) -> Iterator[tuple[np.ndarray, str]]:
        yield (trades["knocked_in"] > 0) & ~_knocks_in(trades), "knocked_in is yes, but barrier_type is a knock-out"
        yield (trades["knocked_out"] > 0) & _knocks_in(trades), "knocked_out is yes, but barrier_type is a knock-in"

    def inputs(self, trade: Values) -> Values:
        spot, knock_in = trade["spot"], _knocks_in(trade)
        return {
            "t": trade["maturity"],
            **{name: trade[name] for name in ("vol", "rate", "dividend")},
            "strike": trade["strike"] / spot,
            "barrier": trade["barrier"] / spot,
            "call": (trade["right"] + 1) / 2,
            "cash": jnp.where(knock_in, -trade["rebate"] / spot, 0.0),
            "rebate": jnp.where(knock_in, 0.0, trade["rebate"] / spot),
        }

    def settle(self, trade: Values, value: Array) -> Settlement:
        knock_in, knock_out, vanilla = _knocks_in(trade), trade["spot"] * value, _vanilla(trade)
        rebate = trade["rebate"] * jnp.where(knock_in, discount(trade), jnp.maximum(discount(trade), 1))
        return Settlement(jnp.where(knock_in, vanilla - knock_out, knock_out), 0.0, vanilla + rebate)

    def trade_at(self, inputs: Values) -> Values:
        knock_in = inputs["call"] > 0.5
        kind = jnp.where(inputs["barrier"] < 1, 1, -1) * (1 + knock_in)
        rebate = jnp.where(knock_in, -inputs["cash"], inputs["rebate"])
        trade = {**inputs, "spot": 1.0, "maturity": inputs["t"], "barrier_type": kind, "rebate": rebate}
        return trade | dict.fromkeys(_HITS, 0.0)

    def refined(self, trade: Values, price: Array, greeks: list[Array]) -> list[Array]:
        """The PDE gives gamma from first derivatives. Near the barrier these are far better than the second one."""
        delta, _, vega, decay, by_rate = jnp.hstack(greeks)
        spot, rate = trade["spot"], trade["rate"]
        gamma = 2 * (rate * price - (rate - trade["dividend"]) * spot * delta - decay) / (trade["vol"] * spot) ** 2
        return [delta, gamma, vega, decay, by_rate]

    def is_certain(self, trades: Many) -> np.ndarray:
        return super().is_certain(trades) | _hit_before(trades) | _beyond(trades)

    def certain_gain(self, trade: Values) -> Array:
        gain = trade["right"] * (forwards(trade) - trade["strike"])
        # With noise left, the vanilla that a hit leaves has no kink.
        return jnp.where(trade["vol"] * trade["maturity"] > 0, 1.0, gain)

    def certain_price(self, trade: Values) -> Array:
        """The barrier is hit already, or else the spot moves straight to its forward and may meet it on the way."""
        already = _hit_before(trade) | _beyond(trade)
        later = _beyond({**trade, "spot": forwards(trade)}) & ~already
        carry = jnp.where(later, trade["rate"] - trade["dividend"], 1.0)
        time_of_hit = jnp.where(later, jnp.log(trade["barrier"] / trade["spot"]) / carry, 0.0)
        # The rebate of an earlier hit has been paid.
        rebate = jnp.where(_hit_before(trade), 0.0, trade["rebate"] * jnp.exp(-trade["rate"] * time_of_hit))
        hit, vanilla = later | already, _vanilla(trade)
        knock_in = jnp.where(hit, vanilla, trade["rebate"] * discount(trade))
        return jnp.where(_knocks_in(trade), knock_in, jnp.where(hit, rebate, vanilla))


def _knocks_in(trade: Values) -> Any:
    return abs(trade["barrier_type"]) == 2


def _hit_before(trade: Values) -> Any:
    return sum(trade[name] for name in _HITS) > 0


def _beyond(trade: Values) -> Any:
    return trade["barrier_type"] * (trade["spot"] - trade["barrier"]) <= 0


def _vanilla(trade: Values) -> Array:
    variance = trade["vol"] ** 2 * trade["maturity"]
    value = black_value(
        trade["right"], forwards(trade), trade["strike"], jnp.sqrt(jnp.where(variance > 0, variance, 1))
    )
    gain = jnp.maximum(trade["right"] * (forwards(trade) - trade["strike"]), 0)
    return discount(trade) * jnp.where(variance > 0, value, gain)
