"""Findings for GitHub's annotations, GitLab's code quality report and SARIF readers."""

import inspect
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from xxhash import xxh3_128_hexdigest

from detlint import __version__
from detlint.lint.diagnostic import Diagnostic, Related, TextEdit
from detlint.output import rule_pages
from detlint.output.annotations import annotation, from_root, project_root
from detlint.output.terminal import printable
from detlint.rule import Rule
from detlint.rules import all_rules

_SARIF_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_MOST_RESULTS = 25_000  # GitHub refuses a report with more


@dataclass(frozen=True)
class _Item:
    """A finding as a code host sees it: from the repository's root, with a notebook as JSON."""

    diagnostic: Diagnostic
    path: Path
    fingerprint: str

    @property
    def rows(self) -> tuple[int, int]:
        found = self.diagnostic
        return found.file_row or found.location.row, found.file_row or found.end_location.row

    @property
    def columns(self) -> tuple[int, int] | None:
        found = self.diagnostic
        return None if found.cell else (found.location.column, found.end_location.column)

    @property
    def message(self) -> str:
        found = self.diagnostic
        place = f"cell {found.cell}, line {found.location.row}: " if found.cell else ""
        return place + printable(found.message)

    @property
    def message_with_help(self) -> str:
        return f"{self.message}\nhelp: {printable(self.diagnostic.help)}"


def _items(diagnostics: list[Diagnostic]) -> Iterator[_Item]:
    root = project_root()
    seen: Counter[str] = Counter()
    for diagnostic in diagnostics:
        path = from_root(diagnostic.filename, root)
        name = ascii((path.as_posix(), diagnostic.code, *diagnostic.identity))
        seen[name] += 1
        yield _Item(diagnostic, path, xxh3_128_hexdigest(f"{name}{seen[name]}".encode()))


def github(diagnostics: list[Diagnostic]) -> list[str]:
    return [_annotation(item) for item in _items(diagnostics)]


def _annotation(item: _Item) -> str:
    found, (first, last) = item.diagnostic, item.rows
    properties = {"title": f"{found.code} {found.name}", "file": item.path.as_posix()}
    properties |= {"line": str(first), "endLine": str(last)}
    if item.columns and first == last:  # GitHub misplaces an annotation that has both
        properties |= {"col": str(item.columns[0]), "endColumn": str(item.columns[1])}
    # The job's log shows the message alone, so it names the place too.
    place = f"{printable(item.path.as_posix())}:{first}: {found.code}"
    return annotation(found.severity, properties, f"{place} {item.message_with_help}")


def gitlab(diagnostics: list[Diagnostic]) -> str:
    issues = [
        {
            "check_name": item.diagnostic.code,
            "description": f"{item.diagnostic.code} {item.message}",
            "severity": "major" if item.diagnostic.severity == "error" else "minor",
            "fingerprint": item.fingerprint,
            "location": {
                "path": item.path.as_posix(),
                "lines": {"begin": item.rows[0], "end": item.rows[1]},
            },
        }
        for item in _items(diagnostics)
    ]
    return json.dumps(issues, indent=2)


def cut_from_sarif(diagnostics: list[Diagnostic]) -> str | None:
    """What `sarif` leaves out, if anything."""
    cut = Counter(each.code for each in sorted(diagnostics, key=_importance)[_MOST_RESULTS:])
    counts = ", ".join(f"{count:,} {code}" for code, count in sorted(cut.items()))
    limit = f"GitHub takes at most {_MOST_RESULTS:,} results"
    return f"{limit}, so the SARIF report leaves out {counts}" if cut else None


def _importance(diagnostic: Diagnostic) -> tuple[bool, bool]:
    """Errors come first, and draws without a generator, which are most findings, last."""
    return diagnostic.severity != "error", diagnostic.code.startswith("DET1")


def sarif(diagnostics: list[Diagnostic], errors: list[str], warnings: Sequence[str] = ()) -> str:
    rules = [_sarif_rule(rule) for rule in all_rules().values()]
    notices = [
        {"level": level, "message": {"text": text}}
        for level, texts in (("error", errors), ("warning", warnings))
        for text in texts
    ]
    items = sorted(_items(diagnostics), key=lambda item: _importance(item.diagnostic))
    root = project_root()
    run = {
        "tool": {"driver": {"name": "detlint", "semanticVersion": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not errors, "toolExecutionNotifications": notices}],
        "columnKind": "unicodeCodePoints",
        "results": [_sarif_result(item, root) for item in items[:_MOST_RESULTS]],
    }
    return json.dumps({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _sarif_rule(rule: Rule) -> dict[str, object]:
    explanation = inspect.getdoc(rule) or ""
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": rule_pages.headline(rule)},
        "fullDescription": {"text": " ".join(" ".join(explanation.split("\n\n")[:2]).split())},
        "help": {"text": explanation, "markdown": rule_pages.page(rule)},
        "defaultConfiguration": {"level": rule.severity},
    }


def _sarif_result(item: _Item, root: Path) -> dict[str, object]:
    found = item.diagnostic
    region = {"startLine": item.rows[0], "endLine": item.rows[1]}
    if item.columns:
        region |= {"startColumn": item.columns[0], "endColumn": item.columns[1]}
    result: dict[str, object] = {
        "ruleId": found.code,
        "ruleIndex": list(all_rules()).index(found.code),
        "level": found.severity,
        "message": _sarif_message(item.message_with_help),
        "locations": [_sarif_location(item.path, region)],
        # GitHub's upload action adds `primaryLocationLineHash`, and warns if it is there already.
        "partialFingerprints": {"detlint/v1": item.fingerprint},
    }
    if found.related:
        links = enumerate(found.related, 1)
        result["relatedLocations"] = [_sarif_related(n, link, root) for n, link in links]
    if (fix := found.project_fix or found.fix) and not found.cell:  # whose rows are not the file's
        edits = fix.edits if isinstance(fix.edits, dict) else {found.filename: fix.edits}
        caution = "" if found.is_fixable(unsafe=False) else " (unsafe: may change results)"
        result["fixes"] = [_sarif_fix(fix.message + caution, edits, root)]
    return result


def _sarif_message(text: str) -> dict[str, str]:
    """SARIF reads `[text](target)` in a message as a link."""
    return {"text": text.replace("](", "] (")}


def _sarif_file(path: Path) -> dict[str, str]:
    return {"uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))}


def _sarif_location(path: Path, region: dict[str, int]) -> dict[str, object]:
    return {"physicalLocation": {"artifactLocation": _sarif_file(path), "region": region}}


def _sarif_related(number: int, link: Related, root: Path) -> dict[str, object]:
    row, column = link.location
    region = {"startLine": link.file_row or row} | ({} if link.cell else {"startColumn": column})
    place = _sarif_location(from_root(link.filename, root), region)
    return {"id": number, **place, "message": _sarif_message(printable(link.message))}


def _sarif_fix(
    message: str, edits: dict[str, tuple[TextEdit, ...]], root: Path
) -> dict[str, object]:
    changes = [
        {
            "artifactLocation": _sarif_file(from_root(filename, root)),
            "replacements": list(map(_sarif_replacement, own)),
        }
        for filename, own in edits.items()
    ]
    return {"description": _sarif_message(printable(message)), "artifactChanges": changes}


def _sarif_replacement(edit: TextEdit) -> dict[str, object]:
    keys = ("startLine", "startColumn", "endLine", "endColumn")
    region = dict(zip(keys, (*edit.location, *edit.end_location), strict=True))
    return {"deletedRegion": region, "insertedContent": {"text": edit.content}}
