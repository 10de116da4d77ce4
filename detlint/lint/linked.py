"""Links one set of summaries, and only when the cache cannot say what would come of it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from detlint.analysis.project.linking import Project
from detlint.analysis.project.summary import ModuleSummary
from detlint.analysis.semantic.outside import Outside
from detlint.lint.cache import key_of
from detlint.lint.checker import bug
from detlint.lint.parsing import on_deep_stack


class _Summaries(Mapping[str, ModuleSummary | None]):
    """Decodes each when it is first asked for."""

    def __init__(self, encoded: dict[str, bytes]) -> None:
        self._encoded = encoded
        self._decoded: dict[str, ModuleSummary | None] = {}

    def __getitem__(self, name: str) -> ModuleSummary | None:
        if name not in self._decoded:
            data = json.loads(self._encoded[name])
            self._decoded[name] = data and ModuleSummary.from_json(data)
        return self._decoded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter(self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)


class Linked:
    """`digests` has those already known of each file's `Outside`, and is added to."""

    def __init__(self, encoded: dict[str, bytes], digests: dict[str, str]) -> None:
        self._encoded, self._digests = encoded, digests
        self._outsides: dict[str, Outside] = {}
        self.errors: dict[str, str] = {}  # by file, our own failures

    def __contains__(self, name: str) -> bool:
        return name in self._encoded

    def prepare(self, names: Iterable[str]) -> None:
        """Does at once the work that `digest` would do one by one."""
        if missing := [name for name in names if name not in self._digests]:
            on_deep_stack(lambda: list(map(self._link, missing)))

    def digest(self, name: str) -> str:
        self.prepare([name])
        return self._digests.get(name, "")

    def outside(self, name: str) -> Outside:
        if name not in self._outsides:
            on_deep_stack(lambda: self._link(name))
        return self._outsides[name]

    @cached_property
    def _project(self) -> Project:
        return Project(_Summaries(self._encoded))

    def _link(self, name: str) -> None:
        try:
            parses = self._encoded[name] != b"null"
            self._outsides[name] = self._project.outside(name) if parses else Outside()
            self._digests[name] = key_of(self._outsides[name])
        except Exception as error:  # the file is then checked as if it stood alone
            self._outsides[name], self.errors[name] = Outside(), bug("linking", error)
            vars(self).pop("_project", None)  # it may hold half an answer
