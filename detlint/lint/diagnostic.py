"""A finding as plain data, with rows and columns: what the cache keeps and the renderers read."""

from dataclasses import asdict, dataclass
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


@dataclass(frozen=True)
class TextEdit:
    location: Location
    end_location: Location
    content: str


@dataclass(frozen=True)
class Suggestion:
    applicability: Literal["safe", "unsafe"]
    message: str
    edits: tuple[TextEdit, ...]


@dataclass(frozen=True)
class Diagnostic:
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

    @property
    def sort_key(self) -> tuple[str, int, Location, str]:
        return self.filename, self.cell or 0, self.location, self.code

    def is_fixable(self, *, unsafe: bool) -> bool:
        return self.fix is not None and (unsafe or self.fix.applicability == "safe")

    def to_record(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Diagnostic":
        fix = record["fix"]
        if fix:
            edits = tuple(TextEdit(**_with_locations(edit)) for edit in fix["edits"])
            fix = Suggestion(fix["applicability"], fix["message"], edits)
        identity = Identity(*record["identity"])
        return cls(**{**_with_locations(record), "identity": identity, "fix": fix})


def _with_locations(record: dict[str, Any]) -> dict[str, Any]:
    return {**record, **{key: Location(*record[key]) for key in ("location", "end_location")}}
