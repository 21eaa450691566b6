"""What an exported file takes, computes and says about itself."""

import json
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array

from feynkac.errors import FeynkacError
from feynkac.files import PathLike, check_writable, replacing
from feynkac.model.model import Model
from feynkac.precision import precision


def export(model: Model, path: PathLike) -> None:
    """Write an ONNX file with one float64 input `[batch, *shape]` for each input that is not fixed.

    Its output `u` is NaN outside the trained box. It replaces an older file only when it is whole.
    """
    if find_spec("onnx") is None:
        raise FeynkacError('export needs ONNX; install the extra with pip install ".[onnx]"')
    # A model does not know the file that it came from, so the suffix is what keeps that file safe.
    if Path(path).suffix.lower() != ".onnx":
        raise FeynkacError(f"cannot write {path}: an exported model's name ends in .onnx")
    check_writable(path)
    from feynkac.model.export.translation import translate

    shapes = {name: input.shape for name, input in model.problem.box.inputs.items() if not input.fixed}
    with precision(True):
        file = translate(partial(_guarded, model), shapes, "u")
    file.producer_name, file.producer_version = "feynkac", version("feynkac")
    file.doc_string = model.problem.description
    for key, value in _metadata(model).items():
        file.metadata_props.add(key=key, value=value)
    with replacing(path) as scratch:
        scratch.write_bytes(file.SerializeToString())


def _guarded(model: Model, values: dict[str, Array]) -> Array:
    """u at one point, as `outside="nan"` gives it. A graph cannot raise, so what the model refuses is NaN too."""
    box = model.problem.box
    point = jnp.concatenate([jnp.ravel(values.get(name, input.low.copy())) for name, input in box.inputs.items()])
    misses = box.outside(point) | jnp.isnan(point)
    value = model.at_point(model.weights, jnp.clip(box.snapped(point), box.low.copy(), box.high.copy()))
    return jnp.where(jnp.any(misses), np.nan, value)


def _metadata(model: Model) -> dict[str, str]:
    inputs = model.problem.box.named.values()
    records = {
        "box": {
            input.name: {
                "low": input.low.tolist(),
                "high": input.high.tolist(),
                "scale": "log" if input.log else "linear",
                **({"values": input.values} if input.values else {}),
            }
            for input in inputs
            if not input.fixed
        },
        "fixed": {input.name: input.low.tolist() for input in inputs if input.fixed},
        "problem": model.problem.to_dict(),
        "accuracy": model.accuracy and asdict(model.accuracy),
    }
    # Other languages' parsers refuse the NaN and Infinity that Python writes, so these become null.
    records = json.loads(json.dumps(records), parse_constant=lambda _: None)
    texts = {"description": model.problem.description, "feynkac_version": version("feynkac")}
    return texts | {key: json.dumps(record) for key, record in records.items()}
