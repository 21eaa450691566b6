"""Absorbing walls in the local form: u = survival · interior + (1 − survival) · boundary, where paths hit.

Each wall's chance of a hit is that of a Brownian motion with the noise and the drift that paths have towards it. The
network scales its distance and shifts its drift. So u meets each wall's value, over a layer of the right thickness.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.averaging import gently
from feynkac.model.covariance import Gradients, totals
from feynkac.model.form import MOST_SEPARATE, positive
from feynkac.model.frame import Frame
from feynkac.model.outlook import Outlook
from feynkac.model.views import extremes
from feynkac.problem.equation import Scalar, State
from feynkac.problem.formula import Scope
from feynkac.problem.operations import normal_cdf
from feynkac.problem.walls import ByWall

Gaps = Callable[[Scope], ByWall]

# In standard deviations. Within these, neither factor of the chance of a hit leaves single precision.
_FARTHEST, _STRONGEST = 9.0, 3.5
# Where noise towards a wall vanishes, this share of what is typical is left.
_LEAST_VOL = 0.02
# A point on a wall is read this far within, so that its derivatives are those from that side.
_JUST_WITHIN = 1e-6


class Approach(NamedTuple):
    """How a point lies to each wall. The first two are in standard deviations over its time."""

    distances: ByWall
    drifts: ByWall
    """Away from the wall."""
    values: ByWall | Scalar
    """Of `boundary`, where paths would hit."""
    age: Scalar
    """The root of the share of its time, from 0 to about 1."""


def gaps_and_gradients(outlook: Outlook, read: Gaps, state: State) -> tuple[ByWall, Gradients]:
    def gaps(state: State) -> tuple[ByWall, ByWall]:
        found = read(outlook.scope(state, 0.0))
        return found, found

    return (jax.jacfwd if len(state) <= MOST_SEPARATE else jax.jacrev)(gaps, has_aux=True)(state)[::-1]


@dataclass(frozen=True)
class WallScales:
    vols: tuple[float, ...]
    """How fast noise typically moves each wall's formula. If not at all, u may jump at that wall."""
    curvatures: tuple[float, ...]
    """How much each formula bends along that noise. With it, a ball's centre has its true distance."""
    crossing: float
    """The time in which paths cross the region. Layers grow no thicker after it."""
    heads: int
    """How many sets of outputs there are: one for each wall, or one for all."""

    def _variances(self, gaps: ByWall, gradients: Gradients, pulls: Gradients) -> ByWall:
        vols = np.array(self.vols)
        least = np.where(vols > 0, _LEAST_VOL * vols, 1.0) ** 2
        return jnp.maximum(totals(pulls * gradients), 0.0) + np.array(self.curvatures) * gaps + least

    def _time(self, outlook: Outlook, frame: Frame) -> tuple[Scalar, Scalar]:
        """That over which layers have grown, and the root of its share of the most that it can be."""
        if outlook.equation.stationary:
            return jnp.asarray(self.crossing), jnp.ones(())
        time = outlook.horizon * self.crossing / (outlook.horizon + self.crossing)
        return time, jnp.sqrt(time / min(self.crossing, frame.longest))

    def _is_by_component(self, pooled: int) -> bool:
        return bool(pooled) and len(self.vols) % pooled == 0


@dataclass(frozen=True)
class Walls(WallScales):
    @property
    def outputs(self) -> int:
        return 3 * self.heads

    def approach(self, outlook: Outlook, frame: Frame) -> Approach:
        equation, start, vols = outlook.equation, outlook.start.mean, np.array(self.vols)
        gaps, gradients = gaps_and_gradients(outlook, equation.walls, start)
        gaps -= jax.lax.stop_gradient(jnp.minimum(gaps, 0.0))
        pulls = outlook.noise_on_the_way.times(gradients)
        variances, (time, age) = self._variances(gaps, gradients, pulls), self._time(outlook, frame)
        paid = equation.terms.keys() & {"boundary", "exercise"}
        if any(equation.terms[key].reads & {*equation.states} for key in paid):
            values = equation.on_walls(outlook.point, start - (gaps / variances)[:, None] * pulls, 0 * gaps, gently)
        else:
            values = equation.on_wall(outlook.scope(start, 0.0), gently)
        distances = gaps / jnp.sqrt(variances * time)
        if equation.absorbing:
            distances += jax.lax.stop_gradient(jnp.maximum(_JUST_WITHIN - distances, 0.0))
        return Approach(
            jnp.where(vols > 0, distances, 1e4),
            jnp.where(vols > 0, totals(gradients * outlook.trend) * jnp.sqrt(time / variances), 0.0),
            jnp.where(jnp.isfinite(values), values, frame.mean),
            age,
        )

    def features(self, approach: Approach, pooled: int) -> tuple[list[Array], list[Float[Array, " pooled"]]]:
        """Those of the point, and those of each component."""

        def of(distances: Array, drifts: Array) -> list[Array]:
            ahead, whole = distances + drifts, jnp.log(distances * approach.age + 0.1)
            return [*map(jnp.tanh, (distances / 1.5, distances / 5, ahead / 2, drifts / 2)), jnp.tanh(whole / 3)]

        if self.heads == len(self.vols):
            return of(approach.distances, approach.drifts), []
        by_wall = of(approach.distances, approach.drifts)
        own = [row for each in by_wall for row in each.reshape(-1, pooled)] if self._is_by_component(pooled) else []
        return [jnp.tanh(extremes(approach.distances) / 4), *(each.mean() for each in by_wall)], own

    def blend(self, approach: Approach, interior: Scalar, bump: Scalar, outputs: Array) -> Scalar:
        """`bump` is the scale of what survival near a wall adds to the interior's value."""
        factors, shifts, bumps = outputs.reshape(3, self.heads)
        drifts = approach.drifts + approach.age * shifts
        # A front that is too sharp to compute is widened, and stays in its place.
        easing = jax.lax.rsqrt(jnp.sqrt(1 + (jnp.clip(drifts / _STRONGEST, -1e4, 1e4)) ** 4))
        drifts = jnp.clip(easing * drifts, -_STRONGEST, _STRONGEST)
        distances = jnp.minimum(easing * approach.distances * positive(factors / 2), _FARTHEST)
        hits = normal_cdf(-distances - drifts) + jnp.exp(-2 * distances * drifts) * normal_cdf(drifts - distances)
        hits, boundary = jnp.minimum(hits, 1.0), approach.values
        if boundary.ndim:
            odds = hits / (1 - hits + 10 * jnp.finfo(hits.dtype).eps) + 1e-12
            boundary = totals(odds * boundary) / totals(odds)
        return boundary + jnp.prod(1 - hits) * (interior + bump * totals(bumps * hits) - boundary)
