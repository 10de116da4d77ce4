"""Applies fixes to a project's files, pass by pass, until none is left. It writes nothing."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from detlint.errors import DetlintError
from detlint.lint import jobs
from detlint.lint.baseline import Entry, not_accepted
from detlint.lint.checker import Checked
from detlint.lint.diagnostic import Diagnostic, TextEdit
from detlint.lint.documents import Edits, document_for
from detlint.lint.project_file import ProjectFile
from detlint.lint.workspace import Workspace

# One fix can uncover another, or have to wait for one that it touches.
_MOST_PASSES = 50
_INVALID = "the result would not be valid, which is a bug in detlint"

_Part = tuple[str, int | None]  # a file's name, and a cell if it is a notebook


@dataclass
class Edited:
    """One file that fixes have changed."""

    original: ProjectFile
    before: jobs.Version
    text: str


class Fixer:
    """`accepted` has the files to fix, each with its entries in the baseline.

    With `across_files` a fix may also edit others. Files that one fix edits are tied: if one of
    them cannot be changed, none is.
    """

    def __init__(
        self,
        workspace: Workspace,
        accepted: Mapping[str, Sequence[Entry]],
        *,
        unsafe: bool,
        across_files: bool = True,
    ) -> None:
        self._workspace, self._accepted = workspace, accepted
        self._unsafe, self._across_files = unsafe, across_files
        self._tied: dict[str, set[str]] = {}
        self._abandoned: set[str] = set()
        self.edited: dict[str, Edited] = {}
        self.counts: Counter[str] = Counter()  # the findings fixed, by their own file
        self.refusals: dict[str, str] = {}  # why a file was left as it is

    def run(self) -> dict[str, Checked]:
        """The findings that are left, with each pass linked anew."""
        for _ in range(_MOST_PASSES):
            checked = self._workspace.check([*{*self._accepted, *self.edited}])
            if not (wanted := self._fixable(checked)):
                break
            self._apply(wanted)
        else:
            for finding in wanted:
                self.abandon(finding.filename, _INVALID)
        self._abandon_invalid(checked)
        return self.remaining() if self._abandoned else checked

    def remaining(self) -> dict[str, Checked]:
        return self._workspace.check(list(self._accepted))

    def groups(self) -> list[list[str]]:
        """The edited files, with those together that are tied."""
        groups = {tuple(sorted(self._tied[name] & self.edited.keys())) for name in self.edited}
        return list(map(list, sorted(groups)))

    def abandon(self, name: str, reason: str) -> None:
        """Takes back every fix in this file, and in those tied to it."""
        self.refusals.setdefault(name, reason)
        for each in self._tied.get(name, {name}):
            self._abandoned.add(each)
            del self.counts[each]
            if edited := self.edited.pop(each, None):
                self._workspace.restore(each, edited.original)

    def tied_to(self, name: str) -> set[str]:
        return self._tied.get(name, set()) - {name}

    def _fixable(self, checked: dict[str, Checked]) -> list[Diagnostic]:
        """A finding in the baseline is left as it is: the user was never shown its fix."""
        return [
            each
            for name, entries in sorted(self._accepted.items())
            for each in not_accepted(checked[name].diagnostics, list(entries))
            if each.is_fixable(unsafe=self._unsafe)
            and (each.fix or self._across_files)
            and self._abandoned.isdisjoint(_files_of(each))
        ]

    def _apply(self, findings: list[Diagnostic]) -> None:
        choice = _Choice()
        for finding in findings:
            if choice.take(_edits_of(finding)):
                self.counts[finding.filename] += 1
                self._tie(_files_of(finding))
        for name, edits in choice.by_file().items():
            if name not in self._abandoned:
                try:
                    self._edit(name, edits)
                except DetlintError as error:
                    self.abandon(name, str(error))

    def _edit(self, name: str, edits: Edits) -> None:
        version = self._workspace.version(name)
        text = document_for(version.text, name).edited(edits)
        self.edited.setdefault(name, Edited(self._workspace.files[name], version, text)).text = text
        self._workspace.substitute(name, text)

    def _tie(self, names: set[str]) -> None:
        groups = [self._tied.setdefault(name, {name}) for name in names]
        largest = max(groups, key=len)
        for group in groups:
            if group is not largest:
                largest |= group
                self._tied |= dict.fromkeys(group, largest)

    def _abandon_invalid(self, checked: dict[str, Checked]) -> None:
        texts = {name: (each.before, each.text) for name, each in self.edited.items()}
        verdicts = dict(self._workspace.pool.map(jobs.is_still_valid, sorted(texts), texts.get))
        for name in sorted(texts):
            if verdicts.get(name) is not True or (name in checked and not checked[name].readable):
                self.abandon(name, _INVALID)


def _edits_of(finding: Diagnostic) -> dict[_Part, Iterable[TextEdit]]:
    if finding.project_fix:
        return {(name, None): edits for name, edits in finding.project_fix.edits.items()}
    return {(finding.filename, finding.cell): finding.fix.edits if finding.fix else ()}


def _files_of(finding: Diagnostic) -> set[str]:
    return {finding.filename, *(finding.project_fix.edits if finding.project_fix else ())}


class _Choice:
    """The edits of one pass: each fix that touches no earlier one. Two may share an edit."""

    def __init__(self) -> None:
        self._chosen: defaultdict[_Part, list[TextEdit]] = defaultdict(list)
        self._seen: set[tuple[_Part, TextEdit]] = set()

    def take(self, fix: dict[_Part, Iterable[TextEdit]]) -> bool:
        new = [(part, edit) for part in fix for edit in fix[part] if (part, edit) not in self._seen]
        if any(_touches(edit, self._chosen[part]) for part, edit in new):
            return False
        self._seen.update(new)
        for part, edit in new:
            insort(self._chosen[part], edit, key=lambda each: each.end_location)
        return True

    def by_file(self) -> dict[str, Edits]:
        files: defaultdict[str, Edits] = defaultdict(dict)
        for (name, cell), edits in self._chosen.items():
            if edits:
                files[name][cell] = edits
        return files


def _touches(edit: TextEdit, chosen: list[TextEdit]) -> bool:
    following = bisect_left(chosen, edit.location, key=lambda each: each.end_location)
    return following < len(chosen) and chosen[following].location <= edit.end_location
