"""Options that read one asset's whole path."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from feynkac.market import features as kinds
from feynkac.market.products.base import Product, Settlement, Values, by_parity, discount, forwards
from feynkac.market.products.european import VANILLA, VOL, settle_vanilla, vanilla_leg
from feynkac.market.terms import Term

# The sign is that of spot less barrier, and 2 is a knock-in.
_BARRIER_TYPE = Term("barrier_type", -2, 2, words={"down_out": 1, "down_in": 2, "up_out": -1, "up_in": -2})


class Asian(Product):
    name = "asian"
    meanings: ClassVar = {"t": "maturity", "strike": "strike / spot", "vol": "vol", "carry": "rate - dividend"}
    features = (
        *kinds.NOT_EUROPEAN,
        *kinds.NOT_ONE_ASSET,
        *(kinds.BARRIER, kinds.VANILLA, kinds.OTHER_AVERAGE, kinds.BEGUN_AVERAGE, kinds.DISCRETE_FIXINGS),
    )

    def list_terms(self, states: int) -> list[Term]:
        return [*VANILLA, VOL]

    def legs(self, trade: Values) -> list[Values]:
        strike, carry = trade["strike"] / trade["spot"], trade["rate"] - trade["dividend"]
        return [{"t": trade["maturity"], "strike": strike, "vol": trade["vol"], "carry": carry}]

    def forward(self, trade: Values) -> Array:
        return trade["spot"] * self.problem.equation.definitions["forward"](
            {**self.legs(trade)[0], "horizon": trade["maturity"]}
        )

    def settle(self, trade: Values, values: Array) -> Settlement:
        return by_parity(trade, self.forward(trade), trade["spot"] * values[0])

    def trade_at(self, inputs: Values) -> Values:
        return {**inputs, "spot": 1.0, "maturity": inputs["t"], "rate": inputs["carry"], "dividend": 0.0}

    def certain_gain(self, trade: Values) -> Array:
        level = jnp.where(trade["maturity"] == 0, trade["spot"], self.forward(trade))
        return trade["right"] * (level - trade["strike"])

    def aged(self, trade: Values, time: Array) -> tuple[Values, Array]:
        # The average has begun: what is left is a smaller, fresh option on the rest of it.
        left = 1 - time / jnp.where(trade["maturity"] > 0, trade["maturity"], jnp.inf)
        strike = (trade["strike"] - (1 - left) * trade["spot"]) / left
        return {**trade, "maturity": trade["maturity"] - time, "strike": strike}, left


def _hit(trade: Values) -> Array:
    return trade["barrier_type"] * (trade["spot"] - trade["barrier"]) <= 0


class Barrier(Product):
    """A knock-in is the vanilla less a knock-out that pays minus the rebate if it survives."""

    name = "barrier"
    meanings: ClassVar = {
        "t": "maturity",
        **{name: f"{name} / spot" for name in ("strike", "barrier", "rebate")},
        **{name: name for name in ("vol", "rate", "dividend", "call")},
        "cash": "-rebate / spot",
    }
    vanilla = True
    features = (
        *kinds.NOT_EUROPEAN,
        *kinds.NOT_ONE_ASSET,
        *(kinds.PAST_HIT, kinds.DISCRETE_WATCHING, kinds.OTHER_BARRIER, kinds.REBATE_TIMING),
        *(kinds.AVERAGE, kinds.VANILLA),
    )

    def list_terms(self, states: int) -> list[Term]:
        return [*VANILLA, VOL, _BARRIER_TYPE, Term("barrier"), Term("rebate", 0, default=0.0, misnomer=r"\breb(?!al)")]

    def legs(self, trade: Values) -> list[Values]:
        spot, knock_in = trade["spot"], jnp.abs(trade["barrier_type"]) == 2
        inputs = {
            "t": trade["maturity"],
            **{name: trade[name] for name in ("vol", "rate", "dividend")},
            "strike": trade["strike"] / spot,
            "barrier": trade["barrier"] / spot,
            "call": (trade["right"] + 1) / 2,
            "cash": jnp.where(knock_in, -trade["rebate"] / spot, 0.0),
            "rebate": jnp.where(knock_in, 0.0, trade["rebate"] / spot),
        }
        # After a hit this leg is not read, so it must not be refused.
        box = self.problem.box.inputs
        knock_out = {name: jnp.where(_hit(trade), float(box[name].high), value) for name, value in inputs.items()}
        return [knock_out, vanilla_leg(trade)]

    def settle(self, trade: Values, values: Array) -> Settlement:
        knock_in = jnp.abs(trade["barrier_type"]) == 2
        knock_out = jnp.where(_hit(trade), jnp.where(knock_in, 0.0, trade["rebate"]), trade["spot"] * values[0])
        vanilla, least, _ = settle_vanilla(trade, values[1])
        vanilla = jnp.where(vanilla < least, least, vanilla)
        rebate = trade["rebate"] * jnp.where(knock_in, discount(trade), jnp.maximum(discount(trade), 1))
        return Settlement(jnp.where(knock_in, vanilla - knock_out, knock_out), 0.0, vanilla + rebate)

    def trade_at(self, inputs: Values) -> Values:
        knock_in = inputs["call"] > 0.5
        kind = jnp.where(inputs["barrier"] < 1, 1, -1) * (1 + knock_in)
        rebate = jnp.where(knock_in, -inputs["cash"], inputs["rebate"])
        return {**inputs, "spot": 1.0, "maturity": inputs["t"], "barrier_type": kind, "rebate": rebate}

    def certain_gain(self, trade: Values) -> Array:
        return trade["right"] * (forwards(trade) - trade["strike"])

    def certain_price(self, trade: Values) -> Array:
        """The spot moves straight to its forward, and meets the barrier on the way or never."""
        later = _hit({**trade, "spot": forwards(trade)}) & ~_hit(trade)
        carry = jnp.where(later, trade["rate"] - trade["dividend"], 1.0)
        time_of_hit = jnp.where(later, jnp.log(trade["barrier"] / trade["spot"]) / carry, 0.0)
        hit, vanilla = later | _hit(trade), super().certain_price(trade)
        knock_in = jnp.where(hit, vanilla, trade["rebate"] * discount(trade))
        knock_out = jnp.where(hit, trade["rebate"] * jnp.exp(-trade["rate"] * time_of_hit), vanilla)
        return jnp.where(jnp.abs(trade["barrier_type"]) == 2, knock_in, knock_out)
