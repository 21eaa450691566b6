"""The devices and processes that train one model. Each holds all weights, and a share of every batch."""

import json
import math
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from pydantic import TypeAdapter

from feynkac.errors import FeynkacError
from feynkac.training.cluster import exit_abruptly_at_the_end

Result = TypeVar("Result")

# An exchange between CPUs gives up after half an hour.
_LONGEST_WAIT_SECONDS = 900
_LOST = re.compile("gloo|nccl|coordination|connection|unavailable", re.IGNORECASE)


class Team:
    """Every process must make the same calls in the same order. Process 0 leads: it plans, validates and writes."""

    def __init__(self) -> None:
        self.devices, self.leads, self._alone = jax.devices(), jax.process_index() == 0, jax.process_count() == 1
        self.own = [rank for rank, device in enumerate(self.devices) if device.process_index == jax.process_index()]
        """The ranks of this process's devices."""
        self.longest_wait = math.inf if self._alone else _LONGEST_WAIT_SECONDS
        """The seconds that the leader may work while the others wait."""
        self._mesh = Mesh(self.devices, ("batch",))

    def meet(self) -> None:
        """Connect the processes, which must reach their first exchange at about the same time."""
        self.largest(0)

    def spread(self, parts: Sequence[Any]) -> Any:
        """One tree of arrays `[steps, batch, ...]`, from one such tree for each own device."""
        if len(self.devices) == 1:
            return parts[0]
        sharding = NamedSharding(self._mesh, PartitionSpec(None, "batch"))

        def whole(*arrays: np.ndarray) -> jax.Array:
            steps, batch, *rest = arrays[0].shape
            placed = jax.device_put(list(arrays), [self.devices[rank] for rank in self.own])
            return jax.make_array_from_single_device_arrays((steps, batch * len(self.devices), *rest), sharding, placed)

        return jax.tree.map(whole, *parts)

    def averaged(self, function: Callable[[Any, Any], Result]) -> Callable[[Any, Any], Result]:
        """`function(replicated, batch)`, as the mean over the devices' shares of the batch."""
        if len(self.devices) == 1:
            return function

        def on_device(replicated: Any, share: Any) -> Any:
            # As one array, since an exchange costs its latency whatever its size.
            flat, restore = ravel_pytree(function(replicated, share))
            return restore(jax.lax.pmean(flat, "batch"))

        whole, split = PartitionSpec(), PartitionSpec("batch")
        return jax.shard_map(on_device, mesh=self._mesh, in_specs=(whole, split), out_specs=whole, check_vma=False)

    def replicate(self, tree: Result) -> Result:
        """The leader's arrays, on every device."""
        if len(self.devices) == 1:
            return jax.device_put(tree)
        sharding = NamedSharding(self._mesh, PartitionSpec())
        arrays = jax.device_get(multihost_utils.broadcast_one_to_all(tree))
        return jax.tree.map(lambda array: jax.make_array_from_process_local_data(sharding, array), arrays)

    def local(self, tree: Result) -> Result:
        """This process's copy of replicated arrays."""
        return tree if len(self.devices) == 1 else jax.tree.map(lambda array: array.addressable_data(0), tree)

    def largest(self, *numbers: float) -> list[float]:
        """Of each number, the largest that any process gives."""
        if self._alone:
            return list(numbers)
        return multihost_utils.process_allgather(np.array(numbers, np.float32)).max(axis=0).tolist()

    def together(self, compute: Callable[[], Result]) -> Result:
        """Each process's own result. If one fails, all do, instead of waiting for it."""
        try:
            result = compute()
        except Exception:
            self.largest(jax.process_index() + 1)
            raise
        if failed := self.largest(0)[0]:
            raise FeynkacError(f"process {failed - 1:.0f} failed; its message names the cause")
        return result

    def by_leader(self, compute: Callable[[], Result], kind: Any) -> Result:
        """What the leader alone computes, of a type that JSON can carry."""
        if self._alone:
            return compute()
        adapter = TypeAdapter(kind)
        text = self.together(lambda: json.dumps(adapter.dump_python(compute())) if self.leads else "")
        length = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
        data = multihost_utils.broadcast_one_to_all(np.frombuffer(text.ljust(length).encode(), np.uint8))
        return adapter.validate_python(json.loads(np.asarray(data, np.uint8).tobytes()))

    @contextmanager
    def leaders_file(self, path: Path) -> Iterator[Path]:
        """A path at which this process can read a file of the leader's."""
        if self._alone:
            yield path
            return
        content = bytes.fromhex(self.by_leader(lambda: path.read_bytes().hex(), str))
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, path.name)).write_bytes(content)
            yield copy

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Word the loss of another process, which JAX reports as a failed computation."""
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if self._alone or isinstance(error, FeynkacError) or not _LOST.search(str(error)):
                raise
            exit_abruptly_at_the_end()
            cause = str(error).partition("\n")[0]
            raise FeynkacError(f"the processes lost contact ({cause}); start them all again, and resume") from error
