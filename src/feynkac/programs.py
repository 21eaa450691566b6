"""Functions of many rows that a later process need neither trace nor compile."""

import json
import os
import re
import threading
import uuid
from collections.abc import Callable, Sequence
from functools import cache as remember
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jaxlib import xla_client

from feynkac import cache, hardware
from feynkac.batches import in_batches, padded
from feynkac.precision import precision

Runner = Callable[[list[Any]], Any]


class Program:
    """`function(weights, rows, *more)`, which gives one array. It runs in 64 bits, and is compiled for each shape."""

    def __init__(self, function: Callable[..., Any], weights: Any, identity: Any, quick_up_to: int = 0):
        """`identity` is all that the function depends on beside feynkac's own code and its arguments, as JSON. With
        None, nothing is kept on disk. Up to `quick_up_to` rows, compiling soon matters more than running fast.
        """
        self._weights, tree = jax.tree.flatten(weights)
        count = len(self._weights)
        self._function = lambda *arrays: function(jax.tree.unflatten(tree, arrays[:count]), *arrays[count:])
        self._identity, self._quick_up_to = identity, quick_up_to
        self._runners: dict[Any, Runner] = {}
        self._preparing = threading.Lock()

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        shapes = tuple((array.shape, array.dtype) for array in arrays)
        with precision(True):
            if shapes not in self._runners:
                with self._preparing:
                    self._runners[shapes] = self._runners.get(shapes) or self._prepare(arrays)
            return np.asarray(self._runners[shapes](list(arrays)))

    def over(self, rows: np.ndarray, sizes: Sequence[int], *more: np.ndarray) -> np.ndarray:
        """On any number of rows, in batches of the first of `sizes` that holds them all, or else of the last."""
        count = len(rows)
        if count <= sizes[-1]:
            return self(padded(rows, next(size for size in sizes if size >= count)), *more)[:count].copy()
        return in_batches(lambda batch: self(batch, *more), rows, sizes=sizes, threads=True)

    def _prepare(self, arrays: tuple[np.ndarray, ...]) -> Runner:
        key, weights = self._key(arrays), self._weights
        if key and (stored := cache.read(key)):
            return _loaded(stored, jax.device_put(weights))
        quick = len(arrays[0]) <= self._quick_up_to
        options = hardware.quick_options() if quick else hardware.compiler_options(side_by_side=True)

        def function(*arrays: Any) -> Any:
            return self._function(*arrays)

        if key:
            # What comes out of JAX's own cache lacks its machine code when stored again. A new name is never in there.
            function.__name__ = f"program_{uuid.uuid4().hex}"
        lowered = jax.jit(function, keep_unused=True).lower(*weights, *arrays)
        compiled = lowered.compile(options)
        # Only lowering sets up the libraries, such as LAPACK, that a custom call needs.
        if key and "custom_call" not in lowered.as_text():
            executable: Any = compiled.runtime_executable()
            cache.write(key, executable.client.serialize_executable(executable))
        return lambda given: compiled(*weights, *given)

    def _key(self, arrays: tuple[np.ndarray, ...]) -> str | None:
        if self._identity is None or (setting := _setting()) is None:
            return None
        shapes = [(array.shape, str(array.dtype)) for array in (*self._weights, *arrays)]
        return json.dumps([setting, self._identity, shapes])


def _loaded(stored: bytes, weights: list[Any]) -> Runner:
    """JAX's own `serialize_executable` wraps these bytes in a pickle, so this goes to XLA's client."""
    (device,) = jax.devices()
    executable = device.client.deserialize_executable(stored, executable_devices=xla_client.DeviceList((device,)))
    return lambda given: executable.execute([*weights, *map(jnp.asarray, given)])[0]


@remember
def _setting() -> list[Any] | None:
    """All else that machine code depends on. It is kept only for a single CPU."""
    devices, source = jax.devices(), cache.source_stamp()
    if source is None or len(devices) > 1 or devices[0].platform != "cpu":
        return None
    processor = xla_client.get_topology_for_devices(devices).fingerprint()
    switches = sorted(pair for pair in os.environ.items() if re.match("(XLA|JAX)_(?!.*CACHE)", pair[0]))
    return [source, jax.__version__, jaxlib.__version__, np.__version__, processor, switches]
