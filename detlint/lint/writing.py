"""Writes files so that neither a kill nor a second run can lose anything."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detlint.errors import DetlintError


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever stops the process, `path` holds its old content or the new, never a part."""
    scratch = path.with_name(f".detlint-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            replacing = path.exists()
            if replacing:
                _copy_ownership(path, scratch)
            stream.write(content)
            stream.flush()
            if replacing:
                os.fsync(stream.fileno())
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _copy_ownership(path: Path, scratch: Path) -> None:
    if sys.platform != "win32":
        status = path.stat()
        with suppress(OSError):  # root can always, as in a container on a user's checkout
            os.chown(scratch, status.st_uid, status.st_gid)
    shutil.copymode(path, scratch)


@contextmanager
def one_writer_in(folder: Path) -> Iterator[None]:
    """Makes other runs wait, where the file system has locks. A kill releases it."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def rewrite(path: Path, old: bytes, new: bytes) -> None:
    """Replaces a user's file, through any symlink, unless someone else has just changed it."""
    target = path.resolve()
    try:
        with one_writer_in(target.parent):
            current = target.read_bytes()
            if current == new:  # another run made the same fix
                return
            if current != old:
                raise DetlintError("the file changed while it was being checked")
            if not os.access(target, os.W_OK):
                raise DetlintError("the file is read-only")
            write_atomically(target, new)
    except OSError as error:
        raise DetlintError(error.strerror) from None
