"""Losses as they were before a GradScaler multiplied them."""

import weakref
from typing import Any

from detlint.runtime.record import imports, native, patching, tensors
from detlint.runtime.record.patching import Arguments
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import UNSCALED_LOSSES

_originals: dict[int, Any] = {}  # by the id of a scaled loss
native.add_queues(_originals)


def install(torch: Any) -> None:
    patching.on_undo(_originals.clear)
    _watch(torch.amp.GradScaler)
    sharded: imports.Hook = lambda module, _: _watch(module.ShardedGradScaler)  # noqa: E731
    imports.after_import({"torch.distributed.fsdp.sharded_grad_scaler": sharded}, fresh=False)


def _watch(scaler: type) -> None:
    patching.wrap(scaler, "scale", leave=_note)


def _note(token: bool, args: Arguments, scaled: Any) -> None:
    if len(args) < 2 or scaled is args[1]:  # a scaler that is switched off
        return
    are_several = type(scaled) in (list, tuple) and type(args[1]) in (list, tuple)
    for original, made in zip(args[1], scaled, strict=True) if are_several else [(args[1], scaled)]:
        if tensors.is_tensor(made) and tensors.is_tensor(original):
            _originals[id(made)] = original
            weakref.finalize(made, _originals.pop, id(made), None).atexit = False


def unscaled(loss: Any) -> Any:
    if not _originals or id(loss) not in _originals:
        return loss
    RECORDER.say_once(UNSCALED_LOSSES, True)
    return _originals[id(loss)]
