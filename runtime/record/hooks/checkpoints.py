"""Checkpoints that are written and read, and the state that the program has at the next step.

Two runs are compared as an optimiser's step begins, since that is the same point of the program in
both, wherever in its loop the program saves. Other steps pay for one test.
"""

import _thread
import contextlib
import functools
import io
import os
import sys
from typing import Any

from detlint.runtime.record import frames, imports, patching, settings, tensors, values
from detlint.runtime.record.hooks import writes
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.state import built, indices, keep_checkpoint, pieces, saved
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.layout import Flag
from detlint.runtime.store.state_facts import (
    IN_THREAD,
    LEFT_BY_EARLIER_RUN,
    Action,
    ActionKind,
    Moment,
    Piece,
    PieceKind,
    Snapshot,
)

# In the launch's folder: the step of the last checkpoint, for the ranks that do not write it.
_ANNOUNCEMENT = "checkpoint-step"
_MOST_ACTIONS = 16  # of one kind between two steps
_ALWAYS_READ = 16  # checkpoints; after those, a program that saves very often is spared some
_LEAST_INTERVAL = 50  # steps
_FOLLOWED = 2  # steps after the first, which show what a lost counter does to an average
_TRAINERS = {
    "lightning.pytorch": "lightning.pytorch",
    "pytorch_lightning": "pytorch_lightning",
    "transformers.trainer": "transformers",
    "accelerate.accelerator": "accelerate",
}
# Streams whose `state_dict` may leave out a shuffle buffer.
_STREAMS = {
    "datasets.iterable_dataset": "IterableDataset",
    "torchdata.stateful_dataloader.stateful_dataloader": "StatefulDataLoader",
}
# A program's objects can be anything, and other threads change them.
_UNREADABLE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class _Watch:
    """What has happened since the last step."""

    def __init__(self) -> None:
        self.is_wanted = True  # the next step has something to do
        self.has_stepped = False
        self.has_ranks = False
        self.thread = 0  # that takes the steps
        self.actions: list[Action] = []
        self.weights: saved.Weights | None = None
        self.at_save: tuple[Piece, ...] | None = None  # set by a checkpoint that is to be followed
        self.to_follow = 0
        self.checkpoints = 0
        self.last_checkpoint = 0


_WATCH = _Watch()


def forget() -> None:
    _Watch.__init__(_WATCH)


def install(torch: Any) -> None:
    patching.on_undo(built.forget)
    optimizers, schedulers = torch.optim.Optimizer, torch.optim.lr_scheduler
    patching.wrap(optimizers, "add_param_group", functools.partial(_note_built, "optimizer"))
    patching.wrap(optimizers, "load_state_dict", None, _loaded_optimizer)
    for name in ("LRScheduler", "ReduceLROnPlateau", "SequentialLR", "ChainedScheduler"):
        patching.wrap(getattr(schedulers, name), "__init__", None, _built_scheduler)
    patching.wrap(torch.amp.GradScaler, "__init__", functools.partial(_note_built, "scaler"))
    iterators = torch.utils.data.dataloader._BaseDataLoaderIter
    patching.wrap(iterators, "__init__", functools.partial(_note_built, "loader"))
    indices.install(torch)
    patching.wrap(torch.serialization, "_open_file_like", _opened_by_torch)
    hooks: dict[str, imports.Hook] = {
        "safetensors.torch": _install_safetensors,
        "torch.distributed.checkpoint.state_dict_saver": _install_distributed_saver,
        "torch.distributed.checkpoint.state_dict_loader": _install_distributed_loader,
        **{module: functools.partial(_install_stream, name) for module, name in _STREAMS.items()},
    }
    imports.after_import(hooks, fresh=False)
    if RECORDER.options.stop_at is not None:
        keep_checkpoint.install()
        keep_checkpoint.guard(torch.serialization, "_open_zipfile_writer", path=0)


def _install_safetensors(module: Any, fresh: bool) -> None:
    patching.wrap(module, "load_file", lambda args, kw: _read(args[0] if args else kw["filename"]))
    if RECORDER.options.stop_at is not None:
        keep_checkpoint.guard(module, "save_file", path=1)


def _install_distributed_saver(module: Any, fresh: bool) -> None:
    # Both `save` and `async_save` call it on the program's thread, before any file is touched.
    if hasattr(module, "_stateful_to_state_dict"):
        patching.wrap(module, "_stateful_to_state_dict", None, _saving_distributed)
        if RECORDER.options.stop_at is not None:
            keep_checkpoint.guard(module, "_stateful_to_state_dict", path=None)


def _saving_distributed(token: object, args: Arguments, state: Any) -> None:
    note_save(state)


def _install_distributed_loader(module: Any, fresh: bool) -> None:
    def enter(args: Arguments, kwargs: Keywords) -> None:
        reader = args[1] if len(args) > 1 else kwargs.get("storage_reader")
        _read(values.attributes(reader).get("path"))

    if hasattr(module, "_load_state_dict"):
        patching.wrap(module, "_load_state_dict", enter)


def _install_stream(name: str, module: Any, fresh: bool) -> None:
    if hasattr(stream := getattr(module, name, None), "load_state_dict"):
        patching.wrap(stream, "load_state_dict", lambda *_: _note("load stream", name))


def _note_built(kind: PieceKind, args: Arguments, kwargs: Keywords) -> None:
    built.note(kind, args[0])


def _settings(optimizer: Any) -> tuple[str, ...]:
    return tuple(f"{name}={text}" for name, text in settings.of_optimizer(optimizer).items())


def _loaded_optimizer(token: object, args: Arguments, result: None) -> None:
    _note("load optimizer", type(args[0]).__name__, _settings(args[0]))


def _built_scheduler(token: object, args: Arguments, result: None) -> None:
    built.note("scheduler", args[0])
    optimizer = values.attributes(args[0]).get("optimizer")
    if optimizer is not None and _has_done("load optimizer"):
        _note("build scheduler", type(args[0]).__name__, _settings(optimizer))


def _opened_by_torch(args: Arguments, kwargs: Keywords) -> None:
    if args[1:] == ("rb",):
        _read(args[0].name if type(args[0]) is io.BufferedReader else args[0])


def _read(path: Any) -> None:
    # Later reads are of data, unless they take back what was just saved.
    if not _WATCH.has_stepped or _WATCH.at_save is not None:
        name = writes.absolute(path)
        shown = frames.shorten(name, RECORDER.options.root) if name else ""
        _note("read", shown, (LEFT_BY_EARLIER_RUN,) if name and _is_left(name) else ())


def _is_left(path: str) -> bool:
    start, end = RECORDER.options.earlier_runs or (0, -1)
    return os.path.exists(path) and start <= os.stat(path).st_mtime_ns <= end


def _has_done(kind: ActionKind) -> bool:
    return any(action.kind == kind for action in _WATCH.actions)


def _note(kind: ActionKind, subject: str, details: tuple[str, ...] = ()) -> None:
    user, _, background = frames.locate(frames.caller())
    if background or THREAD.flags & Flag.FETCHING:
        return
    action = Action(kind, RECORDER.log.count, RECORDER.place(user), subject, _trainer(), details)
    alike = [other for other in _WATCH.actions if other.kind == kind]
    if len(alike) >= _MOST_ACTIONS:
        _WATCH.actions.remove(alike[_MOST_ACTIONS // 2])  # the first and the last say the most
    _WATCH.actions.append(action)
    _WATCH.is_wanted = True


def _trainer() -> str:
    """The outermost one between the recorder and the user's line."""
    found, frame = "", frames.caller()
    while frame is not None and frames.OWNERS[frame.f_code.co_filename] != frames.USER:
        module = str(frame.f_globals.get("__name__"))
        found = next((name for start, name in _TRAINERS.items() if module.startswith(start)), found)
        frame = frame.f_back
    return found


def note_save(content: Any) -> None:
    """Call it with whatever the program is about to save."""
    watch = _WATCH
    if not watch.has_stepped or THREAD.flags & Flag.FETCHING or tensors.is_tensor(content):
        return
    watch.weights, watch.is_wanted = watch.weights or saved.Weights(), True
    with contextlib.suppress(*_UNREADABLE):
        held = saved.contents(content, watch.weights)
        is_first = not any("weights" in action.details for action in watch.actions)
        _note("save", IN_THREAD if _thread.get_ident() != watch.thread else "", held)
        if "weights" in held and is_first and watch.actions:
            _checkpoint()


def _checkpoint() -> None:
    watch, step, stop_at = _WATCH, STEPS.count, RECORDER.options.stop_at
    RECORDER.log.fact("checkpoint", watch.actions[-1]._replace(details=()))
    if stop_at is not None:
        is_followed = step >= stop_at
    else:
        # To read the state of a population costs as much as a step of each member.
        interval = max(_LEAST_INTERVAL, built.count())
        is_rare = step - watch.last_checkpoint >= interval
        is_followed = is_rare or watch.checkpoints < _ALWAYS_READ
    if not is_followed:
        return
    watch.checkpoints, watch.last_checkpoint = watch.checkpoints + 1, step
    watch.at_save = ()
    if watch.has_ranks:
        with contextlib.suppress(OSError), open(_announcement(), "a") as file:
            file.write(f"{step}\n")
    reading = pieces.Reading(from_devices=True)
    optimizers = reading.optimizers(large_tensors=False)
    watch.at_save = (*optimizers, *reading.schedules(), *reading.objects())


def _announcement() -> str:
    return os.path.join(RECORDER.options.folder, _ANNOUNCEMENT)


def _announced_step() -> int | None:
    """A rank's backward pass waits for the others, so by its step it has heard of their save."""
    try:
        with open(_announcement(), "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - 32))
            return int(file.read().split(b"\n")[-2])
    except (OSError, IndexError, ValueError):
        return None


def wants_step() -> bool:
    return _WATCH.is_wanted


def begin_step(optimizer: Any) -> None:
    """Call it before an optimiser's step or, if the program has none, before a backward pass."""
    watch, options = _WATCH, RECORDER.options
    if not watch.is_wanted or not options.results or tensors.is_capturing():
        return
    if not watch.has_stepped:
        watch.thread = _thread.get_ident()
        distributed: Any = sys.modules["torch.distributed"]
        watch.has_ranks = distributed.is_available() and distributed.is_initialized()
        if optimizer is not None:
            built.note("optimizer", optimizer)  # an unpickled one was never built
    announced = _announced_step() if watch.has_ranks else None
    if moment := _moment(announced):
        _record(moment)
    if options.stop_at is not None:
        if not keep_checkpoint.is_keeping():
            if announced is not None and announced <= STEPS.count:
                keep_checkpoint.keep(announced)
            elif moment == "saved" and _has_written_files():
                keep_checkpoint.keep(STEPS.count)
        keep_checkpoint.next_step(has_saved=_has_done("save"))
    watch.has_stepped, watch.actions, watch.weights, watch.at_save = True, [], None, None
    watch.is_wanted = bool(watch.to_follow or watch.has_ranks or options.stop_at is not None)


def _has_written_files() -> bool:
    """As opposed to a copy in memory. Another thread's files are not watched, so those count."""
    return keep_checkpoint.wrote_files() or any(a.subject == IN_THREAD for a in _WATCH.actions)


def _moment(announced: int | None) -> Moment | None:
    watch = _WATCH
    if not watch.has_stepped:
        return "first"
    if watch.at_save is not None or announced == STEPS.count != watch.last_checkpoint:
        watch.last_checkpoint = STEPS.count
        return "restarted" if _has_done("read") else "saved"
    return "later" if watch.to_follow else None


def _record(moment: Moment) -> None:
    watch, options = _WATCH, RECORDER.options
    is_checked = options.stop_at is not None or options.resumes
    is_fresh = moment == "first" and not _has_done("read") and not options.resumes
    if moment == "later":
        watch.to_follow -= 1
    elif not is_fresh:
        watch.to_follow = max(_FOLLOWED, options.steps_after or 0)
    found: list[Piece] = []
    try:
        reading = pieces.Reading(from_devices=is_checked or not is_fresh)
        found += reading.objects()
        if not is_fresh and (is_checked or moment != "later"):
            found += reading.weights(trained_too=moment != "later")
        if moment != "later" and not is_fresh:
            found += (*reading.schedules(), *reading.optimizers(large_tensors=True))
    except _UNREADABLE as error:
        RECORDER.say_once("unread-state", type(error).__name__)
    stack = RECORDER.places(frames.user_stack(frames.caller()))
    row, actions, at_save = RECORDER.log.count, tuple(watch.actions), watch.at_save or ()
    RECORDER.log.fact("state", Snapshot(moment, row, stack, actions, tuple(found), at_save))
