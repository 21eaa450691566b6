"""A few rough paths, to see where paths go before many are run."""

from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac import hardware
from feynkac.batches import in_batches
from feynkac.estimation.simulator import Simulator
from feynkac.problem.equation import Point, Scalar, State
from feynkac.simulation.dynamics import Dynamics
from feynkac.simulation.grid import INSET
from feynkac.simulation.linear import ratio
from feynkac.simulation.pace import stiffness
from feynkac.simulation.schemes.bounds import Bounds
from feynkac.simulation.timetable import Points, padded_times

PATHS, LEGS = 16, 16
"""Each path is looked at before each of its legs, and at its end."""
ORDINARY = slice(0, PATHS // 2)
"""The other paths have more noise, and so reach what one ordinary path in a thousand does."""
_WIDTHS = np.repeat([1.0, 2.0], PATHS // 2)
_NORMALS = 61


class Sighting(NamedTuple):
    """Each has the leading axes `[points, paths, legs + 1]`."""

    state: np.ndarray
    elapsed: np.ndarray
    drift: np.ndarray
    variance: np.ndarray
    """Of each component, for a unit of time."""
    rate: np.ndarray
    """1 over the shortest time scale of the drift, or of the noise's own growth."""
    chatter: np.ndarray
    """The same from how the drift turned against the last step, which shows a jump that has no slope."""


class Pilot:
    """Euler's scheme in double precision, implicit if the drift is stiff, on the same noise for every point."""

    def __init__(self, simulator: Simulator):
        self.simulator, self.equation = simulator, simulator.equation

        def run(points: Array, times: Array, each: Array) -> Sighting:
            return jax.lax.map(lambda row: self._paths(row[0], row[1], each), (points, times))

        # The older code also compiles in half the time, which is most of what a pilot costs.
        self._run = jax.jit(run, compiler_options=hardware.compiler_options(light=True))

    def __call__(self, points: Points, steps: int) -> Sighting:
        """With at least `steps` steps."""
        timetable = self.simulator.timetable
        each = -(-max(steps, int(timetable.fewest_steps(points).max())) // LEGS)
        times = (
            padded_times(timetable.times(points, each * LEGS)) if timetable.uneven else np.zeros((len(points), 0, 1))
        )
        # One point at a time costs little beside its paths, and needs one compilation.
        return in_batches(lambda *rows: self._run(*rows, each), points.astype(float), times, sizes=[1], threads=True)

    def _paths(self, point: Point, times: Float[Array, "times 1+calendars"], each: Array) -> Sighting:
        dynamics, equation = self.simulator.parts.dynamics(point), self.equation
        bounds = Bounds.of(dynamics)
        # A short table of normals, read in another order by each path, costs far less to compile than a generator.
        drawn = np.random.default_rng(0).standard_normal((_NORMALS, equation.noises))
        table = jnp.asarray(np.concatenate([drawn, -drawn]) / drawn.std())

        def time(index: Array) -> Scalar:
            return times[index, 0] if len(times) else dynamics.horizon * index / (each * LEGS)

        def path(width: Scalar, order: Array) -> Sighting:
            def step(index: Array, carry: tuple[State, State]) -> tuple[State, State]:
                state, h = carry[0], time(index + 1) - time(index)
                at, elapsed = bounds.clip(state), time(index) + h / 2
                noise = dynamics.noise(at, elapsed, table[order[index % len(order)]])
                moved = state + h * dynamics.drift(at, elapsed) + width * jnp.sqrt(h) * noise
                if self.simulator.scheme.stiff:
                    slopes = jnp.nan_to_num(jax.jacfwd(dynamics.drift)(at, elapsed), posinf=0.0, neginf=0.0)
                    moved = state + jnp.linalg.solve(jnp.eye(len(state)) - h * slopes, moved - state)
                if equation.reflecting:
                    moved = equation.reflecting.nearest_within(point, moved, elapsed)
                if equation.events:
                    due, number = times[index + 1, 1:] if len(times) else None, order[(index + 7) % len(order)]
                    moved = _after_events(dynamics, moved, elapsed, h, due, width, number)
                if "inside" in equation.terms:
                    gaps = [equation.walls(equation.scope(point, x, elapsed)) for x in (state, moved)]
                    moved = jnp.where((jnp.concatenate(gaps) <= 0).any(), state, moved)
                return moved, state

            def leg(carry: tuple[State, State], number: Array) -> tuple[tuple[State, State], Sighting]:
                elapsed = time(number * each) + jnp.where(number < LEGS, INSET, -INSET) * dynamics.horizon
                seen = _look(dynamics, bounds.clip(carry[0]), bounds.clip(carry[1]), elapsed, table[0])
                return jax.lax.fori_loop(number * each, jnp.minimum(number + 1, LEGS) * each, step, carry), seen

            return jax.lax.scan(leg, (dynamics.start, dynamics.start), jnp.arange(LEGS + 1))[1]

        orders = np.random.default_rng(1).integers(2 * _NORMALS, size=(PATHS, 4099))
        return jax.vmap(path)(jnp.asarray(_WIDTHS), jnp.asarray(orders))


def _after_events(
    dynamics: Dynamics, state: State, elapsed: Scalar, length: Scalar, due: Array | None, width: Scalar, number: Array
) -> State:
    """What they set in a step, roughly. `number` picks their random numbers, and wide paths have rare jumps too."""
    equation, rng = dynamics.equation, np.random.default_rng(2)
    for event in (event for event in equation.events if event.sets):
        scope = equation.scope(dynamics.point, state, elapsed)
        if event.rate:
            chance = event.rate(scope).reshape(()) * length
            chance = jnp.where((width > 1) & (chance > 0), jnp.maximum(chance, length / dynamics.horizon), chance)
            acts = jnp.asarray(rng.permutation(2 * _NORMALS) + 0.5)[number] / (2 * _NORMALS) < chance
        else:
            assert due is not None
            acts = ~jnp.isnan(due[event.calendar])
        scope = {**scope, **event.drawn(width * jnp.asarray(rng.standard_normal((2 * _NORMALS, event.width)))[number])}
        state = jnp.where(acts & event.holds(scope), event.state_after(scope), state)
    return state


def _look(dynamics: Dynamics, state: State, before: State, elapsed: Scalar, normals: Array) -> Sighting:
    drift, rate = dynamics.drift(state, elapsed), stiffness(dynamics, state, elapsed)
    if not dynamics.structure.rooted:
        push = dynamics.noise(state, elapsed, normals)
        growth = jax.jvp(lambda x: dynamics.noise(x, elapsed, normals), (state,), (push,))[1]
        # Second-order steps bear a few of these time scales.
        rate = jnp.fmax(rate, ratio(growth @ growth, (push @ push) * (normals @ normals)) / 2)
    move = state - before
    chatter = ratio((dynamics.drift(before, elapsed) - drift) @ move, move @ move)
    return Sighting(state, elapsed, drift, dynamics.variance(state, elapsed), rate, chatter)  # type: ignore[arg-type]


@lru_cache(maxsize=16)
def pilot_for(simulator: Simulator) -> Pilot:
    return Pilot(simulator)
