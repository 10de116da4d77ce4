"""The findings that a project has accepted for now, so that only new ones fail."""

import json
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from detlint.errors import DetlintError
from detlint.lint.diagnostic import Diagnostic
from detlint.lint.writing import one_writer_in, write_atomically

_VERSION = 1
_REMAKE = "restore it, or delete it and run `--update-baseline`"


class Entry(NamedTuple):
    code: str
    scope: str
    statement: str
    expression: str

    @classmethod
    def of(cls, diagnostic: Diagnostic) -> "Entry":
        return cls(diagnostic.code, *diagnostic.identity)


_KEYS = ("file", *Entry._fields)
# The closest likeness pairs first, so that of two equal calls the added one is what is reported.
_LIKENESSES: tuple[Callable[[Entry], object], ...] = (
    lambda entry: entry,
    lambda entry: (entry.code, entry.expression, entry.statement),
    lambda entry: (entry.code, entry.expression, entry.scope),
    lambda entry: (entry.code, entry.expression),
)


def not_accepted(diagnostics: list[Diagnostic], accepted: list[Entry]) -> list[Diagnostic]:
    """The findings of one file that are left when each entry has excused at most one."""
    for likeness in _LIKENESSES if accepted else ():
        unused: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in accepted:
            unused[likeness(entry)].append(entry)
        unmatched = []
        for diagnostic in diagnostics:
            if alike := unused[likeness(Entry.of(diagnostic))]:
                alike.pop()
            else:
                unmatched.append(diagnostic)
        diagnostics, accepted = unmatched, [entry for each in unused.values() for entry in each]
    return diagnostics


class FileFindings(NamedTuple):
    path: Path
    codes: frozenset[str]  # the rules that ran
    diagnostics: list[Diagnostic]


class Baseline:
    """File names in it are relative to its own folder."""

    def __init__(self, path: Path, *, must_exist: bool) -> None:
        self.name, self._path = str(path), Path(os.path.realpath(path))
        if must_exist and not os.path.exists(path):
            raise DetlintError(f"{path}: no such baseline; `--update-baseline` creates it")
        self._entries = self._read()

    def accepted(self, path: Path) -> list[Entry]:
        return self._entries.get(self._key(path), [])

    def update(self, checked: list[FileFindings]) -> int:
        """Replaces the entries for these files and rules, and returns how many there now are."""
        try:
            with one_writer_in(self._path.parent):
                self._entries = self._read()  # another run may have written since
                for findings in checked:
                    self._replace(findings)
                rows = self._rows()
                write_atomically(self._path, _as_json(rows).encode())
        except OSError as error:
            raise DetlintError(f"{self.name}: {error.strerror}") from None
        return len(rows)

    def _key(self, path: Path) -> str:
        return Path(os.path.relpath(os.path.realpath(path), self._path.parent)).as_posix()

    def _replace(self, findings: FileFindings) -> None:
        found = [Entry.of(each) for each in findings.diagnostics]
        judged = findings.codes | {entry.code for entry in found}
        kept = [entry for entry in self.accepted(findings.path) if entry.code not in judged]
        self._entries[self._key(findings.path)] = kept + found

    def _rows(self) -> list[dict[str, str]]:
        return [
            {"file": name, **entry._asdict()}
            for name, entries in sorted(self._entries.items())
            if os.path.exists(self._path.parent / name)
            for entry in sorted(entries, key=lambda entry: (entry.scope, entry))
        ]

    def _read(self) -> dict[str, list[Entry]]:
        try:
            return _parse(self._path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise DetlintError(f"{self.name}: {error.strerror}") from None
        except DetlintError as error:
            raise DetlintError(f"{self.name}: {error}") from None


def _as_json(rows: list[dict[str, str]]) -> str:
    """One finding a line, and no line numbers, so that git merges two branches' changes."""
    lines = ",".join(f"\n    {json.dumps(row)}" for row in rows)
    return f'{{\n  "version": {_VERSION},\n  "findings": [{lines}\n  ]\n}}\n'


def _parse(raw: bytes) -> dict[str, list[Entry]]:
    entries: defaultdict[str, list[Entry]] = defaultdict(list)
    for number, row in enumerate(_findings_in(raw), 1):
        if not isinstance(row, dict) or not all(isinstance(row.get(key), str) for key in _KEYS):
            raise DetlintError(f"finding {number} of the baseline is damaged; {_REMAKE}")
        entries[row["file"]].append(Entry(*(row[key] for key in Entry._fields)))
    return dict(entries)


def _findings_in(raw: bytes) -> list[object]:
    if b"\n<<<<<<< " in b"\n" + raw:
        raise DetlintError(
            "the baseline has a merge conflict; take either side and run `--update-baseline`"
        )
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise DetlintError(f"the baseline is not valid JSON ({error}); {_REMAKE}") from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > _VERSION:
        raise DetlintError(f"the baseline has the newer format {version}; upgrade detlint")
    if version != _VERSION or not isinstance(findings := document.get("findings"), list):
        raise DetlintError("not a detlint baseline: it needs a `version` and a list of `findings`")
    return findings
