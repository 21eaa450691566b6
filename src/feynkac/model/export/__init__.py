"""A model as an ONNX file. Only `writing` may be imported without the `onnx` extra."""
