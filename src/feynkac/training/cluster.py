"""Joining the processes of several hosts."""

import atexit
import os
import socket
import sys
import threading
from concurrent.futures import Future

import jax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
from jax.extend.backend import register_backend_factory

from feynkac.errors import FeynkacError
from feynkac.options import check_whole

# How long the others wait for a process that has died without a word.
_PATIENCE_SECONDS = 30
JOIN_SECONDS = 300


def join(coordinator: str, processes: int, process: int) -> None:
    """Become one of several processes. This must come before JAX computes anything."""
    check_whole("process", process, 0, check_whole("processes", processes, 1, 2**16) - 1)
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise FeynkacError(f"the coordinator is HOST:PORT, the address of process 0, not {coordinator!r}")
    try:
        own_address = _own_address(host.strip("[]"), int(port), listens=process == 0)
    except OSError as error:
        task = "listen on" if process == 0 else "reach"
        raise FeynkacError(f"process {process} cannot {task} {coordinator}: {error.strerror}") from error
    # Gloo greets on the standard output, which is for results.
    sys.stdout.flush()
    sys.stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    _connect(coordinator, processes, process)
    _exchange_on(own_address)


def _own_address(host: str, port: int, listens: bool) -> str:
    """This host's address on its route to the coordinator. The port is tried too, since XLA crashes on a taken one."""
    family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if listens:
        socket.create_server(address[:2], family=family).close()
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect(address)  # Sends nothing.
        return route.getsockname()[0]


def _connect(coordinator: str, processes: int, process: int) -> None:
    """On a thread, and with a deadline before JAX's own, at which it would abort the process."""
    # That service would swallow SIGTERM, with which a scheduler ends a job.
    jax.config.update("jax_enable_preemption_service", False)
    joined: Future[None] = Future()

    def initialize() -> None:
        try:
            # Left to itself, JAX would listen on every interface, and ask cloud services where it runs.
            jax.distributed.initialize(
                coordinator,
                processes,
                process,
                cluster_detection_method="deactivate",
                coordinator_bind_address=coordinator,
                initialization_timeout=2 * JOIN_SECONDS + 30,
                heartbeat_timeout_seconds=_PATIENCE_SECONDS,
                shutdown_timeout_seconds=_PATIENCE_SECONDS,
            )
            joined.set_result(None)
        except Exception as error:
            joined.set_exception(error)

    threading.Thread(target=initialize, daemon=True).start()
    try:
        joined.result(JOIN_SECONDS)
    except KeyboardInterrupt:
        exit_abruptly_at_the_end(130)
        raise
    except Exception as error:
        exit_abruptly_at_the_end()
        cause = str(error).partition("\n")[0] or f"not all of them came within {JOIN_SECONDS} s"
        raise FeynkacError(
            f"the {processes} processes could not meet at {coordinator}: {cause}; start each with the same "
            "--coordinator and --processes, and with a --process of its own"
        ) from error


def _exchange_on(address: str) -> None:
    """Make Gloo, which carries gradients between CPUs, listen on this address.

    It would take whatever the host's own name resolves to, which on Debian is a loopback address that no other host can
    reach. JAX has no public setting for it.
    """

    def make_client() -> _jax.Client:
        client = distributed.global_state.client
        assert client is not None
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    register_backend_factory("cpu", make_client, priority=0, fail_quietly=False)


def exit_abruptly_at_the_end(status: int = 2) -> None:
    """Exit before JAX's own handler, which would wait for a missing process and then abort."""

    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    atexit.register(leave)
