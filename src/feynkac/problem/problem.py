"""A parametric family of Kolmogorov equations, as a user writes it."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from feynkac.display import Block, as_html
from feynkac.errors import FeynkacError
from feynkac.options import check_whole
from feynkac.problem.equation import Equation
from feynkac.problem.fingerprints import Fingerprints, differing
from feynkac.problem.formula import absent
from feynkac.problem.hints import read_task
from feynkac.problem.known import KnownSolution
from feynkac.problem.names import check_name
from feynkac.problem.schema import read_document

Term = str | float | Sequence[Any] | Callable[..., Any]
"""A coefficient: a formula, numbers, or a JAX function whose arguments are named after inputs."""


class Problem:
    """The equation ∂u/∂t = ½ trace(D R Dᵀ ∇²u) + drift · ∇u − killing · u + source, u(x, 0) = initial(x).

    D is `diffusion` and R is `correlation`. The arguments are the sections of a problem file and the keys
    of its `[equation]`; `time` may be just the range of t, and `walls` and `events` are lists of dicts.
    Without `time`, u is the stationary solution.
    """

    def __init__(
        self,
        *,
        time: Any = None,
        state: Mapping[str, Any],
        initial: Term | None = None,
        diffusion: Term | dict[str, Term] | None = None,
        drift: Term | dict[str, Term] | None = None,
        correlation: Term | None = None,
        killing: Term | None = None,
        source: Term | None = None,
        exact: Term | None = None,
        inside: str | None = None,
        boundary: str | float | Sequence[Any] | None = None,
        exercise: str | float | None = None,
        walls: Sequence[Mapping[str, Any]] = (),
        events: Sequence[Mapping[str, Any]] = (),
        outputs: int | None = None,
        parameters: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        definitions: Mapping[str, str] | None = None,
        market: Mapping[str, Any] | None = None,
        training: Mapping[str, Any] | None = None,
        description: str = "",
    ):
        equation = {
            "drift": drift,
            "diffusion": diffusion,
            "correlation": correlation,
            "killing": killing,
            "source": source,
            "initial": initial,
            "inside": inside,
            "boundary": boundary,
            "exercise": exercise,
            "exact": exact,
        }
        self.document = read_document(
            {
                "description": description,
                "constants": constants or {},
                "time": time if time is None or (isinstance(time, Mapping) and "t" in time) else {"t": time},
                "outputs": outputs,
                "walls": walls or [],
                "state": state,
                "parameters": parameters or {},
                "definitions": definitions or {},
                "equation": {key: term for key, term in equation.items() if term is not None},
                "events": events or [],
                "market": market or {},
                "training": training or {},
            }
        )
        self.description = description
        self._check_names()
        self._take(Equation(self.document))

    def _take(self, equation: Equation) -> None:
        self.equation, self.box, self.columns, self.task = equation, equation.box, equation.columns, read_task(equation)
        known = self.document.equation.exact
        self.known = None if known is None or known is absent else KnownSolution(self.equation, known)

    def output(self, number: int) -> "Problem":
        """This problem with u as that one of its outputs. Its `to_dict` is still that of them all."""
        one, outputs = copy.copy(self), self.equation.whole.outputs
        one._take(outputs[check_whole("output", number, 0, len(outputs) - 1)])
        return one

    def __copy__(self) -> "Problem":
        (twin := object.__new__(Problem)).__dict__.update(self.__dict__)
        return twin

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Problem":
        """The problem that a parsed problem file describes."""
        read_document(data)
        return cls(**{key: value for key, value in data.items() if key != "equation"}, **data.get("equation", {}))

    def to_dict(self) -> dict[str, Any]:
        """The problem as a problem file holds it. Python functions are left out; see `functions`."""
        data = self.document.model_dump(exclude_defaults=True)
        data.setdefault("equation", {})
        if self.functions and self.equation.whole.shape:
            # Without the functions, nothing else may show it.
            data["outputs"] = self.equation.whole.shape[0]
        for key in self.functions:
            table, name = _holder(data, key)
            del table[name]
        return data

    @classmethod
    def without_functions(cls, data: dict[str, Any], functions: Iterable[str]) -> "Problem":
        """From what `to_dict` and `functions` gave. It cannot simulate if there are any."""
        data = copy.deepcopy(data)
        for key in functions:
            try:
                table, name = _holder(data, key)
                table[name] = absent
            except (LookupError, TypeError, ValueError) as error:
                raise FeynkacError(f"the description is damaged: there is no place for the function {key}") from error
        return cls.from_dict(data)

    def difference_from(self, data: Mapping[str, Any], functions: Iterable[str], prints: Fingerprints) -> str | None:
        """How this differs from the problem with this `to_dict`, `functions` and `fingerprints`, if it does."""

        def essence(data: Mapping[str, Any]) -> list[Any]:
            orders = [list(data.get(section, ())) for section in ("state", "parameters")]
            return [*orders, {**data, "description": "", "equation": {**data["equation"], "exact": ""}}]

        if essence(data) != essence(self.to_dict()) or {*functions, "exact"} != {*self.functions, "exact"}:
            return "another problem or other constants"
        self.equation.check_unchanged()
        if keys := differing(prints, self.equation.fingerprints):
            return f"another problem, whose Python function for {' and '.join(keys)} computed something else"
        return None

    @property
    def functions(self) -> list[str]:
        """The keys of the coefficients that are not formulas."""
        return self.equation.functions + ["exact"] * callable(self.document.equation.exact)

    @property
    def can_simulate(self) -> bool:
        """False for a loaded model whose coefficients were Python functions."""
        return self.equation.can_simulate

    def __reduce__(self) -> tuple[Any, ...]:
        whole = self.equation.whole
        if whole is not self.equation:
            return Problem.output, (Problem.from_dict(self._as_given()), whole.outputs.index(self.equation))
        return Problem.from_dict, (self._as_given(),)

    def _as_given(self) -> dict[str, Any]:
        return self.document.model_dump(exclude_defaults=True)

    def blocks(self) -> list[Block]:
        """Its description and its inputs."""
        rows = [["input", "shape", "from", "to", ""]]
        for name, input in self.box.named.items():
            kind = "fixed" if input.fixed else f"{len(input.values)} values" if input.values else "log" * input.log
            rows.append(
                [name, " × ".join(map(str, input.shape)), f"{input.low.min():g}", f"{input.high.max():g}", kind]
            )
        return [self.description or "", rows]

    def _repr_html_(self) -> str:
        return as_html(self.blocks())

    def __repr__(self) -> str:
        return f"<Problem in {', '.join(self.box.named)}: {self.description or 'no description'}>"

    def _check_names(self) -> None:
        sections: dict[str, str] = {}
        for section in ("constants", "state", "parameters", "definitions"):
            for name in getattr(self.document, section):
                check_name(section, name)
                if sections.setdefault(name, section) != section:
                    raise FeynkacError(f"{section}.{name}: the name is already used in [{sections[name]}]")


def _holder(data: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The table that holds the term with this key of `Equation.written`, and its name there."""
    *path, name = key.split(".")
    table = data["events"][int(path[1])] if path[:1] == ["events"] else data["equation"]
    for part in path[2:] if path[:1] == ["events"] else path:
        table = table[part]
    return table, name
