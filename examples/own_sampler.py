"""A model inside JAX code of your own: the posterior of a volatility, with a prior that `calibrate` does not have.

python examples/own_sampler.py    # needs the extra `posterior`, for BlackJAX
"""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import feynkac

model = feynkac.load_model("black-scholes")
forwards, noise = np.linspace(0.8, 1.2, 20), 0.002
observed = model(t=1, x=forwards, vol=0.25) + np.random.default_rng(0).normal(0, noise, len(forwards))


def log_density(log_vol):
    prices = model.function(t=1, x=forwards, vol=jnp.exp(log_vol))
    log_prior = -(((log_vol - np.log(0.2)) / 0.5) ** 2) / 2
    # Outside the trained box the prices are NaN, and the sampler rejects the move.
    return log_prior - jnp.sum(((prices - observed) / noise) ** 2) / 2


sampler = blackjax.hmc(log_density, step_size=0.002, inverse_mass_matrix=jnp.ones(1), num_integration_steps=5)


def step(state, key):
    state, _ = sampler.step(key, state)
    return state, state.position


_, draws = jax.lax.scan(step, sampler.init(jnp.log(0.24)), jax.random.split(jax.random.key(0), 2000))
vols = np.exp(draws[200:])
print(f"vol {vols.mean():.2f} ± {vols.std():.4f}")
