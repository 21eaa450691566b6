"""Finding what is wrong with an equation before any path is run."""

import itertools
from collections.abc import Callable
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.batches import in_batches
from feynkac.errors import FeynkacError
from feynkac.problem.equation import Equation
from feynkac.problem.formula import Scope
from feynkac.problem.sampling import kinds_of, structured_points, uniform_points
from feynkac.simulation.jumps import MAX_JUMPS, is_negative, rates_at

_ALONG_PATHS = ("drift", "diffusion", "correlation", "killing", "source", "exercise")
_AT_ONCE = 128


def check_box(equation: Equation, rng: np.random.Generator) -> None:
    """Refuse coefficients that are not finite, or no correlation, on a sample of the box and its corners."""
    box = equation.box
    points = [uniform_points(box, 256, rng), *(structured_points(box, 64, rng, kind) for kind in kinds_of(box))]
    if "correlation" in equation.terms:
        # A matrix that is affine in its inputs has its least eigenvalue at one of their corners.
        names = equation.terms["correlation"].reads & box.inputs.keys()
        read = [i for i in box.free if any(i in box.positions[name] for name in names)]
        corners = uniform_points(box, 2 ** min(len(read), 12), rng)
        if len(read) <= 12:
            upper = np.array(list(itertools.product([False, True], repeat=len(read))), bool)
        else:
            upper = rng.random((len(corners), len(read))) < 0.5
        corners[:, read] = np.where(upper, box.high[read], box.low[read])
        points.append(corners)
    check_points(equation, np.concatenate(points))


def check_points(equation: Equation, points: np.ndarray) -> None:
    faults = in_batches(_faults(equation), points, sizes=[1 if len(points) < _AT_ONCE else _AT_ONCE])
    for cause, where in faults.items():
        if where.any():
            hint = equation.curve_hint * cause.endswith("not finite")
            raise FeynkacError(f"{cause} at {equation.box.describe(points[where.argmax()])}{hint}")


@lru_cache(maxsize=16)
def _faults(equation: Equation) -> Callable[[np.ndarray], dict[str, Array]]:
    """Points → for each cause, which of them it applies to."""

    def at_start(point: Array) -> dict[str, Array]:
        scope = equation.scope(point, equation.start(point), 0.0)
        inside = equation.is_inside(scope)
        values = {key: jnp.asarray(equation.terms[key](scope), float) for key in _ALONG_PATHS if key in equation.terms}
        faults = {f"equation.{key} is not finite": ~jnp.isfinite(value).all() for key, value in values.items()}
        if equation.reaction:
            u = equation.final(equation.scope(point, equation.start(point), point[0]))
            for term in equation.reaction.values():
                faults[f"{term.place} is not finite"] = jnp.isfinite(u) & ~jnp.isfinite(term({**scope, "u": u})).all()
        for event in equation.random_choices:
            faults[f"{event.place}.rate is negative"] = event.intensity(scope) < 0
        if "correlation" in values:

            def after(elapsed: Array) -> dict[str, Array]:
                correlation = equation.terms["correlation"](equation.scope(point, equation.start(point), elapsed))
                return _correlation_faults(jnp.asarray(correlation, float), equation.noises)

            for cause, fault in jax.vmap(after)(jnp.linspace(0, point[0], 17)).items():
                faults[f"equation.correlation {cause}"] = fault.any()
        faults |= _jump_faults(equation, scope) if equation.jumps else {}
        faults = {cause: fault & inside for cause, fault in faults.items()}
        if walls := equation.reflecting:
            gaps = walls.gaps(scope)
            faults = {cause: fault & (gaps >= 0).all() for cause, fault in faults.items()}
            faults["the inside of a reflecting wall is not finite"] = jnp.isnan(gaps).any()
        if "inside" in equation.terms:
            faults["equation.inside is not finite"] = jnp.isnan(equation.walls(scope)).any()
        return faults | {"a state's start is not finite": ~jnp.isfinite(equation.start(point)).all()}

    return jax.jit(lambda points: jax.lax.map(at_start, points))


def _jump_faults(equation: Equation, scope: Scope) -> dict[str, Array]:
    rates = rates_at(equation, scope)
    faults: dict[str, Array] = {}
    for event, rate, negative in zip(equation.jumps, rates, is_negative(rates, scope["horizon"]), strict=True):
        place, reads = f"{event.place}.rate", event.written["rate"].reads
        faults |= {f"{place} is negative": negative, f"{place} is not finite": ~jnp.isfinite(rate)}
        if reads.isdisjoint(["t", "elapsed", *equation.states]) and not equation.stationary:
            cause = f"{place} explodes: it gives a path more jumps than the limit of {MAX_JUMPS:,}"
            faults[cause] = jnp.isfinite(rate) & (rate * scope["horizon"] > 0.98 * MAX_JUMPS)
    return faults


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
