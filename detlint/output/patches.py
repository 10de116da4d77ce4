"""What `--fix` would change, as a unified diff."""

import difflib
import os
import re
import sys
from collections.abc import Iterable, Iterator

from detlint.output.terminal import Painter, Style

_STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan"}


def exact(filename: str, before: bytes, after: bytes) -> bytes:
    """For `patch -p0` and `git apply -p0`, in the file's own encoding and line endings."""
    name = _quoted(filename) + b"\t" * (" " in filename)  # a tab ends a name with spaces
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", content) for content in (before, after))
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
    )


def _quoted(filename: str) -> bytes:
    """As git writes a name that could act on a terminal, or pass for more lines of the patch."""
    name = os.fsencode(filename)
    if filename.isprintable() and not filename.startswith('"'):
        return name
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda byte: b"\\%03o" % ord(byte[0]), name)


def for_terminal(filename: str, before: bytes, after: bytes, paint: Painter) -> Iterator[str]:
    from detlint.lint.source import Source  # it brings libcst, which `diff` and `show` do without

    old, new = (re.split(r"\r\n|\r|\n", Source.decode(each).text) for each in (before, after))
    for line in difflib.unified_diff(old, new, filename, filename, lineterm=""):
        yield paint(line, _STYLES.get(line[0]))


def print_all(files: Iterable[tuple[str, bytes, bytes]]) -> None:
    for file in files:
        if sys.stdout.isatty():
            print(*for_terminal(*file, Painter.for_stream(sys.stdout)), sep="\n")
        else:
            sys.stdout.buffer.write(exact(*file))
    sys.stdout.flush()
