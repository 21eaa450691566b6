"""The built-in files that have a `[training]` table, trained with it and without, for the same time."""

import harness
import numpy as np
import plain
import pricers
import tomlkit

import feynkac


def single_asset(name, model, count):
    """The mean error over random trades, as a share of their spots."""
    trades = pricers.random_trades(name, count, np.random.default_rng(0))
    truth = pricers.each(pricers.european if name == "black-scholes" else getattr(pricers, name), trades)
    return np.mean(np.abs(feynkac.market.price(model, trades)["price"] - truth) / trades["spot"])


def heston(name, model, count):
    """The mean error in vol points."""
    trades, _, vols = pricers.heston_sample(count, np.random.default_rng(0))
    del trades["z"]
    return 100 * np.mean(np.abs(np.nan_to_num(feynkac.market.price(model, trades)["implied_vol"]) - vols))


def basket(name, model, count):
    """The mean error over the mean price."""
    case = plain.Case(name, count / 256)
    return np.abs(model(**case.inputs) - case.truth).mean() / case.truth.mean()


ERRORS = {
    "basket": basket,
    "black-scholes": single_asset,
    "heston": heston,
    "asian": single_asset,
    "barrier": single_asset,
}


def compare(name, options):
    data, errors = feynkac.load_problem(name, {"d": 50} if name == "basket" else {}).to_dict(), {}
    for kind, problem in {"hinted": data, "plain": {key: data[key] for key in data if key != "training"}}.items():
        (path := harness.WORK / f"{name}-{kind}.toml").write_text(tomlkit.dumps(problem))
        model, _ = harness.train(path, path.stem, "--time", 40 * options.scale)
        errors[kind] = ERRORS[name](name, model, 256 if options.scale >= 0.05 else 16)
    harness.show(name, **errors, ratio=errors["plain"] / errors["hinted"])


if __name__ == "__main__":
    options = harness.parser(__doc__).parse_args()
    for name in options.names or ERRORS:
        compare(name, options)
