"""The closing lines of `check`, and its counts by rule."""

import json
from collections import Counter

from detlint.lint.diagnostic import Diagnostic
from detlint.lint.runner import Run
from detlint.output.terminal import Painter, plural, printable


def summary(run: Run, *, unsafe_fixes: bool) -> str:
    if not (results := run.results):
        return "No Python files to check."
    diagnostics = [each for result in results for each in result.diagnostics]
    fixed = sum(result.fixed for result in results)
    accepted = sum(result.accepted for result in results)
    noun = "new finding" if accepted else "finding"
    sentences = [f"Fixed {plural(fixed, 'finding')}."] if fixed else []
    if run.also_edited:
        sentences.append(f"That also changed {printable(', '.join(run.also_edited))}.")
    if diagnostics:
        sentences.append(_count(diagnostics, noun))
    else:
        sentences.append(f"No {noun}s{' left' * bool(fixed)} in {plural(len(results), 'file')}.")
    if accepted:
        sentences.append(f"The baseline hides {accepted:,}.")
    return "\n".join(filter(None, [" ".join(sentences), _fixable(diagnostics, unsafe_fixes)]))


def _count(diagnostics: list[Diagnostic], noun: str) -> str:
    errors = sum(each.severity == "error" for each in diagnostics)
    count = plural(len(diagnostics), noun) + f" ({plural(errors, 'error')})" * bool(errors)
    affected = plural(len({each.filename for each in diagnostics}), "file")
    worst = min(diagnostics, key=lambda each: each.severity != "error")
    return f"{count} in {affected}. Run `detlint explain {worst.code}` for details."


def _fixable(diagnostics: list[Diagnostic], unsafe_fixes: bool) -> str:
    ready = sum(each.is_fixable(unsafe=unsafe_fixes) for each in diagnostics)
    hidden = sum(each.is_fixable(unsafe=True) for each in diagnostics) - ready
    sentences = []
    if ready:
        sentences.append(f"`--fix{' --unsafe-fixes' * unsafe_fixes}` mends {ready:,}.")
    if hidden:
        more = " more" * bool(ready)
        sentences.append(f"`--fix --unsafe-fixes` mends {hidden:,}{more}, but may change results.")
    return " ".join(sentences)


def _by_rule(diagnostics: list[Diagnostic]) -> list[tuple[str, str, int]]:
    counts = Counter((each.code, each.name) for each in diagnostics)
    return sorted(((*rule, count) for rule, count in counts.items()), key=lambda r: (-r[2], r[0]))


def statistics(diagnostics: list[Diagnostic], paint: Painter) -> list[str]:
    rows = _by_rule(diagnostics)
    width = max((len(str(count)) for _, _, count in rows), default=0)
    return [f"{count:>{width}}  {paint(code, 'bold')}  {name}" for code, name, count in rows]


def statistics_as_json(diagnostics: list[Diagnostic]) -> str:
    keys = ("code", "name", "count")
    return json.dumps(
        [dict(zip(keys, row, strict=True)) for row in _by_rule(diagnostics)], indent=2
    )
