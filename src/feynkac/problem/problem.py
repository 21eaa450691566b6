"""A parametric family of Kolmogorov equations, as a user writes it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from feynkac.errors import FeynkacError
from feynkac.problem.equation import CLOCKS, Equation
from feynkac.problem.fingerprints import Fingerprints, differing
from feynkac.problem.formula import absent
from feynkac.problem.hints import read_task
from feynkac.problem.known import KnownSolution
from feynkac.problem.schema import read_document
from feynkac.problem.syntax import KEYWORDS

_RESERVED = (*CLOCKS, *KEYWORDS, "pi", "network", "u", "stderr")

Term = str | float | Sequence[Any] | Callable[..., Any]
"""A coefficient: a formula, numbers, or a JAX function whose arguments are named after inputs."""


class Problem:
    """The equation ∂u/∂t = ½ trace(D R Dᵀ ∇²u) + drift · ∇u − killing · u + source, u(x, 0) = initial(x).

    D is `diffusion` and R is `correlation`. The arguments are the sections of a problem file and the keys
    of its `[equation]`; `time` may be just the range of t.
    """

    def __init__(
        self,
        *,
        time: Any,
        state: Mapping[str, Any],
        initial: Term,
        diffusion: Term,
        drift: Term | None = None,
        correlation: Term | None = None,
        killing: Term | None = None,
        source: Term | None = None,
        exact: Term | None = None,
        inside: str | None = None,
        boundary: str | float | None = None,
        parameters: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        definitions: Mapping[str, str] | None = None,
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
            "exact": exact,
        }
        self.document = read_document(
            {
                "description": description,
                "constants": constants or {},
                "time": time if isinstance(time, Mapping) and "t" in time else {"t": time},
                "state": state,
                "parameters": parameters or {},
                "definitions": definitions or {},
                "equation": {key: term for key, term in equation.items() if term is not None},
                "training": training or {},
            }
        )
        self.description = description
        self._check_names()
        self.equation = Equation(self.document)
        self.box, self.columns = self.equation.box, self.equation.columns
        self.task = read_task(self.equation, self.document.training)
        known = self.document.equation.exact
        self.known = None if known is None or known is absent else KnownSolution(self.equation, known)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Problem":
        """The problem that a parsed problem file describes."""
        read_document(data)
        return cls(**{key: value for key, value in data.items() if key != "equation"}, **data["equation"])

    def to_dict(self) -> dict[str, Any]:
        """The problem as a problem file holds it. Python functions are left out; see `functions`."""
        return self.document.model_dump(exclude_defaults=True, exclude={"equation": set(self.functions)})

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
        return [key for key, term in self.document.equation if callable(term)]

    @property
    def can_simulate(self) -> bool:
        """False for a loaded model whose coefficients were Python functions."""
        return self.equation.can_simulate

    def __repr__(self) -> str:
        return f"<Problem in {', '.join(self.box.inputs)}: {self.description or 'no description'}>"

    def _check_names(self) -> None:
        sections: dict[str, str] = {}
        for section in ("constants", "state", "parameters", "definitions"):
            for name in getattr(self.document, section):
                if not re.fullmatch(r"[^\W\d]\w{0,63}", name):
                    raise FeynkacError(f"{section}.{name[:70]}: a name is a letter, then letters, digits or _")
                if name in _RESERVED:
                    raise FeynkacError(f"{section}.{name}: the name {name} is reserved; choose another")
                if sections.setdefault(name, section) != section:
                    raise FeynkacError(f"{section}.{name}: the name is already used in [{sections[name]}]")
