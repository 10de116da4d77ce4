"""Draws and seedings of torch, seen in the dispatcher so that no way of calling escapes.

A kernel on the BackendSelect key runs for every thread, for TorchScript and for compiled graphs,
and costs nothing on the operators that do not draw.
"""

import contextlib
import functools
import warnings
from typing import Any

from detlint.runtime.record import (
    device_draws,
    device_hashes,
    devices,
    generators,
    modules,
    native,
    patching,
    rewrites,
    tensors,
    torch_states,
)
from detlint.runtime.record.generators import TRACKED, TrackedGenerator
from detlint.runtime.record.hooks import queued_seeds
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.store.layout import (
    FROM_CONSTANT,
    FROM_ELSEWHERE,
    FROM_ENTROPY,
    Flag,
    is_global,
)

# Tagged as seeded, yet they never draw.
NEVER_DRAW = frozenset(
    {
        "aten::_fused_sdp_choice",
        "aten::_nested_tensor_softmax_with_shape",
        "aten::_scaled_dot_product_flash_attention_for_cpu",  # refuses dropout
    }
)
_COMPOSITE_KEYS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_FILLS = ("normal_", "uniform_")
_DEFAULT_SEED = 67280421310721
_OFFSET_STEP = 4  # CUDA takes only its multiples

Token = tuple[TrackedGenerator, int]


def seeded_operators(torch: Any) -> list[str]:
    look_up, seeded = torch._C._get_operation_overload, torch.Tag.nondeterministic_seeded

    def is_seeded(name: str) -> bool:
        base, _, overload = name.partition(".")
        found = look_up(base, overload)
        return bool(found) and seeded in found[2]

    names = torch._C._dispatch_get_all_op_names()
    return sorted(name for name in names if name.startswith("aten::") and is_seeded(name))


@functools.cache  # once they are hooked, they all have a BackendSelect kernel
def hooked_operators(torch: Any) -> list[str]:
    """The leaves. Composites and factories reach one of them through the dispatcher."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key

    def is_leaf(name: str) -> bool:
        if has(name, "BackendSelect") or has(name, "CompositeImplicitAutograd"):
            return False
        return has(name, "CPU") or not any(has(name, key) for key in _COMPOSITE_KEYS)

    return [name for name in seeded_operators(torch) if is_leaf(name) and name not in NEVER_DRAW]


def install(torch: Any, fresh: bool) -> None:
    default = torch.default_generator
    source = _register(default, "torch global")
    source.created(FROM_ENTROPY if fresh else FROM_ELSEWHERE)
    _watch_generator_methods(torch.Generator)
    library = torch.library.Library("aten", "IMPL")
    patching.on_undo(library._destroy)  # this also keeps the library, and so the kernels, alive
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in hooked_operators(torch):
            base, _, overload = name.removeprefix("aten::").partition(".")
            operator = getattr(getattr(torch.ops.aten, base), overload or "default")
            kernel = _kernel(operator, below, source)
            library.impl(operator, kernel, "BackendSelect", with_keyset=True)
    queued_seeds.install(torch)


def _register(generator: Any, label: str) -> TrackedGenerator:
    source = generators.register(generator._cdata, generator, label, torch_states.read)
    source.engine = torch_states.engine_address(generator)
    return source


def _source(generator: Any, seeding: bool = False) -> TrackedGenerator:
    source = TRACKED.get(generator._cdata)  # a kernel may get a new wrapper on each call
    if source is None:
        device = generator.device.type
        label = "torch.Generator"
        if any(
            generator._cdata == default._cdata for default in devices.default_generators(device)
        ):
            label = f"torch {device} global"
        source = _register(generator, label)
        if not seeding:
            constant = generator.initial_seed() == _DEFAULT_SEED
            own = FROM_CONSTANT if constant else FROM_ELSEWHERE
            source.created(FROM_ENTROPY if is_global(label) else own)
    return source


def default_source(device: Any) -> TrackedGenerator | None:
    defaults = devices.default_generators(device.type)
    if not defaults:
        RECORDER.say_once("unobserved", f"draws on the {device.type} device cannot be seen")
        return None
    return _source(defaults[device.index or 0])


def _kernel(operator: Any, below: Any, host: TrackedGenerator) -> Any:
    name = operator.name().removeprefix("aten::")
    redispatch = operator._handle.redispatch_boxed
    # One more than in the schema, since the key set comes first.
    positions = [i + 1 for i, a in enumerate(operator._schema.arguments) if a.name == "generator"]
    position = positions[0] if positions else 99
    no_functions = tensors.torch._C.DisableTorchFunction
    on_host, under_mode = tensors.is_plain_on_host, tensors.torch._C._is_torch_function_mode_enabled

    def call(keys: Any, *args: Any, **kwargs: Any) -> Any:
        return redispatch(keys & below, *args, **kwargs)

    def enter(args: Arguments, kwargs: Keywords) -> Token | None:
        generator = args[position] if len(args) > position else kwargs.get("generator")
        tensor = args[1]
        if not under_mode() and on_host(tensor):
            return (host if generator is None else _source(generator)).begin()
        if not tensors.is_tensor(tensor):
            tensor = next(filter(tensors.is_tensor, (*args, *kwargs.values())), None)
        with no_functions():
            device = None if tensor is None or tensor.is_cpu else tensor.device
        if device is not None and (device.type == "meta" or tensors.is_capturing()):
            return None
        if generator is not None:
            return _source(generator).begin()
        source = host if device is None or device.type == "lazy" else default_source(device)
        return source.begin() if source else None

    def leave(token: Token, args: Arguments, result: Any) -> None:
        source, before = token
        after = source.read(source.generator)
        drawn = result[0] if type(result) is tuple else result
        if after == before:  # attention without dropout is tagged too
            return
        form, value = tensors.form_and_digest(name, drawn, source.label)
        at, owner, target = modules.locate_draw(drawn)
        host_hash, taken = value, None
        if not value and devices.is_accelerator(form.device):
            value, taken = device_draws.identify(operator, form, args[1:], result)
        number = source.drew(form, before, after, value, drawn, at)
        if taken:
            device_hashes.fill_in_later(THREAD.run.slot, taken)
        if at[1] & Flag.INIT:
            modules.note_initialisation(number, owner, target, drawn if name in _FILLS else None)
            if source.unseeded and drawn is target:
                rewrites.watch(number, owner, drawn, host_hash)

    def finish(token: Token, result: Any) -> None:
        """For a draw that the native core made, and then found to be an unusual one."""
        try:
            if RECORDER.on:
                leave(token, (), result)
        except Exception as error:
            RECORDER.fail(error)

    kernel = patching.observe(call, enter, leave, whole=True)
    if not (host.engine and tensors.dlpack_exchange() and hasattr(below, "raw_repr")):
        return kernel
    return native.CORE.kernel(kernel, finish, redispatch, below, name, host, position)


def _watch_generator_methods(cls: Any) -> None:
    from_system: list[int | None] = [None]  # the latest such seed

    def enter(args: Arguments, kwargs: Keywords) -> Token | None:
        if not args or not isinstance(args[0], cls) or tensors.is_capturing():
            return None
        return _source(args[0], seeding=True).begin()

    def seeded(name: str, token: Token, args: Arguments, result: Any) -> None:
        source, before = token
        generator, seed = source.generator, source.generator.initial_seed()
        queued = queued_seeds.request_behind(name, seed if name == "manual_seed" else None)
        if name == "seed":
            from_system[0] = seed
        # `torch.seed()` takes one seed from the system, and passes it on to every device.
        if name == "seed" or (seed == from_system[0] and generator.device.type != "cpu"):
            seed = None
        source.seeded(f"torch.{name}", before, seed, lambda: _advance(generator), queued)

    def restored(name: str, token: Token, args: Arguments, result: Any) -> None:
        token[0].restored(f"torch.{name}", token[1], queued_seeds.request_behind(name, None))

    for name in ("manual_seed", "seed", "set_state", "set_offset", "graphsafe_set_state"):
        if hasattr(cls, name):
            leave = functools.partial(seeded if "seed" in name else restored, name)
            method = patching.observe(getattr(cls, name), enter, leave, whole=True)
            patching.replace(cls, name, method)


def _advance(generator: Any) -> None:
    if generator.device.type != "cpu":
        # To draw would make a context on that device, and torch seeds every device in every rank.
        with contextlib.suppress(RuntimeError):  # unless it has no offset
            generator.set_offset(generator.get_offset() + _OFFSET_STEP)
            return
    with tensors.Unobserved():
        tensors.torch.rand(1, generator=generator, device=generator.device)
