"""What a checkpoint consists of: one file, or the files and sharded models in a folder."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.store.checkpoints import distributed, files, shards
from detlint.runtime.store.checkpoints.files import TENSOR_FORMATS
from detlint.runtime.store.contents.entries import Entry
from detlint.runtime.store.contents.formats import Format
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.layout import LAUNCH_PREFIX, MANIFEST, MARKER

_TENSOR_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz")
_MODELS = ("", "model.safetensors", "pytorch_model.bin")  # the first is a distributed checkpoint


@dataclass(frozen=True)
class Part:
    """A file, the shards of one model, or a distributed checkpoint. Nothing is read until asked."""

    name: str  # its path in the folder, as if it had no shards
    path: Path
    format: Format | None  # None for a distributed checkpoint, and for what cannot be opened
    entries: Callable[[], Iterator[Entry]]  # iterating raises `Unparsable` where it is damaged

    @property
    def holds_tensors(self) -> bool:
        return self.format is None or self.format in TENSOR_FORMATS


@dataclass
class Checkpoint:
    path: Path
    is_folder: bool
    parts: dict[str, Part] = field(default_factory=dict)
    hidden: list[str] = field(default_factory=list)  # folders that were not entered, such as .git

    @property
    def model(self) -> str | None:
        """The name of the part that holds the model, if that is plain."""
        named = [name for name in _MODELS if name in self.parts]
        candidates = named[:1] or [n for n, part in self.parts.items() if part.holds_tensors]
        return candidates[0] if len(candidates) == 1 else None


def read_checkpoint(path: Path) -> Checkpoint | None:
    """None if nothing is there, or a folder that holds traces or no tensors."""
    if os.path.isdir(path):
        return _folder(path)
    if not os.path.exists(path):
        return None
    if path.suffix == distributed.DATA_SUFFIX or distributed.METADATA.fullmatch(path.name):
        raise DetlintError(f"{path}: one part of a distributed checkpoint; give its folder")
    index = shards.read_index(path) if path.name.endswith(shards.INDEX_SUFFIX) else None
    part = _indexed(path, index) if index else _file(path)
    if not part.holds_tensors:
        raise DetlintError(
            f"{path}: not a checkpoint: neither torch.save, safetensors nor NumPy wrote it"
        )
    return Checkpoint(path, False, {part.name: part})


def _folder(path: Path) -> Checkpoint | None:
    found = Checkpoint(path, True)
    entered: set[str] = set()

    def refused(error: OSError) -> None:
        name = os.path.relpath(error.filename, path)
        found.parts[name] = _unreadable(name, Path(error.filename), str(error.strerror))

    for folder, subfolders, names in os.walk(path, onerror=refused, followlinks=True):
        here = Path(folder)
        if MARKER in names or (MANIFEST in names and here.name.startswith(LAUNCH_PREFIX)):
            if len(here.relative_to(path).parts) <= 1:
                return None
            subfolders.clear()
            found.hidden.append(here.relative_to(path).as_posix())
            continue
        if (real := os.path.realpath(folder)) in entered:  # a link such as `latest`, or a loop
            subfolders.clear()
            name = here.relative_to(path).as_posix()
            found.parts[name] = _link(name, here, os.path.relpath(real, os.path.realpath(path)))
            continue
        entered.add(real)
        prefix = here.relative_to(path)
        found.hidden += [(prefix / name).as_posix() for name in subfolders if name[0] == "."]
        subfolders[:] = sorted(
            (name for name in subfolders if name[0] != "."),
            key=lambda name: (os.path.islink(os.path.join(folder, name)), name),
        )
        for part in _parts([here / name for name in sorted(names)]):
            name = "/".join(filter(None, (*prefix.parts, part.name)))
            found.parts[name] = replace(part, name=name)
    return found if any(part.holds_tensors for part in found.parts.values()) else None


def _parts(listed: list[Path]) -> Iterator[Part]:
    """Those of one folder, without its subfolders."""
    metadata = [file for file in listed if distributed.METADATA.fullmatch(file.name)]
    data = [file for file in listed if file.suffix == distributed.DATA_SUFFIX]
    taken = {*metadata, *data}
    if taken:
        yield Part("", listed[0].parent, None, partial(distributed.distributed_entries, metadata))
    names = {file.name for file in listed}
    for file in listed:
        if file.name.endswith(shards.INDEX_SUFFIX) and (index := shards.read_index(file)):
            part = _indexed(file, index)
            taken |= {file, *index.values()}
            is_stale = part.name in names and file.with_name(part.name) not in taken
            yield replace(part, name=file.name) if is_stale else part
            names.add(part.name)
    unindexed: dict[str, list[Path]] = {}
    for file in listed:
        if file not in taken:
            name = shards.unsharded_name(file)
            if name and name not in names and _file(file).holds_tensors:
                unindexed.setdefault(name, []).append(file)
            else:
                yield _file(file)
    for name, own in unindexed.items():
        entries = partial(shards.sharded_entries, own)
        yield Part(name, own[0].with_name(name), _format(own), entries)


def _indexed(file: Path, index: dict[str, Path]) -> Part:
    own = sorted(set(index.values()))
    entries = partial(shards.sharded_entries, own, list(index))
    return Part(file.name.removesuffix(shards.INDEX_SUFFIX), file, _format(own), entries)


def _format(own: list[Path]) -> Format | None:
    found = files.format_of(own[0])
    return found if found in TENSOR_FORMATS else None


def _file(file: Path) -> Part:
    found = files.format_of(file)
    # `.bin` is also the suffix of raw arrays, which are never text.
    expected = file.suffix in _TENSOR_SUFFIXES or (file.suffix == ".bin" and found is Format.TEXT)
    if expected or found is None:
        return Part(file.name, file, _format([file]), partial(files.tensor_file_entries, file))
    return Part(file.name, file, found, partial(files.file_entries, file))


def _link(name: str, path: Path, target: str) -> Part:
    return Part(name, path, Format.BYTES, lambda: iter([Entry((), f"-> {target}")]))


def _unreadable(name: str, path: Path, why: str) -> Part:
    def entries() -> Iterator[Entry]:
        raise Unparsable(why)

    return Part(name, path, None, entries)
