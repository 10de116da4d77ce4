"""What a call returns: a library's function, a method, a model, or one of the file's functions.

torch.randint(9, (4,), device=device)   # a tensor of int64, on the accelerator
loss.item()                             # a number
"""

from typing import Protocol

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries import tensor_ops as ops
from detlint.analysis.libraries.nondeterminism import LISTING_FUNCTIONS, LISTING_METHODS
from detlint.analysis.libraries.random_apis import (
    DATA_LOADER,
    DATA_LOADERS,
    GENERATORS,
    TORCH_DRAWS,
)
from detlint.analysis.semantic.calls import MODULE_WRAPPERS, Calls
from detlint.analysis.semantic.names import Names
from detlint.analysis.semantic.outside import Elsewhere
from detlint.analysis.semantic.roles import Roles
from detlint.analysis.syntax.nodes import (
    argument,
    first_argument,
    last_name,
    literal,
    method_name,
    name_set,
    positional,
    receiver,
)
from detlint.analysis.values import value as known
from detlint.analysis.values.conversions import CONVERTERS, TYPED_CONSTRUCTORS, Conversions
from detlint.analysis.values.value import Device, Evidence, Value, ValueKind, container, join

_HOST_PACKAGES = name_set("cv2 matplotlib random scipy skimage sklearn")
# What their functions return can depend on the first argument.
_PASSING_ON = name_set("builtins copy cv2 einops numpy torch") | {
    name.partition(".")[0] for name in ops.ITERATION_WRAPPERS
}
_DEVICE_TENSOR = known.TENSOR.but(device=Device.ACCELERATOR)
_FIXED_RESULTS = {
    **dict.fromkeys(name_set("all any round", "builtins."), known.NUMBER),
    **dict.fromkeys(name_set("getattr open print super type", "builtins."), known.UNKNOWN),
    "builtins.dict": Value(ValueKind.MAPPING),
    "builtins.range": container(known.NUMBER),
}
_DEFAULT_DTYPES = {"torch.randint": "int64", "torch.randperm": "int64"}


def combined(operands: list[Value]) -> Value:
    """The result of arithmetic on these."""
    data = [each for each in operands if each.kind not in (ValueKind.NUMBER, ValueKind.NONE)]
    if not data:
        return known.NUMBER.resting_on(*operands)
    tensors = [each for each in data if each.is_tensor or (each.on_device and not each.items)]
    if tensors:
        device = join(each.but(dtype=None) for each in tensors).device
        dtype = data[0].dtype if len(data) == 1 and "float" in (data[0].dtype or "") else None
        made = Value(ValueKind.TENSOR, device, dtype, small=all(each.small for each in data))
        return made if any(each.is_tensor and each.is_proved for each in data) else made.guessed()
    for each in data:
        if each.kind is ValueKind.ARRAY:
            floating = len(data) == 1 and "float" in (each.dtype or "")
            return known.ARRAY.but(dtype=each.dtype if floating else None).resting_on(*data)
        if each.kind in (ValueKind.STRING, ValueKind.SET, ValueKind.SEQUENCE, ValueKind.FRAME):
            return join(other for other in data if other.kind is each.kind).resting_on(*data)
    return known.ON_HOST if any(each.on_host for each in data) else known.UNKNOWN


class Inference(Protocol):
    """What a call's result depends on: the values of its arguments and of the code it runs."""

    names: Names
    calls: Calls
    roles: Roles
    elsewhere: Elsewhere
    conversions: Conversions

    def of(self, node: cst.CSTNode | None) -> Value: ...
    def returned(self, function: cst.FunctionDef, call: cst.Call | None = None) -> Value: ...


class CallResults:
    """The part of inference that knows the libraries."""

    def __init__(self, values: Inference) -> None:
        self._values = values
        self._of = values.of

    def of(self, call: cst.Call) -> Value:
        callee = self._values.names.callee(call)
        value = self._from_library(call, callee) if callee else None
        return self._converted(call, value or self._from_file(call) or self._from_object(call))

    def _converted(self, call: cst.Call, value: Value) -> Value:
        if move := self._values.conversions.move(call):
            value = value.but(device=move.destination)
        if cast := self._values.conversions.cast(call):
            value = value.but(dtype=cast.dtype)
            if method_name(call) in ("to", "type_as") and not (move or cast.dtype):
                other = self._of(first_argument(call))
                value = value.but(device=other.device) if other.is_tensor else value
        return value

    def _from_library(self, call: cst.Call, callee: str) -> Value | None:
        package = callee.partition(".")[0]
        if callee in GENERATORS:
            device = argument(call, "device", 0) if package == "torch" else None
            return Value(ValueKind.GENERATOR, self._device_of(device), maker=callee)
        if callee in DATA_LOADERS and callee != DATA_LOADER:
            return container(known.ON_HOST, maker=DATA_LOADER)
        if callee in ops.NUMBER_FUNCTIONS:
            return known.NUMBER
        if fixed := _FIXED_RESULTS.get(callee):
            return fixed
        if package in ("math", "time"):
            return known.NUMBER.guessed()
        if callee in ops.STRING_FUNCTIONS:
            return known.STRING
        if callee in LISTING_FUNCTIONS:
            return container(known.STRING)
        if callee in ops.FACTORIES:
            return self._from_factory(call, callee, known.UNKNOWN)
        if package not in _PASSING_ON and last_name(call.func) not in ops.PROGRESS_BARS:
            if package == "pandas":
                return known.FRAME.guessed()
            if callee.startswith("PIL.Image."):
                return known.IMAGE.guessed()
            return known.ON_HOST if package in _HOST_PACKAGES else None
        first = self._of(first_argument(call))  # last, since one value leads to many others
        if callee in ops.ITERATION_WRAPPERS or last_name(call.func) in ops.PROGRESS_BARS:
            wrapped = container(first.item(), maker=first.maker) if call.args else container()
            return wrapped if callee in ops.ITERATION_WRAPPERS else wrapped.guessed()
        if package == "builtins":
            return self._from_builtin(call, callee.removeprefix("builtins."), first)
        if package == "torch":
            return self._from_torch(call, callee, first)
        if package == "numpy":
            return self._from_numpy(call, callee, first)
        if callee == "cv2.imread" and len(call.args) == 1:
            return known.ARRAY.but(dtype="uint8")
        if callee in ("cv2.cvtColor", "cv2.resize"):
            return known.ARRAY.but(dtype=first.dtype)
        if callee in ("einops.rearrange", "einops.repeat", "copy.copy", "copy.deepcopy"):
            return first
        return known.ON_HOST if package in _HOST_PACKAGES else None

    def _from_builtin(self, call: cst.Call, name: str, first: Value) -> Value:
        given = map(self._of, positional(call))
        if name in ("set", "frozenset"):
            return container(*(each.item() for each in given), kind=ValueKind.SET)
        if name in ("max", "min", "sum", "next"):
            of_items = len(positional(call)) == 1 or name in ("sum", "next")
            return first.item() if of_items else join(given)
        if name == "enumerate":
            return container(container(known.NUMBER, first.item()), maker=first.maker)
        if name == "zip":
            return container(container(*(each.item() for each in given)))
        if name == "sorted":
            return container(first.item())
        return first if name == "abs" else known.UNKNOWN

    def _from_torch(self, call: cst.Call, callee: str, first: Value) -> Value:
        package, _, name = callee.rpartition(".")
        if callee == DATA_LOADER:
            return container(self._batch(argument(call, "dataset", 0), call), maker=callee)
        if callee == "torch.utils.data.TensorDataset":
            return container(container(*map(self._of, positional(call))))
        if callee == "torch.device":
            return known.DEVICE
        if callee == "torch.manual_seed":
            return Value(ValueKind.GENERATOR, Device.HOST, maker="torch.Generator")
        if callee in ("torch.nn.Parameter", "torch.nn.Buffer"):
            return _DEVICE_TENSOR
        if callee in MODULE_WRAPPERS or (package == "torch.nn" and name[0].isupper()):
            made = known.MODULE._replace(maker=callee)
            return made.resting_on(first) if callee in MODULE_WRAPPERS else made
        if callee in ops.LIKE_FACTORIES:
            return self._from_factory(call, callee, first)
        if callee in CONVERTERS or callee in TYPED_CONSTRUCTORS or name == "from_numpy":
            source = first if first.kind is not ValueKind.SEQUENCE else first.item()
            keeps_device = name.startswith("as") and not source.on_host
            device = source.device if keeps_device or first.is_tensor else Device.HOST
            listed = isinstance(first_argument(call), cst.List) and source.kind is ValueKind.UNKNOWN
            small = first.small or listed
            return Value(ValueKind.TENSOR, device, source.dtype, source.maker, small=small)
        if package in ("torch.nn.functional", "torch.linalg", "torch.fft", "torch.special") or (
            package == "torch"
            and (name in ops.ARITHMETIC or name in ops.SAME_DTYPE or callee in TORCH_DRAWS)
        ):
            operands = [self._of(each) for each in positional(call)]
            operands = [
                each.item() if each.kind is ValueKind.SEQUENCE else each for each in operands
            ]
            made = self._operated(call, name, operands or [known.UNKNOWN], ValueKind.TENSOR)
            may_be_tuple = name in ops.SEVERAL_RESULTS or package == "torch.linalg"
            return made._replace(evidence=Evidence.GUESSED if may_be_tuple else Evidence.PROVED)
        if name in ("clip_grad_norm_", "get_total_norm"):
            return _DEVICE_TENSOR
        return known.UNKNOWN

    def _from_factory(self, call: cst.Call, callee: str, first: Value) -> Value:
        target, dtype = argument(call, "device"), argument(call, "dtype")
        if callee in ops.LIKE_FACTORIES:
            made = Value(ValueKind.TENSOR, first.device, first.dtype)
        else:
            default = _DEFAULT_DTYPES.get(callee, "float32")
            inferred = callee in ("torch.arange", "torch.full")
            unpacked = any(arg.star == "**" for arg in call.args)
            device = Device.UNKNOWN if unpacked else Device.HOST
            made = Value(
                ValueKind.TENSOR, device, None if inferred or unpacked else default, callee
            )
        if target:
            made = made.but(device=self._device_of(target))
        return made.but(dtype=self._values.conversions.dtype(dtype)) if dtype else made

    def _from_numpy(self, call: cst.Call, callee: str, first: Value) -> Value:
        name = callee.rpartition(".")[2]
        if dtype := argument(call, "dtype", 1 if name in ("memmap", "frombuffer") else None):
            return known.ARRAY._replace(dtype=self._values.conversions.dtype(dtype), maker=callee)
        if callee in CONVERTERS or name in ops.SAME_DTYPE:
            source = first.item() if first.kind is ValueKind.SEQUENCE else first
            return known.ARRAY._replace(dtype=source.dtype, maker=source.maker, small=first.small)
        default = "float64" if name in ("empty", "linspace", "ones", "zeros") else None
        made = known.ARRAY._replace(dtype=default, maker=callee)
        return made if default else made.guessed()  # NumPy returns scalars and tuples too

    def _device_of(self, device: cst.BaseExpression | None) -> Device:
        return self._values.conversions.device_of(device) if device else Device.HOST

    def _batch(self, dataset: cst.BaseExpression | None, loader: cst.Call) -> Value:
        if argument(loader, "collate_fn"):
            return known.ON_HOST
        sample = self._of(dataset).item()
        owner = self._values.calls.class_of(dataset)
        if owner and (fetch := self._values.calls.method(owner, "__getitem__")):
            sample = self._values.returned(fetch)
        return _collated(sample).guessed() if owner else _collated(sample)

    def _from_file(self, call: cst.Call) -> Value | None:
        if definition := self._values.calls.constructed(call):
            is_module = self._values.roles.is_module(definition)
            return known.MODULE.guessed() if is_module else known.UNKNOWN
        function = self._values.calls.target(call)
        if function is None:
            callee = self._values.elsewhere.callee(call)
            return known.sketched(callee.returns) if callee and callee.returns else None
        value = self._values.returned(function, call)
        sites = [each.site for each in self._values.names.definitions(call.func)]
        if function.decorators or sites != [function] or type(call.func) is not cst.Name:
            value = value.guessed()  # it may be wrapped, replaced or overridden
        if function.name.value == "forward" and value.kind in (ValueKind.TENSOR, ValueKind.UNKNOWN):
            return value.but(device=Device.ACCELERATOR)
        return None if value in (known.UNKNOWN, known.NONE) else value

    def _from_object(self, call: cst.Call) -> Value:
        if method_name(call) and (value := self._from_method(call)):
            several = method_name(call) in ops.SEVERAL_RESULTS and call.args
            return value.guessed() if several else value.resting_on(self._receiver(call))
        callable_, name = self._called(call.func), last_name(call.func)
        prepares = conventions.looks_like_preprocessor(name)
        if prepares and not any(self._of(arg.value).on_device for arg in call.args):
            return known.ON_HOST
        if callable_.kind is ValueKind.MODULE:
            if not callable_.maker:
                return known.ON_DEVICE
            is_loss = callable_.maker.endswith("Loss") and "WithLoss" not in callable_.maker
            is_sure = is_loss or callable_.maker in ops.ONE_RESULT_LAYERS
            return _DEVICE_TENSOR.resting_on(callable_) if is_sure else _DEVICE_TENSOR.guessed()
        given = [self._of(arg.value) for arg in call.args]
        if any(each.kind is ValueKind.ARRAY for each in given):
            return known.UNKNOWN if any(each.is_tensor for each in given) else known.ON_HOST
        if "torch" in self._values.names.imported_packages and call.args:
            if self.is_model(call.func):
                return known.ON_DEVICE
            if conventions.looks_like_loss(name) and any(
                each.is_tensor or each.on_device for each in given
            ):
                return known.ON_DEVICE
        return known.UNKNOWN

    def _receiver(self, call: cst.Call) -> Value:
        """What `x.size()` is called on is left unknown: finding out costs more than it tells."""
        cheap = method_name(call) in ops.NUMBER_METHODS
        return known.UNKNOWN if cheap else self._of(receiver(call))

    def _called(self, callable_: cst.BaseExpression) -> Value:
        """An import or a plain method is no model, whatever it is a method of."""
        names = self._values.names
        is_method = type(callable_) is cst.Attribute and not names.definitions(callable_)
        return known.UNKNOWN if is_method or names.qualified(callable_) else self._of(callable_)

    def is_model(self, callable_: cst.BaseExpression) -> bool:
        if self._called(callable_).kind is ValueKind.MODULE:
            return True
        name = last_name(callable_)
        if not conventions.looks_like_model(name) or conventions.looks_like_factory(name):
            return False
        return not (
            self._values.names.qualified(callable_) or self._values.calls.function(callable_)
        )

    def _from_method(self, call: cst.Call) -> Value | None:
        name = method_name(call)
        if name in ops.NUMBER_METHODS:
            return known.NUMBER
        base = self._of(receiver(call))
        if base.kind is ValueKind.GENERATOR:
            return base if name == "manual_seed" else known.ON_HOST
        if name in ("reset", "step") and conventions.looks_like_environment(
            last_name(receiver(call))
        ):
            return known.ON_HOST
        if name in ("parameters", "buffers"):
            return container(_DEVICE_TENSOR)
        if name in ("named_parameters", "named_buffers"):
            return container(container(known.STRING, _DEVICE_TENSOR))
        if name in ("children", "modules"):
            return container(known.MODULE)
        if name in ("eval", "train") or base.kind is ValueKind.MODULE:
            return base if self._changes_only_setting(call) else None
        if name == "tolist":
            return Value(ValueKind.SEQUENCE, Device.HOST, items=(known.NUMBER,) * base.is_tensor)
        if name in ("numpy", "astype", "to_numpy"):
            return known.ARRAY._replace(dtype=base.dtype, maker=base.maker, small=base.small)
        if base.kind is ValueKind.FRAME or (base.kind is ValueKind.IMAGE and name != "split"):
            return base
        if name in ops.STRING_METHODS or (
            name in ("format", "join") and base.kind is ValueKind.STRING
        ):
            return known.STRING
        if name in LISTING_METHODS or name in ("readlines", "splitlines"):
            return container(known.STRING)
        if name == "split" and (
            not call.args or self._of(call.args[0].value).kind is ValueKind.STRING
        ):
            return container(known.STRING)
        if base.kind in (ValueKind.SET, ValueKind.SEQUENCE, ValueKind.MAPPING):
            return self._from_container(name, base)
        return self._from_data(call, name, base)

    def _changes_only_setting(self, call: cst.Call) -> bool:
        conversions = self._values.conversions
        mode = method_name(call) in ("eval", "train", "requires_grad_")
        return bool(mode or conversions.move(call) or conversions.cast(call))

    def _from_container(self, name: str, base: Value) -> Value:
        if name in ("copy", "difference", "intersection", "symmetric_difference", "union"):
            return base
        if name == "items":
            return container(container(known.UNKNOWN, base.item()))
        if name == "values":
            return container(base.item())
        return base.item() if name in ("get", "pop") else known.UNKNOWN

    def _from_data(self, call: cst.Call, name: str, base: Value) -> Value | None:
        conversions = self._values.conversions
        kind = base.kind if base.kind in (ValueKind.TENSOR, ValueKind.ARRAY) else ValueKind.UNKNOWN
        if kind is ValueKind.UNKNOWN and (
            name in ops.TENSOR_ONLY_METHODS or name in ("bool", "float") or argument(call, "dim")
        ):
            kind = ValueKind.TENSOR
        if conversions.move(call) or conversions.cast(call):
            return base._replace(kind=kind)
        if name in ops.SPLITTING:
            return container(base) if kind is not ValueKind.UNKNOWN else None
        if name.startswith("new_") and kind is ValueKind.TENSOR:
            return Value(ValueKind.TENSOR, base.device)
        operation = name.removesuffix("_")
        if operation in ops.ARITHMETIC or operation in ops.SAME_DTYPE:
            if kind is ValueKind.UNKNOWN and base.on_device:
                kind = ValueKind.TENSOR
            return self._operated(call, operation, [base], kind)
        if name.endswith("_") and kind is ValueKind.TENSOR:
            return base
        return known.ON_HOST if base.on_host else None

    def _operated(self, call: cst.Call, name: str, operands: list[Value], kind: ValueKind) -> Value:
        first = operands[0]
        if name in ops.SAME_DTYPE:
            return first._replace(kind=kind, items=())
        data = [each for each in operands if each.kind is not ValueKind.NUMBER] or operands
        device = join(Value(ValueKind.TENSOR, each.device) for each in data).device
        if data[0].on_host and not any(each.is_device_tensor or each.on_device for each in data):
            device = Device.HOST
        dtype = "bool" if name in ops.BOOLEAN else "int64" if name in ops.INDICES else None
        whole = name in ops.REDUCTIONS and not any(
            arg.keyword or isinstance(literal(arg.value), int) for arg in call.args
        )
        return Value(kind, device, dtype, small=whole or first.small)


def _collated(sample: Value) -> Value:
    if sample.kind is ValueKind.SEQUENCE and len(sample.items) > 1:
        return container(*map(_collated, sample.items))
    if sample.kind in (ValueKind.TENSOR, ValueKind.ARRAY):
        return Value(
            ValueKind.TENSOR, Device.ACCELERATOR if sample.on_device else Device.HOST, sample.dtype
        ).resting_on(sample)
    return known.ON_HOST
