"""What is known about a value. Every field has a state that means "no evidence".

torch.zeros(3)    # a tensor: proved, by what torch returns
x.detach()        # a tensor: guessed, since any class can have such a method
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from detlint.analysis.semantic.outside import Sketch


class ValueKind(Enum):
    """What sort of object a value is."""

    UNKNOWN = auto()
    PENDING = auto()  # inference has come round to this value again, and has yet to find it
    MIXED = auto()  # the evidence disagrees
    NONE = auto()
    NUMBER = auto()
    STRING = auto()  # paths too
    TENSOR = auto()
    ARRAY = auto()
    IMAGE = auto()
    FRAME = auto()
    MODULE = auto()
    GENERATOR = auto()
    DEVICE = auto()
    SEQUENCE = auto()  # anything that is only iterated or indexed, loaders included
    SET = auto()
    MAPPING = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python


class Evidence(Enum):
    """How a value's kind is known."""

    PROVED = auto()  # on every path: by what a library returns, an annotation or `isinstance`
    GUESSED = auto()  # from a name, from how it is used, or from some of the paths only


class Device(Enum):
    """Where a value lives."""

    UNKNOWN = auto()
    HOST = auto()
    ACCELERATOR = auto()  # wherever the model is


_HOST_KINDS = (
    ValueKind.NUMBER,
    ValueKind.STRING,
    ValueKind.ARRAY,
    ValueKind.IMAGE,
    ValueKind.FRAME,
)
_UNDECIDED = (ValueKind.UNKNOWN, ValueKind.PENDING, ValueKind.MIXED, ValueKind.NONE)
_CONTAINERS = (ValueKind.SEQUENCE, ValueKind.SET, ValueKind.MAPPING)
_DEEPEST_CONTAINER = 4


class Value(NamedTuple):
    """Only the kind can be proved, and only of a value that is not None. The rest is estimated."""

    kind: ValueKind = ValueKind.UNKNOWN
    device: Device = Device.UNKNOWN
    dtype: str | None = None
    maker: str | None = None  # the qualified name of the constructor
    items: tuple[Value, ...] = ()  # by position in a tuple; one for all in other containers
    small: bool = False  # a scalar or a few constants
    evidence: Evidence = Evidence.PROVED

    @property
    def is_proved(self) -> bool:
        return self.evidence is Evidence.PROVED and self.kind not in _UNDECIDED

    @property
    def is_tensor(self) -> bool:
        return self.kind is ValueKind.TENSOR

    @property
    def on_host(self) -> bool:
        return self.kind in _HOST_KINDS or self.device is Device.HOST

    @property
    def on_device(self) -> bool:
        return self.device is Device.ACCELERATOR

    @property
    def is_device_tensor(self) -> bool:
        """A tensor that nothing shows to be on the host."""
        return self.kind is ValueKind.TENSOR and self.device is not Device.HOST

    def item(self, position: int | None = None) -> Value:
        """What iterating, unpacking or indexing gives."""
        if self.kind in (ValueKind.TENSOR, ValueKind.ARRAY, ValueKind.STRING):
            return self._replace(maker=None) if self.maker else self
        if position is not None and len(self.items) > 1 and 0 <= position < len(self.items):
            return self.items[position].resting_on(self)
        if self.items:
            return join(self.items).resting_on(self)
        return Value(device=Device.HOST if self.on_host else self.device)

    def but(self, *, device: Device | None = None, dtype: str | None = "") -> Value:
        dtype = self.dtype if dtype == "" else dtype
        return Value(self.kind, device or self.device, dtype, *self[3:])

    def guessed(self) -> Value:
        return Value(*self[:-1], Evidence.GUESSED) if self.is_proved else self

    def resting_on(self, *others: Value) -> Value:
        """This value, proved only if all that it was worked out from is."""
        is_lowered = self.is_proved and not all(each.is_proved for each in others)
        return self.guessed() if is_lowered else self


UNKNOWN = Value()
PENDING = Value(ValueKind.PENDING)
NONE = Value(ValueKind.NONE)
NUMBER = Value(ValueKind.NUMBER, small=True)
STRING = Value(ValueKind.STRING)
TENSOR = Value(ValueKind.TENSOR)
ARRAY = Value(ValueKind.ARRAY, Device.HOST)
IMAGE = Value(ValueKind.IMAGE, Device.HOST, "uint8")
FRAME = Value(ValueKind.FRAME, Device.HOST)
MODULE = Value(ValueKind.MODULE)
DEVICE = Value(ValueKind.DEVICE)
ON_HOST = Value(device=Device.HOST)
ON_DEVICE = Value(device=Device.ACCELERATOR)


def sketched(sketch: Sketch) -> Value:
    """What another file says of a value."""
    return Value(ValueKind[sketch.kind], Device[sketch.device], sketch.dtype).guessed()


def container(
    *items: Value, kind: ValueKind = ValueKind.SEQUENCE, maker: str | None = None
) -> Value:
    shallow = tuple(item if _depth(item) < _DEEPEST_CONTAINER else UNKNOWN for item in items)
    return Value(kind, maker=maker, items=shallow)


def _depth(value: Value) -> int:
    return 1 + max(map(_depth, value.items)) if value.items else 1


def join(values: Iterable[Value]) -> Value:
    """What is known of a value that can be any of these.

    Knowledge outweighs the lack of it, but is then only a guess.
    """
    everything = list(values)
    if len(everything) == 1:
        return everything[0]
    given = [value for value in everything if value is not PENDING] or everything
    present = [value for value in given if value.kind is not ValueKind.NONE]
    if len(present) <= 1:
        return (present or given or [UNKNOWN])[0]
    kinds = {value.kind for value in present} - {ValueKind.UNKNOWN}
    if ValueKind.DEVICE in kinds:
        kinds -= {ValueKind.NUMBER, ValueKind.STRING}  # other ways to name one
    kind = ValueKind.MIXED if len(kinds) > 1 else kinds.pop() if kinds else ValueKind.UNKNOWN
    dtypes = {value.dtype for value in present}
    makers = {value.maker for value in present} - {None}
    return Value(
        kind,
        _join_devices(present),
        dtypes.pop() if len(dtypes) == 1 else None,
        makers.pop() if len(makers) == 1 else None,
        _join_items([value.items for value in present if value.items]),
        all(value.small for value in present),
    ).resting_on(*present)


def _join_devices(values: list[Value]) -> Device:
    if any(value.on_device for value in values):
        return Device.ACCELERATOR  # as after `if cuda: x = x.cuda()`
    tensors = [value for value in values if value.is_tensor]
    arrays = [value for value in values if value.kind is ValueKind.ARRAY]
    data = [
        value for value in values if value.kind not in (ValueKind.NUMBER, *_CONTAINERS)
    ] or values
    if arrays or all(value.on_host for value in tensors or data):
        return Device.HOST  # an array beside a tensor is usually that tensor, converted
    return Device.UNKNOWN


def _join_items(each: list[tuple[Value, ...]]) -> tuple[Value, ...]:
    if len({len(items) for items in each}) == 1:
        return tuple(join(column) for column in zip(*each, strict=True))
    return (join(item for items in each for item in items),) if each else ()
