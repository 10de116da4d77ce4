"""A model that was saved in several files, as transformers, accelerate and torch do."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from detlint.runtime.store.checkpoints.blocks import Block, assembled
from detlint.runtime.store.checkpoints.files import span_of, tensor_file_entries
from detlint.runtime.store.contents.entries import Entry, Key, Value
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.dumps import Values

INDEX_SUFFIX = ".index.json"
# torch.distributed.checkpoint puts `shard-RANK-` before the name.
_SHARD = re.compile(
    r"(?:shard-\d+-)?(?P<stem>.+)-(?P<number>\d+)-of-(?P<count>\d+)(?P<suffix>\.\w+)"
)
_OFFSETS: Key = ("__metadata__", "DCP_SHARDING_INFO")
_WRITER_VERSION: Key = ("__metadata__", "DCP_VERSION")


def unsharded_name(file: Path) -> str | None:
    """`model.safetensors` for `model-00001-of-00002.safetensors`; None if it is no shard."""
    found = _SHARD.fullmatch(file.name)
    return found["stem"] + found["suffix"] if found else None


def read_index(file: Path) -> dict[str, Path] | None:
    """The file that holds each tensor. None if this is no index, or is damaged."""
    try:
        files = json.loads(span_of(file).read())["weight_map"]
        return {name: file.parent / Path(shard).name for name, shard in files.items()}
    except (Unparsable, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def sharded_entries(files: Sequence[Path], promised: Sequence[str] = ()) -> Iterator[Entry]:
    """All that can be read comes first, and then `Unparsable` if anything is damaged or missing."""
    entries: list[Entry] = []
    blocks: dict[Key, list[Block]] = {}
    faults = []
    for file in files:
        try:
            entries += _without_blocks(list(tensor_file_entries(file)), blocks)
        except Unparsable as error:
            faults.append(str(error) if file.name in str(error) else f"{file.name}: {error}")
    entries += [Entry(key, _joined(own)) for key, own in blocks.items()]
    said: set[tuple[Key, Value]] = set()
    for entry in entries:
        if entry not in said:  # each shard repeats the metadata
            said.add(entry)
            yield entry
    names = {".".join(map(str, entry.key)) for entry in entries}
    faults += _missing_shards(files) if not promised else []
    if not faults and (absent := [name for name in promised if name not in names]):
        faults.append(f"its index names `{absent[0]}`, which no shard holds")
    if faults:
        raise Unparsable("; ".join(faults))


def _without_blocks(entries: list[Entry], blocks: dict[Key, list[Block]]) -> Iterator[Entry]:
    """The tensors that are one rank's part of a larger one go to `blocks`."""
    described = next((value for key, value in entries if key == _OFFSETS), "{}")
    try:
        offsets: dict[Key, tuple[int, ...]] = {
            (name,): tuple(map(int, place["saved_offsets"]))
            for name, place in json.loads(str(described)).items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unparsable("its metadata does not say where its shards belong") from None
    for key, value in entries:
        if key in offsets and isinstance(value, Values):
            block = Block(offsets[key], value.shape, partial(lambda held: held, value))
            blocks.setdefault(key, []).append(block)
        elif key not in (_OFFSETS, _WRITER_VERSION):
            yield Entry(key, value)


def _joined(blocks: list[Block]) -> Values:
    ends = [map(sum, zip(block.offsets, block.shape, strict=False)) for block in blocks]
    return assembled(blocks[0].open().dtype, tuple(map(max, zip(*ends, strict=False))), blocks)


def _missing_shards(files: Sequence[Path]) -> list[str]:
    """Without an index, only their names say how many there are."""
    named = [found for file in files if (found := _SHARD.fullmatch(file.name))]
    counts = {int(found["count"]) for found in named}
    if len(counts) > 1:
        return ["it has the shards of several saves, and no index"]
    present, count = len({found["number"] for found in named}), max(counts, default=0)
    return [f"it has {present} of its {count} shards"] if present < count else []
