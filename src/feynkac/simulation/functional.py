"""The Feynman-Kac functional: the number along one path whose mean is u."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from feynkac.simulation import walls
from feynkac.simulation.dynamics import Dynamics, Time
from feynkac.simulation.linear import ratio
from feynkac.simulation.loops import call, loop
from feynkac.simulation.schemes import Scheme

Result = TypeVar("Result")


class Path(NamedTuple):
    state: Array
    weight: Array | None
    """The discount so far, times the chance of not having been absorbed."""
    collected: Array | None
    """What source and boundary have contributed so far."""
    edge: walls.Edge | None


def path_value(dynamics: Dynamics, path: Path) -> Array:
    """The functional on a path that has ended."""
    value = dynamics.scalar("initial", path.state, dynamics.horizon)
    if path.weight is None or path.collected is None:
        return value
    return path.collected + jnp.where(path.weight != 0, path.weight * value, 0.0)


def follow(
    scheme: Scheme,
    steps: Array | None,
    normals: Callable[[Array], Array],
    mirror: Array | None,
    finish: Callable[[Path], Result],
) -> Result:
    """`finish` of the path whose step i is driven by `normals(i)`, reflected along the unit `mirror`.

    With `steps` None, the path has one step.
    """
    dynamics, h = scheme.dynamics, scheme.length
    terms = dynamics.problem.terms

    def rates(state: Array, elapsed: Time) -> tuple[Array, Array]:
        return dynamics.scalar("killing", state, elapsed), dynamics.scalar("source", state, elapsed)

    def advance(path: Path, given: tuple[Array, Array]) -> Path:
        elapsed, noise = given
        if mirror is not None:
            noise -= (noise @ mirror)[:, None] * (2 * mirror)
        state = scheme.step(path.state, elapsed, noise)
        if path.weight is None or path.collected is None:
            return path._replace(state=state)
        (killing, source), (next_killing, next_source) = rates(path.state, elapsed), rates(state, elapsed + h)
        discount = jnp.exp(-h / 2 * (killing + next_killing))
        earned = h / 2 * (source + discount * next_source)
        if path.edge is None:
            return Path(state, path.weight * discount, path.collected + path.weight * earned, None)

        edge = walls.measure(dynamics, state, elapsed + h, h)
        chance, share, foot = walls.crossing(path.edge, edge)
        boundary = jax.vmap(lambda x, s: dynamics.scalar("boundary", x, elapsed + s * h))(foot, share)
        on_hit = share * h * source + jnp.exp(-share * h * killing) * boundary
        on_hit = ratio(jnp.where(chance > 1e-12, chance * on_hit, 0.0).sum(), chance.sum())
        survival = jnp.prod(1 - chance)
        # Coefficients need not exist beyond the edge, so an absorbed path stays where it last was.
        alive = (survival != 0) & (path.weight != 0)
        earned = jnp.where(alive, survival * earned, 0.0) + (1 - survival) * on_hit
        return Path(
            jnp.where(alive, state, path.state),
            jnp.where(alive, path.weight * survival * discount, 0.0),
            path.collected + jnp.where(path.weight != 0, path.weight * earned, 0.0),
            edge,
        )

    path = Path(dynamics.start, None, None, None)
    if "inside" in terms:
        edge = walls.measure(dynamics, path.state, 0.0, h)
        inside = (edge.gap > 0).all()
        beyond = jnp.where(inside, 0.0, dynamics.scalar("boundary", path.state, 0.0))
        path = Path(path.state, inside.astype(h.dtype), beyond, edge)
    elif "killing" in terms or "source" in terms:
        path = Path(path.state, jnp.ones_like(h), jnp.zeros_like(h), None)
    if steps is None:
        return call(lambda noise: finish(advance(path, (jnp.zeros_like(h), noise))), normals(jnp.int32(0)))
    return call(finish, loop(steps, advance, path, lambda i: (i * h, normals(i))))
