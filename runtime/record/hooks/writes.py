"""Who writes which file, and where else the launcher should look for files once the run ends.

Nothing here reads a file. Python announces its own opens and renames to an audit hook. Native code
announces nothing, so the paths that the program mentions are noted as places to look.
"""

import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from detlint.runtime.record import copy_on_write, frames, imports, own_folders, patching
from detlint.runtime.record.patching import Arguments, Keywords
from detlint.runtime.record.recorder import RECORDER
from detlint.runtime.record.steps import STEPS
from detlint.runtime.store.caches import CACHE, TOOLS_RECORD, Caches, is_beneath
from detlint.runtime.store.layout import RUN_FOLDER_VARIABLE, Writing

_HDF5_FILE = "File.__init__"  # which also opens a file for reading
# Native writers: the function, and the position and name of its path. Any other is found by the
# launcher's search, but without the line that called it.
_NATIVE_WRITERS = {
    "cv2": ("imwrite", 0, "filename"),
    "h5py._hl.files": (_HDF5_FILE, 1, "name"),
    "pyarrow.feather": ("write_feather", 1, "dest"),
    "pyarrow.parquet.core": ("ParquetWriter.__init__", 1, "where"),
    "safetensors.numpy": ("save_file", 1, "filename"),
    "torch.autograd.profiler": ("profile.export_chrome_trace", 1, "path"),
    "torch.jit._script": ("RecursiveScriptModule.save", 1, "f"),
    "torch.serialization": ("_open_zipfile_writer_file.__init__", 1, "name"),
}
_LOGGERS = ("logging.", "loguru.")
_PROFILERS = ("cProfile.", "profile.", "pstats.", "torch.profiler.")
_HOUSEKEEPERS = ("_pytest.pathlib.", "filelock.")  # they write only locks
_SHELL_WORD = re.compile(r"(>>\s*)?([^\s'\"<>|;&=()]+)")
_MOST_WORDS = 200  # of one command
_LONGEST_PATH = 1024

# By path and site: the step of its last fact, and how many there have been.
_noted: dict[tuple[str, int], tuple[int, int]] = {}
_excluded: set[str] = set()


def install() -> None:
    forget()
    own_folders.MADE.clear()
    hooks: dict[str, imports.Hook] = {
        module: functools.partial(_wrap_writer, *writer)
        for module, writer in _NATIVE_WRITERS.items()
    }
    imports.after_import(hooks, fresh=False)


def forget() -> None:
    _noted.clear()
    _excluded.clear()


def _wrap_writer(function: str, position: int, keyword: str, module: Any, fresh: bool) -> None:
    def enter(args: Arguments, kwargs: Keywords) -> None:
        path = args[position] if len(args) > position else kwargs.get(keyword)
        mode = args[2] if len(args) > 2 else kwargs.get("mode", "r")
        if function != _HDF5_FILE or mode != "r":
            copy_on_write.before_write(path)
        note(path, Writing.REPLACE)

    class_name, _, name = function.rpartition(".")
    owner = getattr(module, class_name, None) if class_name else module
    if hasattr(owner, name):
        patching.wrap(owner, name, enter)


def absolute(path: Any, follow: bool = True) -> str | None:
    """None for a descriptor, an open file, or a path whose class the program defines."""
    if not isinstance(path, (str, bytes)) and not type(path).__module__.startswith("pathlib"):
        return None
    try:
        if follow:
            return os.path.realpath(os.fsdecode(path))
        folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
        return os.path.join(os.path.realpath(folder), name)
    except (OSError, TypeError, ValueError):
        return None


def note(path: Any, how: Writing, moved_from: str | None = None, follow: bool = True) -> None:
    """With `follow`, a link stands for the file that it leads to."""
    name = absolute(path, follow)
    if name is None or is_beneath(name, RECORDER.options.folder) or _is_cache(name, how):
        return
    site = RECORDER.here()[0]
    step, times = _noted.get((name, site), (-1, 0))
    if times and how in (Writing.APPEND, Writing.MENTION):
        return
    if step == STEPS.count and times > 1 and not moved_from:  # two show that it is overwritten
        return
    _noted[name, site] = STEPS.count, times + 1
    fact = {"path": name, "how": how.value, "site": site, "time": time.monotonic_ns()}
    if how is Writing.APPEND:
        fact["size"] = os.path.getsize(name) if os.path.isfile(name) else 0
    fact |= {"from": moved_from} if moved_from else {}
    fact |= {"log": True} if _is_caller_among(_LOGGERS) else {}
    RECORDER.log.fact("wrote", fact)


def _is_cache(path: str, how: Writing) -> bool:
    """By its place, or by who writes it. The launcher is told, since its search will find it."""
    roots = (RECORDER.options.root, os.environ.get(RUN_FOLDER_VARIABLE))
    if excluded := Caches(*filter(None, roots)).excluded(path):
        if excluded.reason and how is not Writing.MENTION:
            _exclude(*excluded)
    elif _is_machinery_at_work():
        _exclude(path, CACHE)
    elif _is_caller_among(_PROFILERS):
        _exclude(path, TOOLS_RECORD)
    elif _is_caller_among(_HOUSEKEEPERS):
        _exclude(path, "")
    else:
        return False
    return True


def _exclude(path: str, reason: str) -> None:
    if path not in _excluded:
        _excluded.add(path)
        RECORDER.log.fact("excluded", [path, reason])


def _library_frames() -> Iterator[Any]:
    """Those between the recorder and the innermost line of the user's."""
    frame = frames.caller()
    while frame is not None and frames.OWNERS[frame.f_code.co_filename] != frames.USER:
        yield frame
        frame = frame.f_back


def _is_machinery_at_work() -> bool:
    return any(frames.OWNERS[f.f_code.co_filename] == frames.MACHINERY for f in _library_frames())


def _is_caller_among(modules: tuple[str, ...]) -> bool:
    callers = (f"{frame.f_globals.get('__name__')}." for frame in _library_frames())
    return any(caller.startswith(modules) for caller in callers)


def opened(path: Any, mode: object, flags: int) -> None:
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return
    if (frame := frames.caller()) and frame.f_code.co_name == "_get_default_tempdir":
        return  # tempfile tries out its folder
    appends = flags & os.O_APPEND and not flags & os.O_TRUNC
    replaces = flags & (os.O_TRUNC | os.O_EXCL)
    note(path, Writing.APPEND if appends else Writing.REPLACE if replaces else Writing.UPDATE)


def _renamed(source: Any, target: Any, *_: object) -> None:
    if origin := absolute(source, follow=False):
        note(target, Writing.MOVE, origin, follow=False)


def _linked(source: Any, target: Any, *_: object) -> None:
    note(target, Writing.REPLACE, follow=False)


def _started(words: Any) -> None:
    """A child that is not Python may write to any path on its command line."""
    parts = words if isinstance(words, (list, tuple)) else [words]
    text = " ".join(os.fsdecode(p) for p in parts if isinstance(p, (str, bytes)) or absolute(p))
    if frames.locate(frames.caller())[2]:
        return
    for appends, word in _SHELL_WORD.findall(text)[1:_MOST_WORDS]:
        if not word.startswith("-") and len(word) < _LONGEST_PATH:
            note(word, Writing.APPEND if appends else Writing.MENTION)


def opened_process(program: Any, words: Any, folder: Any, *_: object) -> None:
    _started(words)
    _search(folder)


def _executed(code: Any) -> None:
    """The paths outside the working folder that the user's code spells out."""
    if type(code) is not CodeType or frames.OWNERS[code.co_filename] != frames.USER:
        return
    for constant in _strings(code):
        text = os.environ.get(constant, constant) if constant.isidentifier() else constant
        if text.startswith((os.sep, "~" + os.sep, os.pardir + os.sep)) and "\n" not in text:
            _search(os.path.expanduser(text))


def _strings(holder: CodeType | tuple[Any, ...]) -> Iterator[str]:
    for constant in holder.co_consts if isinstance(holder, CodeType) else holder:
        if isinstance(constant, (CodeType, tuple)):
            yield from _strings(constant)
        elif type(constant) is str and len(constant) < _LONGEST_PATH:
            yield constant


def _search(path: Any) -> None:
    if (name := absolute(path)) and not is_beneath(name, RECORDER.options.root):
        RECORDER.say_once("search", name)


def _made_folder(path: Any, *_: object) -> None:
    if (name := absolute(path)) and not _is_machinery_at_work():
        own_folders.MADE.add(name)
        _search(name)


# By the audit event's name. `open` is passed on by hooks/files.py, which wants it too.
AUDITED: dict[str, Callable[..., None]] = {
    "exec": _executed,
    "os.chdir": _search,
    "os.exec": lambda path, words, *_: _started(words),
    "os.link": _linked,
    "os.mkdir": _made_folder,
    "os.posix_spawn": lambda path, words, *_: _started(words),
    "os.rename": _renamed,
    "os.symlink": _linked,
    "os.system": _started,
    "sqlite3.connect": lambda path: note(path, Writing.MENTION),
}
