"""Finding what is wrong with an equation: before paths are run, and after they have failed."""

import itertools
from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError, NumericalError
from feynkac.precision import precision
from feynkac.problem.problem import Problem
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points
from feynkac.simulation.schemes.bounds import Bounds
from feynkac.simulation.simulator import Simulator

_ALONG_PATHS = ("drift", "diffusion", "correlation", "killing", "source")
_AT_ONCE = 128


def check_box(problem: Problem, rng: np.random.Generator) -> None:
    """Refuse coefficients that are not finite, or no correlation, on a sample of the box and its corners."""
    box = problem.box
    points = [uniform_points(box, 256, rng), *(structured_points(box, 64, rng, kind) for kind in kinds_of(box))]
    if "correlation" in problem.terms:
        # A matrix that is affine in its inputs has its least eigenvalue at one of their corners.
        names = problem.terms["correlation"].reads & box.inputs.keys()
        read = [i for i in box.free if any(i in box.positions[name] for name in names)]
        corners = uniform_points(box, 2 ** min(len(read), 12), rng)
        if len(read) <= 12:
            upper = np.array(list(itertools.product([False, True], repeat=len(read))), bool)
        else:
            upper = rng.random((len(corners), len(read))) < 0.5
        corners[:, read] = np.where(upper, box.high[read], box.low[read])
        points.append(corners)
    check_points(problem, np.concatenate(points))


def check_points(problem: Problem, points: np.ndarray) -> None:
    size = 1 if len(points) < _AT_ONCE else _AT_ONCE
    for first in range(0, len(points), size):
        batch = np.resize(points[first : first + size], (size, points.shape[1]))
        with precision(True):
            faults = _faults(problem)(batch)
        for cause, where in faults.items():
            for row in np.flatnonzero(np.asarray(where))[:1]:
                raise FeynkacError(f"{cause} at {problem.box.describe(batch[row])}")


@lru_cache(maxsize=16)
def _faults(problem: Problem) -> Callable[[np.ndarray], dict[str, Array]]:
    """Points → for each cause, which of them it applies to."""

    def at_start(point: Array) -> dict[str, Array]:
        scope = problem.scope(point, problem.start(point), 0.0)
        inside = (problem.walls(scope) > 0).all() if "inside" in problem.terms else True
        values = {key: jnp.asarray(problem.terms[key](scope), float) for key in _ALONG_PATHS if key in problem.terms}
        faults = {f"equation.{key} is not finite": ~jnp.isfinite(value).all() for key, value in values.items()}
        if "correlation" in values:

            def after(elapsed: Array) -> dict[str, Array]:
                correlation = problem.terms["correlation"](problem.scope(point, problem.start(point), elapsed))
                return _correlation_faults(jnp.asarray(correlation, float), problem.noises)

            for cause, fault in jax.vmap(after)(jnp.linspace(0, point[0], 17)).items():
                faults[f"equation.correlation {cause}"] = fault.any()
        faults = {cause: fault & inside for cause, fault in faults.items()}
        if "inside" in problem.terms:
            faults["equation.inside is not finite"] = jnp.isnan(problem.walls(scope)).any()
        return faults | {"a state's start is not finite": ~jnp.isfinite(problem.start(point)).all()}

    return jax.jit(lambda points: jax.lax.map(at_start, points))


def _correlation_faults(correlation: Array, noises: int) -> dict[str, Array]:
    slack = 1e-7
    if correlation.ndim == 0:
        least = -1 / max(noises - 1, 1)
        cause = f"is not positive semi-definite (one number for {noises} noises must lie in [{least:.4g}, 1])"
        return {cause: (correlation < least - slack) | (correlation > 1 + slack)}
    return {
        "does not have 1 on its diagonal": (jnp.abs(jnp.diagonal(correlation) - 1) > slack).any(),
        "is not symmetric": (jnp.abs(correlation - correlation.T) > slack).any(),
        "is not positive semi-definite": jnp.linalg.eigvalsh(correlation)[0] < -slack,
    }


def explain_failure(simulator: Simulator, point: np.ndarray, steps: int) -> NumericalError:
    """Follow paths from a point whose mean was not finite, to name what failed first."""
    problem, paths = simulator.problem, 1024
    keys = [key for key in _ALONG_PATHS if key in problem.terms]

    def advance(state: Array, elapsed: Array, normals: Array) -> tuple[Array, Array, Array]:
        dynamics = simulator.dynamics(jnp.asarray(point, float))
        scope = problem.scope(dynamics.point, Bounds.of(dynamics).holding(state).clip(state), elapsed)
        moved = simulator.scheme(dynamics, dynamics.horizon / steps).step(state, elapsed, normals)
        finite = jnp.stack([jnp.isfinite(problem.terms[key](scope)).all() for key in keys])
        if "inside" in problem.terms:
            moved = jnp.where((problem.walls(problem.scope(dynamics.point, moved, elapsed)) <= 0).any(), state, moved)
        return moved, finite, jnp.isfinite(dynamics.scalar("initial", moved, dynamics.horizon))

    origin, rng = f"on a path from {problem.box.describe(point)}", np.random.default_rng(0)
    with precision(simulator.double):
        step = jax.jit(jax.vmap(advance, in_axes=(0, None, 0)))
        states = np.tile(jax.jit(problem.start)(point.astype(simulator.dtype)), (paths, 1))
        size = 1e4 * max(np.abs(states).max(), np.abs(point).max())
        for elapsed in np.arange(steps, dtype=simulator.dtype) * (point[0] / steps):
            normals = 1.3 * rng.standard_normal((paths, simulator.parts, simulator.noises), simulator.dtype)
            moved, finite, ends_well = jax.device_get(step(states, elapsed, normals))
            failed = ~(finite.all(axis=1) & np.isfinite(moved).all(axis=1))
            if failed.any():
                path = failed.argmax()
                if np.abs(states[path]).max() > size or np.isinf(moved[path]).any():
                    return NumericalError(
                        f"the equation explodes: {origin}, the state runs to infinity near elapsed = {elapsed:.3g}"
                        f" with {steps} time steps; shorten the range of t or check the drift's growth"
                    )
                what = "drift or diffusion" if finite[path].all() else keys[finite[path].argmin()]
                where = "near" if finite[path].all() else "at"
                return NumericalError(
                    f"equation.{what} is not finite {where} the state {_brief(states[path])}, "
                    f"reached at elapsed = {elapsed:.3g} {origin}"
                )
            states = moved
    if not ends_well.all():
        return NumericalError(
            f"equation.initial is not finite at the state {_brief(states[ends_well.argmin()])}, reached {origin}"
        )
    return NumericalError(
        f"the value is not finite {origin}: a rare path explodes, or killing, source or boundary overflows"
    )


def _brief(state: np.ndarray) -> str:
    return np.array2string(state, precision=4, threshold=8, separator=", ")
