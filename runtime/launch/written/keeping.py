"""Hashing a written file, and keeping its content in the trace: the next run may overwrite it."""

import contextlib
import io
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import xxhash

from detlint.runtime.store import folder
from detlint.runtime.store.contents import formats
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.contents.spans import Span, Unparsable
from detlint.runtime.store.outputs import WrittenFile

_LARGEST_COPY = 16 * 10**6  # bytes; a larger file leaves an outline
_LARGEST_TEXT_COPY = 64 * 10**6  # its outline would be no smaller


class Keeper:
    """Keeps files in a launch's folder, until `room` bytes are used."""

    def __init__(self, launch: Path, room: int) -> None:
        self._launch = launch
        self._room = room

    def keep(self, source: Path, shown: str, start: int, modified: int) -> WrittenFile:
        """What `source` holds from `start` on. It raises OSError if the file cannot be read.

        Of a link such as `best.pt`, the result is where it points.
        """
        link = io.BytesIO(b"-> %s\n" % os.readlink(bytes(source))) if source.is_symlink() else None
        with link or source.open("rb") as stream:
            whole = Span.whole(stream)
            added = whole.part(min(start, whole.size))
            found = formats.detect(whole.head(formats.HEAD), "" if link else source.name)
            heading = _heading(whole, added) if start and found.is_text else b""

            def chunks() -> Iterator[bytes]:
                return chain([heading], added.chunks())

            hasher = xxhash.xxh3_64()
            for chunk in chunks():
                hasher.update(chunk)
            file = WrittenFile(
                shown, len(heading) + added.size, hasher.hexdigest(), found, modified
            )
            if found is Format.BYTES:
                return file
            largest = _LARGEST_TEXT_COPY if found.is_text else _LARGEST_COPY
            if file.size <= min(largest, self._room):
                return replace(file, has_copy=self._copy(chunks(), file))
        if found.is_text or start or self._room <= 0:
            return file
        return replace(file, outline_hash=self._outline(source, file))

    def _copy(self, chunks: Iterator[bytes], file: WrittenFile) -> bool:
        copy = self._launch / file.copy_name
        try:
            with copy.open("xb") as stream:
                stream.writelines(chunks)
            self._room -= file.size
        except FileExistsError:
            pass
        except OSError:  # a full disk costs the detail, and not the verdict
            copy.unlink(missing_ok=True)
            return False
        if folder.file_hash(copy) != file.hash:
            copy.unlink()
            raise Unparsable("it changed while it was read")
        return True

    def _outline(self, source: Path, file: WrittenFile) -> str:
        # Late, since they import NumPy, which most runs can end without.
        from detlint.runtime.store.contents import outlines, reading

        outline = self._launch / file.outline_name
        with contextlib.suppress(OSError, Unparsable):
            with reading.open_entries(source, source.name) as entries:
                outlines.write(entries, outline)
            self._room -= outline.stat().st_size
            return folder.file_hash(outline)
        outline.unlink(missing_ok=True)
        return ""


def _heading(whole: Span, added: Span) -> bytes:
    """The names of a table's columns, which a program writes only if the file is new."""
    line, ending, _ = whole.head(formats.HEAD).partition(b"\n")
    line += ending
    wanted = ending and formats.is_heading(line.decode(errors="replace")) and line[:1] not in b"{["
    return line if wanted and added.head(len(line)) != line else b""
