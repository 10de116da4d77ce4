"""Reading the training state: weights, optimisers, schedulers, scalers, and the user's objects."""

import functools
import math
import os
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import frames, modules, settings, tensors, values
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.generators import TRACKED
from detlint.runtime.record.hooks import loaders
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.record.state import built, describe, indices, reachable
from detlint.runtime.store.layout import UNKNOWN
from detlint.runtime.store.state_facts import Piece, PieceKind, Value

_NAMESPACES = ("SimpleNamespace", "Namespace", "dict")
_MOST_KEYS = 200  # of a dict that holds counters
_SAMPLERS = os.path.join("utils", "data", "sampler.py")
_SCALER_FIELDS = {"scale": "_scale", "growth_tracker": "_growth_tracker"}


class Reading:
    """One look at the process. Unless `from_devices`, no accelerator is waited for."""

    def __init__(self, from_devices: bool) -> None:
        self._from_devices = from_devices
        self._variables = reachable.user_variables()
        passes = {f"iter(loader) #{n}": it for n, (it, _) in enumerate(built.alive("loader"), 1)}
        self._reached = reachable.walk({**self._variables, **passes})
        named = (each for each in self._reached if not each.expression.startswith("iter("))
        self._names = {id(each.target): each.expression for each in named}

    def _piece(
        self, kind: PieceKind, target: Any, held: dict[str, Value], place: RawPlace | None = None
    ) -> Piece:
        name = self._names.get(id(target), "")
        return Piece(kind, type(target).__name__, name, RECORDER.place(place), held)

    def _plain(self, held: dict[str, Any]) -> dict[str, Value]:
        found = {}
        for name, item in held.items():
            if type(name) is str and (value := describe.plain_value(item, self._from_devices)):
                is_shadow = value.kind == "array" and self._is_shadow(item)
                found[name] = value._replace(kind="shadow") if is_shadow else value
        return found

    def _is_shadow(self, value: Any) -> bool:
        tensor = _first_tensor(value)
        if tensor is None or tensors.torch.nn.parameter.is_lazy(tensor):
            return False
        return _shape(tensor) in self._weight_shapes

    @functools.cached_property
    def _weight_shapes(self) -> set[tuple[int, ...]]:
        held = (weight for module in modules.tracked() for _, weight in modules.own_weights(module))
        is_lazy = tensors.torch.nn.parameter.is_lazy
        return {_shape(weight) for weight in held if not is_lazy(weight)} - {()}

    def weights(self, trained_too: bool) -> Iterator[Piece]:
        trained = {id(p) for each, _ in built.alive("optimizer") for p in _parameters(each)}
        for model in modules.roots():
            held: dict[PieceKind, dict[str, Any]] = {"parameters": {}, "buffers": {}}
            for name, module, attribute in modules.named_weights([model]):
                weight = modules.weight(module, attribute)
                if not tensors.torch.nn.parameter.is_lazy(weight):
                    is_parameter = attribute in vars(module)["_parameters"]
                    held["parameters" if is_parameter else "buffers"][name] = weight
            if trained_too or trained.isdisjoint(map(id, held["parameters"].values())):
                for kind, weights in held.items():
                    if weights:
                        read = {name: describe.whole_tensor(w) for name, w in weights.items()}
                        yield self._piece(kind, model, read)
            if trained_too and held["parameters"]:
                training = sum(
                    vars(part).get("training") is True for _, part in modules.walk(model)
                )
                yield self._piece("mode", model, self._plain({"training": training}))

    def optimizers(self, large_tensors: bool) -> Iterator[Piece]:
        names = {
            id(modules.weight(module, attribute)): name
            for name, module, attribute in modules.named_weights(modules.roots())
        }
        for optimizer, place in built.alive("optimizer"):
            held = {}
            for number, parameter in enumerate(_parameters(optimizer)):
                name = names.get(id(parameter), f"parameter {number}").partition("#")[0]
                for key, value in values.members(optimizer.state.get(parameter)):
                    if described := self._moment(value, large_tensors):
                        label = f"{key} of {name}"
                        held[f"{label} ({number})" if label in held else label] = described
            yield self._piece("optimizer", optimizer, held, place)

    def _moment(self, value: Any, large_tensors: bool) -> Value | None:
        if not tensors.is_tensor(value):
            return describe.plain_value(value, self._from_devices) if value is not None else None
        if large_tensors or not tensors.form("", value, "").shape:
            return describe.whole_tensor(value)
        return Value("a tensor", UNKNOWN, "array")

    def schedules(self) -> Iterator[Piece]:
        """What decides the size of a step."""
        for optimizer, place in built.alive("optimizer"):
            texts = settings.of_optimizer(optimizer) if self._from_devices else {}
            held = {name: Value(text, values.digest([*text])) for name, text in texts.items()}
            yield self._piece("settings", optimizer, held, place)
        for scheduler, place in built.alive("scheduler"):
            public = {k: v for k, v in values.attributes(scheduler).items() if k[0] != "_"}
            yield self._piece("scheduler", scheduler, self._plain(public), place)
        for scaler, place in built.alive("scaler"):
            if (fields := values.attributes(scaler)).get("_enabled"):
                own = {name: fields.get(field) for name, field in _SCALER_FIELDS.items()}
                yield self._piece("scaler", scaler, self._plain(own), place)

    def objects(self) -> Iterator[Piece]:
        for iterator, _ in built.alive("loader"):
            held = values.attributes(iterator)
            batches = held.get("_num_yielded")
            items = indices.of(iterator, batches)
            position = self._plain({"batches": batches, **({"items": items} if items else {})})
            loader = loaders.behind(iterator)
            dataset = type(held.get("_dataset")).__name__
            yield Piece("loader", dataset, "", loader.place if loader else None, position)
        counters = {k: v for k, v in self._variables.items() if type(v) in (int, float)}
        managed = {id(t) for kind in ("scheduler", "scaler") for t, _ in built.alive(kind)}
        for expression, target, depth, is_users in self._reached:
            if id(target) in managed:
                continue
            if type(target).__name__ in _NAMESPACES and not depth:
                counters.update(_counters_in(expression, target))
            elif piece := self._object(target, is_users):
                yield piece
        shadows = {k: v for k, v in self._variables.items() if self._is_shadow(v)}
        yield Piece("variables", "", "", None, self._plain({**counters, **shadows}))

    def _object(self, target: Any, is_users: bool) -> Piece | None:
        kind, torch = type(target), tensors.torch
        if tracked := TRACKED.get(_generator_key(target)):
            return self._piece("generator", target, self._plain({"number": tracked.number}))
        if kind is types.GeneratorType:
            return self._stream(target)
        if reachable.is_users_class(kind):
            everything = values.attributes(target)
            held = reachable.own_attributes(target, everything)
            for name in everything.get("_non_persistent_buffers_set", ()):
                held[name] = modules.weight(target, name)
            is_holder = any(map(_is_training_state, (target, *held.values())))
            return self._piece("holder" if is_holder else "object", target, self._plain(held))
        has_state = reachable.has_method(kind, "state_dict")
        is_known = issubclass(kind, (torch.nn.Module, torch.optim.Optimizer))
        # What a trainer holds for itself is its own bookkeeping.
        if (has_state and is_users and not is_known) or issubclass(kind, torch.utils.data.Sampler):
            public = {k: v for k, v in values.attributes(target).items() if k[:1] != "_"}
            return self._piece("library", target, self._plain(public))
        return None

    def _stream(self, generator: Any) -> Piece | None:
        frame = generator.gi_frame
        if frame is None or generator.gi_running or frame.f_code.co_filename.endswith(_SAMPLERS):
            return None
        own = {*frame.f_code.co_varnames, *frame.f_code.co_cellvars}
        held = frames.variables(frame).items()
        lists = {k: v for k, v in held if k in own and type(v) in (list, deque) and len(v) > 1}
        if not lists:
            return None
        place = RECORDER.place(frames.raw_place(frame))
        return Piece("stream", generator.__qualname__, "", place, self._plain(lists))


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _first_tensor(value: Any) -> Any:
    """The value if it is a tensor, or the first of a flat collection of them; else None."""
    if type(value) in (list, tuple, dict, OrderedDict):
        value = next(iter(value.values() if isinstance(value, dict) else value), None)
    return value if tensors.is_tensor(value) else None


def _shape(tensor: Any) -> tuple[int, ...]:
    return tensors.form("", tensor, "").shape


def _counters_in(expression: str, holder: Any) -> dict[str, Any]:
    is_dict = type(holder) is dict
    held = holder if is_dict else values.attributes(holder)
    if len(held) > _MOST_KEYS:
        return {}
    return {
        f"{expression}[{key!r}]" if is_dict else f"{expression}.{key}": value
        for key, value in list(held.items())
        if type(key) is str and type(value) in (int, float)
    }


def _generator_key(target: Any) -> int:
    """Its key among the tracked generators, or 0 if it is none."""
    kind, numpy = type(target), sys.modules.get("numpy.random")
    if kind is tensors.torch.Generator:
        return int(target._cdata)
    if numpy and kind in (numpy.Generator, numpy.RandomState):
        return id(target._bit_generator)
    return id(target) if issubclass(kind, random.Random) else 0


def _is_training_state(value: Any) -> bool:
    torch, kind = tensors.torch, type(value)
    if (tensor := _first_tensor(value)) is not None:
        return math.prod(_shape(tensor)) > 1  # a single number is as likely to be a meter's
    known = (torch.utils.data.Dataset, torch.utils.data.Sampler)
    has_state = issubclass(kind, known) or reachable.has_method(kind, "state_dict")
    return has_state or values.is_array(value) or bool(_generator_key(value))
