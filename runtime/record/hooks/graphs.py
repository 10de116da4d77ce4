"""Captured graphs. A replay draws and trains without passing through the dispatcher or Python."""

import functools
import weakref
from typing import Any

from detlint.runtime.record import captures, devices, patching, tensors
from detlint.runtime.record.generators import TRACKED
from detlint.runtime.record.hooks import torch_random
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.store.layout import UNKNOWN, Form

_CLASSES = {"cuda": "CUDAGraph", "xpu": "XPUGraph", "accelerator": "Graph"}

_captured: "weakref.WeakKeyDictionary[Any, captures.Capture]" = weakref.WeakKeyDictionary()


def install(torch: Any) -> None:
    patching.on_undo(_captured.clear)
    for module, name in _CLASSES.items():
        if graph := getattr(getattr(torch, module, None), name, None):
            patching.wrap(graph, "capture_begin", leave=_begin_capture)
            ending = patching.observe(graph.capture_end, always=_end_capture)
            patching.replace(graph, "capture_end", ending)
            patching.wrap(graph, "reset", _reset)
            leave = functools.partial(_after_replay, f"{name}.replay")
            replay = patching.observe(graph.replay, _before_replay, leave, whole=True)
            patching.replace(graph, "replay", replay)


def _begin_capture(token: bool, args: Arguments, result: None) -> None:
    captures.current = _captured[args[0]] = captures.Capture()


def _end_capture(token: bool) -> None:
    captures.current = None


def _reset(args: Arguments, kwargs: Keywords) -> None:
    _captured.pop(args[0], None)  # which frees the losses that it holds


def _before_replay(args: Arguments, kwargs: Keywords) -> list[torch_random.Token] | None:
    if tensors.is_capturing():
        return None
    torch, device_type = tensors.torch, devices.accelerator()
    for action in _captured[args[0]].before_replay if args[0] in _captured else ():
        action()
    torch_random.default_source(torch.device(device_type, torch.accelerator.current_device_index()))
    return [
        source.begin()
        for source in list(TRACKED.values())
        if isinstance(source.generator, torch.Generator)
        and source.generator.device.type == device_type
    ]


def _after_replay(name: str, tokens: list[torch_random.Token], args: Arguments, _: None) -> None:
    for source, before in tokens:
        if (after := source.state()) != before:
            form = Form(name, (0,), "", source.generator.device.type, source.label)
            source.drew(form, before, after, UNKNOWN, None, RECORDER.here())
    for action in _captured[args[0]].after_replay if args[0] in _captured else ():
        action()
