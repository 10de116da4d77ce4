"""Losses, optimiser steps, and the weights around them."""

import functools
import gc
import weakref
from itertools import chain
from operator import itemgetter
from types import FrameType
from typing import Any

from detlint.runtime.record import (
    backward_thread,
    captures,
    environment,
    frames,
    last_step,
    modules,
    native,
    patching,
    results,
    rewrites,
    settings,
    sparse_tables,
    split_steps,
    step_limit,
    tensors,
    uses,
)
from detlint.runtime.record.frames import identity
from detlint.runtime.record.hooks import checkpoints, conversions, replicas, scalers
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS
from detlint.runtime.record.weight_schedule import Schedule
from detlint.runtime.store.layout import Flag, Form, Kind

_in_group = itemgetter("params")
_DRY_STEP = "_init_optim_state"
_Held = tuple[str, "weakref.ref[Any]", str]  # a weight's name, its module, and its name there


class _Watched:
    """What one optimiser changes: its parameters, and the buffers of the models that hold them."""

    # The native core reads slots in place.
    __slots__ = ("__dict__", "calls", "is_routine", "residents", "step_form", "steps")

    def __init__(self, optimizer: Any, parameters: list[Any]) -> None:
        self.step_form = Form(type(optimizer).__name__)
        self.ids = list(map(id, parameters))
        self.steps = 0
        self.is_routine = False  # the next step needs only its record, and those of `residents`
        self.calls = split_steps.Calls(optimizer)
        wanted = set(map(id, parameters))
        owners: dict[int, Any] = {}
        self.names: dict[int, str] = {}
        self.buffers: list[_Held] = []
        self.frozen: list[_Held] = []
        for name, module, attribute in modules.named_weights(modules.models_holding(parameters)):
            weight = modules.weight(module, attribute)
            if id(weight) in wanted:
                self.names[id(weight)], owners[id(weight)] = name, module
            else:
                is_parameter = isinstance(weight, tensors.torch.nn.Parameter)
                others = self.frozen if is_parameter else self.buffers
                others.append((name, weakref.ref(module), attribute))
        self.tables = {id(p) for p in parameters if sparse_tables.is_table(p, owners.get(id(p)))}
        named = [(self.names.get(id(parameter), ""), parameter) for parameter in parameters]
        dense = [(name, weight) for name, weight in named if id(weight) not in self.tables]
        self.residents = results.Residents([p for _, p in dense], [name for name, _ in dense])
        tables = [(name, weight) for name, weight in named if id(weight) in self.tables]
        self.schedule = Schedule([weight for _, weight in dense])
        last_step.watch(optimizer, named if self.schedule.interval > 1 else tables)

    def record(self, kind: Kind, parameters: list[Any], at: tuple[int, int]) -> None:
        if self.tables and kind == Kind.WEIGHT:
            for table in (p for p in parameters if id(p) in self.tables):
                sparse_tables.record(self.names.get(id(table), ""), table, at)
            parameters = [p for p in parameters if id(p) not in self.tables]
        if kind == Kind.INITIAL or not self.residents.hash_in_place(parameters, at):
            for parameter in parameters:
                name = self.names.get(id(parameter), "")
                results.record_tensor(kind, "parameter", name, parameter, at)
        if self.buffers:
            _record_held(kind, "buffer", self.buffers, at)
        if kind == Kind.INITIAL:
            _record_held(kind, "parameter", self.frozen, at)


def _record_held(kind: Kind, role: str, weights: list[_Held], at: tuple[int, int]) -> None:
    for name, reference, attribute in weights:
        module = reference()
        weight = None if module is None else modules.weight(module, attribute)
        if weight is not None:
            results.record_tensor(kind, role, name, weight, at)


_watched: dict[int, _Watched] = {}
native.share(watched=_watched, captures=captures, dry_step=_DRY_STEP)


def install(torch: Any) -> None:
    patching.on_undo(_watched.clear)
    _track_modules(torch)
    _watch_backward(torch)
    replicas.install(torch)
    conversions.install(torch)
    scalers.install(torch)
    optimizers = torch.optim.Optimizer
    patching.wrap(optimizers, "add_param_group", _note_optimizer, split_steps.note_group)
    from torch.optim.optimizer import (
        register_optimizer_step_post_hook,
        register_optimizer_step_pre_hook,
    )

    patching.on_undo(register_optimizer_step_pre_hook(_before_step).remove)
    patching.on_undo(register_optimizer_step_post_hook(_step_hook).remove)
    patching.wrap(torch.nn.Module, "_load_from_state_dict", _before_load, _after_load)


def _track_modules(torch: Any) -> None:
    def track(module: Any, name: Any, part: Any = None) -> None:
        modules.note_change(module)
        if issubclass(type(part), torch.nn.Module):  # it may get its own parts unannounced
            modules.track(part)

    hooks = torch.nn.modules.module
    for kind in ("module", "parameter", "buffer"):
        register = getattr(hooks, f"register_module_{kind}_registration_hook")
        patching.on_undo(register(patching.callback(track)).remove)
    patching.wrap(torch.nn.Module, "__setstate__", lambda args, _: track(args[0], None))  # deepcopy


def _watch_backward(torch: Any) -> None:
    run = torch.autograd._engine_run_backward  # below everything that Dynamo knows by identity

    @functools.wraps(run)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if patching.is_compiling():
            return run(*args, **kwargs)
        try:
            _on_backward(args, kwargs)
            return run(*args, **kwargs)
        except BaseException as error:
            patching.drop_our_frames(error)
            raise

    patching.replace(torch.autograd, "_engine_run_backward", wrapper)
    step_limit.when_ending(lambda: _refuse_backward_once_ended(torch.autograd))


@native.shortcut
def _on_backward(args: Arguments, kwargs: Keywords) -> None:
    if not THREAD.busy:
        patching.guarded(_before_backward, args, kwargs)


def _before_backward(args: Arguments, kwargs: Keywords) -> None:
    if RECORDER.autograd_flags() & Flag.BACKWARD:
        return  # a checkpoint's inner pass
    backward_thread.note_caller()
    if not kwargs.get("accumulate_grad", True):
        return  # autograd.grad
    loss = scalers.unscaled(args[0][0]) if args[0] and tensors.is_tensor(args[0][0]) else None
    if not captures.current:
        _backward_pass(args[0], loss)
        return
    with tensors.Unobserved():  # while it is held, each replay leaves its loss there
        held = None if loss is None else loss.detach()
    captures.current.after_replay.append(functools.partial(_backward_pass, (), held))


def _backward_pass(roots: Any, loss: Any) -> None:
    if not STEPS.has_optimizer:
        if not STEPS.backward:
            environment.record()  # the run may not get to its end
        elif not STEPS.explicit:
            STEPS.advanced()  # only now is the update that followed the last pass complete
        checkpoints.begin_step(None)
    STEPS.backward += 1
    uses.at_backward(roots)
    rewrites.check(training=True)
    if RECORDER.options.results and loss is not None:
        results.record_tensor(Kind.LOSS, "loss", "", loss, RECORDER.here(2))
    else:
        RECORDER.event(Kind.LOSS, Form("loss"))


def _refuse_backward_once_ended(autograd: Any) -> None:
    function = autograd._engine_run_backward

    def checked(*args: Any, **kwargs: Any) -> Any:
        step_limit.insist_on_ending()
        return function(*args, **kwargs)

    patching.replace(autograd, "_engine_run_backward", checked)


def _note_optimizer(args: Arguments, kwargs: Keywords) -> bool:
    STEPS.has_optimizer = True
    settings.note_built(args[0])
    return True


def _parameters(optimizer: Any) -> list[Any]:
    return list(chain.from_iterable(map(_in_group, optimizer.param_groups)))


@native.shortcut
def _is_no_step_of_its_own() -> bool:
    """Wrappers and subclasses call another optimiser's step within their own. And before it loads
    an optimiser, torch.distributed.checkpoint has it step with no learning rate, to make its state.
    """
    frame: FrameType | None = frames.caller()
    code = frame.f_code if frame else None
    while frame is not None:
        frame = frame.f_back
        if frame is not None and (frame.f_code is code or frame.f_code.co_name == _DRY_STEP):
            return True
    return False


def _before_step(optimizer: Any, *_: Any) -> None:
    if patching.is_compiling():
        return
    if identity(optimizer) not in _watched:
        _first_step(optimizer)
    if checkpoints.wants_step():
        _step_near_checkpoint(optimizer)


@patching.callback
def _step_near_checkpoint(optimizer: Any) -> None:
    if not _is_no_step_of_its_own():
        checkpoints.begin_step(optimizer)


def _before_first_step(optimizer: Any) -> None:
    if _is_no_step_of_its_own():
        return
    if captures.current:
        captures.current.before_replay.append(functools.partial(_begin_watching, optimizer))
    else:
        _begin_watching(optimizer)


def _begin_watching(optimizer: Any) -> None:
    if identity(optimizer) in _watched:
        return
    STEPS.has_optimizer = True
    environment.record()
    settings.record_optimizer(optimizer)
    parameters = _parameters(optimizer)
    rewrites.check(training=True)
    replicas.before_first_step()
    if parameters and tensors.is_in_shared_memory(parameters[0]):
        RECORDER.log.fact("shared-weights", True)
    watched = _watched[identity(optimizer)] = _Watched(optimizer, parameters)
    weakref.finalize(optimizer, _watched.pop, identity(optimizer), None)
    if RECORDER.options.results:
        watched.record(Kind.INITIAL, parameters, RECORDER.here())


_first_step = patching.callback(_before_first_step)


def _step_hook(optimizer: Any, *_: Any) -> None:
    if not patching.is_compiling():
        _on_step(optimizer)


@native.shortcut
def _on_step(optimizer: Any) -> None:
    if not THREAD.busy:
        patching.guarded(_after_step, optimizer)


def _after_step(optimizer: Any) -> None:
    if _is_no_step_of_its_own():
        return
    if captures.current:
        captures.current.before_replay.append(functools.partial(checkpoints.begin_step, optimizer))
        captures.current.after_replay.append(functools.partial(_end_call, optimizer))
    else:
        _end_call(optimizer)


def _end_call(optimizer: Any) -> None:
    if watched := _watched.get(identity(optimizer)):
        for parameters in watched.calls.steps_ended(_parameters(optimizer), STEPS.backward):
            _end_step(optimizer, parameters)
        watched.is_routine = (
            not (watched.buffers or watched.tables)
            and watched.steps > 0
            and watched.schedule.interval == 1
            and watched.calls.are_whole_steps
            and RECORDER.options.results
            and STEPS.are_only_counted()
            and replicas.is_done()
        )


def _end_step(optimizer: Any, parameters: list[Any]) -> None:
    watched, at = _watched[identity(optimizer)], RECORDER.here(2)
    watched.steps += 1
    is_first = watched.steps == 1
    # Where steps are skipped, the weights are held for the last one, and may have been replaced.
    is_held = watched.schedule.interval > 1
    if len(parameters) != len(watched.ids) or (is_held and [*map(id, parameters)] != watched.ids):
        old, watched = watched, _Watched(optimizer, parameters)
        watched.steps, watched.calls, _watched[identity(optimizer)] = old.steps, old.calls, watched
    if RECORDER.options.results and watched.schedule.is_due(watched.steps):
        watched.record(Kind.WEIGHT, parameters, at)
    form = RECORDER.form(watched.step_form)
    RECORDER.log.append(Kind.OPTIMIZER_STEP, at[0], form, 0, 0, 0, 0, at[1], 1 + is_first)
    STEPS.optimizer += 1
    replicas.after_step()
    if not STEPS.explicit:
        STEPS.advanced()


def _before_load(args: Arguments, kwargs: Keywords) -> list[int] | None:
    return modules.draws_overwritten_by(*args[:3]) if len(args) > 2 else None


def _after_load(overwritten: list[int], args: Arguments, result: None) -> None:
    module, state, prefix = args[:3]
    if overwritten:
        RECORDER.log.fact("overwritten", overwritten)
    loaded = [
        (prefix + name, w) for name, w in modules.own_weights(module) if prefix + name in state
    ]
    if loaded and not RECORDER.options.results:
        RECORDER.event(Kind.LOADED, Form("weight"))
    elif loaded:
        at = RECORDER.here()
        for name, weight in loaded:
            results.record_tensor(Kind.LOADED, "weight", name, weight, at)


def record_final_weights() -> None:
    """Covers what no optimiser changes: averaged copies, and weights updated by hand."""
    rewrites.check(training=True)
    gc.collect()  # or dead models would be hashed in some runs and not in others
    at = RECORDER.site(None, None), 0
    for model in modules.roots():
        for name, module, attribute in modules.named_weights([model]):
            weight = modules.weight(module, attribute)
            if not tensors.torch.nn.parameter.is_lazy(weight):
                results.record_tensor(Kind.FINAL, type(model).__name__, name, weight, at)
