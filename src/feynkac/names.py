"""The names of inputs and results, and the labels that people type for them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence


def fold_names(names: Collection[str]) -> dict[str, str]:
    """The names that letter case alone does not tell apart from another, by their folded form."""
    uses = Counter(name.casefold() for name in names)
    return {name.casefold(): name for name in names if uses[name.casefold()] == 1}


def match_name(label: str, names: Collection[str], folded: Mapping[str, str]) -> str | None:
    """The name that a table's label stands for, whatever its letter case and the spaces around it."""
    label = label.strip()
    return label if label in names else folded.get(label.casefold())


def split_names(names: str | Sequence[str]) -> list[str]:
    """Names given as a list, or in one text with commas."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def derivative_name(columns: Sequence[str]) -> str:
    """u, du_dx or d2u_dx_dy."""
    return "_d".join([("u", "du", "d2u")[len(columns)], *columns])
