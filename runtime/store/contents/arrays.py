"""NumPy's .npy files, safetensors, and MATLAB's files."""

import ast
import json
from collections.abc import Iterator

import numpy as np

from detlint.runtime.store.contents import pickles
from detlint.runtime.store.contents.entries import Entry, known_dtype, opaque
from detlint.runtime.store.contents.objects import array_entries, flatten
from detlint.runtime.store.contents.spans import Span, Unparsable
from detlint.runtime.store.dump_layout import DTYPES, TEXT

_LONGEST_HEADER = 1 << 27
_MATLAB_TEXT = 116  # bytes
_SAFETENSORS_DTYPES = {code: name for name, code in DTYPES.items() if name != TEXT}


def read_npy(span: Span) -> Iterator[Entry]:
    """np.save may be called several times on one open file."""
    number = 0
    while span.size:
        if span.head(6) != b"\x93NUMPY":
            raise Unparsable("something follows its array")
        width = 2 if span.part(6, 1).read() == b"\x01" else 4
        text, span = _header(span.part(8), width)
        header = ast.literal_eval(text)
        dtype, shape = np.lib.format.descr_to_dtype(header["descr"]), tuple(header["shape"])
        key = (number,) if number else ()
        if dtype.hasobject:
            content, span = pickles.load(span)
            yield from flatten(content, key)
        else:
            yield from array_entries(key, span, dtype, shape, header["fortran_order"])
            span = span.part(int(np.prod(shape, dtype=object)) * dtype.itemsize)
        number += 1


def read_safetensors(span: Span) -> Iterator[Entry]:
    text, data = _header(span, 8)
    header = json.loads(text)
    yield from flatten(dict(sorted(header.pop("__metadata__", {}).items())), ("__metadata__",))
    covered = 0
    for name, described in sorted(header.items()):
        start, end = described["data_offsets"]
        part, shape = data.part(start, end - start), tuple(described["shape"])
        covered += part.size
        dtype = known_dtype(_SAFETENSORS_DTYPES.get(described["dtype"], "unknown"))
        if dtype is None:
            yield Entry((name, "type"), f"{described['dtype']} {shape}")
            yield Entry((name,), opaque(part))
        else:
            yield from array_entries((name,), part, dtype, shape)
    if covered != data.size:
        raise Unparsable("its tensors do not fill it")


def read_matlab(span: Span) -> Iterator[Entry]:
    """Its bytes, after a line of text that holds the date."""
    yield Entry((), opaque(span.part(_MATLAB_TEXT)))


def _header(span: Span, width: int) -> tuple[str, Span]:
    """The text that follows its length, and the rest."""
    length = int.from_bytes(span.part(0, width).read(), "little")
    if length > _LONGEST_HEADER:
        raise Unparsable("its header is too long")
    return span.part(width, length).read().decode(), span.part(width + length)
