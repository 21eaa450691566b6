"""Time-stepping schemes, and the choice among them."""

from feynkac.errors import FeynkacError, suggest
from feynkac.problem.equation import Equation
from feynkac.simulation.schemes.affine import Affine
from feynkac.simulation.schemes.base import Scheme
from feynkac.simulation.schemes.euler import Euler
from feynkac.simulation.schemes.exact import Geometric, Linear, Normal
from feynkac.simulation.schemes.exponential import Exponential
from feynkac.simulation.schemes.second_order import SecondOrder
from feynkac.simulation.schemes.square_root import SquareRoot
from feynkac.simulation.structure import Structure

_BEST_FIRST: tuple[type[Scheme], ...] = (Normal, Geometric, Linear, Affine, SquareRoot, SecondOrder, Euler, Exponential)


def choose_scheme(equation: Equation, structure: Structure, name: str | None = None) -> type[Scheme]:
    """The best scheme that the coefficients allow, among those of this name if one is given."""
    names = list(dict.fromkeys(scheme.name for scheme in _BEST_FIRST))
    if name not in (None, *names):
        raise FeynkacError(f"there is no scheme {name}; {suggest(str(name), names)}")
    for scheme in _BEST_FIRST:
        if name in (None, scheme.name) and scheme.applies(equation, structure):
            return scheme
    raise FeynkacError(f"the {name} scheme does not apply to these coefficients; leave the scheme out")
