"""Parquet files, through Polars."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from feynkac.errors import FeynkacError

if TYPE_CHECKING:
    import polars

SIGNATURE = b"PAR1"


@dataclass(frozen=True, eq=False)
class Columnar:
    """Its names count as row 1, as they would in a spreadsheet."""

    frame: "polars.DataFrame"

    def rows(self) -> Iterator[tuple[int, list[Any]]]:
        yield 1, self.frame.columns
        for number, cells in enumerate(self.frame.iter_rows(), 2):
            yield number, as_cells(cells)


def as_cells(values: Sequence[Any]) -> list[Any]:
    return ["" if value is None else value for value in values]


def read_parquet(content: bytes) -> Columnar:
    import polars

    try:
        return Columnar(polars.read_parquet(io.BytesIO(content)))
    except (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError) as error:
        raise FeynkacError(f"not a Parquet file that can be read ({error})") from error


def write_parquet(file: IO[bytes], columns: dict[str, list[Any]]) -> None:
    """Each column is given in pieces. One that mixes kinds of cells becomes text."""
    import polars

    def joined(name: str, pieces: list[Any]) -> polars.Series:
        if pieces and all(isinstance(piece, np.ndarray) for piece in pieces):
            return polars.Series(name, np.concatenate(pieces))
        cells = [None if cell == "" else cell for piece in pieces for cell in piece]
        if len(set(map(type, cells)) - {type(None)}) > 1:
            cells = [None if cell is None else str(cell) for cell in cells]
        return polars.Series(name, cells)

    polars.DataFrame([joined(*column) for column in columns.items()]).write_parquet(file)
