"""A finding as plain data, with rows and columns: what the cache keeps and the renderers read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from detlint.rule import Severity


class Location(NamedTuple):
    """Both count from 1, and columns count code points."""

    row: int
    column: int


class Identity(NamedTuple):
    """What stays the same about a finding when lines move and code is reformatted."""

    scope: str  # `Class.method`
    statement: str  # a digest of the statement around it
    expression: str  # a digest of the code that it marks


class Observed(NamedTuple):
    """What a traced run saw of a finding: its waits, its transfers or its draws."""

    status: Literal["ran", "not-run", "changed"]  # of its line; the last, if the file was edited
    times: int = 0
    per_step: float | None = None
    bytes: int = 0


@dataclass(frozen=True)
class TextEdit:
    """Replaces the text from `location` up to `end_location`."""

    location: Location
    end_location: Location
    content: str


@dataclass(frozen=True)
class Suggestion:
    """A fix in the finding's own file."""

    applicability: Literal["safe", "unsafe"]
    message: str
    edits: tuple[TextEdit, ...]


@dataclass(frozen=True)
class ProjectSuggestion:
    """A fix that edits several files, or none of them. It is never safe."""

    message: str
    edits: dict[str, tuple[TextEdit, ...]]  # by file name


@dataclass(frozen=True)
class Related:
    """One step of the chain that leads to a finding, usually in another file."""

    filename: str
    location: Location
    message: str
    cell: int | None = None
    file_row: int | None = None


@dataclass(frozen=True)
class Diagnostic:
    """One finding. Files are named from the project's root until `renamed` names them for users."""

    code: str
    name: str
    severity: Severity
    message: str
    help: str
    filename: str
    location: Location
    end_location: Location  # exclusive
    source_line: str  # the text of the first row
    identity: Identity
    fix: Suggestion | None = None
    cell: int | None = None  # in a notebook; rows then count from the top of the cell
    file_row: int | None = None  # in a notebook, the line of its JSON
    related: tuple[Related, ...] = ()
    project_fix: ProjectSuggestion | None = None  # only if there is no `fix`
    observed: Observed | None = None  # only with `--trace`

    @property
    def sort_key(self) -> tuple[str, int, Location, str]:
        return self.filename, self.cell or 0, self.location, self.code

    def is_fixable(self, *, unsafe: bool) -> bool:
        if self.fix is None:
            return unsafe and self.project_fix is not None
        return unsafe or self.fix.applicability == "safe"

    def renamed(self, rename: Callable[[str], str]) -> "Diagnostic":
        related = tuple(replace(each, filename=rename(each.filename)) for each in self.related)
        if wide := self.project_fix:
            wide = replace(wide, edits={rename(name): each for name, each in wide.edits.items()})
        return replace(self, filename=rename(self.filename), related=related, project_fix=wide)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Diagnostic":
        """The reverse of `json.dumps(diagnostic, default=vars)`."""
        fields = _with_locations(record)
        fields["identity"] = Identity(*record["identity"])
        fields["related"] = tuple(Related(**_with_locations(each)) for each in record["related"])
        fields["observed"] = record["observed"] and Observed(*record["observed"])
        if fix := record["fix"]:
            fields["fix"] = Suggestion(fix["applicability"], fix["message"], _edits(fix["edits"]))
        if wide := record["project_fix"]:
            edits = {name: _edits(each) for name, each in wide["edits"].items()}
            fields["project_fix"] = ProjectSuggestion(wide["message"], edits)
        return cls(**fields)


def _edits(records: list[dict[str, Any]]) -> tuple[TextEdit, ...]:
    return tuple(TextEdit(**_with_locations(each)) for each in records)


def _with_locations(record: dict[str, Any]) -> dict[str, Any]:
    places = (key for key in ("location", "end_location") if key in record)
    return {**record, **{key: Location(*record[key]) for key in places}}
