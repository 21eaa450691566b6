"""The floating-point settings under which feynkac runs JAX. None outlasts a call."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def precision(double: bool) -> Iterator[None]:
    """Set the default float type for this thread, and keep GPUs from rounding products to TF32."""
    with jax.enable_x64(double), jax.default_matmul_precision("highest"):
        yield
