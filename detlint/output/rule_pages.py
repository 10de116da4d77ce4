"""The rule reference, as Markdown, built from the rules' own files."""

import inspect
import textwrap
from collections.abc import Iterable

from detlint.output.terminal import Painter
from detlint.rule import Rule

_OPENING = """\
# Rules

<!-- Written by scripts/generate-docs from the files in rules/. -->

An **error** means that the run is irreproducible or its randomness is wrong. A **warning** means
fragile or slow. Where the evidence runs out nothing is reported.
`detlint explain CODE` prints a rule's page; in its examples, `# here` marks what is reported.

Code **runs on every step** if it is in a loop over batches, steps or timesteps, in a per-step
method such as `forward` or `training_step`, or in a function of the project that those call.
Interval guards, set-up, asserts, error paths and tests do not count. The setting `hot-functions`
names more.

| Code | Name | Level | Fix | Fires when |
|---|---|---|---|---|"""


def _example(source: str) -> str:
    return f"```python\n{textwrap.dedent(source).strip()}\n```"


def _level(rule: Rule) -> str:
    return rule.severity + ", opt-in" * rule.opt_in


def headline(rule: Rule) -> str:
    return " ".join((inspect.getdoc(rule) or "").partition("\n\n")[0].split())


def page(rule: Rule) -> str:
    parts = [
        f"## {rule.code} {rule.name}",
        f"Level: {_level(rule)}.",
        inspect.getdoc(rule) or "",
        f"Flagged:\n\n{_example(rule.flagged[0])}",
        f"Clean:\n\n{_example(rule.clean[0])}",
    ]
    parts += [f"The fix turns\n\n{_example(a)}\n\ninto\n\n{_example(b)}" for a, b in rule.fixed[:1]]
    return "\n\n".join(parts)


def page_for_terminal(rule: Rule, paint: Painter) -> str:
    lines, in_code = [], False
    for line in page(rule).splitlines():
        if line.startswith("```"):
            in_code = not in_code
        elif in_code:
            lines.append(paint(f"    {line}".rstrip(), "cyan"))
        else:
            lines.append(
                paint(line.removeprefix("## "), "bold" if line.startswith("## ") else None)
            )
    return "\n".join(lines)


def listing(rules: Iterable[Rule], paint: Painter) -> str:
    return "\n".join(
        f"{paint(rule.code, 'bold')}  {rule.name:<25}{_level(rule):<17}{headline(rule)}"
        for rule in rules
    )


def reference(rules: Iterable[Rule]) -> str:
    """The text of docs/rules.md."""
    rules = list(rules)
    rows = [
        f"| [{rule.code}](#{rule.code.lower()}-{rule.name}) | {rule.name} | {_level(rule)} "
        f"| {'yes' if rule.fixed else ''} | {headline(rule)} |"
        for rule in rules
    ]
    return "\n\n".join(["\n".join([_OPENING, *rows]), *map(page, rules)]) + "\n"
