"""Cutting a line into its wording and its values, each value with its unit and its label.

"iter 3: loss 0.52, took 1m 3s"  ->  "iter #: loss #, took #", and 3, 0.52 and 63 seconds
"""

import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, cast

from detlint.runtime.compare.clocks import rounding_error

HOLE = "\0"  # where a value stood

Kind = Literal[
    "name", "temporary", "uuid", "date",
    "layout", "address", "worker", "clockface", "rate", "duration", "size",
    "number", "code",
]  # fmt: skip


class Token(NamedTuple):
    """A value in a line."""

    kind: Kind
    text: str
    start: int
    label: str = ""


class Parsed(NamedTuple):
    """A line. Lines that one `print` makes have the same wording."""

    wording: str
    tokens: tuple[Token, ...]


_DIGITS = r"(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBER = rf"(?:(?<![^\s=:(])\d{{1,3}}(?:,\d{{3}})+(?:\.\d+)?(?!,?\d)|{_DIGITS})"
SECONDS_IN = {
    **dict.fromkeys(("ns", "nsec"), 1e-9),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
}
_UNIT = "|".join(sorted(SECONDS_IN, key=len, reverse=True))
_PART = rf"{_NUMBER} ?(?:{_UNIT})(?![A-Za-z_])"
_PER_SECOND = (
    r"(?! ?(?:[kcm]?m|rad|deg)/)"  # a velocity
    r"(?:[kKM]? ?[A-Za-z]*(?:/| per )(?:s|sec|second|min)| ?(?:fps|FPS|[GT]FLOP[Ss]?))\b"
)
_A_VALUE = r" ?[:=] *\d| \d+(?![\d:])"  # what comes before one is its label, and no unit
_PATTERNS: dict[Kind, str] = {
    # Only the first part: what follows may say which file of the data came first.
    "temporary": r"(?<![\w/.])(?:/tmp|/var/tmp|/dev/shm)/(?:pytest-of-\w+/pytest-\d+/)?[\w.-]+",
    "uuid": r"\b[0-9a-f]{8}-[0-9a-f]{4}-[14][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\b",
    "layout": r"(?<=%)\|[^|]*\||[━╸╺]+(?: [━╸╺]+)*|[⠀-⣿]|\[=+>?\.*\]|^[-=─+|┏┓┗┛┳┻┡┩╇└┘┴ ]{4,}$",
    "address": r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x0*[57][0-9a-f]{11}\b"
    r"|(?:localhost|127\.0\.0\.1|0\.0\.0\.0):\d+",
    "worker": r"\b[A-Za-z]*(?:PoolWorker|Process|Thread|PoolExecutor)-\d+(?:[_:]\d+)*",
    "clockface": r"(?<![\d.])(?:\d+ days?, )?\d{1,2}(?::\d\d){1,2}(?:\.\d+|,\d{3}(?![\d.]))?"
    r"(?!\d)|-:--:--",
    "rate": rf"(?:{_NUMBER}|\?)(?:{_PER_SECOND}(?!{_A_VALUE})|(?! ){_PER_SECOND})",
    # `3m` alone is as likely to be metres or millions.
    "duration": rf"(?:{_PART} ?(?=\d))*(?!{_NUMBER} ?m\b|{_NUMBER} min{_A_VALUE}){_PART}"
    r"(?:/[A-Za-z]+\b)?(?![A-Za-z/]* ?[:=] *\d)",
    "size": rf"{_NUMBER} ?(?:[kKMGT]i?B|[MG]b?|bytes|B)\b",
    "number": rf"(?:(?<![\w)\]])-)?(?:{_NUMBER}[kx]?(?![A-Za-z\d]|\.\d+[A-Za-z])|\b(?:nan|inf)\b)",
    "code": r"[A-Za-z]*\d[A-Za-z\d]*",  # a hash, a version, a name such as `fc1`
}
_MID_WORD = r"(?<![A-Za-z\d])"
_DATES = (
    *(f"%Y{s}%m{s}%d" for s in ("-", "/", "_", ".", "")),
    *(f"%y{s}%m{s}%d" for s in ("-", "/", "")),
    *(f"{order}{s}%Y" for s in "-/._" for order in (f"%m{s}%d", f"%d{s}%m")),
    *("%m/%d/%y", "%d/%m/%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a %b %d", "%a %b %e"),
)
_DATES_BEFORE_A_TIME = ("%m/%d", "%m-%d", "%m%d", "%b%d", "%b %d", "%b %e")
_TIME_OF_DAY = (
    r"(?:[ T_/-]\d\d(?:[:_.h-]\d\d){1,2}|[T_-]?\d{4}(?:\d\d)?)"
    r"(?:\.\d+|,\d{3}(?![\d.])|[_-]\d{6})?(?: ?[AP]M)?(?!\d)"
)
_LAST_CLAUSE = re.compile(r".*(?:[,;:|\]\[{=\t]|\s\s| - |\. )", re.DOTALL)
_AFTER_LABEL = " \t:=|'\"-~([{)"
_BEFORE_A_COUNT = re.compile(r" (?:for|at|in|on|of|over|after)(?: [A-Za-z]+)?$")
_PERCENTILE = re.compile(r"[pP]\d{1,3}")
_WRAPPER = re.compile(r"(?:tensor|array|np\.\w*)\(\[*$")
_CELLS = re.compile(r"\s*[|,;│┃]\s*|\s+")


class Tokeniser:
    """For the text of two runs, made on `days`, which gave their own files and folders `names`."""

    def __init__(self, days: Iterable[datetime.date], names: Iterable[str]) -> None:
        days = sorted(set(days))
        whole, partial = (
            _any_of(day.strftime(form) for day in days for form in forms)
            for forms in (_DATES, _DATES_BEFORE_A_TIME)
        )
        date = rf"(?<![\d.])(?:(?:{whole})(?:{_TIME_OF_DAY}|(?!\d))"
        date += rf"|[IWEF]?(?:{partial}){_TIME_OF_DAY})"
        # As `repr` shows it.
        spelt = _any_of(f"{day.year}, {day.month}, {day.day}" for day in days)
        date += rf"|datetime\((?:{spelt})(?:, \d+)+"
        starts_a_word = {"rate", "duration", "size", "number", "code"}
        self._pattern = re.compile(
            "|".join(
                f"(?P<{kind}>{_MID_WORD * (kind in starts_a_word)}(?:{pattern}))"
                for kind, pattern in {"date": date, **_PATTERNS}.items()
            )
        )
        self._names = sorted(set(names), key=lambda name: (-len(name), name))

    def parse(self, line: str, header: str = "") -> Parsed:
        """`header` is the last line that had no value, which may name the columns of this one."""
        tokens: list[Token] = []
        wording: list[str] = []
        end = 0
        for token in self._scan(line):
            before = line[end : token.start]
            tokens.append(token._replace(label=_label(before, token, tokens, line)))
            wording += before, HOLE
            end = token.start + len(token.text)
        if header and not all(token.label for token in tokens):
            tokens = _labelled_by_column(tokens, line, header)
        joined = " ".join("".join([*wording, line[end:]]).split())
        # A value that is padded to a width may or may not have a space beside it.
        return Parsed(joined.replace(f" {HOLE}", HOLE).replace(f"{HOLE} ", HOLE), tuple(tokens))

    def _scan(self, line: str) -> Iterator[Token]:
        start = 0
        for name in [*self._find_names(line), Token("name", "", len(line))]:
            for found in self._pattern.finditer(line, start, name.start):
                yield Token(cast(Kind, found.lastgroup), found[0], found.start())
            if name.text:
                yield name
            start = name.start + len(name.text)

    def _find_names(self, line: str) -> list[Token]:
        if not (present := [name for name in self._names if name in line]):
            return []
        found = re.finditer("|".join(map(_name_pattern, present)), line)
        return [Token("name", match[0], match.start()) for match in found]


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(set(texts), key=lambda text: (-len(text), text))))


def _name_pattern(name: str) -> str:
    """A name such as `exp` or `3` is only taken for the folder where it is part of a path."""
    text = re.escape(name)
    if len(name) >= 8:
        return text
    if len(name) >= 5 and not name.isalpha() and not name.isdigit():
        return rf"\b{text}\b"
    return rf"(?<=[A-Za-z][/\\]){text}(?![\w.-])|(?<![\w.-]){text}(?=[/\\][A-Za-z])"


def _label(before: str, token: Token, earlier: list[Token], line: str) -> str:
    text = _WRAPPER.sub("", before).rstrip(_AFTER_LABEL)
    label = _LAST_CLAUSE.sub("", text).strip(" '\"(<")
    # `time for 100 steps: 0.12` and `loss at epoch 3: 0.5` have a count within the label.
    if (
        earlier
        and earlier[-1].text.isdigit()
        and re.fullmatch(r"(?: \w+)?(?::| is| was|=) *", before)
    ):
        label = (
            _BEFORE_A_COUNT.sub("", said)
            if _BEFORE_A_COUNT.search(said := earlier[-1].label)
            else label
        )
    if label:
        return label
    if earlier and _PERCENTILE.fullmatch(earlier[-1].text):
        return f"{earlier[-1].text} percentile"
    if not earlier or token.kind != "number":
        return ""
    # `time 0.12 (0.13)`, `time 0.1/0.2` and `times: [0.1, 0.2]` have one label for all.
    listed = before.strip() in (",", "") and line.count("[", 0, token.start) > line.count(
        "]", 0, token.start
    )
    return earlier[-1].label if listed or before.strip() in ("(", "/", "±", "+/-") else ""


def _labelled_by_column(tokens: list[Token], line: str, header: str) -> list[Token]:
    for separator in (re.compile(r"\s*[|,;│┃\t]\s*|\s\s+"), _CELLS):
        names = [name for name in separator.split(header) if name]
        cells = len([cell for cell in separator.split(line) if cell])
        if cells == len(names) + 1 and header[:1].isspace() and not line[:1].isspace():
            names.insert(0, "")  # pandas gives its index no heading
        if len(names) == cells > 1:
            columns = (
                len([cell for cell in separator.split(line[: token.start + 1]) if cell]) - 1
                for token in tokens
            )
            return [
                t._replace(label=t.label or names[c]) for t, c in zip(tokens, columns, strict=True)
            ]
    return tokens


def quantity(token: Token) -> tuple[float, float] | None:
    """Its value, in seconds if it is a duration, and by how much rounding may have moved it."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if token.kind in ("number", "rate", "size"):
            digits = re.match(r"-?(?:[\d,.]+(?:[eE][-+]?\d+)?|nan|inf)", token.text)
            return _rounded(digits[0], 1e3 if token.text.endswith("k") else 1) if digits else None
        if token.kind == "duration":
            found = re.findall(rf"([\d,.]+(?:[eE][-+]?\d+)?) ?({_UNIT})", token.text)
            parts = [_rounded(digits, SECONDS_IN[unit]) for digits, unit in found]
            return sum(value for value, _ in parts), parts[-1][1]
        if token.kind == "clockface":
            *larger, last = token.text.rpartition(", ")[2].replace(",", ".").split(":")
            value, error = _rounded(last, 1)
            return value + sum(int(n) * 60**i for i, n in enumerate(larger[::-1], 1)), error
    return None


def _rounded(digits: str, unit: float) -> tuple[float, float]:
    value = float(digits.replace(",", ""))
    mantissa, _, exponent = digits.lower().partition("e")
    decimals = len(mantissa.partition(".")[2])
    last_place = 10.0 ** (int(exponent or 0) - decimals)
    error = last_place / 2 if decimals else last_place  # `int()` cuts, where formats round
    return value * unit, (error + rounding_error(value, printed_within=error)) * unit
