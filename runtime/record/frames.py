"""Whose code is on the stack: the user's, a library's, or that of a tool which does not count."""

import contextlib
import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import detlint
from detlint.runtime.record import backward_thread
from detlint.runtime.store.layout import LONGEST_LINE, PICKLED_CODE, Flag, Place

USER, LIBRARY, TORCH, STANDARD, TOOL, MACHINERY, OURS = range(7)

# Packages that draw names, identifiers and retry delays, and never training data.
# fmt: off
_TOOLS = (
    "_pytest/", "aiohttp/", "asyncio/", "backoff/", "botocore/", "clearml/", "comet_ml/",
    "coverage/", "datasets/fingerprint.py", "email/", "filelock/", "fsspec/", "grpc/", "httpx/",
    "huggingface_hub/", "importlib/metadata/", "importlib_metadata/", "mlflow/", "neptune/",
    "opentelemetry/", "requests/", "sentry_sdk/", "shutil.py", "sympy/", "tempfile.py",
    "tenacity/", "tensorboard/", "torch/distributed/elastic/", "urllib3/", "uuid.py", "wandb/",
    # What hosts a notebook. Its cells are the user's.
    "IPython/", "debugpy/", "ipykernel/", "jupyter_client/", "nbclient/", "nbformat/", "tornado/",
    "traitlets/", "zmq/",
)
# fmt: on
# Whatever these do before the user's code is reached depends on caches and import order.
_MACHINERY = (
    "torch/_dynamo/convert_frame.py",
    "torch/_inductor/compile_fx.py",
    "torch/_inductor/compile_worker/",
    "torch/_inductor/cpp_builder.py",
    "torch/_inductor/cpu_vec_isa.py",
    "torch/_inductor/runtime/triton_heuristics.py",
    "torch/_inductor/select_algorithm.py",
    "triton/",
)
_LAUNCHERS = (
    "accelerate",
    "coverage",
    "deepspeed",
    "ipykernel",
    "ipykernel_launcher",
    "joblib",
    "loky",
    "lightning",
    "pytest",
    "torch",
)
_MOST_CALLERS = 4
_DEEPEST_STACK = 16
_FETCHER = os.path.join("utils", "data", "_utils", "fetch.py")
_IS_FUNCTION = 1  # inspect.CO_OPTIMIZED
_listdir = os.listdir  # the real one: ours would record this
_STANDARD_LIBRARY = os.path.dirname(os.__file__).replace(os.sep, "/") + "/"
# An editable install keeps `runtime` beside the package, not in it.
_OUR_FOLDERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(detlint.__file__) + os.sep,
)

# As id(), which calls the audit hooks and so costs several times as much.
identity: Callable[[Any], int] = object.__hash__

RawPlace = tuple[str, int, str]  # file, line and function, before any lookup


def _after_option(option: str) -> str | None:
    """What follows one of the interpreter's own options, such as `-m`."""
    own = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return own[own.index(option) + 1] if option in own[:-1] else None


_MODULE, _COMMAND = _after_option("-m"), _after_option("-c")
# An installed package that is run with `-m` is the user's code, unless it is a launcher.
_MAIN_PACKAGE = _MODULE and _MODULE.partition(".")[0]
_MAIN_PACKAGE = None if _MAIN_PACKAGE in _LAUNCHERS else _MAIN_PACKAGE
_COMMAND_IS_USERS = _COMMAND is not None and not _COMMAND.startswith("from multiprocessing")
_SCRIPT = os.path.abspath(sys.argv[0]) if sys.argv and not (_MODULE or _COMMAND) else None


def _installed_name(filename: str) -> str | None:
    """The path beneath site-packages or the standard library; None for any other file."""
    path = filename.replace(os.sep, "/")
    for folder in ("/site-packages/", "/dist-packages/"):
        if folder in path:
            return path.rpartition(folder)[2]
    if path.startswith(_STANDARD_LIBRARY):
        return path.removeprefix(_STANDARD_LIBRARY)
    for entry in sys.path:  # `pip install --target`, Bazel and clusters' modules use any folder
        prefix = os.path.join(entry, "") if isinstance(entry, str) and entry else None
        if prefix and filename.startswith(prefix):
            name = path[len(prefix) :]
            if name.partition("/")[0] in _installed_in(prefix):
                return name
    torch_file = getattr(sys.modules.get("torch"), "__file__", None)
    if torch_file and filename.startswith(os.path.dirname(torch_file) + os.sep):  # from source
        return "torch" + path[len(os.path.dirname(torch_file)) :]
    return None


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    """The packages and modules that an installer has put in `folder`."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for info in (name for name in _listdir(folder) if name.endswith(".dist-info")):
            record = os.path.join(folder, info, "RECORD")
            with contextlib.suppress(OSError), open(record, errors="replace") as files:
                names.update(line.partition(",")[0].partition("/")[0] for line in files)
    return frozenset(names)


def _is_entry_point(filename: str) -> bool:
    folder, name = os.path.split(filename)
    return os.path.basename(folder) in ("bin", "Scripts") and not name.endswith(".py")


def _classify(filename: str) -> int:
    if filename.startswith(_OUR_FOLDERS):
        return OURS
    if filename.startswith("<frozen importlib"):
        return MACHINERY
    if filename.startswith("<"):
        typed = filename.startswith(("<stdin>", "<ipython", "<python-input", PICKLED_CODE))
        return USER if typed or (filename == "<string>" and _COMMAND_IS_USERS) else STANDARD
    if "torchinductor_" in filename or _is_entry_point(filename):
        return STANDARD
    name = _installed_name(filename)
    if name is None or name.partition("/")[0].removesuffix(".py") == _MAIN_PACKAGE:
        return USER
    if name.startswith(_MACHINERY):
        return MACHINERY
    if name.startswith(_TOOLS):
        return TOOL
    if name.startswith("torch/"):
        return LIBRARY if name.startswith("torch/utils/data/") else TORCH
    if filename == _SCRIPT:
        return USER
    is_standard = filename.replace(os.sep, "/") == _STANDARD_LIBRARY + name
    return STANDARD if is_standard else LIBRARY


class _Owners(dict[str, int]):
    def __missing__(self, filename: str) -> int:
        owner = self[filename] = _classify(filename)
        return owner


OWNERS = _Owners()


def caller(ours: int = 1) -> FrameType | None:
    """The innermost frame that is not the recorder's. The first `ours` are known to be."""
    try:
        frame: FrameType | None = sys._getframe(ours + 1)
    except ValueError:  # a thread of torch's own
        return None
    while frame is not None and OWNERS[frame.f_code.co_filename] == OURS:
        frame = frame.f_back
    return frame


def is_beneath(function: str, filename_end: str = "") -> bool:
    """Whether a function of that name is on the stack."""
    frame = caller()
    while frame is not None:
        if frame.f_code.co_name == function and frame.f_code.co_filename.endswith(filename_end):
            return True
        frame = frame.f_back
    return False


def locate(frame: FrameType | None) -> tuple[RawPlace | None, RawPlace | None, int]:
    """The innermost line of the user's, the library line beneath it, and BACKGROUND or 0."""
    user, library, flags = find(frame)
    return raw_place(user), raw_place(library), flags


def find(
    frame: FrameType | None, is_continued: bool = False
) -> tuple[FrameType | None, FrameType | None, int]:
    """As `locate`, but the frames themselves."""
    library = inside_torch = None
    flags = 0
    while frame is not None:
        owner = OWNERS[frame.f_code.co_filename]
        if owner == USER:
            break
        if owner == TORCH:
            inside_torch = inside_torch or frame
        elif owner == LIBRARY:
            library = library or frame
        elif owner == MACHINERY or (owner == TOOL and not library and not inside_torch):
            flags = Flag.BACKGROUND
        frame = frame.f_back
    if frame is None and not is_continued and (waiting := backward_thread.waiting_frame()):
        frame, beneath, more = find(waiting, is_continued=True)
        inside_torch, flags = inside_torch or beneath, flags | more
    return frame, library or inside_torch, flags


def callers(frame: FrameType | None) -> tuple[RawPlace, ...]:
    """The user's lines that lead to the innermost one, from the inside out."""
    return user_stack(frame, 1 + _MOST_CALLERS)[1:]


def user_stack(
    frame: FrameType | None, most: int = _DEEPEST_STACK, stop_at_loader: bool = False
) -> tuple[RawPlace, ...]:
    found: list[RawPlace] = []
    while frame is not None and len(found) < most:
        code = frame.f_code
        if OWNERS[code.co_filename] == USER:
            found.append((code.co_filename, frame.f_lineno or 0, code.co_name))
        elif stop_at_loader and code.co_filename.endswith(_FETCHER):
            break
        frame = frame.f_back
    return tuple(found)


def variables(frame: FrameType) -> dict[str, Any]:
    """The frame's own variables, and the globals that its code mentions."""
    code, own = frame.f_code, frame.f_locals
    found = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals}
    found.update(own)
    # Before Python 3.13 the frame holds on to this snapshot, which would outlast a `del`. It has
    # three references unless the program took it too, with locals().
    if code.co_flags & _IS_FUNCTION and type(own) is dict and sys.getrefcount(own) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            own.pop(name, None)
    return found


def raw_place(frame: FrameType | None) -> RawPlace | None:
    if frame is None:
        return None
    code = frame.f_code
    return code.co_filename, frame.f_lineno or 0, code.co_name


def resolve(raw: RawPlace | None, root: str, quoted: bool = False) -> Place | None:
    """Only the user's lines get their text, unless `quoted`."""
    if raw is None:
        return None
    filename, line, function = raw
    if OWNERS[filename] != USER:
        text = line_text(raw) if quoted else ""
        return Place(_installed_name(filename) or filename, line, function, text)
    return Place(_cell_name(filename) or shorten(filename, root), line, function, line_text(raw))


def line_text(raw: RawPlace) -> str:
    filename, line, _ = raw
    return linecache.getline(filename, line).strip()[:LONGEST_LINE]


def _cell_name(filename: str) -> str | None:
    """A notebook's cell runs under the name of a file that does not exist."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    describe = getattr(
        getattr(get_shell and get_shell(), "compile", None), "format_code_name", None
    )
    described = describe(filename) if describe else None
    return str(described[1]) if described else None


def shorten(path: str, root: str) -> str:
    return os.path.normpath(path).removeprefix(root + os.sep)
