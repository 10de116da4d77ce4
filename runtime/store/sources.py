"""The text of the user's files: the copy that a trace keeps, or else the file where it ran."""

import ast
import functools
import tokenize
from pathlib import Path

from detlint.runtime.store.layout import LONGEST_LINE, SOURCE_SUFFIX, Place
from detlint.runtime.store.trace import Process


def source_text(process: Process, file: str) -> str | None:
    """Only the files that have sites are kept. What is on disk may have been edited since."""
    owner: Process | None = process
    while owner is not None:
        for kept_file, digest in owner.facts.get("source", []):
            if kept_file == file:
                return _read_copy(owner.launch.folder / (digest + SOURCE_SUFFIX))
        owner = owner.parent
    return _read_original(Path(process.launch.root, file)) or _read_original(Path(file))


def source_around(process: Process, place: Place) -> str | None:
    """The text of the place's file, if its line says there what it said when it ran."""
    text = source_text(process, place.file) if place.text else None
    lines = text.split("\n")[place.line - 1 : place.line] if text else []
    return text if lines and lines[0].strip()[:LONGEST_LINE] == place.text else None


def with_its_file(process: Process, place: Place) -> Place:
    """cloudpickle keeps a function's name and lines, but not its file. The sender knows that."""
    senders, owner = [], process.parent
    while owner is not None:
        senders += [file for file, _ in owner.facts.get("source", [])]
        owner = owner.parent
    texts = {file: source_text(process, file) or "" for file in senders}
    files = [file for file, text in texts.items() if _defines(text, place)]
    if len(files) != 1:
        return place
    line = texts[files[0]].split("\n")[place.line - 1]
    return place._replace(file=files[0], text=line.strip()[:LONGEST_LINE])


def _defines(text: str, place: Place) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):
        return False
    return any(
        getattr(node, "name", "<lambda>") == place.function
        and node.lineno <= place.line <= (node.end_lineno or 0)
        for node in nodes
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
    )


@functools.lru_cache(maxsize=64)  # a copy is named by its content, so it never changes
def _read_copy(copy: Path) -> str | None:
    try:
        return copy.read_text("utf-8", "replace") if copy.is_file() else None
    except OSError:
        return None


def _read_original(file: Path) -> str | None:
    try:
        if file.suffix != ".py" or not file.is_file():  # someone else's trace may name any file
            return None
        with tokenize.open(file) as source:
            return source.read()
    except (OSError, SyntaxError, ValueError):
        return None
