"""A forked process lacks its parent's threads, so JAX would wait for them forever. This makes that an error."""

import os
import sys

from feynkac.errors import FeynkacError

_forked_from_jax = False


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def _note_fork() -> None:
    global _forked_from_jax
    # JAX has no public way to ask whether it has started, and its private one takes a lock that a fork may find held.
    _forked_from_jax = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def check_not_forked() -> None:
    if _forked_from_jax:
        raise FeynkacError(
            "this process was forked from one in which JAX had started, and JAX would hang here; start workers with "
            'multiprocessing.get_context("spawn"), and load the model or problem in each'
        )
