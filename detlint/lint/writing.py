"""Writes files so that neither a kill nor a second run can lose anything."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from detlint.errors import DetlintError


class Change(NamedTuple):
    """A user's file, as it was read and as it is to be."""

    path: Path
    old: bytes
    new: bytes


class NotWrittenError(DetlintError):
    """The file at `path` could not be replaced. The message is the cause alone."""

    def __init__(self, path: Path, cause: str | None) -> None:
        super().__init__(cause)
        self.path = path


def write_atomically(path: Path, *content: bytes, durable: bool = True) -> None:
    """Whatever stops the process, `path` holds its old content or the new, never a part."""
    with _staged(path, *content, durable=durable) as scratch:
        os.replace(scratch, path)


@contextmanager
def _staged(path: Path, *content: bytes, durable: bool = True) -> Iterator[Path]:
    """A file beside `path` that is ready to take its place."""
    scratch = path.with_name(f".detlint-{os.urandom(6).hex()}.tmp")
    try:
        with open(scratch, "xb") as stream:
            replacing = durable and path.exists()
            if replacing:
                _copy_ownership(path, scratch)
            stream.writelines(content)
            stream.flush()
            if replacing:
                os.fsync(stream.fileno())
        yield scratch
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


def rewrite(changes: list[Change]) -> None:
    """Replaces all of these files or none, through any symlink, unless one has just changed.

    Every new file is complete on disk before the first takes its place.
    """
    targets = {change: change.path.resolve() for change in changes}
    with ExitStack() as stack:
        locked: set[Path] = set()
        for change, target in sorted(targets.items(), key=lambda each: each[1].parent):
            if target.parent not in locked:  # in one order, or two runs could wait on each other
                with _blaming(change):
                    stack.enter_context(one_writer_in(target.parent))
                locked.add(target.parent)
        ready: dict[Change, Path] = {}
        for change, target in targets.items():
            with _blaming(change):
                if _still_needed(change, target):
                    ready[change] = stack.enter_context(_staged(target, change.new))
        with ExitStack() as undoing:
            for change, scratch in ready.items():
                with _blaming(change):
                    os.replace(scratch, targets[change])
                undoing.callback(write_atomically, targets[change], change.old)
            undoing.pop_all()


def _still_needed(change: Change, target: Path) -> bool:
    current = target.read_bytes()
    if current == change.new:  # another run made the same fix
        return False
    if current != change.old:
        raise NotWrittenError(change.path, "the file changed while it was being checked")
    if not os.access(target, os.W_OK):
        raise NotWrittenError(change.path, "the file is read-only")
    return True


@contextmanager
def _blaming(change: Change) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NotWrittenError(change.path, error.strerror) from None
