"""Saving whole tensors, each to a file of its own."""

import contextlib
import itertools
import json
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import dtensors, modules, patching, tensors, values
from detlint.runtime.record.hashing import hash_bytes, memory
from detlint.runtime.record.log import SizeLimitReached
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store import dump_layout
from detlint.runtime.store.dump_layout import DTYPES, RETURNED, TEXT
from detlint.runtime.store.layout import DUMPS_FOLDER, UNKNOWN, Form, Kind

_DEEPEST = 8
_NEVER_READ = ("lazy", "meta", "xla")
_LISTINGS = 16  # how often a process looks at what the others wrote, on its way to the size limit
_numbers = itertools.count()

Contents = tuple[Form, Any, Any]  # a description, the bytes or None, and what keeps them alive


def dump(name: str, value: Any) -> None:
    """Save `value` in the current trace under `name`. Outside a trace it does nothing.

    `value` is a tensor, array, number, string or module, or a list, tuple, mapping or dataclass
    of them.
    """
    if not isinstance(name, str):
        raise TypeError(f"dump() takes a name and then a value, not a {type(name).__name__} first")
    if RECORDER.on:
        if patching.is_compiling():
            note_compiled()
        else:
            _save_named(name, value)


def note_compiled() -> None:
    patching.guarded(RECORDER.say_once, "unhashed", "dumps inside compiled code")


# Dynamo calls such a function once, as it compiles. To save a tensor it would have to cut its
# graph there, which changes how the operators around it are fused, and so how they round.
note_compiled._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _save_parts(name: str, value: Any) -> None:
    if RECORDER.options.results:
        at = RECORDER.here()
        for path, part in _parts(str.__str__(name), value):
            save(path, part, at)


_save_named = patching.callback(_save_parts)


def dump_returned(value: Any) -> list[str]:
    """Save what a function returned, and describe the parts that cannot be saved."""
    unsaved: list[str] = []
    patching.guarded(_save_returned, value, unsaved)
    return unsaved


def _save_returned(value: Any, unsaved: list[str]) -> None:
    at = RECORDER.here()
    for path, part in _parts(RETURNED, value):
        contents = _contents(part)
        if contents[1] is not None:
            _record(path, part, contents, at)
        elif part is not None:
            unsaved.append(f"{path} ({type(part).__name__})")


def _parts(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """What `value` is made of, down to tensors. A flat list is one part."""
    members = [] if depth == _DEEPEST or _packed(value) else _members(value)
    if not members:
        yield name, value
    for key, member in members:
        if member is not None:
            label = key if type(key) in (str, int) else "?"
            yield from _parts(f"{name}.{label}", member, depth + 1)


def _members(value: Any) -> list[tuple[Any, Any]]:
    if tensors.torch is not None and issubclass(type(value), tensors.torch.nn.Module):
        named = modules.named_weights([value])
        return [(name, modules.weight(module, attribute)) for name, module, attribute in named]
    return list(values.members(value))


def save(name: str, value: Any, at: tuple[int, int]) -> None:
    """A value that cannot be read is recorded without a file, so that the report lists it."""
    _record(name, value, _contents(value), at)


def _contents(value: Any) -> Contents:
    return _tensor_contents(value) if tensors.is_tensor(value) else _host_contents(value)


def _record(name: str, value: Any, contents: Contents, at: tuple[int, int]) -> None:
    form, data, _ = contents
    form = form._replace(operator="dump", name=name)
    number, hashed = next(_numbers), UNKNOWN
    if data is not None:
        hashed = hash_bytes(data)
        _write(number, form, data)
        if shard := dtensors.shard_of(value, number):
            RECORDER.log.fact("shard", shard)
    writer = RECORDER.writer_of(value) if RECORDER.writer_of and tensors.is_tensor(value) else 0
    RECORDER.log.append(Kind.DUMP, at[0], RECORDER.form(form), number, writer, hashed, 0, at[1])
    THREAD.run = None


def _tensor_contents(tensor: Any) -> Contents:
    with tensors.Unobserved():
        device = tensor.device.type
        try:
            host = _dense_on_host(tensor)
        except (RuntimeError, ValueError):  # vmap's wrappers and lazy parameters have no such form
            host = None
        if host is None:
            return Form("", device=f"{type(tensor).__name__} on {device}"), None, None
        form = tensors.form_unguarded("", host, "")._replace(device=device)
        return form, memory(host.data_ptr(), host.nbytes) if host.nbytes else b"", host


def _dense_on_host(tensor: Any) -> Any:
    torch = tensors.torch
    if tensor.device.type in _NEVER_READ or tensors.is_capturing() or torch._C._is_tracing():
        return None
    if type(tensor) in (torch.Tensor, torch.nn.Parameter):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    dense = tensors.plain(tensor)
    if dense is None or (dense.numel() and not dense.untyped_storage().nbytes()):
        return None  # FSDP frees storage in place
    dense = dense.detach().resolve_conj().resolve_neg().cpu()
    dense = torch.view_as_real(dense) if dense.is_complex() else dense
    dense = dense if str(dense.dtype).removeprefix("torch.") in DTYPES else dense.float()
    dense = dense.contiguous()
    return dense if dense.data_ptr() or not dense.numel() else None


def _host_contents(value: Any) -> Contents:
    if values.is_array(value):
        numpy = sys.modules["numpy"]
        array = numpy.asarray(value)
        if array.dtype.kind in "OTU":
            return _host_contents(array.tolist())
        if array.dtype.kind == "c":
            array = numpy.stack([array.real, array.imag], axis=-1)
        if array.dtype.name in DTYPES:
            array = array.astype(array.dtype.newbyteorder("<"), order="C", copy=False)
            raw = array.reshape(-1).view("uint8")
            return Form("", array.shape, array.dtype.name, "cpu"), memoryview(raw), raw
    return _packed(value) or (Form("", device=type(value).__name__), None, None)


def _packed(value: Any) -> Contents | None:
    """Bytes, a Python number or string, or a flat list of either."""
    if type(value) in (bytes, bytearray):
        return Form("", (len(value),), "uint8", "cpu"), value, None
    if type(value) is dict and not value:
        value = []
    if type(value) is complex:
        value = [value.real, value.imag]
    is_list = type(value) in (list, tuple)
    items = value if is_list else [value]
    kinds = set(map(type, items))
    if is_list and any(kind.__module__ == "numpy" for kind in kinds):  # or each would take a file
        items = [x.item() if values.is_array(x) and not x.shape else x for x in items]
        value, kinds = items, set(map(type, items))
    if kinds <= {bool, int, float}:
        code, dtype = ("d", "float64") if float in kinds else ("q", "int64")
        with contextlib.suppress(struct.error):  # an integer of more than 64 bits goes as text
            data = struct.pack(f"<{len(items)}{code}", *items)
            return Form("", (len(items),) if is_list else (), dtype, "cpu"), data, None
    if not kinds <= {int, str}:
        return None
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    data = text.encode(errors="surrogatepass")
    return Form("", (len(data),), TEXT, "cpu"), data, None


def _write(number: int, form: Form, data: Any) -> None:
    folder = os.path.join(RECORDER.options.folder, DUMPS_FOLDER)
    header = dump_layout.header(form, len(data))
    _SPACE.take(folder, len(header) + len(data))
    name = dump_layout.file_name(os.getpid(), RECORDER.log.started, number)
    with open(os.path.join(folder, name), "xb") as file:
        file.write(header)
        file.write(data)


class _Space:
    """The bytes that the dumps of every process of this launch take."""

    def __init__(self) -> None:
        self._folder = ""
        self._used = self._listed = 0

    def take(self, folder: str, size: int) -> None:
        limit = RECORDER.options.max_bytes
        if folder != self._folder or self._used + size - self._listed > limit / _LISTINGS:
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder)
            with os.scandir(folder) as entries:
                self._used = self._listed = sum(entry.stat().st_size for entry in entries)
            self._folder = folder
        self._used += size
        if self._used > limit:
            raise SizeLimitReached


_SPACE = _Space()
