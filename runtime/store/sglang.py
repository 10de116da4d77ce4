"""Reading the folders that SGLang's dumper writes, without running what their files hold."""

import importlib
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detlint.errors import DetlintError
from detlint.runtime.store.dump_layout import DTYPES, TEXT
from detlint.runtime.store.dumps import PIECE, NoValues, Values, numpy_dtype
from detlint.runtime.store.trace import Array

FILES = "*name=*.pt"

_STEP_TAGS = ("step", "curr_step", "forward_pass_id")  # the newest spelling first
_NEXT_TAG = re.compile(r"___(?=[^\W_]\w*=)")  # a name may hold underscores of its own
_REFUSED = re.compile(r"GLOBAL ([\w.]+)")


class Unreadable(NoValues):
    """A file that may hold a tensor, so that to skip it proves nothing."""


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
            if isinstance(content, dict) and "value" in content:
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
        text = np.frombuffer(content.encode(errors="surrogatepass"), np.uint8)
        return Values(TEXT, text.shape, lambda: _pieces(text))
    if isinstance(content, torch.Tensor):
        tensor = content.detach()
    else:
        try:
            tensor = torch.from_numpy(np.array(content))
        except (TypeError, ValueError, RuntimeError):
            raise NoValues(f"holds no tensor ({type(content).__name__})") from None
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    tensor = tensor.resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    tensor = tensor if str(tensor.dtype).removeprefix("torch.") in DTYPES else tensor.float()
    dtype = str(tensor.dtype).removeprefix("torch.")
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
