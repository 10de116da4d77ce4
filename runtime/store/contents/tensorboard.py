"""TensorBoard's event files: length-prefixed records, each a protocol buffer."""

import struct
from collections.abc import Iterator
from typing import Any

from detlint.runtime.store.contents.entries import Entry, Value, opaque
from detlint.runtime.store.contents.spans import Span, Unparsable

# Field numbers, from tensorboard/compat/proto/{event,summary,tensor}.proto.
_STEP, _SUMMARY = 2, 5
_SUMMARY_VALUE = 1
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_MEDIA = (4, 5, 6)  # an image, a histogram, a sound
_DTYPE, _CONTENT, _FLOATS, _DOUBLES, _STRINGS = 1, 4, 5, 6, 8
_NUMBER_FORMATS = {1: "<f", 2: "<d"}  # by the tensor's dtype
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type

Message = dict[int, list[Any]]


def read_events(span: Span) -> Iterator[Entry]:
    """Each key is a tag and a step. Wall times, graphs and plugins' metadata are left out."""
    while span.size:
        length = int.from_bytes(span.part(0, 8).read(), "little")
        event, span = _parse(span.part(12, length).read()), span.part(16 + length)
        for summary in event.get(_SUMMARY, []):
            for value in map(_parse, _parse(summary).get(_SUMMARY_VALUE, [])):
                tag = value.get(_TAG, [b""])[0].decode(errors="surrogateescape")
                yield Entry((tag, event.get(_STEP, [0])[0]), _content(value))


def _content(value: Message) -> Value:
    if _SIMPLE_VALUE in value:
        return float(struct.unpack("<f", value[_SIMPLE_VALUE][0])[0])
    if _TENSOR in value:
        return _tensor(value[_TENSOR][0])
    return opaque(Span.of_bytes(b"".join(b"".join(value.get(field, [])) for field in _MEDIA)))


def _tensor(raw: bytes) -> Value:
    tensor = _parse(raw)
    if len(tensor.get(_STRINGS, [])) == 1:
        return bytes.decode(tensor[_STRINGS][0], errors="surrogateescape")
    layout = _NUMBER_FORMATS.get(tensor.get(_DTYPE, [0])[0])
    data = b"".join(b"".join(tensor.get(field, [])) for field in (_CONTENT, _FLOATS, _DOUBLES))
    if layout and len(data) == struct.calcsize(layout):
        return float(struct.unpack(layout, data)[0])
    return opaque(Span.of_bytes(raw))


def _parse(data: bytes) -> Message:
    """Each field's values: an integer for a varint, and bytes for the rest."""
    message: Message = {}
    at = 0
    while at < len(data):
        header, at = _varint(data, at)
        wire_type = header & 7
        value: int | bytes
        if wire_type == 0:
            value, at = _varint(data, at)
        else:
            size, at = _varint(data, at) if wire_type == 2 else (_FIXED_SIZES[wire_type], at)
            value, at = data[at : at + size], at + size
        message.setdefault(header >> 3, []).append(value)
    if at > len(data):
        raise Unparsable("a record is cut short")
    return message


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise Unparsable("a record is damaged")
