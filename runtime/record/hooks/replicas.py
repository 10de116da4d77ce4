"""The weights of ranks that each train a copy of one model, and the signs that they do not.

Ranks are replicas if they average their gradients over the whole job. They split the model between
them if they exchange tensors in the first forward pass.
"""

import functools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from detlint.runtime.record import (
    device_hashes,
    devices,
    modules,
    native,
    patching,
    tensors,
    values,
)
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.layout import UNKNOWN, ReplicaWeight

_LAST_STEP = 2  # weights are hashed before the first step, and after this one
_COLLECTIVES = ("reduce", "gather", "scatter", "toall", "to_all", "send", "recv", "broadcast")


class _Job:
    """What the collectives and the first steps have shown so far."""

    __slots__ = ("averages_gradients", "first", "passes_at_last_step", "splits_the_model")

    def __init__(self) -> None:
        self.splits_the_model = self.averages_gradients = False
        self.passes_at_last_step = 0
        self.first: dict[str, tuple[int, bool]] = {}  # a weight's hash, and if it had a gradient


_JOB = _Job()
native.share(job=_JOB)


def install(torch: Any) -> None:
    _Job.__init__(_JOB)
    if not torch.distributed.is_available():
        return
    # DistributedDataParallel's own traffic stays in C++, and so passes these by.
    group = torch.distributed.ProcessGroup
    for name, method in list(vars(group).items()):
        if callable(method) and any(word in name for word in _COLLECTIVES):
            patching.wrap(group, name, functools.partial(_note_collective, name))


def _note_collective(name: str, args: Arguments, kwargs: Keywords) -> None:
    are_gradients_again = STEPS.optimizer and STEPS.backward > _JOB.passes_at_last_step
    if _JOB.splits_the_model or are_gradients_again:
        return
    with tensors.torch._C.DisableTorchFunction():
        given = (tensor for _, tensor in values.named_tensors([*args[1:], *kwargs.values()]))
        tensor = next((t for t in given if t.is_floating_point() and t.numel() > 1), None)
        if tensor is None:
            return
        if not STEPS.backward:
            # Before there is an optimiser, ranks exchange statistics of their data.
            _JOB.splits_the_model = STEPS.has_optimizer and "broadcast" not in name
            if "send" in name or "recv" in name:
                RECORDER.say_once("pipeline", True)
        elif STEPS.optimizer:
            if "gather" not in name:  # local SGD: the weights part, and are brought together
                RECORDER.say_once("exchanges-between-steps", True)
        elif "allreduce" in name and _is_whole_job(args[0]) and not _JOB.averages_gradients:
            _JOB.averages_gradients = _holds_gradients(tensor)


def _is_whole_job(group: Any) -> bool:
    return bool(1 < group.size() == tensors.torch.distributed.get_world_size())


def _holds_gradients(tensor: Any) -> bool:
    """One of them, or all in one flat tensor."""
    weights = (weight for module in modules.tracked() for _, weight in modules.own_weights(module))
    gradients = [weight.grad for weight in weights if weight.is_leaf and weight.grad is not None]
    is_one = any(
        modules.storage_address(each) == modules.storage_address(tensor) for each in gradients
    )
    return is_one or tensor.numel() == sum(each.numel() for each in gradients)


def before_first_step() -> None:
    distributed = tensors.torch.distributed
    if STEPS.optimizer or not RECORDER.options.results:
        return
    if not distributed.is_available() or not distributed.is_initialized():
        return
    wrapper = tensors.torch.nn.parallel.DistributedDataParallel
    wrappers = [vars(module) for module in modules.tracked() if issubclass(type(module), wrapper)]
    if _JOB.splits_the_model or not (wrappers or _JOB.averages_gradients):
        return
    for each in wrappers:
        group = each.get("process_group")
        if group is None or not _is_whole_job(group) or each.get("parameters_to_ignore"):
            return
    _JOB.first = {key: _look_at(weight) for key, _, _, weight in _weights()}


def is_done() -> bool:
    """Whether later steps need only be counted."""
    return not _JOB.first


def after_step() -> None:
    _JOB.passes_at_last_step = STEPS.backward
    if STEPS.optimizer != _LAST_STEP or not _JOB.first:
        return
    found = []
    for key, name, module, weight in _weights():
        (before, was_trained), (after, is_trained) = (
            _JOB.first.get(key, (UNKNOWN, False)),
            _look_at(weight),
        )
        site = modules.initialised_at(module)
        # Other buffers are often a rank's own: statistics, queues, its share of the data.
        is_shared = type(weight) is tensors.torch.nn.Parameter or site is not None
        if is_shared and UNKNOWN not in (before, after):
            found.append(ReplicaWeight(key, name, before, after, was_trained or is_trained, site))
    _JOB.first = {}
    RECORDER.log.fact("replica", found)


def _weights() -> Iterator[tuple[str, str, Any, Any]]:
    """Each with a key that is equal on ranks that built the same models, a name and its module."""
    roots = modules.roots()
    totals, ordinals = Counter(map(type, roots)), Counter[type]()
    for root in roots:
        kind = type(root)
        ordinals[kind] += 1
        is_wrapped = issubclass(kind, tensors.torch.nn.parallel.DistributedDataParallel)
        label = type(vars(root)["_modules"]["module"] if is_wrapped else root).__name__
        for path, module, attribute in modules.named_weights([root]):
            weight = modules.weight(module, attribute)
            form = tensors.form("", weight, "") if type(weight) in _plain_types() else None
            # A table outside the wrapper is as a rule split: each rank has its own samples' rows.
            is_table = not is_wrapped and "num_embeddings" in vars(module) and weight.requires_grad
            if form and "float" in form.dtype and not is_table:
                model = f"{kind.__name__} {ordinals[kind]} of {totals[kind]}"
                yield f"{model} {path} {form.shape}", f"{label}.{path}", module, weight


def _plain_types() -> tuple[type, type]:
    """A subclass, such as DTensor, may hold a shard."""
    return tensors.torch.Tensor, tensors.torch.nn.Parameter


def _look_at(weight: Any) -> tuple[int, bool]:
    with tensors.Unobserved():
        is_trained = weight.is_leaf and weight.grad is not None
        on_device = devices.is_accelerator(weight.device.type)
    return device_hashes.digest(weight) if on_device else tensors.digest(weight), is_trained
