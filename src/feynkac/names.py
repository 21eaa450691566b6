"""The names of inputs and results, and the labels that people type for them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Any

_RESULTS = ("u", "stderr", "sd")


def match_names(labels: Iterable[object], names: Collection[str]) -> list[str | None]:
    """The name that each of a table's labels stands for.

    Spaces around a label do not count, and those within it are underscores. Nor do letter case and underscores between
    letters count, unless they tell two names or labels apart. So Last Price is lastPrice.
    """
    texts = [str(label).strip() for label in labels]
    exact, uses = set(texts), Counter(map(folded_name, names))
    folded = {folded_name(name): name for name in names if uses[folded_name(name)] == 1 and name not in exact}
    return [text if text in names else None if text in _RESULTS else folded.get(folded_name(text)) for text in texts]


@lru_cache(maxsize=4096)
def folded_name(text: str) -> str:
    return re.sub(r"(?<=[a-z])_(?=[a-z])", "", "_".join(text.casefold().split()))


def split_names(names: str | Sequence[str]) -> list[str]:
    """Names given as a list, or in one text with commas."""
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def by_output(name: str, shape: tuple[int, ...]) -> list[str]:
    """The name alone, or name_0, name_1 and so on if u has this shape."""
    return [f"{name}_{number}" for number in range(shape[0])] if shape else [name]


def derivative_name(columns: Sequence[str], u: str = "u") -> str:
    """u, du_dx or d2u_dx_dy."""
    return "_d".join([("", "d", "d2")[len(columns)] + u, *columns])


def columns_named(table: Any, names: Collection[str]) -> dict[str, Any]:
    """Those of a table's columns whose labels stand for these names."""
    labels = [] if table is None else list(table.keys())
    return {name: table[label] for label, name in zip(labels, match_names(labels, names), strict=True) if name}
