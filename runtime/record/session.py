"""Starting and stopping the recording of this process."""

import atexit
import functools
import os

from detlint.runtime.record import environment, generators, imports, modules, patching, results
from detlint.runtime.record.hooks import (
    files,
    numpy_random,
    operators,
    processes,
    stdlib_random,
    torch_setup,
    training,
)
from detlint.runtime.record.options import Options
from detlint.runtime.record.recorder import RECORDER, THREAD
from detlint.runtime.record.steps import STEPS, Steps


def start(options: Options, *, at_boot: bool = False) -> None:
    """Record into `options.folder`. Unless `at_boot`, generators may have been seeded already."""
    import random  # noqa: F401  (its fork handler must run before ours)

    RECORDER.open(options)
    _forget()
    _register_once()
    patching.guarded(_install, at_boot)


def stop() -> None:
    """End the recording, and leave the process as `start` found it."""
    _close()
    patching.undo_all()
    generators.forget()


def _install(at_boot: bool) -> None:
    files.install()
    processes.install_os()
    hooks: dict[str, imports.Hook] = {
        "random": stdlib_random.install,
        "numpy.random": numpy_random.install,
        "torch": torch_setup.install,
        "torch._dynamo.variables.user_defined": torch_setup.keep_graph_break,
        "subprocess": lambda module, _: processes.install_subprocess(module),
        "multiprocessing.process": lambda module, _: processes.install_multiprocessing(module),
        "torch.distributed.distributed_c10d": lambda m, _: processes.install_distributed(m),
    }
    imports.after_import(hooks, fresh=at_boot)


@functools.cache
def _register_once() -> None:
    atexit.register(_close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)


def _forget() -> None:
    on_step, has_optimizer = STEPS.on_step, STEPS.has_optimizer
    Steps.__init__(STEPS)
    STEPS.on_step, STEPS.has_optimizer = on_step, has_optimizer
    results.forget()
    modules.forget_draws()


def _after_fork() -> None:
    if THREAD.busy:  # subprocess is about to exec: the program that it runs must speak for itself
        RECORDER.on = False
    if RECORDER.on:
        RECORDER.open(RECORDER.options)  # the inherited mapping is the parent's file
        _forget()
        generators.after_fork()
        operators.after_fork()
        patching.guarded(stdlib_random.after_fork)


def _close() -> None:
    patching.guarded(_record_ending)
    RECORDER.on = False


def _record_ending() -> None:
    generators.audit()
    if RECORDER.options.results and modules.roots():
        training.record_final_weights()
    results.flush()
    environment.record()
