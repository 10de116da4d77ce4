"""The snapshot file: a short record of a run on each platform. See docs/changed-numbers.md."""

import json
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detlint.errors import DetlintError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_HEADING = (
    "# What a program computes. `detlint verify --snapshot FILE --update-snapshot` writes it."
)
_VERSION_KEY = "detlint-snapshot"
_STEPS = re.compile(r"\d{1,18}(-\d{1,18})?")
_NOT_IN_TOML = re.compile(r"[\x7f\ud800-\udfff]")

Item = float | str  # a number in full, or a hash
Row = dict[str, list[Item]]  # by the kind of result
Rows = dict[str, Row]  # by step, such as "7", or by span of steps, such as "256-263"


@dataclass
class Entry:
    """One platform's record."""

    run: dict[str, str] = field(default_factory=dict)  # the command, and how it was recorded
    environment: dict[str, str] = field(default_factory=dict)
    steps: dict[str, Rows] = field(default_factory=dict)  # by process
    files: dict[str, str] = field(default_factory=dict)  # each one's hash
    numbers: dict[str, Item] = field(default_factory=dict)  # those in its text, by their label


Snapshot = dict[str, Entry]  # by platform


def first_step(span: str) -> int:
    return int(span.partition("-")[0])


def read_snapshot(path: Path) -> Snapshot:
    content = path.read_bytes()
    try:
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        why = "it holds a merge conflict" if b"\n<<<<<<< " in b"\n" + content else error
        raise DetlintError(f"{path}: not a readable snapshot: {why}") from None
    version = document.pop(_VERSION_KEY, None)
    if type(version) is not int or version < 1:
        raise DetlintError(f"{path}: not a snapshot: it has no `{_VERSION_KEY}` version")
    if version > FORMAT:
        raise DetlintError(
            f"{path}: the snapshot has format {version}, and this detlint reads up to {FORMAT}; "
            "upgrade detlint"
        )
    snapshot = {}
    for platform, raw in document.items():
        try:
            snapshot[platform] = _entry(raw)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise DetlintError(f"{path}: the entry for `{platform}` is damaged") from None
    return snapshot


def _entry(raw: Any) -> Entry:
    steps = {
        process: {_span(span): _row(row) for span, row in rows.items()}
        for process, rows in raw["steps"].items()
    }
    run, environment, files = map(_texts, (raw["run"], raw["environment"], raw.get("files", {})))
    numbers = {label: item for label, (item,) in _row(raw.get("numbers", {})).items()}
    return Entry(run, environment, steps, files, numbers)


def _texts(raw: Any) -> dict[str, str]:
    if not all(isinstance(value, str) for value in raw.values()):
        raise ValueError(raw)
    return dict(raw)


def _span(raw: str) -> str:
    if not _STEPS.fullmatch(raw):
        raise ValueError(raw)
    return raw


def _row(raw: Any) -> Row:
    row = {kind: value if isinstance(value, list) else [value] for kind, value in raw.items()}
    if not all(type(item) in (float, str) for items in row.values() for item in items):
        raise ValueError(raw)
    return row


def snapshot_text(snapshot: Snapshot) -> str:
    """TOML, sorted, with one line for each step."""
    lines = [_HEADING, f"{_VERSION_KEY} = {FORMAT}"]
    for platform, entry in sorted(snapshot.items()):
        tables: dict[str, Mapping[str, Item]] = {
            "run": entry.run,
            "environment": entry.environment,
            "files": entry.files,
            "numbers": entry.numbers,
        }
        for name, table in tables.items():
            if table or name in ("run", "environment"):
                lines += ["", f"[{_quoted(platform)}.{name}]"]
                lines += [f"{_key(key)} = {_item_text(table[key])}" for key in sorted(table)]
        if not entry.steps:
            lines += ["", f"[{_quoted(platform)}.steps]"]
        for process, rows in sorted(entry.steps.items()):
            lines += ["", f"[{_quoted(platform)}.steps.{_key(process)}]"]
            lines += [f"{span} = {_row_text(rows[span])}" for span in sorted(rows, key=first_step)]
    return "\n".join(lines) + "\n"


def _row_text(row: Row) -> str:
    def value(items: list[Item]) -> str:
        texts = list(map(_item_text, items))
        return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

    kinds = sorted(row, key=lambda kind: (kind != "loss", kind))
    return "{ " + ", ".join(f"{_key(kind)} = {value(row[kind])}" for kind in kinds) + " }"


def _item_text(item: Item) -> str:
    return _quoted(item) if isinstance(item, str) else repr(item)


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(text: str) -> str:
    return json.dumps(storable(text), ensure_ascii=False)


def storable(text: str) -> str:
    """A file's name may hold bytes that are no text."""
    return _NOT_IN_TOML.sub("\ufffd", text)
