"""The errors that feynkac raises on purpose, and help in wording them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FeynkacError(ValueError):
    """Bad input. The message names the place and the cause."""


class NumericalError(FeynkacError):
    """The equation gives values that are not finite, or that do not settle as time steps shrink."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the place in front of an error's message."""
    try:
        yield
    except FeynkacError as error:
        raise type(error)(f"{place}: {error}") from error


def abridge(names: Iterable[str], most: int = 12) -> str:
    """Join names with commas, cutting a long list short."""
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or all of them."""
    known = list(known)
    close = [other for other in known if other.lower() == name.lower()] or get_close_matches(name, known, n=1)
    if close:
        return f"did you mean {close[0]}?"
    return f"choose from {abridge(known, 30)}" if known else "there are none"
