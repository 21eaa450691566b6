"""What a user can state about a table where the file itself does not settle it."""

from dataclasses import dataclass

from feynkac.options import check_choice

_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class Dialect:
    sheet: str | None = None
    """The name of a workbook's sheet, which may be a hidden one."""
    decimal: str | None = None
    """"point" or "comma"."""
    flags: frozenset[str] = frozenset()
    """The columns whose cells may say true or false, or yes or no."""

    def __post_init__(self) -> None:
        if self.decimal is not None:
            check_choice("decimal", self.decimal, _MARKS)

    @property
    def decimal_mark(self) -> str | None:
        return _MARKS.get(self.decimal or "")
