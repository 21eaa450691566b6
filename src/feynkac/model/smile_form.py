"""The form of a European option: Black's formula, with an implied vol that the network learns.

The network gives the logarithm of that vol over a rough one at the money, whose total over t is the *deviation*. It
reads the strike in deviations, so short and long maturities look alike to it.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from feynkac.model.features import with_squares, written_features
from feynkac.model.form import Reading, positive
from feynkac.model.frame import TINY, Frame
from feynkac.model.local_form import Standards
from feynkac.model.views import levelled
from feynkac.problem.equation import Point, Scalar
from feynkac.problem.hints import Task
from feynkac.problem.option import Contract, time_value

# An input whose range spans more than this factor is read as its logarithm, as vols and variances act.
WIDE = 3
# The rough vol has a term for each pair of up to this many inputs.
_MOST_PAIRED = 12
# As a share of the largest t. Earlier times are hardly told apart, and weigh no more.
_EARLIEST = 1e-3
# An option worth less than this share of one at the money weighs no more. Less trades the centre for the wings.
_FARTHEST = 1e-4
# With 2, errors would weigh as those in vol do everywhere, and the noisiest labels would decide the fit.
_POWER = 1.6
# A put is measured against its strike, down to this logarithm of it.
_LOWEST = -7.0
# The value at the money, over forward and deviation.
_AT_THE_MONEY = 0.4


class Details(NamedTuple):
    contract: Contract
    deviation: Scalar


@dataclass(frozen=True)
class SmileForm:
    frame: Frame
    level: tuple[float, ...] = ()
    """The rough vol's logarithm has these coefficients of `level_terms`. None if the file gives the deviation."""
    standards: Standards = field(default_factory=Standards)
    kind: Literal["smile"] = "smile"

    @property
    def outputs(self) -> int:
        return 1

    def inputs(self, task: Task) -> int:
        return 2 * len(self.standards.centres)

    def read(self, task: Task, point: Point) -> Reading:
        return Reading(with_squares(self.standards(self.survey(task, point))), details=self.details(task, point))

    def combine(self, task: Task, point: Point, reading: Reading, outputs: Array) -> Scalar:
        contract = reading.details.contract
        return contract.intrinsic + contract.forward * time_value(contract.log_strike, self.spread(reading, outputs))

    def spread(self, reading: Reading, outputs: Array) -> Scalar:
        """The implied vol, times √t."""
        return reading.details.deviation * positive(outputs[0] / 2)

    def weight(self, point: Point, reading: Reading, value: Scalar) -> Scalar:
        """Of a squared error in u. At the money it makes that an error in vol.

        In the wings it grows as the value falls, nearly as fast as one over the squared vega.
        """
        contract, deviation = reading.details
        most = contract.forward * jnp.exp(jnp.clip(contract.log_strike, _LOWEST, 0))
        share = jnp.maximum(value - contract.intrinsic, 0.0) / (_AT_THE_MONEY * most * deviation)
        scale = (self.frame.deviation / most) ** 2
        return scale / ((point[0] + _EARLIEST * self.frame.longest) * (share + _FARTHEST) ** _POWER)

    def details(self, task: Task, point: Point) -> Details:
        assert task.option
        point = point + TINY * self.frame.longest * (np.arange(len(point)) == 0)
        if task.option.counts_deviations:
            return Details(task.option.at(point), task.option.deviation(point))
        vol = jnp.exp(self.level_terms(task, point) @ jnp.array(self.level))
        return Details(task.option.at(point), vol * jnp.sqrt(point[0]))

    def survey(self, task: Task, point: Point) -> Float[Array, " features"]:
        """The features, before they are scaled."""
        if task.hints.features:
            return written_features(task, point)
        (_, log_strike, _), deviation = self.details(task, point)
        score, root = log_strike / deviation, jnp.sqrt(self.frame.share(point))
        of_strike = [jnp.tanh(score), jnp.tanh(score / 3), levelled(jnp.clip(score, -300, 300)), levelled(log_strike)]
        return jnp.concatenate([self._other_inputs(task, point), jnp.stack([*of_strike, root, deviation])])

    def level_terms(self, task: Task, point: Point) -> Float[Array, " terms"]:
        # Training may go on over wider ranges, where a polynomial is no guide.
        inputs = jnp.append(jnp.clip(self._other_inputs(task, point), -2.5, 2.5), 1.0)
        return jnp.ravel(jnp.outer(inputs, inputs)) if len(inputs) <= _MOST_PAIRED else inputs

    def _other_inputs(self, task: Task, point: Point) -> Array:
        """All but the strike, each from −√3 to √3."""
        assert task.option
        columns = np.setdiff1d(task.equation.box.free, [task.option.column])
        ends = np.array([self.frame.low, self.frame.high])[:, columns]
        # The offset keeps a logarithm finite at 0, should the range start there or later be widened to it.
        offsets = np.where(columns == 0, _EARLIEST * ends[1], ends[0] / 10)
        log = (ends[0] + offsets > 0) & (ends[1] > WIDE * ends[0])
        low, high = np.log(ends + offsets, out=ends, where=log)
        values = point[columns]
        values = jnp.where(log, jnp.log(jnp.where(log & (values >= 0), values + offsets, 1.0)), values)
        return ((values - low) / (high - low) - 0.5) * 12**0.5
