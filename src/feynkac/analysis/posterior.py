"""The posterior of a fit, by the No-U-Turn sampler of BlackJAX."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from feynkac.analysis.fitting import Fit
from feynkac.errors import FeynkacError
from feynkac.precision import precision

_CHAINS, _WARM_UP, _DRAWS = 4, 250, 500


@dataclass(frozen=True)
class Marginal:
    mean: float
    sd: float
    low: float
    """The 2.5% quantile."""
    high: float
    r_hat: float
    ess: float
    """The effective sample size."""


@dataclass(frozen=True)
class Posterior:
    parameters: dict[str, Marginal]
    divergences: int
    converged: bool
    """R-hat under 1.05, an effective sample size above 100, and divergences in under 1% of the draws."""
    samples: dict[str, np.ndarray]
    """Chains × draws."""


def require_sampler() -> None:
    if find_spec("blackjax") is None:
        raise FeynkacError('a posterior needs BlackJAX; install the extra with pip install ".[posterior]"')


def sample_posterior(fit: Fit, optima: list[np.ndarray], spread: np.ndarray, noise: float, seed: int) -> Posterior:
    """The prior is uniform in the box (in the logarithm, for a log-scaled input). Chains start near `optima`."""
    import blackjax

    box, value = fit.surface.box, fit.surface.value
    # As in the standard errors, the network's error counts as if all rows shared it.
    shared = fit.surface.error * len(fit.points) ** 0.5
    sd = np.hypot(noise if fit.sd is None else fit.sd, shared)
    log, ends = box.log[fit.positions], np.array([box.low, box.high])[:, fit.positions]
    low, high = np.log(ends, out=ends, where=log)

    def log_density(free: Array) -> Array:
        scaled = low + (high - low) * jax.nn.sigmoid(free)
        points = jnp.asarray(fit.points).at[:, fit.positions].set(jnp.where(log, jnp.exp(scaled * log), scaled))
        misses = (jax.vmap(value)(points) - fit.observed) / sd
        return jnp.sum(jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)) - misses @ misses / 2

    def chain(key: Array, start: Array) -> tuple[Array, Array]:
        first, second = jax.random.split(key)
        adaptation = blackjax.window_adaptation(
            blackjax.nuts, log_density, is_mass_matrix_diagonal=False, max_num_doublings=7
        )
        (state, tuned), _ = adaptation.run(first, start, _WARM_UP)

        def draw(state: Any, key: Array) -> tuple[Any, tuple[Array, Array]]:
            state, info = blackjax.nuts(log_density, **tuned).step(key, state)
            return state, (state.position, info.is_divergent)

        return jax.lax.scan(draw, state, jax.random.split(second, _DRAWS))[1]

    rng = np.random.default_rng(seed)
    starts = np.resize(optima, (_CHAINS, len(low))) + np.minimum(2 * spread, 0.1) * rng.normal(size=(_CHAINS, len(low)))
    with precision(True):
        run, keys = jax.jit(chain), jax.random.split(jax.random.key(seed), _CHAINS)
        chains = [
            run(key, scipy.special.logit(np.clip(start, 1e-3, 1 - 1e-3)))
            for key, start in zip(keys, starts, strict=True)
        ]
        draws, divergent = (np.array(part) for part in zip(*chains, strict=True))
        draws = fit.values(scipy.special.expit(draws))
        halves = np.concatenate(np.split(draws, 2, axis=1))
        r_hat = np.ravel(blackjax.diagnostics.potential_scale_reduction(halves))
        ess = np.ravel(blackjax.diagnostics.effective_sample_size(halves))
    samples = {box.columns[position]: draws[..., i] for i, position in enumerate(fit.positions)}
    marginals = {
        name: Marginal(*map(float, [s.mean(), s.std(), *np.quantile(s, [0.025, 0.975]), r_hat[i], ess[i]]))
        for i, (name, s) in enumerate(samples.items())
    }
    converged = bool(r_hat.max() < 1.05 and ess.min() > 100 and divergent.mean() < 0.01)
    return Posterior(marginals, int(divergent.sum()), converged, samples)
