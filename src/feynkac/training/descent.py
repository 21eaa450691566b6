"""Optimiser steps on a chunk of labels."""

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
from feynkac.problem.hints import Task
from feynkac.training.labels import Chunk
from feynkac.training.plan import Plan
from feynkac.training.recipes import Recipe
from feynkac.training.team import Team


class State(NamedTuple):
    weights: Weights
    statistics: Weights
    optimiser: Any
    average: Weights
    """The weights to use: a running mean of recent ones, which is good before the rate has decayed."""


class Descent:
    def __init__(self, task: Task, plan: Plan, recipe: Recipe, team: Team, chunk_steps: int):
        self.task, self.plan, self.recipe, self._optimiser = task, plan, recipe, recipe.optimiser(chunk_steps)
        self._gradients = team.averaged(lambda arrays, batch: jax.grad(self.loss, has_aux=True)(*arrays, batch))
        self._advance = jax.jit(self._chunk)
        self._predict = jax.jit(lambda weights, points: self._values(weights, points, training=False)[0])

    def initial_state(self) -> State:
        network = self.plan.network
        arrays: Any = network.initialise(np.random.default_rng([self.recipe.settings.seed, 2]))
        weights, statistics = (
            {name: arrays[name] for name in part} for part in (network.shapes(), network.statistics_shapes())
        )
        with precision(False):
            optimiser = jax.jit(self._optimiser.init)(weights)
        return jax.device_put(State(weights, statistics, optimiser, weights))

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
        readings = jax.vmap(partial(form.read, self.task))(points)
        outputs, statistics = self.plan.network.forward(weights, readings.features.astype(jnp.float32), training)
        values = jax.vmap(partial(form.combine, self.task))(points, readings, outputs.astype(points.dtype))
        return values, statistics

    def loss(self, weights: Weights, statistics: Weights, batch: Chunk) -> tuple[Array, Weights]:
        values, statistics = self._values(weights | statistics, batch.points, training=True)
        squares = batch.masses * ((values - batch.values) / self.plan.form.deviation) ** 2
        if self.task.hints.weight and self.recipe.reads_hints:
            # A weight that moved with the value, or read the noisy label, would bias the fit.
            squares *= jax.vmap(partial(loss_weight, self.task))(batch.points, jax.lax.stop_gradient(values))
        return jnp.mean(squares), statistics

    def _chunk(self, state: State, chunk: Chunk, rates: Array, first: Array, count: Array) -> tuple[State, Array]:
        def step(i: Array, state: State) -> State:
            batch = Chunk(*(part[i] for part in chunk))
            gradients, statistics = self._gradients((state.weights, state.statistics), batch)
            directions, optimiser = self._optimiser.update(gradients, state.optimiser, state.weights, step=first + i)
            weights = jax.tree.map(lambda weight, direction: weight - rates[i] * direction, state.weights, directions)
            return State(weights, statistics, optimiser, state.average)

        state = jax.lax.fori_loop(0, count, step, state)
        share = (count / jnp.maximum(self.recipe.averaging * (first + count), count)).astype(jnp.float32)
        state = state._replace(average=optax.incremental_update(state.weights, state.average, share))
        return state, jnp.stack([jnp.isfinite(array).all() for array in jax.tree.leaves(state)]).all()
