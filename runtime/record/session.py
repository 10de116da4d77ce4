"""Starting and stopping the recording of this process."""

import atexit
import functools
import gc
import os
import sys
import weakref
from typing import Any

from detlint.runtime.record import (
    device_hashes,
    environment,
    generators,
    imports,
    last_step,
    module_dumps,
    modules,
    numpy_views,
    patching,
    repeated_reads,
    rewrites,
    shutdown,
    stand_ins,
    step_limit,
    tensors,
)
from detlint.runtime.record.hooks import (
    checkpoints,
    clocks,
    files,
    memory,
    new_paths,
    numpy_random,
    operators,
    printing,
    processes,
    stdlib_random,
    torch_setup,
    training,
    warning_sites,
    writes,
)
from detlint.runtime.record.options import Options
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS, Steps

_older_modules: "list[weakref.ref[Any]]" = []  # those that were built before the recording began


def start(options: Options, *, at_boot: bool = False) -> None:
    """Record into `options.folder`. Unless `at_boot`, generators may have been seeded already."""
    import random  # noqa: F401  (its fork handler must run before ours)

    RECORDER.open(options)
    _forget()
    _register_once()
    patching.guarded(_install, at_boot)


def close() -> None:
    """End the recording. The hooks then only pass calls on."""
    patching.guarded(_record_ending)
    RECORDER.on = False


def stop() -> None:
    """End the recording, and leave the process as `start` found it."""
    close()
    patching.undo_all()
    generators.forget()
    Steps.__init__(STEPS)
    _older_modules.clear()
    for module in modules.tracked():
        modules.untrack(module)


def _install(at_boot: bool) -> None:
    for pattern in RECORDER.options.dump:
        RECORDER.log.fact("dump-pattern", pattern)
    if RECORDER.options.every > 1:
        RECORDER.log.fact("every", RECORDER.options.every)
    if RECORDER.options.checkout:
        from detlint.runtime.record import checkout

        checkout.install()  # first, so that the other hooks see the paths that it leaves
    files.install()
    processes.install_os()
    step_limit.install()
    clocks.install(at_boot)
    printing.install(at_boot)
    new_paths.install()
    hooks: dict[str, imports.Hook] = {
        **memory.hooks(),
        "datetime": clocks.install_datetime,
        "tempfile": new_paths.install_tempfile,
        "uuid": new_paths.install_uuid,
        "ipykernel.iostream": printing.install_kernel,
        "inspect": lambda module, _: stand_ins.add_signatures(module),
        "warnings": warning_sites.install,
        "random": stdlib_random.install,
        "numpy.random": numpy_random.install,
        "torch": _install_torch,
        "torch._dynamo.variables.user_defined": torch_setup.keep_graph_break,
        "subprocess": lambda module, _: processes.install_subprocess(module),
        "multiprocessing.process": lambda module, _: processes.install_multiprocessing(module),
        "torch.distributed.distributed_c10d": lambda m, _: processes.install_distributed(m),
    }
    imports.after_import(hooks, fresh=at_boot)
    if RECORDER.options.statements:
        from detlint.runtime.record.hooks import statements

        statements.install()
    if RECORDER.options.pins:
        from detlint.runtime.record.hooks import pins  # other runs are spared its imports

        pins.install()
    if RECORDER.options.patched is not None:
        from detlint.runtime.record.hooks import patched_source

        patched_source.install()


def _install_torch(torch: Any, fresh: bool) -> None:
    torch_setup.install(torch, fresh)
    if tensors.torch is None:
        return
    patching.on_undo(shutdown.hold_kernels)
    if RECORDER.options.dump:
        module_dumps.install(torch)
    if not fresh:
        _find_older_modules(torch.nn.Module)
        if member := rank_and_world():
            RECORDER.log.fact("rank", member[0])


def rank_and_world() -> list[int] | None:
    """If this process has already joined a group of several."""
    distributed: Any = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    world = distributed.get_world_size() if joined else 1
    return [distributed.get_rank(), world] if world > 1 else None


def _find_older_modules(base: type) -> None:
    """Nothing but the collector knows them, and their parts need names."""
    classes, pending = set(), [base]
    while pending:
        classes.add(id(latest := pending.pop()))
        pending += type.__subclasses__(latest)
    for found in [found for found in gc.get_objects() if id(type(found)) in classes]:
        modules.track(found)
        _older_modules.append(weakref.ref(found))


@functools.cache
def _register_once() -> None:
    atexit.register(close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _forget() -> None:
    on_step, has_optimizer = STEPS.on_step, STEPS.has_optimizer
    Steps.__init__(STEPS)
    STEPS.on_step, STEPS.has_optimizer = on_step, has_optimizer
    device_hashes.forget()
    rewrites.forget()
    writes.forget()
    checkpoints.forget()
    last_step.forget()
    repeated_reads.forget()
    modules.forget_draws()


def _after_fork() -> None:
    if THREAD.busy:  # subprocess is about to exec: the program that it runs must speak for itself
        RECORDER.on = False
    printing.after_fork()
    if RECORDER.on:
        RECORDER.open(RECORDER.options)  # the inherited mapping is the parent's file
        clocks.after_fork()
        _forget()
        generators.after_fork()
        operators.after_fork()
        patching.guarded(stdlib_random.after_fork)


def _record_ending() -> None:
    generators.audit()
    for reference in _older_modules:  # they may belong to other work, and differ for its reasons
        modules.untrack(reference())
    if RECORDER.options.results and modules.roots():
        training.record_final_weights()
    last_step.record()
    numpy_views.flush()
    repeated_reads.flush()
    device_hashes.flush()
    printing.flush()
    clocks.flush()
    environment.record()
