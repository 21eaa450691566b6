"""Reading a function once on some points, while a run is planned."""

from collections.abc import Callable
from typing import Any

import jax

from feynkac.precision import precision


def over_points(function: Callable[[Any], Any], points: Any) -> Any:
    """In double precision. It runs only once, so the code is not worth optimising."""
    with precision(True):
        compiled = jax.jit(jax.vmap(function), compiler_options={"xla_backend_optimization_level": 0})
        return jax.device_get(compiled(points))
