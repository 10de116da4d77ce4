"""Remembers each file's findings under a key that changes with anything that could change them."""

import json
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from xxhash import xxh3_128

import detlint.rules
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.settings import Profile
from detlint.lint.source import write_atomically


@cache
def _linter_fingerprint() -> bytes:
    """Our own source rather than our version, so that an editable install is never stale."""
    package, digest = Path(detlint.__file__).parent, xxh3_128(version("libcst").encode())
    folders = (package / "analysis", package / "lint", Path(detlint.rules.__file__).parent)
    for path in (package / "rule.py", *(p for each in folders for p in sorted(each.rglob("*.py")))):
        digest.update(path.read_bytes())
    return digest.digest()


class CacheEntry:
    """One small file for each source file: parallel runs need no lock, and it does not grow."""

    def __init__(self, root: Path, filename: str, raw: bytes, profile: Profile) -> None:
        self._folder = root / ".detlint_cache"
        self._path = self._folder / xxh3_128(filename.encode(errors="surrogateescape")).hexdigest()
        settings = repr((sorted(profile.codes), profile.options)).encode()
        self._key = xxh3_128(_linter_fingerprint() + settings + raw).hexdigest()

    def load(self) -> list[Diagnostic] | None:
        with suppress(OSError, ValueError, KeyError, TypeError, RecursionError):
            stored = json.loads(self._path.read_bytes())
            if stored["key"] == self._key:
                return [Diagnostic.from_record(record) for record in stored["diagnostics"]]
        return None

    def store(self, diagnostics: list[Diagnostic]) -> None:
        records = [diagnostic.to_record() for diagnostic in diagnostics]
        with suppress(OSError):  # a read-only checkout simply has no cache
            if not (self._folder / ".gitignore").exists():
                self._folder.mkdir(exist_ok=True)
                write_atomically(self._folder / ".gitignore", b"*\n")
            content = json.dumps({"key": self._key, "diagnostics": records})
            write_atomically(self._path, content.encode())
