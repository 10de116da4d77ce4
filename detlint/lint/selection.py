"""Turns selectors such as `DET1`, `DET201` and `ALL` into rule codes."""

from collections.abc import Iterable

from detlint.errors import DetlintError
from detlint.rules import all_rules

UNREADABLE_FILE = "DET001"
UNUSED_SUPPRESSION = "DET002"


def suggestion(word: str, known: Iterable[str]) -> str:
    import difflib  # only a mistake needs it

    close = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean `{close[0]}`?" if close else ""


def normalise(selector: str, where: str) -> str:
    """A code, a prefix of codes, or "" for all. Rules can be given by name."""
    by_name = {rule.name: code for code, rule in all_rules().items()}
    prefix = by_name.get(selector.strip(), selector.strip().upper())
    if prefix == "ALL":
        return ""
    if prefix.startswith("DET") and any(code.startswith(prefix) for code in all_rules()):
        return prefix
    hint = suggestion(selector, [*all_rules(), *by_name]) or "; `detlint explain` lists them"
    raise DetlintError(f"{where}: no rule matches `{selector}`{hint}")


def default_codes() -> frozenset[str]:
    return frozenset(code for code, rule in all_rules().items() if not rule.opt_in)


def adjust(codes: frozenset[str], select: list[str], ignore: list[str]) -> frozenset[str]:
    """Adds and removes rules. The longer selector wins, and `ignore` wins a tie."""
    chosen = set(codes)
    changes = [(prefix, False) for prefix in select] + [(prefix, True) for prefix in ignore]
    for prefix, removes in sorted(changes, key=lambda change: (len(change[0]), change[1])):
        for code, rule in all_rules().items():
            if removes and code.startswith(prefix):
                chosen.discard(code)
            elif code.startswith(prefix) and (not rule.opt_in or prefix in (code, "")):
                chosen.add(code)
    return frozenset(chosen)
