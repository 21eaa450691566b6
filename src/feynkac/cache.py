"""Compiled code that outlasts a process, in a folder that is private to its user, bounded and safe to delete.

Nothing here raises: where the folder cannot be used, code is compiled anew.
"""

import hashlib
import os
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

MAX_BYTES = 256 * 2**20
_PACKAGE = Path(__file__).parent
_IMPORTED = time.time_ns()


def folder() -> Path | None:
    """None if the cache is off, or if anyone else could write to it. What it holds is run as machine code."""
    from platformdirs import user_cache_path

    setting = os.environ.get("FEYNKAC_CACHE")
    if setting == "off":
        return None
    try:
        path = Path(setting).expanduser() / "compiled" if setting else user_cache_path("feynkac") / "compiled"
        path.mkdir(0o700, parents=True, exist_ok=True)
        status = path.stat()
    except (OSError, RuntimeError):
        return None
    shared = hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o077)
    return None if shared else path


@cache
def source_stamp() -> str | None:
    """Differs between any two states of the package's files. None if they have changed under this process."""
    stamps = []
    for parent, folders, names in os.walk(_PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            status = os.stat(path := os.path.join(parent, name))
            if status.st_ctime_ns > _IMPORTED:
                return None
            stamps.append((path, status.st_size, status.st_mtime_ns))
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def read(key: str) -> bytes | None:
    """What was written under this key, if it is still there and whole."""
    if (path := _path(key)) is None:
        return None
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    checksum, content = stored[:32], stored[32:]
    return content if checksum == _checksum(key, content) else None


def write(key: str, content: bytes) -> None:
    if (path := _path(key)) is None:
        return
    with suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as scratch:
            scratch.write(_checksum(key, content) + content)
        os.replace(scratch.name, path)
    trim()


def trim() -> None:
    """Delete the files that were used longest ago, until the rest are within the limit."""
    if (path := folder()) is None:
        return
    with suppress(OSError):
        files = [(entry.stat(), entry.path) for entry in os.scandir(path)]
        total = 0
        for status, name in sorted(files, key=lambda file: -max(file[0].st_mtime, file[0].st_atime)):
            if (total := total + status.st_size) > MAX_BYTES:
                os.unlink(name)


def _path(key: str) -> Path | None:
    path = folder()
    return path and path / hashlib.sha256(key.encode()).hexdigest()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
