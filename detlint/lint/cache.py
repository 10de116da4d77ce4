"""Remembers each file's findings under a key that changes with anything that could change them."""

import json
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from libcst import LIBCST_VERSION
from xxhash import xxh3_128

import detlint.rules
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.settings import Profile
from detlint.lint.writing import write_atomically


@cache
def _linter_fingerprint() -> bytes:
    """Our own source rather than our version, so that an editable install is never stale."""
    package = Path(detlint.__file__).parent
    digest = xxh3_128(f"{detlint.__version__} {LIBCST_VERSION} {sys.version}".encode())
    folders = (package / "analysis", package / "lint", Path(detlint.rules.__file__).parent)
    for path in (package / "rule.py", *(p for each in folders for p in sorted(each.rglob("*.py")))):
        digest.update(path.read_bytes())
    return digest.digest()


class CacheEntry:
    """One small file for each source file: parallel runs need no lock, and it does not grow."""

    def __init__(self, root: Path, filename: str, raw: bytes, profile: Profile) -> None:
        self._folder = root / ".detlint_cache"
        self._path = self._folder / xxh3_128(ascii(filename).encode()).hexdigest()
        digest = xxh3_128(_linter_fingerprint())
        digest.update(ascii((filename, sorted(profile.codes), profile.options)).encode())
        digest.update(raw)
        self._key = digest.digest()

    def load(self) -> list[Diagnostic] | None:
        with suppress(OSError):
            seal, _, content = self._path.read_bytes().partition(b"\n")
            if seal == self._seal(content):
                return [Diagnostic.from_record(record) for record in json.loads(content)]
        return None

    def store(self, diagnostics: list[Diagnostic]) -> None:
        content = json.dumps([diagnostic.to_record() for diagnostic in diagnostics]).encode()
        with suppress(OSError):  # a read-only checkout simply has no cache
            if not (self._folder / ".gitignore").exists():
                self._folder.mkdir(exist_ok=True)
                write_atomically(self._folder / ".gitignore", b"*\n")
            write_atomically(self._path, self._seal(content) + b"\n" + content)

    def _seal(self, content: bytes) -> bytes:
        """It covers the content too, so that a damaged entry is only a miss."""
        return xxh3_128(self._key + content).hexdigest().encode()
