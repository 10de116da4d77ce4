"""The program's modules: what their parts are called, and which draws initialised them."""

import itertools
import os
import weakref
from collections import Counter
from collections.abc import Iterator
from types import FrameType
from typing import Any

from detlint.runtime.record import frames, native, tensors, trails
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.module_index import ModuleIndex
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import Flag

# Methods by which libraries build a module. What the user calls a function means nothing.
_BUILDERS = frozenset({"__init__", "reset_parameters", "_init_weights", "init_weights", "apply"})
_INIT_MODULE = os.path.join("torch", "nn", "init.py")
_NOTABLE = _BUILDERS | {trails.MODULE_CALL, "from_pretrained"}
_MOST_SHARERS = 32  # optimisers that each watch the whole of one model

# By id, in order of creation: a module may define equality, or be unhashable.
_alive: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_paths: dict[int, str] = {}
_draws_by_owner: dict[int, list[int]] = {}
_draws_by_address: dict[int, list[int]] = {}
_initialised_at: dict[int, int] = {}  # from the id of a module to the site of its last draw
_fills_parameters: dict[RawPlace | None, bool] = {}  # by the line's first draw
_births: dict[int, int] = {}  # from the id of a module to its place in the order of creation
_birth_numbers = itertools.count()
_optimizer_counts: dict[int, int] = {}  # by the id of a model

_by_child = ModuleIndex(_alive, lambda module: {id(c) for _, c in _part(module, "_modules")})
_by_weight = ModuleIndex(_alive, lambda module: {id(w) for _, w in own_weights(module)})
_by_address = ModuleIndex(_alive, lambda module: _parameter_addresses(module))
BY_NAME_OR_MEMORY = ModuleIndex(_alive, lambda module: _names_and_addresses(module))
_INDEXES = _by_child, _by_weight, _by_address, BY_NAME_OR_MEMORY
native.share(paths=_paths, alive=vars(_alive)["data"])


def note_change(module: Any) -> None:
    """It is about to get a child, a parameter or a buffer."""
    if _alive.get(id(module)) is not module:
        track(module)
    else:
        for index in _INDEXES:
            index.note_change(module)


def track(module: Any) -> None:
    if _alive.get(id(module)) is not module:
        _alive[id(module)] = module
        _births[id(module)] = next(_birth_numbers)
        for index in _INDEXES:
            index.note_change(module)
        _optimizer_counts.pop(id(module), None)
        _paths.pop(id(module), None)
        _draws_by_owner.pop(id(module), None)
        _initialised_at.pop(id(module), None)


def untrack(module: Any) -> None:
    _alive.pop(id(module), None)
    _paths.pop(id(module), None)


def tracked() -> list[Any]:
    return list(_alive.values())


def forget_draws() -> None:
    _draws_by_owner.clear()
    _draws_by_address.clear()
    _fills_parameters.clear()
    _initialised_at.clear()
    for index in _INDEXES:
        index.forget()


def _part(module: Any, table: str) -> list[tuple[str, Any]]:
    """Read from the instance's own tables: `named_parameters` may be the program's code."""
    held = vars(module).get(table)
    return [] if held is None else [(k, v) for k, v in held.items() if v is not None]


def walk(module: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    seen = set() if seen is None else seen
    if id(module) not in seen:
        seen.add(id(module))
        yield path, module
        for name, child in _part(module, "_modules"):
            yield from walk(child, _child_path(path, name), seen)


def _child_path(path: str, name: str) -> str:
    # Compiling a model, or wrapping it for several ranks, does not rename its parts.
    is_wrapper = name == "_orig_mod" or (name == "module" and not path)
    return path if is_wrapper else _join(path, name)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def roots() -> list[Any]:
    alive = tracked()
    children = {id(child) for module in alive for _, child in _part(module, "_modules")}
    return [module for module in alive if id(module) not in children]


def _birth(module: Any) -> int:
    return _births[id(module)]


def models_holding(weights: list[Any]) -> list[Any]:
    """The models that an optimiser of `weights` trains, in order of creation."""
    _by_child.begin_search()
    _by_weight.begin_search()
    level = _by_weight.holders_of_all(set(map(id, weights)))
    holders = set(map(id, level))
    above: dict[int, Any] = {}
    while level:
        above.update((id(module), module) for module in level)
        level = [m for m in _by_child.holders(set(map(id, level))) if id(m) not in above]
    children = {id(child) for module in above.values() for _, child in _part(module, "_modules")}
    models = [module for number, module in above.items() if number not in children]
    return [_share_of(model, holders, set(above)) for model in sorted(models, key=_birth)]


def _share_of(model: Any, holders: set[int], above: set[int]) -> Any:
    """A population may lie in one ModuleList. Its later optimisers watch their own members."""
    count = _optimizer_counts[id(model)] = _optimizer_counts.get(id(model), 0) + 1
    while count > _MOST_SHARERS and id(model) not in holders:
        above.discard(id(model))
        children = [child for _, child in _part(model, "_modules") if id(child) in above]
        if len(children) != 1:
            break
        model = children[0]
    return model


def own_weights(module: Any) -> list[tuple[str, Any]]:
    """Parameters and the buffers that a checkpoint keeps. The others are often scratch space."""
    scratch = vars(module).get("_non_persistent_buffers_set", ())
    buffers = [(name, b) for name, b in _part(module, "_buffers") if name not in scratch]
    return _part(module, "_parameters") + buffers


def named_weights(models: list[Any]) -> Iterator[tuple[str, Any, str]]:
    """A unique name for each weight of `models`, with its module and its name there."""
    seen: set[int] = set()
    taken: Counter[str] = Counter()
    for model in models:
        for path, module in walk(model):
            for attribute, weight in own_weights(module):
                if id(weight) not in seen:
                    seen.add(id(weight))
                    name = _join(path, attribute)
                    taken[name] += 1
                    yield name if taken[name] == 1 else f"{name}#{taken[name]}", module, attribute


def weight(module: Any, attribute: str) -> Any:
    for table in ("_parameters", "_buffers"):
        held = vars(module).get(table, ())
        if attribute in held:
            return held[attribute]
    return None


def path_of(module: Any) -> str:
    if id(module) not in _paths or _alive.get(id(module)) is not module:
        track(module)
        if _by_child.begin_search():
            for root in roots():
                for path, part in walk(root):
                    track(part)
                    _paths[id(part)] = path
        elif parents := _by_child.holders({id(module)}):
            parent = max(parents, key=_birth)
            name = next(name for name, child in _part(parent, "_modules") if child is module)
            _paths[id(module)] = ""  # in case it is its own ancestor
            _paths[id(module)] = _child_path(path_of(parent), name)
    return _paths.setdefault(id(module), "")


def locate_draw(drawn: Any) -> tuple[tuple[int, int], Any, Any]:
    """A torch draw's site and flags, the module being built if one is, and the tensor it is for."""
    trail, call = trails.trail(3, trails.TO_MODULE)  # beyond the kernel's two frames
    path = ""
    if call is not None:
        module = call.f_locals.get("self")
        if not issubclass(type(module), tensors.torch.nn.Module):
            return _resolve_draw(drawn, None)
        path = path_of(module)
        if not path and RECORDER.options.samples:  # its site has callers
            trail = trails.trail(3, trails.TO_END)[0]
    if type(drawn) is tensors.torch.nn.Parameter:
        return _resolve_draw(drawn, None)
    thread = THREAD
    key = trail, thread.name, thread.loader, path
    known = RECORDER.resolved.get(key)
    if known is None:
        return _resolve_draw(drawn, key)
    return (known.site, known.flags | thread.flags | RECORDER.autograd_flags()), None, drawn


def _resolve_draw(drawn: Any, key: Any) -> tuple[tuple[int, int], Any, Any]:
    """The answer is kept under `key`, unless the same stack could give another next time."""
    innermost = frames.caller(4)
    user, library, flags = frames.locate(innermost)
    path, owner, more, in_builder = _enclosing_module(innermost)
    flags |= more
    if innermost is not None:
        code = innermost.f_code
        if code.co_name == "__init__" and code.co_filename.endswith("dataloader.py"):
            flags |= Flag.LOADER_SEED if THREAD.loader else 0
        elif code.co_filename.endswith(_INIT_MODULE):
            flags |= Flag.INIT
            target = innermost.f_locals.get("tensor")  # some initialisers draw into a scratch one
            drawn = target if tensors.is_tensor(target) else drawn
    if type(drawn) is tensors.torch.nn.Parameter:
        flags |= Flag.INIT
    if owner is None and not path and _fills_parameters.get(user, True):
        owner = None if THREAD.flags & Flag.FETCHING else _owner_of_parameter(drawn)
        _fills_parameters.setdefault(user, owner is not None)
        flags |= 0 if owner is None else Flag.INIT
    # Helpers that build layers are called from many lines. Other draws pay only under `verify`.
    wanted = flags & Flag.INIT or (RECORDER.options.samples and not path)
    site = RECORDER.site(user, library, path, frames.callers(innermost) if wanted else ())
    if owner is not None:
        track(owner)
        _initialised_at[id(owner)] = site
    if key and not in_builder and not flags & Flag.INIT and (path or not _fills_parameters[user]):
        RECORDER.remember(key, site, flags)
    return (site, flags | THREAD.flags | RECORDER.autograd_flags()), owner, drawn


def initialised_at(module: Any) -> int | None:
    return _initialised_at.get(id(module))


def _enclosing_module(frame: FrameType | None) -> tuple[str, Any, int, bool]:
    """The path of the module being called, the one being built, flags, and whether any frame has
    a builder's name."""
    owner, flags, in_builder = None, 0, False
    while frame is not None:
        name = frame.f_code.co_name
        if name in _NOTABLE and (
            name == "__init__" or frames.OWNERS[frame.f_code.co_filename] != frames.USER
        ):
            if name == "from_pretrained":
                flags |= Flag.PRETRAINED
            elif owner is None:
                in_builder |= name in _BUILDERS
                module = frame.f_locals.get(next(iter(frame.f_code.co_varnames), ""))
                if issubclass(type(module), tensors.torch.nn.Module):
                    if name == trails.MODULE_CALL:
                        return path_of(module), None, flags, in_builder
                    owner, flags = module, flags | Flag.INIT
        frame = frame.f_back
    return "", owner, flags, in_builder


def _owner_of_parameter(drawn: Any) -> Any:
    """The module whose parameter `drawn` is, or is a view of, as `weight.data` is."""
    address = storage_address(drawn) if tensors.is_tensor(drawn) else 0
    return max(_by_address.holders_of_all({address}), key=_birth, default=None) if address else None


def _parameter_addresses(module: Any) -> set[int]:
    return {storage_address(parameter) for _, parameter in _part(module, "_parameters")} - {0}


def _names_and_addresses(module: Any) -> set[int]:
    """Of its weights. A name stands as its `hash`."""
    held = [(n, w) for n, w in own_weights(module) if not tensors.torch.nn.parameter.is_lazy(w)]
    return {key for name, weight in held for key in (hash(name), storage_address(weight))} - {0}


def storage_address(tensor: Any) -> int:
    with tensors.torch._C.DisableTorchFunction():
        try:
            dense = tensors.plain(tensor)
            unreadable = dense is None or dense.device.type in ("lazy", "xla", "meta")
            return 0 if unreadable else int(dense.untyped_storage().data_ptr())
        except (RuntimeError, NotImplementedError, ValueError):  # the last for a lazy parameter
            return 0


def note_initialisation(number: int, owner: Any, drawn: Any, filled: Any) -> None:
    """`filled` is what the draw wrote in place, if anything: `drawn`, or a scratch tensor."""
    if owner is not None:
        _draws_by_owner.setdefault(id(owner), []).append(number)
    if address := storage_address(drawn):
        if address in _draws_by_address and _covers(filled, address):
            RECORDER.log.fact("overwritten", _draws_by_address.pop(address))
        _note_draws(drawn, address, [number])


def _note_draws(weight: Any, address: int, numbers: list[int]) -> None:
    _draws_by_address.setdefault(address, []).extend(numbers)
    weakref.finalize(weight.untyped_storage(), _draws_by_address.pop, address, None)


def was_drawn(weight: Any) -> bool:
    return storage_address(weight) in _draws_by_address


def move_draws(old: Any, new: Any) -> None:
    address = storage_address(new)
    if address and address != storage_address(old):
        _note_draws(new, address, _draws_by_address.pop(storage_address(old), []))


def _covers(tensor: Any, address: int) -> bool:
    if tensor is None or storage_address(tensor) != address:
        return False
    with tensors.torch._C.DisableTorchFunction():
        dense = tensors.plain(tensor)
        return bool(dense.nbytes == dense.untyped_storage().nbytes())


def draws_overwritten_by(module: Any, state: Any, prefix: str) -> list[int]:
    """The draws whose values do not survive loading `state` into `module`."""
    numbers = []
    for name, held in own_weights(module):
        if prefix + name in state:
            numbers += _draws_by_address.pop(storage_address(held), [])
    if id(module) in _draws_by_owner and _is_replaced_whole(module, state, prefix):
        numbers += _draws_by_owner.pop(id(module))
    return numbers


def _is_replaced_whole(module: Any, state: Any, prefix: str) -> bool:
    kept_aside = any(map(tensors.is_tensor, vars(module).values()))
    names = (_join(path, name) for path, part in walk(module) for name, _ in own_weights(part))
    scratch = vars(module).get("_non_persistent_buffers_set")
    return not kept_aside and not scratch and all(prefix + name in state for name in names)
