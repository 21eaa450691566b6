"""Results as text in a terminal, as HTML in a notebook or on a page, and as JSON."""

import json
import math
from html import escape
from typing import Any

Block = str | list[list[str]]
"""A text, or the rows of a table under their headings."""


class Displayed:
    def blocks(self) -> list[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n\n".join(block if isinstance(block, str) else align(block) for block in self.blocks())

    def _repr_html_(self) -> str:
        return as_html(self.blocks())


def align(rows: list[list[str]]) -> str:
    """Rows of text as columns: the first to the left, the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def as_html(blocks: list[Block]) -> str:
    # The classes keep a notebook from reading dollar signs as mathematics.
    parts = "\n".join(_text(block) if isinstance(block, str) else _table(block) for block in blocks)
    return f'<div class="tex2jax_ignore mathjax_ignore">{parts}</div>'


def _text(text: str) -> str:
    if "\n " in text:
        return f"<pre>{escape(text)}</pre>"
    return "".join(f"<p>{escape(line)}</p>" for line in text.splitlines())


def _table(rows: list[list[str]]) -> str:
    """Two columns are names and what they stand for, and have no headings."""
    pairs, lines = len(rows[0]) == 2, []
    for index, row in enumerate(rows):
        tag = "td" if index or pairs else "th"
        sides = ["left", *["left" if pairs else "right"] * (len(row) - 1)]
        cells = (f'<{tag} style="text-align: {side}">{escape(c)}</{tag}>' for side, c in zip(sides, row, strict=True))
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<table>{''.join(lines)}</table>"


def to_json(value: Any) -> str:
    """Strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, dict):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(value), default=str)
