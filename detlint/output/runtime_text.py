"""Pieces that the summary of one run and the report on two have in common."""

from collections.abc import Iterator, Sequence

from detlint.output.terminal import Painter
from detlint.runtime.compare.report import Hazard
from detlint.runtime.store.layout import Place


def source_line(place: Place, paint: Painter) -> str:
    detail = place.text or (f"in {place.function}" if place.function else "")
    return f"{paint(str(place), 'bold')}  {paint(detail)}".rstrip()


def help_line(action: str, rule: str | None, paint: Painter) -> str:
    return f"{paint('help:', 'cyan')} {paint(action)}{f' ({rule})' if rule else ''}"


def numbers(values: Sequence[float], more: bool) -> str:
    if len(values) == 1 and not more:
        return _whole(values[0]) if values[0].is_integer() else repr(values[0])
    whole = all(value.is_integer() for value in values)
    shown = [_whole(value) if whole else f"{value: .4f}" for value in values]
    return f"[{', '.join([*shown, '...'] if more else shown)}]"


def _whole(value: float) -> str:
    """Values are kept as doubles, so a larger one has lost its last digits."""
    return f"{value:.0f}" if abs(value) < 2**53 else f"{value:.6e}"


def hazard_lines(hazards: Sequence[Hazard], paint: Painter) -> Iterator[str]:
    for hazard in hazards:
        yield ""
        yield f"{paint(f'hazard[{hazard.kind}]:', 'yellow')} {paint(hazard.message)}"
        for place in dict.fromkeys(filter(None, (hazard.site, hazard.origin))):
            yield source_line(place, paint)
        yield help_line(hazard.help, hazard.rule, paint)


def table_lines(rows: list[list[str]], paint: Painter, numeric: int = 1) -> Iterator[str]:
    """A heading and its rows. The first `numeric` columns are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        cells = [
            cell.rjust(width) if column < numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield paint("  ".join(cells).rstrip(), None if number else "dim")
