"""Writing files so that a failure never damages what was there."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feynkac.errors import FeynkacError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> None:
    """Refuse an output path now, before work is spent on its contents."""
    target = Path(path)
    try:
        if target.is_dir():
            raise FeynkacError(f"cannot write {path}: it is a folder; give a file name")
        if target.exists() and not target.is_file():
            raise FeynkacError(f"cannot write {path}: it is not a regular file")
        if target.exists() and not os.access(target, os.W_OK):
            raise FeynkacError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=target.resolve().parent).close()
    except OSError as error:
        raise FeynkacError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of `path` in one step if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    scratch = target.with_name(f".feynkac-{uuid.uuid4().hex}.tmp")
    try:
        scratch.touch()
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:
        raise FeynkacError(f"cannot write {path}: {error.strerror}") from error
    finally:
        scratch.unlink(missing_ok=True)
