"""Files of arrays with one JSON description: safetensors, with a checksum over both."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike

from feynkac.errors import FeynkacError
from feynkac.files import PathLike, replacing

FORMAT = 2
"""`migration` reads the descriptions of earlier ones."""
MAX_BYTES = 2**31


def _checksum(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def write(path: PathLike, kind: str, description: Mapping[str, Any], arrays: Mapping[str, ArrayLike]) -> None:
    # safetensors scrambles arrays that are not in C order.
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if not all(np.isfinite(array).all() for array in ordered.values()):
        raise FeynkacError(f"{path} was not written: the weights are not finite")
    whole = {"format": FORMAT, "kind": kind, **description}
    text = json.dumps({**whole, "sha256": _checksum(whole, ordered)})
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(ordered, {"feynkac": text}))


def read(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        if not Path(path).is_file():
            raise FeynkacError(f"{path}: no such {kind} file")
        if Path(path).stat().st_size > MAX_BYTES:
            raise FeynkacError(f"{path}: a {kind} file may have at most {MAX_BYTES:,} bytes")
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {}).get("feynkac", "null"))
            if not isinstance(description, dict):
                raise FeynkacError(f"{path}: this safetensors file was not written by feynkac")
            if description.get("format") not in range(1, FORMAT + 1):
                raise FeynkacError(
                    f"{path}: the file has format {description.get('format')}, and this release reads formats "
                    f"up to {FORMAT}; upgrade feynkac"
                )
            if description.get("kind") != kind:
                raise FeynkacError(f"{path}: this is a {description.get('kind')} file, not a {kind} file")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no dict)
    except OSError as error:
        raise FeynkacError(f"cannot read {path}: {error.strerror or error}") from error
    except (safetensors.SafetensorError, json.JSONDecodeError, RecursionError, TypeError) as error:
        raise FeynkacError(f"{path}: not a feynkac {kind} file, or a truncated one ({error})") from error
    if description.pop("sha256", None) != _checksum(description, arrays):
        raise FeynkacError(f"{path}: the file is damaged; its contents do not match its checksum")
    return description, arrays
