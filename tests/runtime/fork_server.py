"""Imports torch once, and then forks a traced run for each line of input."""

import atexit
import gc
import json
import os
import random
import sys
import tempfile
import threading
import traceback
import types

import numpy as np
import torch

from detlint.runtime.record import session
from detlint.runtime.record.options import VARIABLE, Options


def run_script(request, variables):
    os.chdir(request["folder"])
    os.environ.update(request["variables"], **variables)
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv[:] = request["words"]
    sys.orig_argv[1:] = sys.argv
    sys.path[0] = os.getcwd()
    torch.seed(), np.random.seed(), random.seed()  # as in a new interpreter
    session.start(Options.decode(os.environ[VARIABLE]), at_boot=True)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath(sys.argv[0])
    with open(main.__file__) as script:
        exec(compile(script.read(), main.__file__, "exec"), vars(main))


def fork(request, variables):
    if pid := os.fork():
        return pid
    status = 0
    try:
        run_script(request, variables)
    except SystemExit as ending:
        status = ending.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def serve(request):
    with tempfile.TemporaryDirectory() as scratch:
        ranks = [
            {"RANK": str(rank), "WORLD_SIZE": "2", "RENDEZVOUS": f"file://{scratch}/store"}
            for rank in (0, 1)
        ]
        pids = [fork(request, variables) for variables in (ranks if request["ranks"] else [{}])]
        return max(abs(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) for pid in pids)


this_module = sys.modules["__main__"]  # its functions outlive its place in sys.modules
torch.set_num_threads(1)
torch.optim.SGD([torch.zeros(1)], 0.1).step()  # which imports the other half of torch
gc.freeze()
for line in sys.stdin:
    print(serve(json.loads(line)), flush=True)
