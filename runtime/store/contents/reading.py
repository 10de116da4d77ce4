"""The entries of a file of any known format, and of the files inside an archive."""

import bz2
import contextlib
import gzip
import lzma
import re
import struct
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from detlint.runtime.store.contents import (
    arrays,
    databases,
    joblib_files,
    large_pickles,
    pickles,
    tensorboard,
    texts,
    torch_tensors,
)
from detlint.runtime.store.contents.entries import Entry, Key, opaque
from detlint.runtime.store.contents.formats import HEAD, Format, detect
from detlint.runtime.store.contents.objects import flatten
from detlint.runtime.store.contents.spans import CHUNK, Span, Unparsable
from detlint.runtime.store.contents.torch_tensors import Storage

_DEEPEST = 4  # archives within archives
_MOST_UNPACKED = 1 << 33  # bytes, in a temporary file
_ZIP_MEMBER = struct.Struct("<26xHH")  # ends with the lengths of a name and an extra field
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f": gzip.open,
    b"B": bz2.open,
    b"\xfd": lzma.open,
}
_CONSTANTS = re.compile(rb"(?:^  \w+ : Final\[.*\n)+", re.MULTILINE)
_TORCH_BOOKKEEPING = (".data/serialization_id",)
_TORCH_VERSIONS = ("version", ".data/version", ".format_version", ".storage_alignment", "byteorder")


@contextlib.contextmanager
def open_entries(path: Path, name: str) -> Iterator[Iterator[Entry]]:
    """The entries, whose arrays can be read until the block ends. `name` is the file's own.

    Iterating raises `Unparsable` where the file stops making sense.
    """
    with path.open("rb") as stream, tempfile.SpooledTemporaryFile(CHUNK) as unpacked:
        yield _Reading(unpacked).entries(Span.whole(stream), name, 0)


def saved_entries(span: Span, name: str) -> Iterator[Entry]:
    """What the program saved, without torch's versions and debug data. Its arrays stay readable."""
    return _Reading(_Scratch(CHUNK), is_checkpoint=True).entries(span, name, 0)


class _Scratch(tempfile.SpooledTemporaryFile[bytes]):
    """It lasts as long as any array that lies in it."""

    def __del__(self) -> None:
        self.close()


def _with_sorted_constants(code: Span) -> Span:
    """TorchScript lists a module's constants in the order of a set."""
    ordered = _CONSTANTS.sub(lambda run: b"".join(sorted(run[0].splitlines(True))), code.read())
    return Span.of_bytes(ordered)


_READERS: dict[Format, Callable[[Span], Iterator[Entry]]] = {
    Format.SAFETENSORS: arrays.read_safetensors,
    Format.NPY: arrays.read_npy,
    Format.TENSORBOARD: tensorboard.read_events,
    Format.SQLITE: databases.read_sqlite,
    Format.MATLAB: arrays.read_matlab,
    Format.PDF: texts.read_pdf,
    Format.SVG: texts.read_svg,
    Format.JSON: texts.read_json,
    Format.CSV: texts.read_csv,
    Format.TEXT: texts.read_text,
}


class _Reading:
    """One file. What is compressed in it is unpacked into one temporary file."""

    def __init__(self, unpacked: IO[bytes], is_checkpoint: bool = False) -> None:
        self._unpacked = unpacked
        self._is_checkpoint = is_checkpoint

    def entries(self, span: Span, name: str, depth: int) -> Iterator[Entry]:
        try:
            yield from self._by_format(span, name, depth)
        except Unparsable:
            raise
        except Exception as error:  # a parser raises whatever the bytes lead it to
            raise Unparsable(f"{type(error).__name__}: {error}") from None

    def _by_format(self, span: Span, name: str, depth: int) -> Iterator[Entry]:
        found = detect(span.head(HEAD), name)
        if found in _READERS:
            return _READERS[found](span)
        if found is Format.PICKLE:
            return self._pickles(span)
        if found is Format.BYTES or depth == _DEEPEST:
            return iter([Entry((), opaque(span))])
        if found is Format.COMPRESSED:
            inner = self._unpack(_chunks(_DECOMPRESSORS[span.head(1)](span.open())))
            return self._member(inner, name.rpartition(".")[0], (), depth)
        return self._zips(span, depth) if found is Format.ZIP else self._tar(span, depth)

    def _load(self, span: Span, storage: Callable[[Any], Any] | None = None) -> tuple[Any, Span]:
        """A run's files have their bytes to go by, so only a checkpoint is worth the slow way."""
        if self._is_checkpoint:
            return large_pickles.load(span, self._unpack, storage)
        return pickles.load(span, storage)

    def _pickles(self, span: Span) -> Iterator[Entry]:
        """`pickle.dump` may be called several times on one open file."""
        number = 0
        while span.size:
            try:
                content, rest = self._load(span)
            except Unparsable:
                if self._is_checkpoint and span.size > pickles.LARGEST:
                    raise
                content, rest = joblib_files.load(span)
            if type(content) is int and content == torch_tensors.LEGACY_MAGIC:
                content, rest = torch_tensors.load_legacy(span)
            yield from flatten(content, (number,) if number else ())
            span, number = rest, number + 1

    def _member(self, span: Span, name: str, key: Key, depth: int) -> Iterator[Entry]:
        """One that cannot be parsed counts by its bytes, and the others still by their content."""
        try:
            for entry in self.entries(span, name, depth + 1):
                yield Entry((*key, *entry.key), entry.value)
        except Unparsable:
            yield Entry(key, opaque(span))

    def _zips(self, span: Span, depth: int) -> Iterator[Entry]:
        """`torch.save` too may write to one open file again. A zip is found from its end."""
        archives = []
        while span.size:
            try:
                archive = zipfile.ZipFile(span.open())
            except zipfile.BadZipFile:  # it begins as one, and its directory comes last
                raise Unparsable("it is cut short or damaged") from None
            archives.append((span, archive))
            start = min(member.header_offset for member in archive.infolist())
            if start >= span.size:
                raise Unparsable("it is cut short or damaged")
            span = span.part(0, start)
        for number, (part, archive) in enumerate(reversed(archives)):
            for key, value in self._zip(part, archive, depth):
                yield Entry((number, *key) if number else key, value)

    def _zip(self, span: Span, archive: zipfile.ZipFile, depth: int) -> Iterator[Entry]:
        listed = [(m.filename, self._zip_member(span, archive, m)) for m in archive.infolist()]
        folder = listed[0][0].partition("/")[0]  # torch names it after the file
        inside = {name.removeprefix(f"{folder}/"): part for name, part in listed}
        if "data.pkl" in inside and inside.keys() & {"version", ".data/version"}:
            yield from self._torch(inside, depth)
            return
        for name, part in listed:
            yield from self._member(part, name, (name.removesuffix(".npy"),), depth)

    def _zip_member(self, span: Span, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Span:
        if member.compress_type != zipfile.ZIP_STORED:
            return self._unpack(_chunks(archive.open(member)))
        lengths = _ZIP_MEMBER.unpack(span.part(member.header_offset, _ZIP_MEMBER.size).read())
        return span.part(member.header_offset + _ZIP_MEMBER.size + sum(lengths), member.file_size)

    def _torch(self, members: dict[str, Span], depth: int) -> Iterator[Entry]:
        others = dict(members)
        if "byteorder" in members and members["byteorder"].head(3) == b"big":
            raise Unparsable("it was saved on a big-endian machine")

        def storage(identity: Any) -> Storage:
            found, name = Storage.named_by(identity), f"data/{identity[2]}"
            found.span = members[name]
            others.pop(name, None)
            return found

        yield from flatten(self._load(others.pop("data.pkl"), storage)[0])
        for name, part in others.items():  # versions, and TorchScript's code and constants
            if name.startswith("code/") and name.endswith(".py"):
                part = _with_sorted_constants(part)
            is_incidental = name in _TORCH_BOOKKEEPING or name.endswith(".debug_pkl")
            if not is_incidental and not (self._is_checkpoint and name in _TORCH_VERSIONS):
                yield from self._member(part, name, (name,), depth)

    def _tar(self, span: Span, depth: int) -> Iterator[Entry]:
        with tarfile.open(fileobj=span.open(), mode="r:") as archive:
            for member in archive:
                if member.isfile():
                    part = span.part(member.offset_data, member.size)
                    yield from self._member(part, member.name, (member.name,), depth)
                else:
                    yield Entry((member.name,), member.linkname)

    def _unpack(self, chunks: Iterator[bytes]) -> Span:
        start = end = Span.whole(self._unpacked).size
        for chunk in chunks:
            end += len(chunk)
            if end > _MOST_UNPACKED:
                raise Unparsable("it is too large to unpack")
            self._unpacked.seek(end - len(chunk))  # `chunks` may have read from it meanwhile
            self._unpacked.write(chunk)
        return Span(self._unpacked, start, end - start)


def _chunks(source: IO[bytes]) -> Iterator[bytes]:
    with source:
        while chunk := source.read(CHUNK):
            yield chunk
