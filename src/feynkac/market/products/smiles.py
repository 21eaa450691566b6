"""The smile models that ship: each is an own model, with a desk's conventions on top."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.market.products.base import VANILLA, Many, Values, forwards
from feynkac.market.products.european import OwnModel
from feynkac.market.terms import Term
from feynkac.problem.box import Input

_RHO = Term("rho", -1, 1)


class Heston(OwnModel):
    name = "heston"
    blacks_vega = False

    def list_terms(self) -> list[Term]:
        return [*VANILLA, Term("v0", 0, 100), Term("kappa", 0), Term("theta", 0, 100), Term("xi", 0), _RHO]

    def is_certain(self, trades: Many) -> np.ndarray:
        no_variance = (trades["v0"] == 0) & (trades["kappa"] * trades["theta"] == 0)
        return (trades["maturity"] == 0) | (no_variance & (trades.get("intensity", 0) == 0))

    def bumped(self, trade: Values, vol: Array) -> Values:
        return {**trade, "v0": trade["v0"] + vol * (2 * jnp.sqrt(trade["v0"]) + vol)}


class Bates(Heston):
    name = "bates"

    def list_terms(self) -> list[Term]:
        return [*super().list_terms(), Term("intensity", 0), Term("log_jump_mean", -10, 10), Term("log_jump_sd", 0)]


class Sabr(OwnModel):
    """dF = vol · level · (F / level)^beta dW, where the vol starts at alpha. The textbook's level is 1."""

    name = "sabr"
    meanings: Mapping[str, str] = {"t": "maturity × (alpha × forward^(beta - 1))^2", "wander": "nu × sqrt(maturity)"}

    def list_terms(self) -> list[Term]:
        return [*VANILLA, Term("alpha"), Term("beta", 0, 1), Term("nu", 0), _RHO, Term("level", default=1.0)]

    def inputs(self, trade: Values) -> Values:
        vol = trade["alpha"] * (forwards(trade) / trade["level"]) ** (trade["beta"] - 1)
        maturity = trade["maturity"]
        return {**super().inputs(trade), "t": vol * vol * maturity, "wander": trade["nu"] * jnp.sqrt(maturity)}

    def trade_at(self, inputs: Values) -> Values:
        own = {"maturity": 1.0, "alpha": jnp.sqrt(inputs["t"]), "nu": inputs["wander"], "level": 1.0}
        return {**super().trade_at(inputs), **own}

    @property
    def maturities(self) -> tuple[float, float]:
        return 0.0, 100.0

    def ranges(self, forward: float, longest: float, held: Mapping[str, float]) -> list[Input]:
        """With beta free, the textbook's alpha could lie anywhere from a vol to a vol times the forward. The level is
        then the forward, which makes alpha a vol."""
        box, root = self.problem.box.inputs, math.sqrt(longest)
        level = held.get("level", 1.0 if "beta" in held or 0.5 <= forward <= 2 else forward)
        factors = (forward / level) ** (1 - np.array([held.get("beta", 0.0), held.get("beta", 1.0)]))
        ends = {
            "alpha": (0.01 * factors.min(), min(math.sqrt(box["t"].high) / root, 5) * factors.max()),
            "nu": (box["wander"].low / root, box["wander"].high / root),
            "level": (level, level),
        }
        own = {name: Input(name, np.array(low), np.array(high), name == "alpha") for name, (low, high) in ends.items()}
        return [own.get(name) or box[name] for name in self.parameters]
