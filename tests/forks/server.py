"""Imports what is slow to import once, then forks a child that acts as `python ARGS` on request.

A request carries the arguments, environment, folder and standard streams. The answers are two
lines: the child's pid, and then its status. The server ends when its socket is deleted, or when
it has been idle for long.
"""

import atexit
import contextlib
import gc
import importlib
import importlib.machinery
import io
import json
import os
import pkgutil
import random
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
import time
import types
import weakref

LONGEST_IDLE = 900  # seconds


def preload_numpy():
    """Nothing of detlint: each child imports and starts the recorder as a real process does."""
    import numpy.random  # noqa: F401


def preload_torch():
    import torch

    preload_numpy()
    torch.set_num_threads(1)  # a fork cannot use its parent's thread pool
    torch.optim.SGD([torch.zeros(1)], 0.1).step()  # which imports the other half of torch

    # The recorder looks up every operator as it starts, which is a fifth of a short run.
    look_up = torch._C._get_operation_overload
    names = (name.partition(".")[::2] for name in torch._C._dispatch_get_all_op_names())
    known = {name: look_up(*name) for name in names}
    torch._C._get_operation_overload = lambda *name: known.get(name) or look_up(*name)


def preload_detlint():
    import tests.forks.commands  # noqa: F401
    from detlint.cli import app
    from detlint.errors import DetlintError

    for package in ("lint", "rules", "output", "runtime.compare", "runtime.launch"):
        path = importlib.import_module(f"detlint.{package}").__path__
        for module in pkgutil.walk_packages(path, f"detlint.{package}."):
            importlib.import_module(module.name)
    # typer and the linter load more as they are first used.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with open("first.py", "w") as file:
            file.write("import torch\ntorch.rand(1)\n")
        for words in (["check", "--isolated"], ["diff", "absent", "absent"]):
            with contextlib.suppress(DetlintError):
                app(words, standalone_mode=False)
        os.chdir("/")
    sys.stdout.flush()


def preload(name):
    """Return the exit handlers that the imports registered, which must run before the recorder's.

    Handlers run last first, so a child registers these again once the recorder has started.
    """
    handlers, register = [], atexit.register

    def remember(function, *args, **kwargs):
        handlers.append((function, args, kwargs))
        return function

    atexit.register = remember
    {"numpy": preload_numpy, "torch": preload_torch, "detlint": preload_detlint}[name]()
    atexit.register = register
    for finalizer in list(weakref.finalize._registry):
        finalizer.atexit = False  # torch would take its operators apart, which is slow
    gc.collect()
    gc.freeze()
    return handlers


def serve(listener, address):
    """Return a request and its streams, in the child that is to run it."""
    woken, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    clients, last_used = {}, time.monotonic()
    while os.path.exists(address) and (clients or time.monotonic() < last_used + LONGEST_IDLE):
        ready, _, _ = select.select([listener, woken, *clients.values()], [], [], 0.5)
        if woken in ready:
            woken.recv(4096)
        for pid, client in list(clients.items()):
            if client in ready:  # it has gone, so nobody waits for this child
                os.kill(pid, signal.SIGKILL)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, 0 if client in ready else os.WNOHANG)
            if ended:
                with clients.pop(pid), contextlib.suppress(OSError):
                    client.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        if listener in ready:
            client, _ = listener.accept()
            last_used = time.monotonic()
            _, streams, _, _ = socket.recv_fds(client, 1, 3)
            with client.makefile("rb") as lines:
                request = lines.readline()
            if (pid := os.fork()) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for other in (listener, woken, wake, client, *clients.values()):
                    other.close()
                return json.loads(request), streams
            for stream in streams:
                os.close(stream)
            clients[pid] = client
            with contextlib.suppress(OSError):
                client.sendall(b"%d\n" % pid)
    os._exit(0)


def become_new_interpreter(request, streams):
    os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = sys.__stdin__ = standard_stream(0, sys.stdin)
    sys.stdout = sys.__stdout__ = standard_stream(1, sys.stdout)
    sys.stderr = sys.__stderr__ = standard_stream(2, sys.stderr)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tempfile.tempdir = None
    random.seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()

    words = request["words"]
    sys.orig_argv[1:] = words
    sys.argv[:] = [words[0], *words[2:]] if words[0] in ("-c", "-m") else words
    extra = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep) if p]
    sys.path[:1] = extra
    sys.modules["__main__"] = types.ModuleType("__main__")
    if importlib.machinery.PathFinder.find_spec("sitecustomize", extra):
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")


def standard_stream(number, old):
    unbuffered = bool(number and os.environ.get("PYTHONUNBUFFERED"))
    binary = open(number, "wb" if number else "rb", 0 if unbuffered else -1, closefd=False)  # noqa: SIM115
    getattr(binary, "raw", binary).name = old.name
    by_line = not unbuffered and (number == 2 or binary.isatty())
    stream = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, unbuffered)
    stream.mode = old.mode
    return stream


def run_main(words):
    """Return the exit status, or the negative of a signal to end by."""
    main = sys.modules["__main__"]
    try:
        if words[0] == "-m":
            sys.path.insert(0, os.getcwd())
            runpy._run_module_as_main(words[1])
        elif words[0] == "-c":
            sys.path.insert(0, "")
            exec(compile(words[1], "<string>", "exec"), vars(main))
        else:
            main.__file__ = os.path.abspath(words[0])
            sys.path.insert(0, os.path.dirname(os.path.realpath(words[0])))
            with io.open_code(main.__file__) as script:
                source = script.read()
            exec(compile(source, main.__file__, "exec"), vars(main))
    except SystemExit as ending:
        if ending.code is None or isinstance(ending.code, int):
            return (ending.code or 0) & 0xFF
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException as error:
        error.__traceback__ = error.__traceback__.tb_next
        sys.last_type, sys.last_value = type(error), error
        sys.last_traceback = error.__traceback__
        sys.excepthook(type(error), error, error.__traceback__)
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def end(status):
    """As Python ends, but without taking the preloaded modules apart, which is slow."""
    threading._shutdown()
    atexit._run_exitfuncs()
    # Only what the child made is listed: the rest is frozen.
    files = [found for found in gc.get_objects() if issubclass(type(found), io.IOBase)]
    for file in (sys.stdout, sys.stderr, *files):
        with contextlib.suppress(Exception):
            file.flush()
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def main(listening, address, name):
    exit_handlers = preload(name)
    request, streams = serve(socket.socket(fileno=int(listening)), address)
    become_new_interpreter(request, streams)
    for function, args, kwargs in exit_handlers:
        atexit.register(function, *args, **kwargs)
    end(run_main(request["words"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
