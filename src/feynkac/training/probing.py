"""Reading a function once on some points, while a run is planned."""

from collections.abc import Callable
from typing import Any

import jax

from feynkac.hardware import quick_to_compile
from feynkac.precision import precision


def over_points(function: Callable[[Any], Any], points: Any) -> Any:
    """In double precision."""
    with precision(True):
        return jax.device_get(quick_to_compile(jax.vmap(function))(points))
