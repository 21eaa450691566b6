"""The command that writes a model for other runtimes."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from feynkac.cli.shared import ModelFile, open_model, protect


def export(
    model: ModelFile, output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")]
) -> None:
    """Write a model as ONNX, for other runtimes."""
    from feynkac.model.export.writing import export

    protect(output, model)
    export(open_model(model), output)
    print(f"Wrote {output}.", file=sys.stderr)
