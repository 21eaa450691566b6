"""A trained solution of a whole family."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError

from feynkac import hardware
from feynkac.display import as_html
from feynkac.errors import FeynkacError, located
from feynkac.files import PathLike
from feynkac.forks import check_not_forked
from feynkac.frames import Table, indexed_like, is_pandas
from feynkac.model import storage
from feynkac.model.accuracy import Accuracy
from feynkac.model.form import solution
from feynkac.model.kinds import AnyForm, AnyNetwork
from feynkac.model.migration import from_format_1
from feynkac.model.record import TrainingRecord
from feynkac.model.restarted_form import RestartedForm, learnt_task, of_output, picked_output
from feynkac.names import by_output, derivative_name
from feynkac.networks.protocol import Weights
from feynkac.options import check_choice, check_whole
from feynkac.problem.fingerprints import Fingerprints
from feynkac.problem.problem import Problem
from feynkac.programs import Program

Record = TypeVar("Record")
Outside = Literal["error", "nan", "simulate"]

# Batches are padded to one of these, since each new size is compiled anew.
_BATCHES = (1, 128, 2048)
# Up to this many numbers, compiling takes far longer than computing.
_FEW_NUMBERS = 4096
_SHIPPED = Path(__file__).with_name("shipped")


class Model:
    """u as a function of every input. Made by `train` or `load_model`."""

    def __init__(
        self,
        problem: Problem,
        network: AnyNetwork,
        form: AnyForm,
        weights: Mapping[str, ArrayLike],
        training: TrainingRecord,
        accuracy: Accuracy | None = None,
    ):
        check_not_forked()
        self.problem, self.network, self.form = problem, network, form
        self.weights: Weights = jax.device_put({name: np.asarray(array) for name, array in weights.items()})
        self.training, self.accuracy = training, accuracy
        self.fingerprints = problem.equation.fingerprints
        """Of the Python functions that it was trained with."""
        self.at_point: Callable[[Weights, Array], Array] = partial(solution, problem.task, form, network)
        """u from weights and one point, as a JAX function."""
        if isinstance(form, RestartedForm):
            self.at_point = partial(form.answer, problem.task, network)
        self._programs: dict[Any, Program] = {}
        self._outputs: dict[int, Model] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        """Of u at one point: (), or (outputs,) if there are several."""
        return self.problem.equation.shape

    @property
    def quantity(self) -> str:
        """u, or for instance u_1 if it stands for one of several outputs."""
        return "u" if (number := picked_output(self.form)) is None else f"u_{number}"

    def output(self, number: int | None) -> "Model":
        """One of several outputs, as a model of its own. A model with a single output has the number 0, or None."""
        if number is None and self.shape:
            raise FeynkacError(
                f"this model has {self.shape[0]} outputs, so choose one: --of 0 on the command line, or "
                "model.output(0) in Python"
            )
        number = check_whole("the output's number", number or 0, 0, math.prod(self.shape) - 1)
        if not self.shape:
            return self
        if number not in self._outputs:
            parts = self.problem.output(number), self.network, of_output(self.form, number)
            labels = replace(self.training.labels, bias=self.training.labels.biases[number])
            self._outputs[number] = Model(*parts, self.weights, replace(self.training, labels=labels))
        one = self._outputs[number]
        one.accuracy, one.fingerprints = self.accuracy and self.accuracy.outputs[number], self.fingerprints
        return one

    def __call__(self, table: Table = None, /, *, outside: Outside = "error", **inputs: ArrayLike) -> np.ndarray:
        """u at inputs given by name, as a table, or both. Leading axes broadcast.

        Several outputs make a last axis. A point outside the trained box is refused, unless
        `outside` asks for "nan" or to "simulate" it.
        """
        return self._query((), table, outside=outside, **inputs)

    def derivative(self, *names: str) -> Callable[..., np.ndarray]:
        """The first or second derivative in these inputs or columns, to be called like the model.

        Each name's shape is added to the result's, after the axis of any several outputs. At t = 0 it is the
        limit from t > 0. Points outside the box get NaN unless they are refused.
        """
        if len(names) not in (1, 2):
            raise FeynkacError(f"a derivative takes one or two names, not {len(names)}")
        for name in names:
            self.problem.box.locate_continuous(name)
        return partial(self._query, names)

    def exercises(self, table: Table = None, /, *, outside: Outside = "error", **inputs: ArrayLike) -> np.ndarray:
        """Whether to stop, if one could now: 1 where that makes u larger, −1 where smaller, and else 0.

        It is called like the model. Points outside the box get NaN unless they are refused.
        """
        box = self.problem.box
        points = box.gather(box.merge(table, inputs))
        found = self.choices(points.reshape(-1, points.shape[-1]), outside, lambda row: f"point {row}")
        return indexed_like(table, found.reshape(points.shape[:-1])[()], ["exercise"])

    def choices(self, points: np.ndarray, outside: str = "nan", place: Callable[[int], str] = str) -> np.ndarray:
        """`exercises`, on rows of points."""
        if not (isinstance(self.form, RestartedForm) and self.problem.equation.has_choices):
            raise FeynkacError('this problem has no exercise, and no event with stop = "max" or "min"')
        at_point = partial(self.form.choice, self.problem.task, self.network)
        program = self.program("choices", jax.vmap(at_point, (None, 0)), self.weights, _BATCHES[1])
        points, beyond = self._admitted(points, outside, place)
        return np.where(beyond, np.nan, program.over(points, _batch_sizes()[1:]))

    def function(self, /, **inputs: ArrayLike) -> Array:
        """u as a pure JAX function, for `jit`, `grad` and `vmap`. Outside the box, it and its derivatives are NaN.

        It computes in JAX's current precision, which is single unless `jax_enable_x64` is set.
        """
        return self._function({name: jnp.asarray(value, float) for name, value in inputs.items()})

    @cached_property
    def _function(self) -> Callable[[Mapping[str, Array]], Array]:
        box = self.problem.box

        def at(point: Array) -> Array:
            still = jax.lax.stop_gradient(point)
            nearest = jnp.clip(box.snapped(still), box.low.copy(), box.high.copy()) + (point - still)
            with jax.default_matmul_precision("highest"):
                return self.at_point(self.weights, nearest) * jnp.where(box.outside(still).any(), jnp.nan, 1.0)

        return jax.jit(
            lambda inputs: jnp.vectorize(at, signature="(n)->(k)" if self.shape else "(n)->()")(
                box.gather_traced(inputs)
            )
        )

    def program(self, name: str, function: Callable[..., Array], weights: Any, quick_up_to: int = 0) -> Program:
        """The one of this name, which stands for all that `function` does beside evaluating this model."""
        if (name, quick_up_to) not in self._programs:
            parts = [self.problem.to_dict(), asdict(self.network), asdict(self.form)]
            identity = None if self.problem.equation.functions else [name, quick_up_to, *parts]
            self._programs[name, quick_up_to] = Program(function, weights, identity, quick_up_to)
        return self._programs[name, quick_up_to]

    def __getstate__(self) -> dict[str, Any]:
        """Without what has been compiled, and without arrays that belong to a device."""
        names = "problem", "network", "form", "weights", "training", "accuracy", "fingerprints"
        return {name: getattr(self, name) for name in names} | {"weights": jax.device_get(self.weights)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fingerprints = state.pop("fingerprints")
        Model.__init__(self, **state)
        self.fingerprints = fingerprints

    def save(self, path: PathLike) -> None:
        """Write one safetensors file, which replaces an older one only when it is whole."""
        storage.write(path, "model", self.description(), self.weights)

    def description(self) -> dict[str, Any]:
        """All that the file holds beside the weights."""
        return {
            "problem": self.problem.to_dict(),
            "functions": self.problem.functions,
            "fingerprints": self.fingerprints,
            "network": asdict(self.network),
            "form": asdict(self.form),
            "training": asdict(self.training),
            "accuracy": self.accuracy and asdict(self.accuracy),
        }

    def measured(self) -> Accuracy:
        """The accuracy record, which all that reports an error needs."""
        if self.accuracy is None:
            raise FeynkacError("this model's error was never measured; resume its training, or validate and save it")
        return self.accuracy

    def __repr__(self) -> str:
        error = f", scaled error {self.accuracy.scaled_error:.1e}" if self.accuracy else ""
        return f"<Model of {', '.join(self.problem.box.named)}: {self.network.size:,} weights{error}>"

    def _repr_html_(self) -> str:
        training = f"{self.network.size:,} weights, trained for {self.training.seconds:.0f} s."
        return as_html([*self.problem.blocks(), training, *(self.accuracy.blocks() if self.accuracy else [])])

    def evaluate(self, points: np.ndarray, *positions: np.ndarray) -> np.ndarray:
        """Values, or derivatives in the columns at one or two arrays of positions, with no check of the box."""
        shape = [*self.shape, *(size for part in positions for size in part.shape)]
        # A Hessian carries a whole gradient for each of its columns.
        load = len(self.problem.columns) * (positions[1].size if len(positions) == 2 else 1) * math.prod(self.shape)
        sizes = _batch_sizes()
        fitting = [size for size in sizes if size == 1 or size * load <= 2**22 * hardware.current().memory]
        order, flat = len(positions), [np.ravel(part) for part in positions]
        few = len(points) <= _BATCHES[1] and len(points) * load <= _FEW_NUMBERS
        program = self.program(f"order {order}", partial(self._differentiate, order), self.weights, few * _BATCHES[1])
        return program.over(points, fitting, *flat).reshape(len(points), *shape)

    def guarded(
        self, points: np.ndarray, positions: list[np.ndarray], outside: str, place: Callable[[int], str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `evaluate`, with points outside the box treated as asked. Also the simulated ones' standard errors."""
        admitted, beyond = self._admitted(points, outside, place)
        results, stderr = self.evaluate(admitted, *positions), np.full((len(points), *self.shape), np.nan)
        rows = np.flatnonzero(beyond)
        results[rows] = np.nan
        if outside == "simulate" and rows.size and not positions:
            from feynkac.model.simulating import simulate_model

            estimate = simulate_model(self, points[rows], place=lambda row: place(rows[row]))
            results[rows], stderr[rows] = estimate.u, estimate.stderr
        return results, stderr

    def _admitted(self, points: np.ndarray, outside: str, place: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
        """The nearest points of the box, and which of these lie beyond it by more than rounding."""
        box = self.problem.box
        check_choice("outside", outside, ("error", "nan", "simulate"))
        if not box.choices and ((points >= box.low) & (points <= box.high)).all():
            return points, np.zeros(len(points), bool)
        misses = box.outside(points)
        refused = misses if outside == "error" else misses & box.strict
        if refused.any():
            row, column = np.argwhere(refused)[0]
            remedy = "" if box.strict[column] else '; set outside to "simulate" or "nan", or train on a wider range'
            raise FeynkacError(f"{place(row)}: {box.complain(points[row], column)}{remedy}")
        return np.clip(box.snapped(points), box.low, box.high), misses.any(axis=1)

    def _query(
        self, names: tuple[str, ...], table: Table = None, /, *, outside: Outside = "error", **inputs: ArrayLike
    ) -> np.ndarray:
        box = self.problem.box
        rows, positions = box.rows(box.merge(table, inputs)), [box.locate(name) for name in names]

        def answer(points: np.ndarray, first: int) -> np.ndarray:
            return self.guarded(points, positions, outside, lambda row: f"point {first + row}")[0]

        # A simulation uses all cores by itself.
        results = rows.answered(answer, len(rows) if outside == "simulate" else _batch_sizes()[-1])
        # The model knows nothing of how u varies with a component that was fixed.
        for axis, part in enumerate(positions):
            before = len(rows.shape + self.shape) + axis * positions[0].ndim
            results[(slice(None),) * before + (np.isin(part, box.free, invert=True),)] = np.nan
        if self.shape and results.ndim > len(rows.shape) + 1 and is_pandas(table):
            results = results.reshape(*rows.shape, -1)
        return indexed_like(table, results[()], self.result_names(positions))

    def result_names(self, positions: list[np.ndarray]) -> list[str]:
        """For each entry of what `evaluate` gives for one point, such as u, du_dx or du_0_dx."""
        columns = list(itertools.product(*([self.problem.columns[i] for i in part.flat] for part in positions)))
        return [derivative_name(each, u) for u in by_output(self.quantity, self.shape) for each in columns]

    def _differentiate(self, order: int, weights: Weights, points: Array, *positions: Array) -> Array:
        def gradient(point: Array) -> Array:
            return (jax.jacrev if self.shape else jax.grad)(self.at_point, argnums=1)(weights, point)[..., positions[0]]

        def hessian(point: Array) -> Array:
            return jax.jacfwd(lambda step: gradient(point.at[positions[1]].add(step)))(jnp.zeros(len(positions[1])))

        functions: list[Callable[[Array], Array]] = [partial(self.at_point, weights), gradient, hessian]
        return jax.vmap(functions[order])(points)


def _batch_sizes() -> tuple[int, ...]:
    device = hardware.current()
    return (*_BATCHES, _BATCHES[-1] * device.batch * device.memory)


@dataclass(frozen=True)
class _Description:
    problem: dict[str, Any]
    functions: list[str]
    training: TrainingRecord
    accuracy: Accuracy | None
    fingerprints: Fingerprints = field(default_factory=dict)


@dataclass(frozen=True)
class _Parts:
    network: AnyNetwork
    form: AnyForm


def _checked(kind: type[Record], found: dict[str, Any]) -> Record:
    try:
        return TypeAdapter(kind).validate_python(found)
    except ValidationError as error:
        fault = error.errors()[0]
        raise FeynkacError(f"the description is damaged at {fault['loc']}: {fault['msg']}") from error


def shipped_models() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.safetensors"))


def is_shipped(source: PathLike) -> bool:
    """Whether this names a shipped model. A file of that name comes first."""
    return source in shipped_models() and not Path(source).is_file()


def load_shipped(name: str) -> Model:
    return load_model(_SHIPPED / f"{name}.safetensors")


def load_model(path: PathLike, problem: Problem | None = None) -> Model:
    """Read a model file, or the shipped model of that name.

    Pass its `problem` again only to simulate coefficients that are Python functions.
    """
    found, weights = storage.read(_SHIPPED / f"{path}.safetensors" if is_shipped(path) else path, "model")
    with located(str(path)):
        stored = _checked(_Description, found)
        if problem is None:
            problem = Problem.without_functions(stored.problem, stored.functions)
        elif difference := problem.difference_from(stored.problem, stored.functions, stored.fingerprints):
            raise FeynkacError(f"the model was trained on {difference}")
        parts = _checked(_Parts, from_format_1(found, problem.box) if found["format"] == 1 else found)
        network, form = parts.network, parts.form
        if (number := picked_output(form)) is not None:
            problem = problem.output(number)
        shapes = {name: array.shape for name, array in weights.items()}
        inputs = form.inputs(learnt_task(problem.task, form))
        fits = (network.inputs, network.outputs) == (inputs, form.outputs) and network.levels < 16
        if not fits or shapes != network.shapes() | network.statistics_shapes():
            raise FeynkacError("the weights do not fit the network that the file describes")
    model = Model(problem, network, form, weights, stored.training, stored.accuracy)
    model.fingerprints = stored.fingerprints
    return model
