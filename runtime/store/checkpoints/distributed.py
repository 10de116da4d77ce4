"""The folders that torch.distributed.checkpoint writes, from any number of ranks.

A pickle of metadata says where in the `.distcp` files each block of each tensor lies. A block, or
a value that is no tensor, is a `torch.save` archive of its own, or one of the file's safetensors.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from detlint.runtime.store.checkpoints.blocks import Block, Shape, assembled
from detlint.runtime.store.checkpoints.files import span_of
from detlint.runtime.store.contents import pickles
from detlint.runtime.store.contents.entries import BYTES, Entry, GeneratorState, Key, Value, opaque
from detlint.runtime.store.contents.formats import HEAD, Format, detect
from detlint.runtime.store.contents.objects import array_or_state, digest_all
from detlint.runtime.store.contents.pickles import name_of
from detlint.runtime.store.contents.reading import saved_entries
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values

METADATA = re.compile(r"(__\d+)?\.metadata")  # one for each rank, if they saved without collectives
DATA_SUFFIX = ".distcp"


@dataclass(frozen=True, eq=False)
class _Stored:
    """Where one block or value lies."""

    name: str
    file: Path
    offset: int
    length: int
    transforms: tuple[str, ...]
    tables: Callable[[Path, int], dict[Key, Value]]  # reads the safetensors that begin there

    def entries(self) -> list[Entry]:
        if self.transforms:
            raise Unparsable(f"it was saved through {', '.join(self.transforms)}")
        rest = span_of(self.file).part(self.offset)
        found = detect(rest.head(HEAD), "")
        if found is Format.SAFETENSORS:  # all the rank's tensors, up to the file's end
            return [Entry((), self.tables(self.file, self.offset).get((self.name,)))]
        span = rest.part(0, self.length)
        if found in (Format.ZIP, Format.PICKLE):
            return list(saved_entries(span, ""))
        return [Entry((), opaque(span))]  # the program's own BytesIO

    def tensor(self) -> Values:
        found = next((value for key, value in self.entries() if not key), None)
        values = found.array if isinstance(found, GeneratorState) else found
        if not isinstance(values, Values) or values.dtype == BYTES:
            raise Unparsable(f"a shard in {self.file.name} is no tensor")
        return values


@dataclass
class _Item:
    """A tensor; or, with no dtype, any other value. Ranks may each have saved a copy of a block."""

    dtype: str = ""
    shape: Shape = ()
    copies: dict[tuple[Shape, Shape], list[_Stored]] = field(default_factory=dict)


def distributed_entries(metadata_files: Sequence[Path]) -> Iterator[Entry]:
    if not metadata_files:
        raise Unparsable("it has no .metadata, so the save did not finish")
    items: dict[str, _Item] = {}
    for file in metadata_files:
        try:
            _add_items(file, items)
        except Unparsable:
            raise
        except Exception:  # an unpickler, or what it built, raises whatever the bytes lead it to
            raise Unparsable(f"{file.name} is not a checkpoint's metadata") from None
    faults = []
    for name, item in items.items():
        try:
            yield from list(_item_entries(name, item))
        except Unparsable as error:
            faults.append(f"for `{name}`, {error}")
    if faults:
        raise Unparsable(faults[0] + f", and so for {len(faults) - 1:,} more" * (len(faults) > 1))


def _add_items(file: Path, items: dict[str, _Item]) -> None:
    metadata = pickles.load(span_of(file))[0].state
    places, tables = {}, functools.cache(_table)
    for index, info in metadata["storage_data"].items():
        name, where = index.state["fqn"], info.state
        transforms = tuple(map(str, where.get("transform_descriptors") or ()))
        data = file.parent / Path(where["relative_path"]).name
        places[name, _size(index.state.get("offset"))] = _Stored(
            name, data, int(where["offset"]), int(where["length"]), transforms, tables
        )
    for name, described in metadata["state_dict_metadata"].items():
        item = _Item()
        boxes: list[tuple[Shape, Shape]] = [((), ())]
        if name_of(described).endswith(".TensorStorageMetadata"):
            properties = described.state["properties"].state  # a dict before torch 2.3
            dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
            item = _Item(name_of(dtype).removeprefix("torch."), _size(described.state["size"]))
            chunks = (chunk.state for chunk in described.state["chunks"])
            boxes = [(_size(chunk["offsets"]), _size(chunk["sizes"])) for chunk in chunks]
        known = items.setdefault(str(name), item)
        for offsets, sizes in boxes:
            if stored := places.get((name, offsets)):
                known.copies.setdefault((offsets, sizes), []).append(stored)


def _size(saved: Any) -> Shape:
    numbers = saved.arguments[0] if name_of(saved) == "torch.Size" else saved or ()
    return tuple(map(int, numbers))


def _table(file: Path, offset: int) -> dict[Key, Value]:
    return dict(saved_entries(span_of(file).part(offset), ""))


def _item_entries(name: str, item: _Item) -> Iterator[Entry]:
    if item.dtype:
        blocks = [Block(*box, copies[0].tensor) for box, copies in item.copies.items()]
        yield Entry((name,), array_or_state(assembled(item.dtype, item.shape, blocks)))
    elif item.copies:
        yield from _beneath((name,), item.copies[(), ()][0])
    else:
        raise Unparsable("the metadata does not say where it lies")
    for first, *others in item.copies.values():
        content = functools.cache(lambda stored: digest_all(stored.entries()))
        for other in others:
            if content(other) != content(first):  # what ranks disagree on is kept for each
                yield from _beneath((name, other.file.stem), other)


def _beneath(key: Key, stored: _Stored) -> Iterator[Entry]:
    return (Entry((*key, *entry.key), entry.value) for entry in stored.entries())
