"""Monte Carlo values of a problem or of a model's equation. An equation that reads its own solution needs the model."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError
from feynkac.estimation.monte_carlo import Estimate, check_options, check_query, simulate_points
from feynkac.frames import Table, indexed_like
from feynkac.model.model import Model
from feynkac.model.walking import FEWEST_PATHS, Walker
from feynkac.names import by_output
from feynkac.options import check_whole
from feynkac.problem.problem import Problem


def simulate(
    source: Problem | Model,
    table: Table = None,
    /,
    *,
    paths: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    scheme: str | None = None,
    sde_steps: int | None = None,
    **inputs: ArrayLike,
) -> Estimate:
    """Estimate u by Monte Carlo, with no box.

    Give `paths` for each point (by default 16,384, or fewer where that would take long) or `tolerance`, an absolute
    95% bound on sampling noise and time-step bias together. Inputs come by name or as a table, as for a model.

    An equation that reads its own solution takes a model, and far fewer paths, each of which branches. The stated
    error grows as that model gets worse.
    """
    if not isinstance(source, Problem | Model):
        raise FeynkacError(f"simulate takes a Problem or a Model, not {type(source).__name__}")
    problem = source.problem if isinstance(source, Model) else source
    box = problem.box
    points = box.gather(box.merge(table, inputs))
    flat, rng = points.reshape(-1, points.shape[-1]), np.random.default_rng(check_whole("seed", seed, 0))
    if isinstance(source, Model):
        found = simulate_model(source, flat, paths, tolerance, rng, scheme, sde_steps)
    else:
        found = simulate_points(source.equation, flat, paths, tolerance, rng, scheme, sde_steps)
    columns = {
        name: column.reshape(points.shape[:-1] + column.shape[1:])
        for name, column in vars(found).items()
        if column is not None
    }
    return Estimate(
        **{
            name: indexed_like(table, column, by_output(name, problem.equation.shape))
            for name, column in columns.items()
        }
    )


def simulate_model(
    model: Model,
    points: np.ndarray,
    paths: int | None = None,
    tolerance: float | None = None,
    rng: np.random.Generator | None = None,
    scheme: str | None = None,
    steps: int | None = None,
    place: Callable[[int], str] = lambda row: f"point {row}",
) -> Estimate:
    equation = model.problem.equation
    if not equation.reads_solution:
        return simulate_points(equation, points, paths, tolerance, rng, scheme, steps, place)
    check_options(paths, tolerance, steps)
    check_query(equation, points, place)
    walker = Walker(model, rng or np.random.default_rng(0), scheme, steps)
    return walker.estimate(equation.box.snapped(points), paths, tolerance, place)


def few_paths(model: Model, plain: int) -> int:
    """For a quick check: so many plain paths, or fewer where paths branch or have no horizon."""
    equation = model.problem.equation
    return FEWEST_PATHS if equation.reads_solution else plain // (8 if equation.stationary else 1)
