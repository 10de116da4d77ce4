"""`detlint explain`."""

import sys
from typing import Annotated

import typer

from detlint.output.terminal import Painter


def complete_code(incomplete: str) -> list[tuple[str, str]]:
    from detlint.rules import all_rules

    return [(code, rule.name) for code, rule in all_rules().items() if code.startswith(incomplete)]


def explain(
    code: Annotated[
        str | None,
        typer.Argument(help="A code, a family or a rule's name.", autocompletion=complete_code),
    ] = None,
) -> None:
    """Explain one rule, or list them all."""
    from detlint.lint.selection import normalise
    from detlint.output import rule_pages
    from detlint.rules import all_rules

    prefix = normalise(code, "explain") if code else ""
    paint = Painter.for_stream(sys.stdout)
    if rule := all_rules().get(prefix):
        print(rule_pages.page_for_terminal(rule, paint))
    else:
        family = (rule for each, rule in all_rules().items() if each.startswith(prefix))
        print(rule_pages.listing(family, paint))
