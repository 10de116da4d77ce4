"""What does not count in a verdict, briefly. The JSON has every entry, with its line."""

from collections.abc import Iterator, Sequence

from detlint.runtime.compare.report import SetAside

_WIDTH = 120  # of the names that one reason gets


def set_aside_lines(entries: Sequence[SetAside]) -> Iterator[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for entry in entries:
        where = f" ({entry.site})" if entry.site else ""
        by_reason.setdefault(entry.reason, {})[entry.what + where] = None
    if by_reason:
        yield "Set aside:"
    for reason, things in by_reason.items():
        first, *rest = things
        shown = first if len(first) <= _WIDTH else f"...{first[3 - _WIDTH :]}"
        while rest and len(shown) + len(rest[0]) < _WIDTH:
            shown += f", {rest.pop(0)}"
        yield f"    {reason}: {shown}" + f", and {len(rest):,} more" * bool(rest)
