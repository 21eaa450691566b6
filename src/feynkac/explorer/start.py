"""Starting the page, without importing Bokeh before it is known to be there."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from feynkac.errors import FeynkacError
from feynkac.model.model import Model
from feynkac.options import check_whole

if TYPE_CHECKING:
    from feynkac.explorer.server import Explorer


def explore(model: Model, *, port: int | None = None, name: str = "MODEL") -> "Explorer":
    """Serve a page with sliders, to this machine only, from a thread of its own.

    A notebook shows the result as the page. Elsewhere, open its `url`, and `wait()` or `stop()`. By default any free
    `port` is taken. `name` stands for the model in the command that the page shows.
    """
    if not isinstance(model, Model):
        raise FeynkacError(f"explore takes a Model, such as load_model gives, not {type(model).__name__}")
    if find_spec("bokeh") is None:
        raise FeynkacError('explore needs Bokeh; install it with: pip install "feynkac[explore]"')
    from feynkac.explorer.server import Explorer

    return Explorer(model, name, 0 if port is None else check_whole("port", port, 0, 65535))
