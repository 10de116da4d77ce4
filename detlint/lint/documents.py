"""A file as the one Python text that rules see, and the way back from there to the file."""

from bisect import bisect_right
from dataclasses import dataclass, replace

from detlint.lint.diagnostic import Diagnostic, Location, Related, Suggestion, TextEdit
from detlint.lint.magics import PythonCell, as_python, mask_statements
from detlint.lint.notebook import Cell, is_notebook, read_cells, with_sources
from detlint.lint.parsing import syntax_error
from detlint.lint.source import Lines, UnreadableError, with_plain_newlines

Edits = dict[int | None, list[TextEdit]]  # by cell
_BROKEN_CELL_HELP = "correct it; the statement was not checked, and the notebook gets no fixes"


def document_for(text: str, filename: str) -> "Script | Notebook":
    return Notebook(text) if is_notebook(filename) else Script(text)


def _applied(text: str, edits: list[TextEdit]) -> str:
    lines, pieces, done = Lines(text), [], 0
    for edit in sorted(edits, key=lambda edit: (edit.location, edit.end_location)):
        pieces += [text[done : lines.offset(edit.location)], edit.content]
        done = lines.offset(edit.end_location)
    return "".join([*pieces, text[done:]])


def _with_endings(edit: TextEdit, saved: Lines) -> TextEdit:
    return replace(edit, content=edit.content.replace("\n", saved.ending(edit.location.row)))


class Script:
    """A Python file, whose line endings rules do not see."""

    def __init__(self, text: str) -> None:
        self.python = with_plain_newlines(text)
        self._saved = Lines(text)

    def placed(self, diagnostic: Diagnostic) -> Diagnostic:
        if diagnostic.fix is None:
            return diagnostic
        edits = self.with_endings(diagnostic.fix.edits)
        return replace(diagnostic, fix=replace(diagnostic.fix, edits=edits))

    def with_endings(self, edits: tuple[TextEdit, ...]) -> tuple[TextEdit, ...]:
        return tuple(_with_endings(edit, self._saved) for edit in edits)

    def edited(self, edits: Edits) -> str:
        return _applied(self._saved.text, edits[None])


@dataclass(frozen=True)
class _Section:
    """One cell within the joined text. An empty row follows it."""

    cell: Cell
    python: PythonCell
    saved: Lines
    rows_before: int

    def location(self, joined: Location) -> Location:
        row = joined.row - self.rows_before
        if row > self.saved.end.row:
            return self.saved.end
        shift = self.python.dedented if row in self.python.altered_rows else 0
        return Location(row, min(joined.column + shift, len(self.saved.line(row)) + 1))

    def file_row(self, in_cell: Location) -> int:
        return self.cell.file_rows[min(in_cell.row, len(self.cell.file_rows)) - 1]

    def suggestion(self, fix: Suggestion) -> Suggestion | None:
        """Nothing if the fix reaches into another cell, or into a line that is not plain Python."""
        edits = []
        for edit in fix.edits:
            first, last = (at.row - self.rows_before for at in (edit.location, edit.end_location))
            touched = range(first, last + (edit.end_location.column > 1))
            inside = first >= 1 and last <= self.saved.end.row + 1
            if not inside or self.python.dedented or self.python.altered_rows.intersection(touched):
                return None
            content = edit.content
            if last > self.saved.end.row:  # the cell has no line break there
                content = "\n" * (first == last) + content.removesuffix("\n")
            start, end = self.location(edit.location), self.location(edit.end_location)
            edits.append(_with_endings(TextEdit(start, end, content), self.saved))
        return replace(fix, edits=tuple(edits))


class Notebook:
    """Its cells are checked as one program, from top to bottom, so that names carry across."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._sections: list[_Section] = []
        rows = 0
        for cell in read_cells(text):
            python, saved = as_python(with_plain_newlines(cell.source)), Lines(cell.source)
            self._sections.append(_Section(cell, python, saved, rows))
            rows += saved.end.row + 1
        self._join()

    def mask_syntax_errors(self) -> list[UnreadableError]:
        """Passes over the statements that do not parse, and gives each cell's first error."""
        problems = []
        for section in self._sections:
            if error := syntax_error(section.python.text + "\n"):
                last = Lines(section.python.text).end
                row, column = min(error.location, last)
                at = Location(row + section.rows_before, column)
                problems.append(UnreadableError(str(error), _BROKEN_CELL_HELP, at))
                mask_statements(section.python, lambda text: syntax_error(text) is not None)
        self._join()
        return problems

    def placed_link(self, link: Related) -> Related:
        section = self._section_at(link.location)
        at = section.location(link.location)
        return replace(link, location=at, cell=section.cell.number, file_row=section.file_row(at))

    def placed(self, diagnostic: Diagnostic) -> Diagnostic:
        section = self._section_at(diagnostic.location)
        location = section.location(diagnostic.location)
        return replace(
            diagnostic,
            cell=section.cell.number,
            file_row=section.file_row(location),
            location=location,
            end_location=section.location(diagnostic.end_location),
            source_line=section.saved.line(location.row),
            fix=diagnostic.fix and section.suggestion(diagnostic.fix),
        )

    def edited(self, edits: Edits) -> str:
        cells = (each.cell for each in self._sections if edits.get(each.cell.number))
        sources = {cell: _applied(cell.source, edits[cell.number]) for cell in cells}
        return with_sources(self._text, sources)

    def _join(self) -> None:
        self.python = "".join(section.python.text + "\n\n" for section in self._sections)

    def _section_at(self, joined: Location) -> _Section:
        after = bisect_right(self._sections, joined.row - 1, key=lambda each: each.rows_before)
        return self._sections[after - 1]
