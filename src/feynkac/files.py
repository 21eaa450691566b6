"""Writing files so that a failure never damages what was there."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feynkac.errors import FeynkacError

PathLike = str | os.PathLike[str]


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    """Word a failure to write, such as a full disk. A reader that has left its pipe is no failure."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FeynkacError(f"cannot write {name}: {error.strerror or error}") from error


def check_writable(path: PathLike, size: int = 1) -> None:
    """Refuse an output path now, before work is spent on contents of about `size` bytes."""
    target = Path(path)
    with writing(path):
        if target.is_dir():
            raise FeynkacError(f"cannot write {path}: it is a folder; give a file name")
        if target.exists() and not target.is_file():
            raise FeynkacError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise FeynkacError(f"cannot write {path}: it is read-only")
        # Only a real write shows a full disk or a spent quota.
        with tempfile.TemporaryFile(dir=target.resolve().parent) as trial:
            trial.write(bytes(size))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    scratch = target.with_name(f".feynkac-{uuid.uuid4().hex}.tmp")
    try:
        with writing(path):
            scratch.touch()
            if target.exists():
                shutil.copymode(target, scratch)
            yield scratch
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def reserved(path: PathLike) -> Iterator[None]:
    """Keep other runs from writing this model meanwhile. The lock ends with its process, however that ends."""
    from filelock import FileLock, Timeout

    check_writable(path)
    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False)
    with writing(path):
        try:
            lock.acquire()
        except Timeout as error:
            raise FeynkacError(f"another run is writing {path}; wait for it, or choose another name") from error
    try:
        yield
    finally:
        # While it is still held, so that no other run has it. Windows removes it on release.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()
