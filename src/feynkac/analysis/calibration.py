"""Fitting inputs to observed values of u."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from feynkac.analysis.diagnosis import IGNORANCE, diagnose, lack_of_fit
from feynkac.analysis.fitting import Fit, solution_for
from feynkac.analysis.posterior import Posterior, require_sampler, sample_posterior
from feynkac.analysis.several import OutputFit, balanced_fit
from feynkac.arrays import as_numbers, rms
from feynkac.display import Block, Displayed
from feynkac.errors import FeynkacError, abridge, suggest
from feynkac.frames import Table, as_mapping
from feynkac.model.model import Model
from feynkac.names import by_output, match_names, split_names
from feynkac.options import check_whole

log = logging.getLogger("feynkac")

MAX_UNKNOWNS = 500
_CHECK_ROWS = 500
_FEW_VALLEYS = 4


@dataclass(frozen=True)
class Parameter:
    value: float
    stderr: float
    """From the data's noise and the network's error together. Infinite if the data cannot identify it."""
    model_stderr: float
    """The network's part of that."""


@dataclass(frozen=True)
class Calibration(Displayed):
    parameters: dict[str, Parameter]
    rmse: float
    rmse_simulated: float | None
    """The same by Monte Carlo at the fitted parameters, on at most 500 rows. None if that was not run."""
    simulation_noise: float | None
    at_bounds: list[str]
    unidentifiable: list[dict[str, float]]
    """Each is a change of the named parameters, in their own units, that the data cannot see."""
    fits: bool
    """False if no parameters in the box explain the data."""
    warnings: list[str]
    fitted: np.ndarray
    residuals: np.ndarray
    """Observed less fitted."""
    posterior: Posterior | None
    outputs: dict[str, OutputFit] = field(default_factory=dict, kw_only=True)
    """Of several outputs, those that are observed. The three figures above are then in units of each one's scale."""

    def blocks(self) -> list[Block]:
        rows = [["", "value", "stderr", "from the model"]]
        rows += [
            [name, f"{p.value:.8g}", f"{p.stderr:.2g}", f"{p.model_stderr:.2g}"] for name, p in self.parameters.items()
        ]
        misses = f"RMSE {self.rmse:.4g} on {len(self.residuals):,} rows"
        if self.rmse_simulated is not None:
            misses += f"; by simulation {self.rmse_simulated:.4g}, with a noise of {self.simulation_noise:.2g}"
        parts: list[Block] = [rows, misses]
        if self.outputs:
            each = [
                [name, f"{o.observations:,}", f"{o.rmse:.4g}", f"{o.scale:.2g}"] for name, o in self.outputs.items()
            ]
            parts[1:] = [[["", "observations", "RMSE", "scale"], *each], f"In units of each scale: {misses}"]
        if self.posterior:
            rows = [["posterior", "mean", "sd", "2.5%", "97.5%", "R-hat", "ESS"]]
            for name, m in self.posterior.parameters.items():
                figures = f"{m.mean:.6g} {m.sd:.2g} {m.low:.6g} {m.high:.6g} {m.r_hat:.3f} {m.ess:.0f}"
                rows.append([name, *figures.split()])
            parts.append(rows)
        return [*parts, *self.warnings]


@overload
def calibrate(
    model: Model, table: Table, fit: str | Sequence[str] | None = None, *, group: None = None, **options: Any
) -> Calibration: ...
@overload
def calibrate(
    model: Model, table: Table, fit: str | Sequence[str] | None = None, *, group: str, **options: Any
) -> dict[Any, Calibration]: ...
def calibrate(  # type: ignore[misc]
    model: Model,
    table: Table,
    fit: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    at: Mapping[str, ArrayLike] | None = None,
    posterior: bool = False,
    check: bool = True,
    starts: int | None = None,
    seed: int = 0,
    place: Callable[[int], str] = lambda row: f"point {row}",
) -> Calibration | dict[Any, Calibration]:
    """Fit inputs to the table's `u`, weighted by its `sd` if it has one.

    With several outputs, the columns are `u_0`, `sd_0` and so on, and NaN stands where one is not observed.
    `fit` names inputs or columns; by default they are the parameters that the table and `at` lack. With
    `group`, each value of that column is a data set of its own, and the result is a dict. `check` simulates
    at the fitted parameters. `place` words a row's position in messages.
    """
    box, table = model.problem.box, as_mapping(table)
    if posterior:
        require_sampler()
    given = box.assign(box.merge(table, at or {}))
    positions = _unknowns(model, fit, set(given))
    known = {box.columns[i]: column for i, column in given.items() if i not in positions}
    labels = [str(key) for key in table]

    def column(name: str) -> Any:
        if name in box.positions and name != group:
            return None
        matched = match_names(labels, {*box.positions, name})
        if matched.count(name) > 1:
            raise FeynkacError(f"two columns are named {name}")
        return table[list(table)[matched.index(name)]] if name in matched else None

    points = box.gather(known | {box.columns[i]: box.low[i] for i in positions})
    try:
        observed, sd = _of_outputs(model, column, place) if model.shape else _of_u(model, column)
        points = np.broadcast_to(points, (len(observed), len(box.columns)))
    except FeynkacError:
        raise
    except ValueError as error:
        raise FeynkacError("the table's columns must be lists of one length") from error
    if not observed.size:
        raise FeynkacError("the table has no rows")
    if sd is not None and (bad := sd <= 0).any():
        raise FeynkacError(f"{place(int(bad.nonzero()[0][0]))}: sd must be above 0, not {sd[bad][0]:g}")
    for row, position in np.argwhere(box.outside(points))[:1]:
        raise FeynkacError(f"{place(row)}: {box.complain(points[row], position)}")
    starts = default_starts(len(positions)) if starts is None else check_whole("starts", starts, 1, 1000)
    check_whole("seed", seed, 0)

    def solve(rows: Any) -> Calibration:
        if model.shape:
            given = points[rows], observed[rows], None if sd is None else sd[rows]
            if not np.isfinite(observed[rows]).any():
                raise FeynkacError(f"{place(np.arange(len(observed))[rows][0])}: no output is observed in its rows")
            data, optima, scales = balanced_fit(model, *given, positions, lambda fit: fit.solve(starts, seed))
            return _by_output(judge(data, optima, seed, check, posterior), observed[rows], scales)
        data = Fit(
            solution_for(model, model.measured().typical_error),
            points[rows],
            observed[rows],
            None if sd is None else sd[rows],
            positions,
        )
        return judge(data, data.solve(starts, seed), seed, check, posterior)

    if group is None:
        return solve(slice(None))
    if column(group) is None:
        raise FeynkacError(f"the table has no column {group} to group by; {suggest(group, labels)}")
    keys = list(column(group))
    members: dict[Any, list[int]] = {}
    if len(keys) != len(observed):
        raise FeynkacError("the table's columns must be lists of one length")
    for row, key in enumerate(keys):
        if key is None or key is np.ma.masked or key != key or key == "":
            raise FeynkacError(f"{place(row)}, column {group}: the cell is empty")
        members.setdefault(key.item() if isinstance(key, np.generic) else key, []).append(row)
    return {key: solve(rows) for key, rows in members.items()}


def _of_u(model: Model, column: Callable[[str], Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """The observations and their sd."""
    name = "u" if column(model.quantity) is None else model.quantity
    if column(name) is None:
        raise FeynkacError("the table has no column u with the observed values")
    observed = as_numbers(name, column(name))
    sd = None if column("sd") is None else np.broadcast_to(as_numbers("sd", column("sd")), observed.size)
    return observed.reshape(max(observed.shape, default=1)), sd


def _of_outputs(
    model: Model, column: Callable[[str], Any], place: Callable[[int], str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The same as `[rows, outputs]`, with NaN where an output is not observed."""

    def read(name: str) -> np.ndarray | None:
        columns = [column(each) for each in by_output(name, model.shape)]
        if all(each is None for each in columns):
            return None if column(name) is None else np.array(column(name), float, ndmin=2)
        columns = [np.ma.filled(np.ma.asarray(np.nan if each is None else each, float), np.nan) for each in columns]
        return np.column_stack(np.broadcast_arrays(*columns))

    observed, sd = read("u"), read("sd")
    if observed is None or observed.shape[1:] != model.shape or np.ndim(column("u")) == 1:
        names = abridge(by_output("u", model.shape))
        raise FeynkacError(f"this model has {model.shape[0]} outputs, so name the observed columns {names}")
    if sd is not None:
        sd = np.broadcast_to(sd.T if np.ndim(column("sd")) == 1 else sd, observed.shape)
    faults = np.isinf(observed) | (~np.isnan(observed) & (False if sd is None else ~np.isfinite(sd)))
    for row, number in np.argwhere(faults)[:1]:
        raise FeynkacError(f"{place(row)}: u_{number} must be finite and have an sd_{number}, if any output has an sd")
    return observed, sd


def _by_output(found: Calibration, observed: np.ndarray, scales: np.ndarray) -> Calibration:
    """With the fitted values and residuals in each output's own units and column."""
    seen, fitted = np.isfinite(observed), np.full(observed.shape, np.nan)
    fitted[seen] = found.fitted
    fitted *= scales
    residuals = observed - fitted
    outputs = {
        f"u_{k}": OutputFit(int(rows.sum()), rms(residuals[rows, k]), float(scales[k]))
        for k, rows in enumerate(seen.T)
        if rows.any()
    }
    return replace(found, fitted=fitted, residuals=residuals, outputs=outputs)


def _unknowns(model: Model, fit: str | Sequence[str] | None, given: set[int]) -> np.ndarray:
    box = model.problem.box
    if fit is not None:
        positions = sorted(
            {int(position) for name in split_names(fit) for position in box.locate_continuous(name, "cannot be fitted")}
        )
        if ignored := [box.columns[i] for i in positions if i in given]:
            log.info("The given values of %s are not used, as they are to be fitted.", abridge(ignored))
    else:
        parameters = [box.slices[name] for name in model.problem.document.parameters]
        positions = [int(i) for i in box.continuous if parameters and i >= parameters[0].start and i not in given]
        if positions:
            log.info("Fitting %s, which the table lacks.", abridge(box.columns[i] for i in positions))
    if not positions:
        raise FeynkacError("the table gives every parameter, so name the inputs to fit")
    if len(positions) > MAX_UNKNOWNS:
        raise FeynkacError(f"there are {len(positions):,} unknowns; the limit is {MAX_UNKNOWNS}")
    return np.array(positions)


def default_starts(unknowns: int) -> int:
    return min(2 + unknowns, 8)


def judge(fit: Fit, optima: list[np.ndarray], seed: int, check: bool, posterior: bool = False) -> Calibration:
    """The best of the optima, with what it is worth."""
    names = np.array(fit.surface.box.columns)[fit.positions].tolist()
    best, *others = optima
    fitted, jacobian = fit.linearise(best)
    residuals, stretch, warnings = fit.observed - fitted, fit.stretch(best), []
    found = diagnose(fit, best, residuals, jacobian)

    systematic, rmse_simulated, simulation_noise = found.systematic, None, None
    if check and not fit.surface.can_simulate:
        warnings.append("Not checked by simulation, which needs the problem's Python functions: pass it to load_model.")
    elif check:
        rows = np.unique(np.linspace(0, len(fitted) - 1, _CHECK_ROWS).astype(int))
        truth, doubt = fit.surface.simulate(fit.at(best)[rows], np.random.default_rng([seed, 5]))
        rmse_simulated, simulation_noise = rms(fit.observed[rows] - truth), rms(doubt)
        # The simulation shows the network's error just here, which may be more than the box's average.
        response = found.response[:, rows] * len(fitted) / len(rows)
        shift = (response @ (fitted[rows] - truth)) ** 2 - 4 * response**2 @ doubt**2
        systematic = np.sqrt(np.maximum(systematic**2, shift))
        gap = rms(fitted[rows] - truth)
        if gap > 3 * math.hypot(fit.surface.error, simulation_noise):
            warnings.append(f"The model differs from simulation by {gap:.2g} here, more than its usual error.")

    blindness, stderr = np.sqrt((found.blind**2).sum(axis=0)), np.hypot(found.statistical, systematic)
    unknown = blindness > 0.1
    if len(found.blind) > _FEW_VALLEYS:
        # So it is with the nodes of a surface, each of which has some part in them. A small part is only an error.
        unknown, stderr = blindness > 0.7, np.hypot(stderr, IGNORANCE * blindness)
    if unknown.any():
        # A valley of equal fits can bend, and take along parameters that it leaves alone just here.
        ends = np.concatenate([best + found.blind[:_FEW_VALLEYS], best - found.blind[:_FEW_VALLEYS]])
        for other in _rivals(fit, best, fit.descend(np.clip(ends, 0.001, 0.999)), residuals, stderr, found.noise):
            unknown |= np.abs(other - best) > 4 * stderr
    stderr[unknown] = np.inf
    at_bounds = [name for name, unit in zip(names, best, strict=True) if min(unit, 1 - unit) < 1e-5]
    blind = [
        {names[i]: float(row[i] * stretch[i]) for i in np.flatnonzero(np.abs(row) > 0.1 * np.abs(row).max())}
        for row in found.blind
    ]
    misfit = lack_of_fit(fit, residuals, bool(at_bounds))
    if misfit:
        warnings.append(f"{fit.surface.misfit}: {misfit}.")
    if at_bounds:
        warnings.append(f"At a bound of the trained box, where a standard error means little: {abridge(at_bounds)}.")
    if blind and unknown.any():
        changes = "; ".join(abridge(f"{name} {step:+.3g}" for name, step in row.items()) for row in blind[:4])
        warnings.append(
            f"The data cannot identify {abridge(np.array(names)[unknown])}. The fit hardly changes with: {changes}."
        )
    rivals = _rivals(fit, best, others, residuals, stderr, found.noise)
    if rivals:
        rival = abridge(f"{name} = {value:.6g}" for name, value in zip(names, fit.values(rivals[0]), strict=True))
        warnings.append(f"Other parameters fit as well: {rival}.")
    if fit.sd is None and len(residuals) <= len(names):
        warnings.append("There are too few rows to estimate the data's noise, so stderr leaves it out; give sd.")
    sampled = sample_posterior(fit, [best, *rivals], stderr, found.noise, seed) if posterior else None
    if sampled and not sampled.converged:
        warnings.append("The posterior's chains have not converged, so do not rely on it.")
    figures = zip(fit.values(best), stderr * stretch, np.where(unknown, np.inf, systematic) * stretch, strict=True)
    return Calibration(
        parameters={name: Parameter(*map(float, row)) for name, row in zip(names, figures, strict=True)},
        rmse=rms(residuals),
        rmse_simulated=rmse_simulated,
        simulation_noise=simulation_noise,
        at_bounds=at_bounds,
        unidentifiable=blind,
        fits=misfit is None,
        warnings=warnings,
        fitted=fitted,
        residuals=residuals,
        posterior=sampled,
    )


def _rivals(
    fit: Fit, best: np.ndarray, others: list[np.ndarray], residuals: np.ndarray, stderr: np.ndarray, noise: float
) -> list[np.ndarray]:
    """Other optima that lie far from the best and fit about as well."""
    slack = 4 * (noise**2 + len(residuals) * fit.surface.error**2)
    least = np.sum((fit.weights * residuals) ** 2)
    far = [other for other in others if (np.abs(other - best) > 4 * stderr + 1e-4).any()]
    return [o for o in far if np.sum((fit.weights * (fit.observed - fit.linearise(o)[0])) ** 2) < least + slack]
