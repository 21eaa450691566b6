"""Taking the premium for early exercise out of American quotes, with the shipped `american` model.

Each quote gets the one vol at which the model gives its price, and is then worth Black's price at that vol. A
maturity's forward and rate are those at which each strike's call and put have the same vol.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from feynkac.market.black import implied_vols
from feynkac.market.pricing import shipped_model

# A search for a vol gains about a digit in each round, and less where the option is deep in the money.
_ROUNDS_OUT_OF_THE_MONEY, _ROUNDS = 3, 12
# As a share of the European option's.
_LEAST_VEGA = 0.25
_STEPS = 12
# Pairs count within this share of the forward, or else as many of the nearest.
_NEAR, _FEWEST_PAIRS = 0.25, 5
# Short maturities say next to nothing of the rate. It then stays near this guess, give or take this much.
_USUAL_RATE, _RATE_DOUBT = 0.03, 0.03
# Dividends are not negative, so a forward is at most the spot with its interest. It may seem so by this share. If by
# much more, the spot is stale.
_SPOT_DOUBT = 5e-4
# As a share of the strike, the least that a pair is taken to be off by.
_LEAST_NOISE = 3e-5


class Options(NamedTuple):
    """American ones, with an entry of each array for each."""

    right: np.ndarray
    strike: np.ndarray
    maturity: np.ndarray
    forward: np.ndarray
    rate: np.ndarray
    spot: np.ndarray
    """It serves only to tell how much of the forward's growth is dividends."""

    def where(self, rows: np.ndarray) -> "Options":
        return Options(*(part[rows] for part in self))


class Twins(NamedTuple):
    """Rows of options, for each strike that has both a call and a put."""

    calls: np.ndarray
    puts: np.ndarray
    groups: np.ndarray
    """The number of each one's maturity."""


def european_prices(options: Options, prices: np.ndarray, rounds: int = _ROUNDS) -> np.ndarray:
    """NaN where no vol gives the price, or where exercising is so near that it hardly depends on the vol."""
    vols = _vols(options, prices)
    for _ in range(rounds):
        premiums = _premiums(options, vols)
        vols, before = _vols(options, prices - premiums), vols
        if not (np.abs(vols - before) > 1e-5).any():
            break
    if rounds == _ROUNDS:
        black_fall = _black(options, vols) - _black(options, 0.95 * vols)
        fall = black_fall + premiums - _premiums(options, 0.95 * vols)
        vols = np.where((np.abs(vols - before) < 1e-3) & (fall >= _LEAST_VEGA * black_fall), vols, np.nan)
    return np.where(np.isfinite(vols), prices - premiums, np.nan)


def implied_carry(
    options: Options, mid: np.ndarray, half_spread: np.ndarray, pairs: Twins, rate_is_known: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's forward and rate, by robust Gauss-Newton steps on all groups at once.

    The options hold first guesses. A spot of NaN is taken to pay no dividend before the first expiry.
    """
    pairs = _near_the_money(options, pairs)
    count, firsts = pairs.groups.max() + 1, pairs.calls[np.unique(pairs.groups, return_index=True)[1]]
    maturity, strike = options.maturity[firsts], options.strike[pairs.calls]
    state = np.stack(
        [np.log(options.forward[firsts]), options.rate[firsts] if rate_is_known else np.full(count, _USUAL_RATE)]
    )
    noise = np.maximum(np.hypot(half_spread[pairs.calls], half_spread[pairs.puts]) / 2, _LEAST_NOISE * strike)
    low = strike < options.forward[pairs.calls]
    outer, inner = np.where(low, pairs.puts, pairs.calls), np.where(low, pairs.calls, pairs.puts)

    def misses(state: np.ndarray) -> np.ndarray:
        """Of the option in the money, priced at the vol of its twin."""
        spot = np.where(
            np.isnan(options.spot[outer]), np.exp(state[0, 0] - state[1, 0] * maturity[0]), options.spot[outer]
        )
        carry = {"forward": np.exp(state[0])[pairs.groups], "rate": state[1][pairs.groups], "spot": spot}
        known, twins = options.where(outer)._replace(**carry), options.where(inner)._replace(**carry)
        vols = _vols(known, european_prices(known, mid[outer], _ROUNDS_OUT_OF_THE_MONEY))
        return (_black(twins, vols) + _premiums(twins, vols) - mid[inner]) / noise

    def totals(values: np.ndarray) -> np.ndarray:
        return np.bincount(pairs.groups, values, count)

    for number in range(_STEPS):
        here = misses(state)
        slopes = np.stack([(misses(state + move) - here) / move.sum() for move in np.diag([1e-4, 1e-3])[..., None]])
        usable = np.isfinite(here) & np.isfinite(slopes).all(axis=0)
        here, slopes = np.where(usable, here, 0.0), np.where(usable, slopes, 0.0) * [[1], [not rate_is_known]]
        # Cauchy's weights, on a scale that follows each group's usual miss.
        usual = np.array([np.median(np.abs(here[pairs.groups == group])) for group in range(count)])
        scale = np.maximum(usual, 1)[pairs.groups]
        weights = 1 / (1 + (here / (2 * scale)) ** 2) / (scale if number > 2 else 1) ** 2
        curvature = np.array([[totals(weights * a * b) for b in slopes] for a in slopes]).T + np.diag(
            [1, _RATE_DOUBT**-2]
        )
        gradient = np.array([totals(weights * slope * here) for slope in slopes]).T
        gradient[:, 1] += (state[1] - _USUAL_RATE) * _RATE_DOUBT**-2 * (not rate_is_known)
        excess = np.nan_to_num(state[0] - np.log(options.spot[firsts]) - state[1] * maturity) / _SPOT_DOUBT
        pull = (excess > 0) * (not rate_is_known) / (1 + (excess / 4) ** 2) ** 2
        along = np.column_stack([np.ones(count), -maturity]) / _SPOT_DOUBT
        curvature = curvature + pull[:, None, None] * along[:, :, None] * along[:, None, :]
        gradient += (pull * excess)[:, None] * along
        step = np.linalg.solve(curvature, -gradient[..., None])[..., 0].T
        step /= np.maximum(np.abs(step[1]) / 0.02, 1)
        state = state + step
        if np.abs(step * [np.ones(count), maturity]).max() < 1e-6:
            break
    return np.exp(state[0]), state[1]


def _near_the_money(options: Options, pairs: Twins) -> Twins:
    distance, kept = np.abs(np.log(options.strike / options.forward))[pairs.calls], []
    for group in np.unique(pairs.groups):
        rows = np.flatnonzero(pairs.groups == group)
        kept.append(rows[np.argsort(distance[rows])][: max((distance[rows] < _NEAR).sum(), _FEWEST_PAIRS)])
    return Twins(*(part[np.concatenate(kept)] for part in pairs))


def _premiums(options: Options, vols: np.ndarray) -> np.ndarray:
    """What early exercise adds at these vols. Beyond the model's box, that of the nearest option within it, or the same
    share of the price if that is less."""
    right, strike, maturity, forward, rate, spot = options
    model, vols = shipped_model("american"), np.nan_to_num(vols, nan=0.2)
    box = model.problem.box
    dividend = np.clip(rate - np.log(forward / spot) / maturity, 0, box.inputs["dividend"].high)
    # Only the products of time with the variance and the rates matter, so another clock brings more within the box.
    longest, (least, most) = box.high[0], (box.inputs["vol"].low, box.inputs["vol"].high)
    pace = np.minimum(np.maximum((vols / most) ** 2, np.minimum((vols / least) ** 2, 1)), longest / maturity)
    inputs = {"t": maturity * pace, "vol": vols / np.sqrt(pace), "rate": rate / pace, "dividend": dividend / pace}
    inputs |= {"x": forward * np.exp((dividend - rate) * maturity) / strike, "call": (right + 1) / 2}
    points = np.clip(box.gather(inputs), box.low, box.high)
    near = {name: points[:, box.positions[name]] for name in inputs}
    growth = np.exp((near["rate"] - near["dividend"]) * near["t"])
    same = Options(right, np.ones(len(strike)), near["t"], near["x"] * growth, near["rate"], near["x"])
    european = _black(same, near["vol"])
    # The bounds are those of the product `american`, and are what counts for options that are worth very little.
    dividend, rate = np.where(right < 0, near["dividend"], 0.0), np.where(right * near["rate"] >= 0, near["rate"], 0.0)
    patient = same._replace(forward=near["x"] * np.exp((rate - dividend) * near["t"]), rate=rate)
    premiums = np.clip(model.evaluate(points), european, _black(patient, near["vol"])) - european
    further = _black(same._replace(forward=inputs["x"] * growth), near["vol"])
    return strike * premiums * np.minimum(further / np.maximum(european, 1e-300), 1)


def _black(options: Options, vols: np.ndarray) -> np.ndarray:
    right, strike, maturity, forward, rate, _ = options
    spread = vols * np.sqrt(maturity)
    up = np.log(forward / strike) / spread + spread / 2
    return np.exp(-rate * maturity) * right * (forward * ndtr(right * up) - strike * ndtr(right * (up - spread)))


def _vols(options: Options, prices: np.ndarray) -> np.ndarray:
    right, strike, maturity, forward, rate, _ = options
    time_value = prices * np.exp(rate * maturity) - np.maximum(right * (forward - strike), 0)
    return implied_vols(np.log(strike / forward), time_value / forward, maturity)
