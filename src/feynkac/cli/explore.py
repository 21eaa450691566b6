"""The command that opens a page with sliders."""

import sys
from typing import Annotated

from typer import Option

from feynkac.cli.shared import ModelFile, open_model


def explore(
    model: ModelFile,
    port: Annotated[int | None, Option(help="Listen here. By default, on any free port.")] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
) -> None:
    """Look at a model on a page with sliders, until Ctrl-C."""
    import webbrowser

    from feynkac.explorer.start import explore

    page = explore(open_model(model), port=port, name=model)
    print(page.url, flush=True)
    print("Press Ctrl-C to stop.", file=sys.stderr)
    if browser:
        webbrowser.open(page.url)
    page.wait()
