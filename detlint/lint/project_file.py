"""One file of a project, read from disk no sooner and no more often than it must be."""

import os
import sys
import time
from functools import cached_property
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from detlint.errors import DetlintError
from detlint.lint import limits
from detlint.lint.cache import StoredSummary
from detlint.lint.settings import Profile

Content = bytes | str  # as saved, or as an editor or a fix has it

# A second write within one tick of the file system's clock would leave the same times.
_SETTLING_NANOSECONDS = 3 * 10**9
_MOST_BYTES_KEPT = 2**20  # more is read again, so that notebooks' outputs do not fill the memory


class ProjectFile:
    """Reading it raises `DetlintError` with the cause, or `UnreadableError` if it is too large."""

    def __init__(self, path: Path, profile: Profile, unsaved: Content | None = None) -> None:
        self.path, self.profile = path, profile
        self.is_unsaved = unsaved is not None
        self._content = unsaved
        self._digest = None if unsaved is None else _digest(unsaved)

    @property
    def size(self) -> int:
        if self._content is not None:
            return len(self._content)
        return self._status.st_size if self._status else 0

    @cached_property
    def stamp(self) -> str:
        """What changes whenever the content does, or nothing if there is no such thing."""
        status = None if self.is_unsaved else self._status
        if status is None or sys.platform == "win32":  # there, `ctime` is when it was created
            return ""
        if time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) < _SETTLING_NANOSECONDS:
            return ""
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"

    def digest(self, earlier: StoredSummary | None = None) -> str:
        """Of its content. It is taken from `earlier` if the file has not been touched since."""
        if self._digest is None and self.stamp and earlier and earlier.stamp == self.stamp:
            self._digest = earlier.content
        if self._digest is None:
            self.content()
        assert self._digest is not None
        return self._digest

    def content(self) -> Content:
        """Always that of which `digest` is the digest."""
        if self._content is not None:
            return self._content
        if self.size > limits.MOST_FILE_BYTES:
            raise limits.too_large(f"{limits.MOST_FILE_BYTES:,} bytes")
        try:
            raw = self.path.read_bytes()
        except OSError as error:
            raise DetlintError(error.strerror) from None
        digest = _digest(raw)
        if self._digest not in (None, digest):
            raise DetlintError("the file changed while it was being checked")
        self._digest, self._content = digest, raw if len(raw) <= _MOST_BYTES_KEPT else None
        return raw

    @cached_property
    def _status(self) -> os.stat_result | None:
        try:
            return os.stat(self.path)
        except OSError:
            return None


def _digest(content: Content) -> str:
    if isinstance(content, str):  # unlike bytes, it is not decoded by its coding line
        return "text " + xxh3_128_hexdigest(content.encode(errors="surrogatepass"))
    return xxh3_128_hexdigest(content)
