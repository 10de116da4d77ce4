"""Reading the folders that SGLang's dumper writes, without running what their files hold."""

import importlib
import re
import sys
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from detlint.errors import DetlintError
from detlint.runtime.store.dump_layout import DTYPES, TEXT
from detlint.runtime.store.dumps import PIECE, NoValues, Unreadable, Values, numpy_dtype
from detlint.runtime.store.trace import Array

FILES = "*name=*.pt"

_STEP_TAGS = ("step", "curr_step", "forward_pass_id")  # the newest spelling first
_NEXT_TAG = re.compile(r"___(?=[^\W_]\w*=)")  # a name may hold underscores of its own
_REFUSED = re.compile(r"GLOBAL ([\w.]+)")


@dataclass(frozen=True)
class SglangDump:
    file: Path
    name: str
    step: int
    rank: int
    index: int
    tags: tuple[tuple[str, str], ...]  # the others, such as layer_id

    def name_with(self, keys: Collection[str]) -> str:
        return " ".join([self.name, *(f"{key}={tag}" for key, tag in self.tags if key in keys)])

    def open(self) -> Values:
        torch = _safe_torch(self.file)
        if not self.file.is_file():
            raise Unreadable(f"cannot be read: {self.file} is not a file")
        try:
            _check_sums(self.file)
            # Unchecked, a sparse tensor's indices could point anywhere in memory.
            with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants():
                warnings.simplefilter("ignore")
                content = torch.load(self.file, map_location="cpu", weights_only=True)
            if isinstance(content, dict) and {"value"} <= content.keys() <= {"value", "meta"}:
                content = content["value"]
            return _values(torch, content)
        except NoValues:
            raise
        except Exception as error:  # an unpickler raises whatever the bytes lead it to
            raise Unreadable(f"cannot be read: {self.file} {_why(error)}") from None


def _check_sums(file: Path) -> None:
    """torch writes a checksum for each part of the archive, and never looks at it again."""
    if not zipfile.is_zipfile(file):  # the format of before torch 1.6, or one that it will refuse
        return
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.CRC:  # torch can be told to leave them out
                with archive.open(member) as stream:
                    while stream.read(1 << 20):
                        pass


def _why(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot be opened ({error.strerror})"
    if refused := _REFUSED.search(str(error)):
        return f"would run code to load ({refused[1]})"
    return "is damaged, or is not a saved tensor"


def _safe_torch(file: Path) -> Any:
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        raise DetlintError(f"{file}: reading SGLang's dumps needs torch; install it") from None
    if torch.__version__ < (2, 6):  # CVE-2025-32434
        raise DetlintError(f"{file}: torch before 2.6 can run code that such a file holds; upgrade")
    return torch


def _values(torch: Any, content: Any) -> Values:
    if isinstance(content, str):
        return _text(content)
    if isinstance(content, torch.Tensor):
        return _tensor_values(_plain(torch, content))
    leaves = dict(_leaves(content, ""))
    tensors = {
        path: _plain(torch, leaf) for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)
    }
    if not tensors:
        return _without_tensors(torch, content, leaves)
    flat = not isinstance(content, dict) and all(isinstance(i, torch.Tensor) for i in content)
    if flat and len({(tensor.shape, tensor.dtype) for tensor in tensors.values()}) == 1:
        return _tensor_values(torch.stack(list(tensors.values())))
    # Floats are measured as one tensor. All else must be equal, so it is part of the structure.
    floats = {path: tensor for path, tensor in tensors.items() if tensor.is_floating_point()}
    described = {path: _describe(leaf) for path, leaf in leaves.items() if path not in tensors}
    for path, tensor in tensors.items():
        described[path] = f"{list(tensor.shape)} {'' if path in floats else _hash(tensor.long())}"
    structure = repr(sorted(described.items()))
    if not floats:
        return _text(structure)
    dtypes = {tensor.dtype for tensor in floats.values()}
    wide = torch.float64 if torch.float64 in dtypes else torch.float32
    dtype = wide if len(dtypes) > 1 else dtypes.pop()
    joined = torch.cat([floats[path].reshape(-1).to(dtype) for path in sorted(floats)])
    return replace(_tensor_values(joined), structure=structure)


def _leaves(content: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(content, (dict, list, tuple)) and content:
        for key, item in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _leaves(item, f"{path}[{key!r}]")
    else:
        yield path, content


def _without_tensors(torch: Any, content: Any, leaves: dict[str, Any]) -> Values:
    try:
        return _tensor_values(_plain(torch, torch.from_numpy(np.array(content))))
    except (TypeError, ValueError, RuntimeError):  # not a block of numbers
        return _text(repr(sorted((path, _describe(leaf)) for path, leaf in leaves.items())))


def _describe(leaf: Any) -> str:
    if isinstance(leaf, (set, frozenset)):
        return repr(sorted(map(_describe, leaf)))
    exact = (bool, bytearray, bytes, complex, dict, float, int, list, str, tuple, type(None))
    if isinstance(leaf, exact) or type(leaf).__name__ in ("device", "dtype", "layout"):
        return repr(leaf)
    raise Unreadable(f"holds a {type(leaf).__name__}, which cannot be compared")


def _hash(tensor: Any) -> str:
    hasher = xxhash.xxh3_128()
    for piece in _tensor_values(tensor).pieces():
        hasher.update(piece.tobytes())
    return hasher.hexdigest()


def _text(content: str) -> Values:
    text = np.frombuffer(content.encode(errors="surrogatepass"), np.uint8)
    return Values(TEXT, text.shape, lambda: _pieces(text))


def _plain(torch: Any, tensor: Any) -> Any:
    """Dense, real, and of a dtype that a dump can have."""
    tensor = tensor.detach()
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor if str(tensor.dtype).removeprefix("torch.") in DTYPES else tensor.float()


def _tensor_values(tensor: Any) -> Values:
    dtype = str(tensor.dtype).removeprefix("torch.")
    torch = sys.modules["torch"]
    integers = getattr(torch, f"int{8 * tensor.element_size()}")  # which NumPy has in every size
    array = tensor.view(integers).numpy().view(numpy_dtype(dtype))
    return Values(dtype, array.shape, lambda: _pieces(array))


def _pieces(array: Array) -> Iterator[Array]:
    """Never a whole copy: a transposed tensor is saved as it is, and an expanded one is tiny."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return (flat[at : at + PIECE] for at in range(0, array.size, PIECE))


def read_folder(path: Path) -> list[SglangDump]:
    """In execution order. It is empty unless `path` is such a folder."""
    dumps = filter(None, map(_parse, sorted(path.glob(FILES))))
    return sorted(dumps, key=lambda dump: (dump.step, dump.index, dump.rank))


def _parse(file: Path) -> SglangDump | None:
    tags = dict(part.partition("=")[::2] for part in _NEXT_TAG.split(file.stem))
    if "name" not in tags:
        return None
    step_tag = next((tag for tag in _STEP_TAGS if tag in tags), "step")
    numbers = [tags.pop(tag, "0") for tag in (step_tag, "rank", "dump_index")]
    try:
        step, rank, index = (0 if text == "None" else int(text) for text in numbers)
    except ValueError:
        raise DetlintError(f"{file}: its step, rank and dump_index must be numbers") from None
    name = tags.pop("name")
    return SglangDump(file, name, step, rank, index, tuple(sorted(tags.items())))
