"""Optimiser steps on a chunk of labels, for both recipes."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from feynkac.model.form import loss_weight
from feynkac.networks.multilevel import Weights
from feynkac.precision import precision
from feynkac.problem.problem import Problem
from feynkac.training import soap
from feynkac.training.labels import Chunk
from feynkac.training.plan import Plan
from feynkac.training.settings import Settings
from feynkac.training.team import Team

WARM_UP_STEPS = 50
_DECAYING_SHARE = 0.9
# Covariances change slowly, and updating them costs half as much as a gradient.
_OBSERVE_EVERY = 4
# The paper's runs have six or seven stages of 4,000 steps.
_PAPER_STAGES = 7
_PAPER_DECAY = 0.4
_PAPER_WEIGHT_DECAY = 0.01


class State(NamedTuple):
    weights: Weights
    statistics: Weights
    optimiser: Any
    average: Weights
    """The weights to use: a running mean of recent ones, which is good before the rate has decayed."""


class Descent:
    def __init__(self, problem: Problem, plan: Plan, settings: Settings, team: Team):
        self.problem, self.plan, self.settings = problem, plan, settings
        self.paper = plan.form.kind == "paper"
        self._adamw = optax.chain(optax.scale_by_adam(), optax.add_decayed_weights(_PAPER_WEIGHT_DECAY))
        self._gradients = team.averaged(lambda arrays, batch: jax.grad(self.loss, has_aux=True)(*arrays, batch))
        self._advance = jax.jit(self._chunk)
        self._predict = jax.jit(lambda weights, points: self._values(weights, points, training=False)[0])

    def initial_state(self) -> State:
        network = self.plan.network
        arrays: Any = network.initialise(np.random.default_rng([self.settings.seed, 2]))
        weights, statistics = (
            {name: arrays[name] for name in part} for part in (network.shapes(), network.statistics_shapes())
        )
        with precision(False):
            optimiser = jax.jit(self._adamw.init if self.paper else soap.initialise)(weights)
        return jax.device_put(State(weights, statistics, optimiser, weights))

    def rates(self, steps: np.ndarray, progress: np.ndarray) -> np.ndarray:
        if self.paper:
            return self.plan.rate * (self.settings.decay or _PAPER_DECAY) ** np.floor(_PAPER_STAGES * progress)
        # A long run ends limited by the labels' noise, which the low tail of a square averages out. A short run
        # ends limited by its steps, and does better on a straight line.
        power = np.clip(self.settings.seconds / 30, 1, 2)
        return (
            self.plan.rate
            * np.minimum((steps + 1) / WARM_UP_STEPS, 1)
            * np.clip((1 - progress) / _DECAYING_SHARE, 0, 1) ** power
        )

    def advance(self, state: State, chunk: Chunk, rates: np.ndarray, step: int, count: int) -> tuple[State, bool]:
        """Take `count` steps from number `step` on, and say whether all stayed finite."""
        with precision(self.plan.labels.double):
            state, finite = self._advance(state, chunk, rates.astype(np.float32), np.int32(step), np.int32(count))
        return state, bool(finite.addressable_data(0))

    def predict(self, weights: Weights, points: np.ndarray) -> np.ndarray:
        with precision(self.plan.labels.double):
            return np.asarray(self._predict(weights, points))

    def _values(self, weights: Weights, points: Array, training: bool) -> tuple[Array, Weights]:
        form = self.plan.form
        features = jax.vmap(lambda point: form.features(self.problem, point))(points)
        outputs, statistics = self.plan.network.forward(weights, features.astype(jnp.float32), training)
        values = jax.vmap(lambda point, row: form.combine(self.problem, point, row))(
            points, outputs.astype(points.dtype)
        )
        return values, statistics

    def loss(self, weights: Weights, statistics: Weights, batch: Chunk) -> tuple[Array, Weights]:
        values, statistics = self._values(weights | statistics, batch.points, training=True)
        squares = batch.masses * ((values - batch.values) / self.plan.form.deviation) ** 2
        if "weight" in self.problem.terms and not self.paper:
            # A weight that moved with the value, or read the noisy label, would bias the fit.
            squares *= jax.vmap(partial(loss_weight, self.problem))(batch.points, jax.lax.stop_gradient(values))
        return jnp.mean(squares), statistics

    def _chunk(self, state: State, chunk: Chunk, rates: Array, first: Array, count: Array) -> tuple[State, Array]:
        def step(i: Array, state: State) -> State:
            batch = Chunk(*(part[i] for part in chunk))
            gradients, statistics = self._gradients((state.weights, state.statistics), batch)
            if self.paper:
                directions, optimiser = self._adamw.update(gradients, state.optimiser, state.weights)
            else:
                directions, optimiser = soap.directions(gradients, state.optimiser, first + i)
                optimiser = jax.lax.cond(
                    i % _OBSERVE_EVERY == 0, soap.observe, lambda _, same: same, gradients, optimiser
                )
            weights = jax.tree.map(lambda weight, direction: weight - rates[i] * direction, state.weights, directions)
            return State(weights, statistics, optimiser, state.average)

        state = jax.lax.fori_loop(0, count, step, state)
        if self.paper:
            state = state._replace(average=state.weights)
        else:
            # The mean reaches back over about the last twentieth of the steps so far.
            share = jnp.minimum(20.0 * count / (first + count), 1).astype(jnp.float32)
            average = jax.tree.map(lambda old, new: old + share * (new - old), state.average, state.weights)
            state = state._replace(optimiser=soap.refresh(state.optimiser), average=average)
        return state, jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(state)]).all()
