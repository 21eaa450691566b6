"""Paths that go from stage to stage, and what they show of a model's error.

Over each stage, `Stages.expect` says by how much the model misses its own equation. Added up along a path until it
stops, these residuals are the model's error where the path began. That is the path's value less a martingale made of
the model, so it has little noise and, for a rule that stops well, no bias.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from feynkac.errors import NumericalError
from feynkac.estimation.lifetimes import check_lifetime
from feynkac.estimation.stage_kernel import End
from feynkac.estimation.stages import Stage, Stages, Standing
from feynkac.simulation.dates import Points

# A stage spans at most this share of the time in which a reaction changes u by a factor of e.
REACTION_SHARE = 0.5
# An error is followed up to this many times the largest value. That keeps what is said of a hopeless model finite.
_HOPELESS = 10
# On a longer training path nearly all points would lie on dates, so this share of its stages ends between them.
_FEW_IN_A_ROW, _BETWEEN_DATES = 3, 0.3
# Of one path without a horizon. Training has refused a problem whose paths often come near it.
MOST_STAGES = 50_000


@dataclass
class Leg:
    """One stage of the paths that are still under way."""

    paths: np.ndarray
    """Their numbers."""
    stage: Stage
    standing: Standing
    rates: np.ndarray
    slopes: np.ndarray
    """`Equation.growth`, and its slope in u."""
    draws: np.ndarray
    """The normals that those were read with."""
    means: np.ndarray
    end: End
    goes_on: np.ndarray
    biases: np.ndarray
    """What the means gain by their steps over half as many, if that is measured."""


@dataclass
class Walk:
    stages: Stages
    count: int
    legs: list[Leg] = field(default_factory=list)
    last: tuple[np.ndarray, np.ndarray] | None = None
    """The paths that are cut short, and the model's values where they stand."""

    def seen_by(self, stages: Stages, rng: np.random.Generator) -> "Walk":
        """The same paths for another output. Only its `errors` are of use."""
        legs = []
        for leg in self.legs:
            standing = stages.read(leg.stage.points)
            legs.append(
                replace(
                    leg, standing=standing, means=stages.expect(leg.stage, standing.values, int(rng.integers(2**63)))
                )
            )
        return Walk(stages, self.count, legs, self.last)

    def errors(self) -> list[np.ndarray]:
        """For each leg, what u exceeds the model by, if all who can choose follow the model's rule."""
        return self._backwards(0, 1, None)[0]

    def values(self, foresight: int = 0, every: int = 1, extra: list[np.ndarray] | None = None) -> np.ndarray:
        """Each path's estimate of u at its start.

        The side with `foresight` chooses knowing the whole path, which the martingale charges it for. That bounds u:
        from above for 1, and from below for −1. Only each `every`th stage starts with a chance to exercise. `extra` is
        added to the legs' means.
        """
        return self._backwards(foresight, every, extra)[1]

    @np.errstate(all="ignore")
    def _backwards(
        self, foresight: int, every: int, extra: list[np.ndarray] | None
    ) -> tuple[list[np.ndarray], np.ndarray]:
        (values, errors, slopes), found = np.zeros((3, self.count)), []
        if self.last:
            values[self.last[0]] = self.last[1]
        for number, leg in reversed(list(enumerate(self.legs))):
            end, here, half = leg.end, leg.standing, leg.stage.lengths / 2
            # A reaction makes an error grow. This and the division below are the trapezoid rule for that.
            ahead = np.where(leg.goes_on, end.weight * errors[leg.paths] * (1 + half * slopes[leg.paths]), 0.0)
            onward = np.where(leg.goes_on, values[leg.paths], end.final)
            ahead = self._chosen(end, onward, ahead, foresight, (number + 1) % every == 0)
            residuals = leg.means - here.values + (0.0 if extra is None else extra[number])
            found.append(own := (residuals + ahead) / (1 - np.minimum(half * leg.slopes, 0.5)))
            if number % every == 0:
                gaps = here.exercise - here.values
                own = np.maximum(own, gaps) if foresight > 0 else np.where(here.stops, gaps, own)
            values[leg.paths], errors[leg.paths], slopes[leg.paths] = here.values, own, leg.slopes
        return found[::-1], values + errors

    def _chosen(self, end: End, onward: np.ndarray, ahead: np.ndarray, foresight: int, exercises: bool) -> np.ndarray:
        """By how much going on beats the model's `onward` → the same, with the choices at the stage's end."""
        sides, modelled = self.stages.kernel.sides, end._replace(offers=()).worth(np, [], onward)
        for number in reversed(range(len(sides))):
            side, offer, true = sides[number], end.offers[number], modelled + ahead
            taken = side * (offer - modelled) > 0
            if exercises or number >= len(sides) - len(self.stages.equation.dated_choices):
                true = np.where(side * (offer - true) > 0 if side == foresight else taken, offer, true)
            modelled = np.where(taken, offer, modelled)
            ahead = true - modelled
        return ahead

    @np.errstate(all="ignore")
    def curvatures(self) -> list[np.ndarray]:
        """For each leg, how much the reaction is off from having been taken as linear in the error.

        That error is taken as twice the one that is found, as in Kantorovich's theorem, plus all that is in doubt by
        then. So doubt feeds on itself where the model may be near another solution than the true one.
        """
        doubts, found = np.zeros(self.count), []
        for leg, errors in zip(self.legs[::-1], self.errors()[::-1], strict=True):
            values, lengths = leg.standing.values, leg.stage.lengths
            ahead = np.where(leg.goes_on, leg.end.weight * doubts[leg.paths], 0.0)
            reach, misses = np.minimum(2 * np.abs(errors) + ahead, _HOPELESS * np.abs(values).max()), []
            for change in (reach, -reach):
                rates = self.stages.growth(leg.stage.points, values + change, leg.draws)[0]
                misses.append(np.abs(rates - leg.rates - leg.slopes * change))
            # A reaction need not exist on both sides.
            found.append(lengths * np.fmax(misses[0], misses[1]))
            doubts[leg.paths] = ahead * np.exp(lengths * leg.slopes) + found[-1]
        return found[::-1]


def walk(
    stages: Stages,
    points: Points,
    longest: np.ndarray | float,
    rng: np.random.Generator,
    most: int = 0,
    fresh: Callable[[int], Points] | None = None,
    coupled: bool = False,
    measured: float = 0.0,
) -> Walk:
    """From these points to t = 0, in stages no longer than `longest`.

    With `most`, it stops after so many stages, and until then a path that ends starts again at a `fresh` point.
    If `coupled`, points that share the noise of their fans also share their own. The `measured` share of all stages
    is repeated with half the steps.
    """
    equation, found = stages.equation, Walk(stages, len(points))
    paths, longest = np.arange(len(points)), np.broadcast_to(longest, len(points))
    together = stages.fanning.sharing if coupled else 1
    while len(paths) and len(found.legs) < (most or np.inf):
        standing, (rates, slopes) = stages.read(points), np.zeros((2, len(points)))
        draws = rng.standard_normal((len(points), stages.kernel.draws))
        if equation.reacts:
            rates, slopes = np.nan_to_num(np.array(stages.growth(points, standing.values, draws), float))
        reacting = np.maximum(REACTION_SHARE / (np.abs(slopes) + 1e-300), stages.fanning.shortest)
        if equation.stationary:
            stage = stages.plan(points, longest[paths]).cut(reacting)
        else:
            stage = stages.plan(points, np.minimum(longest[paths], reacting))
        if fresh and most > _FEW_IN_A_ROW and equation.calendars:
            stage = stage.cut(stage.lengths * rng.uniform(0.01, 1 / _BETWEEN_DATES, len(points)))
        means, biases = stages.expect(stage, standing.values, int(rng.integers(2**63))), np.zeros(len(points))
        if measured and (rows := np.flatnonzero(rng.random(len(points)) < measured)).size:
            some = stage.where(rows), standing.values[rows], int(rng.integers(2**63))
            biases[rows] = (stages.expect(*some) - stages.expect(*some, halved=True)) / measured
        normals = rng.standard_normal((len(points) // together, *stages.noise_shape), np.float32)
        end = stages.follow(stage, np.repeat(normals, together, axis=0))
        if equation.stationary:
            end = stages.worn_out(end, np.repeat(rng.random(len(normals)), together))
            check_lifetime(equation, points, len(found.legs), MOST_STAGES)
        points = equation.moved(points, stage.lengths, end.state)
        _check_finite(stages, stage, np.isfinite(means) & np.isfinite(points).all(axis=1))
        goes_on = (points[:, 0] > 0) & (end.weight != 0)
        found.legs.append(Leg(paths, stage, standing, rates, slopes, draws, means, end, goes_on, biases))
        if fresh:
            points[~goes_on] = fresh(int((~goes_on).sum()))
        else:
            kept = np.repeat(goes_on.reshape(-1, together).any(axis=1), together)
            paths, points = paths[kept], points[kept]
    if len(paths):
        found.last = paths, stages.read(points).values
    return found


def wander(stages: Stages, points: Points, times: np.ndarray, longest: float, rng: np.random.Generator) -> Points:
    """Where paths stand after these times. If u is read only on dates, on the first date from then on.

    Without a horizon, the times are numbers of stages.
    """
    equation, points, left = stages.equation, points.copy(), times.copy()
    anywhere = "exercise" in equation.terms or equation.reacts or not equation.has_choices
    while (rows := np.flatnonzero(left > 0)).size:
        stage = stages.plan(points[rows], longest)
        stage = stage.cut(left[rows]) if anywhere and not equation.stationary else stage
        end = stages.follow(stage, rng.standard_normal((len(rows), *stages.noise_shape), np.float32))
        moved = equation.moved(stage.points, stage.lengths, end.state)
        goes_on = (moved[:, 0] > 0) & (end.weight != 0) & np.isfinite(moved).all(axis=1)
        points[rows[goes_on]] = moved[goes_on]
        left[rows] = np.where(goes_on, left[rows] - (1 if equation.stationary else stage.lengths), 0.0)
    return points


def _check_finite(stages: Stages, stage: Stage, finite: np.ndarray) -> None:
    if finite.all():
        return
    equation = stages.equation
    where = equation.box.describe(stage.points[finite.argmin()])
    cause = "the solution blows up, or " * equation.reacts + "a path explodes or meets a formula that is not finite"
    raise NumericalError(f"the value is not finite on a path through {where}: {cause}")
