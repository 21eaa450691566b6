"""Optimiser steps on a chunk of labels."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from feynkac import hardware
from feynkac.batches import in_batches, padded
from feynkac.model.features import training_scope
from feynkac.model.form import Reading
from feynkac.model.smile_form import SmileForm
from feynkac.networks.protocol import Weights
from feynkac.precision import precision
from feynkac.problem.hints import Task
from feynkac.training.labels import Chunk
from feynkac.training.plan import Plan
from feynkac.training.recipes import Recipe
from feynkac.training.team import Team
from feynkac.training.wall_conditions import Crossings, draw_crossings

# A chunk that ends with this many times the usual loss has left the good weights behind.
_SPIKE = 30
_RECOVERY = 1.02
# A batch has one crossing of a reflecting wall for so many points. More of either holds the flux closer, and u less so.
_POINTS_A_CROSSING, _WEIGHT_OF_WALLS = 16, 0.3


class State(NamedTuple):
    weights: Weights
    statistics: Weights
    optimiser: Any
    average: Weights
    """The weights to use: a running mean of recent ones, which is good before the rate has decayed."""
    level: Any
    """The usual loss of late, against which a spike shows."""
    caution: Any
    """A factor on the rate, which a spike halves and which then recovers."""


class Descent:
    def __init__(self, task: Task, plan: Plan, recipe: Recipe, team: Team, chunk_steps: int):
        self.task, self.plan, self.recipe, self._optimiser = task, plan, recipe, recipe.optimiser(plan, chunk_steps)
        self._gradients = team.averaged(lambda arrays, batch: jax.grad(self.loss, has_aux=True)(*arrays, batch))
        compile = partial(jax.jit, compiler_options=hardware.compiler_options(side_by_side=True))
        self._advance = compile(self._chunk)
        self._read = compile(partial(jax.lax.map, jax.vmap(partial(plan.form.read, task))))
        self._predict = hardware.quick_to_compile(
            lambda weights, points, readings: self._values(weights, points, readings, False)[0]
        )

        self._crossings = team.replicate(self._draw_crossings(chunk_steps, -(-plan.batch // len(team.devices))))

    def _draw_crossings(self, steps: int, batch: int) -> Crossings | None:
        """With leading axes `[sets, crossings]`, of which each step takes one set."""
        double, rng = self.plan.labels.double, np.random.default_rng([self.recipe.settings.seed, 7])
        if not self.recipe.reads_hints or (found := draw_crossings(self.task.equation, double, rng)) is None:
            return None
        each = max(batch // _POINTS_A_CROSSING, 1)
        count = max(len(found.points) // each, 1) * each
        found = jax.tree.map(lambda array: padded(array, count).astype(np.float64 if double else np.float32), found)

        def read(points: np.ndarray) -> Reading:
            # In the shape of a chunk, for which reading is compiled anyway.
            readings = self.read(points.reshape(steps, batch, -1))
            return jax.tree.map(lambda array: np.reshape(array, (len(points), *array.shape[2:])), readings)

        readings = in_batches(read, found.points.reshape(2 * count, -1), sizes=[steps * batch], double=double)
        found = found._replace(readings=jax.tree.map(lambda array: array.reshape(count, 2, *array.shape[1:]), readings))
        return jax.tree.map(lambda array: array.reshape(count // each, each, *array.shape[1:]), found)

    def initial_state(self, start: Weights | None = None) -> State:
        network = self.plan.network
        arrays: Any = start or network.initialise(np.random.default_rng([self.recipe.settings.seed, 2]))
        weights, statistics = (
            {name: arrays[name] for name in part} for part in (network.shapes(), network.statistics_shapes())
        )
        with precision(False):
            optimiser = hardware.quick_to_compile(self._optimiser.init)(weights)
        return jax.device_put(State(weights, statistics, optimiser, weights, np.float32(np.inf), np.float32(1)))

    def advance(self, state: State, chunk: Chunk, rates: np.ndarray, step: int, count: int) -> tuple[State, bool]:
        """Take `count` steps from number `step` on, and say whether they went well. If not, they are taken back."""
        with precision(self.plan.labels.double):
            after, sound = self._advance(
                state, chunk, self._crossings, rates.astype(np.float32), np.int32(step), np.int32(count)
            )
            sound = bool(sound.addressable_data(0))
            return after if sound else _taken_back(state), sound

    def read(self, points: Float[np.ndarray, "steps batch columns"]) -> Reading:
        with precision(self.plan.labels.double):
            return jax.block_until_ready(self._read(points))

    def predict(self, weights: Weights, points: np.ndarray, readings: Reading) -> np.ndarray:
        with precision(self.plan.labels.double):
            return np.asarray(self._predict(weights, points, readings))

    def _values(self, weights: Weights, points: Array, readings: Reading, training: bool) -> tuple[Array, Weights]:
        outputs, statistics = self.plan.network.forward(weights, readings.features.astype(jnp.float32), training)
        values = jax.vmap(partial(self.plan.form.combine, self.task))(points, readings, outputs.astype(points.dtype))
        return values, statistics

    def loss(
        self, weights: Weights, statistics: Weights, crossings: Crossings | None, batch: Chunk
    ) -> tuple[Array, tuple[Array, Weights]]:
        given, count, deviation = (batch.points, batch.readings), len(batch.points), self.plan.form.frame.deviation
        if crossings:
            more = crossings.points, crossings.readings
            given = jax.tree.map(lambda own, pairs: jnp.concatenate([own, *jnp.unstack(pairs, axis=1)]), given, more)
        values, statistics = self._values(weights | statistics, *given, training=True)
        values, on_walls = values[:count], values[count:]
        # A weight that moved with the value, or read the noisy label, would bias the fit.
        emphasis = batch.readings.emphasis * self._weights_by_value(batch, jax.lax.stop_gradient(values))
        loss = jnp.mean(batch.masses * (emphasis * ((values - batch.values) / deviation) ** 2).T)
        if crossings:
            misses = crossings.misses(*jnp.split(on_walls, 2)) / deviation
            loss += _WEIGHT_OF_WALLS * jnp.mean(crossings.readings.emphasis[:, 0] * misses**2)
        return loss, (loss.astype(jnp.float32), statistics)

    def _weights_by_value(self, batch: Chunk, values: Array) -> Array | float:
        if self.task.hints.weight and self.recipe.reads_hints:
            return jax.vmap(partial(_written_weight, self.task))(batch.points, values)
        if isinstance(self.plan.form, SmileForm):
            return jax.vmap(self.plan.form.weight)(batch.points, batch.readings, values)
        if self.plan.usual_size is None:
            return 1.0
        return 1 / jnp.maximum(((values - self.plan.form.frame.mean) / np.array(self.plan.usual_size)) ** 2, 1)

    def _chunk(
        self, before: State, chunk: Chunk, crossings: Crossings | None, rates: Array, first: Array, count: Array
    ) -> tuple[State, Array]:
        def step(i: Array, now: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
            (state, losses, skipped), batch = now, jax.tree.map(lambda part: part[i], chunk)
            own = jax.tree.map(lambda part: part[(first + i) % len(part)], crossings)
            gradients, (loss, statistics) = self._gradients((state.weights, state.statistics, own), batch)
            # One point whose gradient overflows costs its batch, and no more.
            usable = jnp.isfinite(sum(jnp.vdot(each, each) for each in jax.tree.leaves(gradients)))
            gradients = jax.tree.map(lambda each: jnp.where(usable, each, 0.0), gradients)
            directions, optimiser = self._optimiser.update(gradients, state.optimiser, state.weights, step=first + i)
            rate = rates[i] * state.caution
            weights = jax.tree.map(lambda weight, direction: weight - rate * direction, state.weights, directions)
            state = state._replace(weights=weights, statistics=statistics, optimiser=optimiser)
            return state, losses.at[i].set(loss), skipped + ~usable

        state, losses, skipped = jax.lax.fori_loop(0, count, step, (before, jnp.zeros_like(rates), jnp.int32(0)))
        # The least of the last few, since one wild label can make any one of them large.
        ending = jnp.where(
            (np.arange(len(rates)) < count) & (np.arange(len(rates)) >= count - 4), losses, jnp.inf
        ).min()
        finite = jnp.isfinite(ravel_pytree((state[:3], losses))[0]).all()
        sound = finite & (2 * skipped <= count) & ~(ending > _SPIKE * before.level)
        share = (count / jnp.maximum(self.recipe.averaging(self.plan) * (first + count), count)).astype(jnp.float32)
        onward = state._replace(
            average=optax.incremental_update(state.weights, state.average, share),
            level=jnp.where(jnp.isinf(before.level), losses.max(), 0.8 * before.level + 0.2 * losses.sum() / count),
            caution=jnp.minimum(_RECOVERY * before.caution, 1),
        )
        return onward, sound


@jax.jit
def _taken_back(state: State) -> State:
    return state._replace(weights=state.average, level=4 * state.level, caution=state.caution / 2)


def _written_weight(task: Task, point: Array, value: Array) -> Array:
    """NaN in place of a negative weight, which would reward an error."""
    assert task.hints.weight
    weight = jnp.asarray(task.hints.weight({**training_scope(task.equation, point), "u": value}), float).reshape(())
    return jnp.where(weight < 0, jnp.nan, weight)
