"""Remembers summaries and findings under keys that change with anything that could change them."""

import json
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from libcst import LIBCST_VERSION
from xxhash import xxh3_128, xxh3_128_hexdigest

import detlint.rules
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.projects import ProjectFolder
from detlint.lint.source import UnreadableError
from detlint.lint.writing import write_atomically


@cache
def _linter_fingerprint() -> bytes:
    """Our own source rather than our version, so that an editable install is never stale."""
    package = Path(detlint.__file__).parent
    digest = xxh3_128(f"{detlint.__version__} {LIBCST_VERSION} {sys.version}".encode())
    folders = (package / "analysis", package / "lint", Path(detlint.rules.__file__).parent)
    sources = [
        os.path.join(parent, name)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name.endswith(".py")
    ]
    for path in (str(package / "rule.py"), *sorted(sources)):
        with open(path, "rb", buffering=0) as source:
            digest.update(source.read())
    return digest.digest()


def key_of(*parts: object) -> str:
    """A digest of plain values."""
    return xxh3_128_hexdigest(ascii(parts).encode())


class StoredSummary(NamedTuple):
    """One file's summary, and what it was made from."""

    stamp: str  # the file's size, times and inode; empty if they cannot vouch for its content
    content: str  # a digest
    options: str  # a digest
    encoded: bytes  # JSON, which is `null` for a file that does not parse


class StoredFindings(NamedTuple):
    """One file's findings, and what they were made from."""

    key: str
    opened: dict[str, str]  # the state of each other file that a fix read
    diagnostics: list[Diagnostic]


class Cache:
    """One project's. On disk it is one file of summaries, and one of findings for each source file.

    Each is replaced whole and carries a digest of itself, so parallel runs need no lock, and
    damage is only a miss.
    """

    def __init__(self, project: ProjectFolder | None = None, *, read_only: bool = False) -> None:
        """Without a project it is kept in memory alone."""
        self._folder = project.cache_in / ".detlint_cache" if project else None
        self._prefix = str(project.folder).removeprefix(str(project.cache_in)) if project else ""
        self._writes = project is not None and not read_only
        self._findings: dict[str, StoredFindings] = {}
        self.summaries: dict[str, StoredSummary] = {}
        self.unsaved_summaries: dict[str, StoredSummary] = {}  # of text that is not on disk
        # By content. The cause may be the machine, so the next command tries again.
        self.crashes: dict[str, UnreadableError] = {}
        self._linked_key = ""
        self._outside_digests: dict[str, str] = {}
        self._load_summaries()
        self._as_loaded = self._snapshot()

    def outside_digests(self, summaries_key: str) -> dict[str, str]:
        """What linking gave each file, if no summary has changed since. The caller adds to it."""
        if summaries_key != self._linked_key:
            self._linked_key, self._outside_digests = summaries_key, {}
        return self._outside_digests

    def findings(self, name: str) -> StoredFindings | None:
        if name not in self._findings and (content := self._read(name)):
            key, opened, records = json.loads(content)
            return StoredFindings(key, opened, list(map(Diagnostic.from_record, records)))
        return self._findings.get(name)

    def store_findings(self, name: str, findings: StoredFindings, *, unsaved: bool) -> None:
        if unsaved or not self._writes:
            self._findings[name] = findings
        else:
            self._findings.pop(name, None)
            self._write(name, json.dumps(findings, default=vars).encode())

    def save_summaries(self) -> None:
        if not self._writes or self._snapshot() == self._as_loaded:
            return
        files = {name: (s.stamp, s.content, s.options) for name, s in self.summaries.items()}
        header = json.dumps([self._linked_key, self._outside_digests, files]).encode()
        # In pieces: a large project's would be the peak of its memory, if they were joined.
        lines = (piece for each in self.summaries.values() for piece in (b"\n", each.encoded))
        self._write("", header, *lines)

    def _load_summaries(self) -> None:
        if content := self._read(""):
            header, *lines = content.split(b"\n")
            self._linked_key, self._outside_digests, files = json.loads(header)
            for (name, (stamp, digest, options)), line in zip(files.items(), lines, strict=True):
                self.summaries[name] = StoredSummary(stamp, digest, options, line)

    def _snapshot(self) -> tuple[Any, ...]:
        return dict(self.summaries), self._linked_key, len(self._outside_digests)

    def _read(self, name: str) -> bytes | None:
        if self._folder:
            with suppress(OSError):
                stored = (self._folder / key_of(self._prefix, name)).read_bytes()
                seal, _, content = stored.partition(b"\n")
                if seal == _seal(name, content):
                    return content
        return None

    def _write(self, name: str, *content: bytes) -> None:
        assert self._folder
        with suppress(OSError):  # a read-only checkout simply has no cache
            if not (self._folder / ".gitignore").exists():
                self._folder.mkdir(exist_ok=True)
                write_atomically(self._folder / ".gitignore", b"*\n")
            path = self._folder / key_of(self._prefix, name)
            write_atomically(path, _seal(name, *content), b"\n", *content, durable=False)


def _seal(name: str, *content: bytes) -> bytes:
    digest = xxh3_128(_linter_fingerprint() + ascii(name).encode())
    for piece in content:
        digest.update(piece)
    return digest.hexdigest().encode()
