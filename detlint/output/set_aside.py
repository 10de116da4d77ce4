"""What does not count in a verdict, briefly. The JSON has every entry, with its line."""

from collections.abc import Iterator, Sequence

from detlint.runtime.compare.report import SetAside

_MOST_NAMED = 3  # for each reason


def set_aside_lines(entries: Sequence[SetAside]) -> Iterator[str]:
    by_reason: dict[str, dict[str, None]] = {}
    for entry in entries:
        where = f" ({entry.site})" if entry.site else ""
        by_reason.setdefault(entry.reason, {})[entry.what + where] = None
    if by_reason:
        yield "Set aside:"
    for reason, things in by_reason.items():
        more = f", and {len(things) - _MOST_NAMED:,} more" * (len(things) > _MOST_NAMED)
        yield f"    {reason}: {', '.join(list(things)[:_MOST_NAMED])}{more}"
