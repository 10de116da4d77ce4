"""Starting the fork servers when they are first needed, and waiting for their children."""

import contextlib
import hashlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support import REPOSITORY

# The folder of the sockets. tests/conftest.py makes one for the whole run, and deletes it.
FOLDER_VARIABLE = "DETLINT_TEST_SERVERS"
# A developer may name a folder in which the servers that hold no detlint outlive a test run.
KEPT_FOLDER_VARIABLE = "DETLINT_KEPT_SERVERS"
# The accelerator for tests that are marked `device`. scripts/test-gpu names a real one.
DEVICE = os.environ.get("DETLINT_TEST_DEVICE", "standin")

_SOURCE = Path(__file__).with_name("server.py")
# Under a name in brackets, the recorder does not take the server's frames for the user's.
_START = f"exec(compile(open({str(_SOURCE)!r}).read(), '<fork server>', 'exec'))"
_VERSION = hashlib.sha256(_SOURCE.read_bytes() + os.fsencode(sys.executable)).hexdigest()[:8]
_LEFT_OUT = ("PYTHONDONTWRITEBYTECODE", "PYTHONHASHSEED", "PYTHONPATH", "PYTHONUNBUFFERED")
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _LEFT_OUT}
# A fork cannot use CUDA once its parent has looked for it, unless that asked NVML instead.
_GPU = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"} if DEVICE == "cuda" else {"CUDA_VISIBLE_DEVICES": ""}
_READ_AT_START = ("ATEN_", "LANG", "LC_", "MKL_", "OMP_", "OPENBLAS_", "PYTHON", "TORCH_")


def can_fork(environment):
    """False if `environment` changes a variable that the servers have already read."""

    def early(variables):
        names = (name for name in variables if name not in _LEFT_OUT)
        return {name: variables[name] for name in names if name.startswith(_READ_AT_START)}

    return sys.platform == "linux" and early(environment) == early(_ENVIRONMENT)


def _connect(preloaded, hash_seed):
    import fcntl

    kept = os.environ.get(KEPT_FOLDER_VARIABLE) if preloaded != "detlint" else None
    folder = Path(kept or os.environ[FOLDER_VARIABLE])
    folder.mkdir(parents=True, exist_ok=True)
    address = folder / f"{preloaded}-{hash_seed}-{_VERSION}"
    connection = socket.socket(socket.AF_UNIX)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if connection.connect_ex(str(address)):
            _start(address, preloaded, hash_seed)
            connection.connect(str(address))
    return connection


def _start(address, preloaded, hash_seed):
    """Requests queue on the socket while the server is still importing."""
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, open(f"{address}.log", "w") as log:
        listener.bind(str(address))
        listener.listen(64)
        server = subprocess.Popen(
            [sys.executable, "-c", _START, str(listener.fileno()), address, preloaded],
            cwd=REPOSITORY,
            env={**_ENVIRONMENT, **_GPU, "PYTHONHASHSEED": str(hash_seed)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        server.returncode = 0  # it outlives this object, which need not warn of that


class ForkedProcess:
    """`python WORDS` in a child of a server, with the parts of Popen that a launcher uses."""

    def __init__(self, preloaded, hash_seed, words, *, cwd, env, streams):
        self.args = words
        self.returncode = None
        self._connection = _connect(preloaded, hash_seed)
        env = {**env, **_GPU} if preloaded == "torch" else env
        request = {"words": words, "cwd": os.path.abspath(cwd or "."), "env": env}
        try:
            socket.send_fds(self._connection, [b"\0"], streams)
            self._connection.sendall(json.dumps(request).encode() + b"\n")
            self.pid = self._read_number()
        except OSError as error:
            logs = Path(self._connection.getpeername() + ".log").read_text()
            raise RuntimeError(f"the {preloaded} fork server has ended:\n{logs}") from error

    def _read_number(self):
        line = b""
        while not line.endswith(b"\n"):
            if not (byte := self._connection.recv(1)):
                raise ConnectionResetError
            line += byte
        return int(line)

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._connection], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._connection:
                self.returncode = self._read_number()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def abandon(self):
        """The server kills the child, and all that it started, unless it has already ended."""
        self._connection.close()


class ForkedRanks:
    """Ranks that end as under torchrun: if one fails, the others are stopped."""

    def __init__(self, ranks):
        self._ranks = ranks
        self.pid = ranks[0].pid
        self.returncode = None

    def poll(self):
        statuses = [rank.poll() for rank in self._ranks]
        if any(statuses):
            self.send_signal(signal.SIGTERM)
        if None not in statuses:
            self.returncode = int(any(statuses))
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() > started + timeout:
                raise subprocess.TimeoutExpired(self._ranks[0].args, timeout)
            time.sleep(0.02)
        return self.returncode

    def send_signal(self, number):
        for rank in self._ranks:
            rank.send_signal(number)

    def abandon(self):
        for rank in self._ranks:
            rank.abandon()
