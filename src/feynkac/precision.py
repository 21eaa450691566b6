"""The floating-point settings under which feynkac runs JAX. None outlasts a call.

JAX remembers, by identity, a NumPy array that it has rounded to 32 bits, and reuses that where 64 bits are
asked for. So an array that outlives a trace enters it as a copy, and a user's Python function, which may
close over such arrays, is only ever traced in 64 bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from feynkac.forks import check_not_forked


@contextmanager
def precision(double: bool) -> Iterator[None]:
    """Set the default float type for this thread, and keep GPUs from rounding products to TF32."""
    check_not_forked()
    with jax.enable_x64(double), jax.default_matmul_precision("highest"):
        yield
