"""The server behind the page. It listens on loopback, and answers no page but its own."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
from bokeh.server.server import BaseServer
from bokeh.server.tornado import BokehTornado
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPServerRequest
from tornado.ioloop import IOLoop
from tornado.netutil import bind_sockets
from tornado.routing import Matcher, Rule, RuleRouter

from feynkac.errors import FeynkacError
from feynkac.explorer.page import Page
from feynkac.model.model import Model

_ADDRESS = "127.0.0.1"
_HOSTS = (_ADDRESS, "localhost")


class _OwnPage(Matcher):
    """A foreign name that resolves to this machine shows in the host. Bokeh's autoload script is for foreign pages."""

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        own = f"http://{request.host}"
        allowed = request.host_name in _HOSTS and request.headers.get("Origin", own) == own
        return {} if allowed and "autoload" not in request.path else None


class Explorer:
    """A running page."""

    def __init__(self, model: Model, name: str, port: int):
        self._model, self._name = model, name
        try:
            self._sockets = bind_sockets(port, _ADDRESS)
        except OSError as error:
            raise FeynkacError(
                f"cannot listen on port {port}: {error.strerror}; choose another, or leave it out for any free one"
            ) from error
        self.url = f"http://{_ADDRESS}:{self._sockets[0].getsockname()[1]}/"
        self._stopping: Future[None] = Future()
        started: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._compile(0)
        self._thread.start()
        started.result()
        self._preparing = threading.Thread(target=self._compile, args=(1, 2))
        self._preparing.start()

    def _compile(self, *orders: int) -> None:
        """Before a move has to wait for it."""
        box = self._model.problem.box
        for order in orders:
            self._model.output(0).evaluate(np.tile(box.fill({})[0], (1024, 1)), *[box.free[0]] * order)

    async def _serve(self, started: Future[None]) -> None:
        try:
            # With any port, so that one can be forwarded. `_OwnPage` has seen to it that it is the page's own.
            application = BokehTornado(
                lambda document: Page(self._model, self._name, document),
                extra_websocket_origins=[f"{host}:*" for host in _HOSTS],
            )
            http = HTTPServer(RuleRouter([Rule(_OwnPage(), application)]))
            http.add_sockets(self._sockets)
            server = BaseServer(IOLoop.current(), application, http)
            server.start()
        except Exception as error:
            started.set_exception(error)
            return
        started.set_result(None)
        await asyncio.wrap_future(self._stopping)
        server.stop()

    def wait(self) -> None:
        """Serve until Ctrl-C."""
        try:
            while self._thread.is_alive():
                self._thread.join(0.5)
        except KeyboardInterrupt:
            self.stop()

    def stop(self) -> None:
        if not self._stopping.done():
            self._stopping.set_result(None)
        self._thread.join()
        self._preparing.join()

    def __repr__(self) -> str:
        return f"<Explorer at {self.url}>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe src="{self.url}" title="feynkac explore" style="width: 100%; height: 760px; border: 0"></iframe>'
        )
