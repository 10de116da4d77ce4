"""The process's one recorder: its log, its tables of sites and forms, and how it gives up."""

import _thread
import contextlib
import linecache
import os
import signal
import sys
from collections.abc import Callable, Hashable
from typing import Any

from detlint.runtime.record import frames
from detlint.runtime.record.frames import RawPlace
from detlint.runtime.record.hashing import HASH_NAME, hash_bytes
from detlint.runtime.record.log import Log, SizeLimitReached, Slot
from detlint.runtime.record.options import Options
from detlint.runtime.store.layout import (
    REVISION,
    SOURCE_SUFFIX,
    Flag,
    Form,
    Kind,
    Loader,
    Place,
    Site,
)

_MOST_POSITIONS = 100_000  # a program may compile new code for ever

RawSite = tuple[RawPlace | None, RawPlace | None, str, str, Loader | None, tuple[RawPlace, ...]]


class ThreadState(_thread._local):
    def __init__(self) -> None:
        self.busy = False  # inside the recorder, or inside a call that it records as a whole
        self.name: str | None = None
        self.flags = 0
        self.loader: Loader | None = None
        self.workers_started = 0
        self.run: Any = None  # the draws in a row that may be folded into one record


THREAD = ThreadState()


def _no_flags() -> int:
    return 0


class Recorder:
    log: Log

    def __init__(self) -> None:
        self.on = False
        self.options = Options()
        self.autograd_flags: Callable[[], int] = _no_flags
        self.writer_of: Callable[[Any], int] | None = None  # set while operators are hashed
        self.on_new_site: Callable[[int], None] | None = None
        self._sites: dict[RawSite, int] = {}
        self._raw_sites: dict[int, RawSite] = {}
        self._positions: dict[tuple[Any, ...], tuple[int, object, object]] = {}
        self._forms: dict[Form, int] = {}
        self._said: set[tuple[str, Hashable]] = set()
        self._kept: set[str] = set()
        self._main_thread = 0

    def open(self, options: Options) -> None:
        """Begin a new log: at start-up, and again in a forked child."""
        self.options = options
        self.log = Log(options.folder, options.max_bytes)
        self._sites, self._positions, self._forms, self._said = {}, {}, {}, set()
        self._kept = set()
        self._main_thread = _thread.get_ident()
        ThreadState.__init__(THREAD)
        self.on = True
        header = {
            "pid": os.getpid(),
            "parent": os.getppid(),
            "started": self.log.started,
            "arguments": sys.orig_argv[1:],
            "rank": os.environ.get("RANK"),
            "hash": HASH_NAME,
            "revision": REVISION,
        }
        try:
            self.log.fact("process", header)
        except OSError as error:
            self.fail(error)

    def here(self) -> tuple[int, int]:
        """The number of the calling site, and the flags that apply there."""
        user, library, flags = frames.find(frames.caller(2))
        thread = THREAD
        user_code, user_offset = (user.f_code, user.f_lasti) if user else (None, 0)
        code, offset = (library.f_code, library.f_lasti) if library else (None, 0)
        # A line's number takes a search to find, so known sites go by their place in the bytecode.
        key = id(user_code), user_offset, id(code), offset, thread.name, thread.loader
        known = self._positions.get(key)
        if known is None:
            site = self.site(frames.raw_place(user), frames.raw_place(library))
            known = site, user_code, code  # held, so that their ids stay theirs
            if key[4] is not None and len(self._positions) < _MOST_POSITIONS:
                self._positions[key] = known
        return known[0], flags | thread.flags | self.autograd_flags()

    def site(
        self,
        user: RawPlace | None,
        library: RawPlace | None,
        module: str = "",
        callers: tuple[RawPlace, ...] = (),
    ) -> int:
        thread = THREAD
        if thread.name is None:
            self._name_thread()
        key = (user, library, module, thread.name or "", thread.loader, callers)
        number = self._sites.get(key)
        if number is None:
            site = Site(self.place(user), self.place(library), *key[2:5], self.places(callers))
            number = self._define(self._sites, key, "site", site)
            self._raw_sites[number] = key
            if self.on_new_site:
                self.on_new_site(number)
        return number

    def with_callers(self, site: int) -> int:
        """The same site, with the user's lines that lead to it now."""
        user, library, module = self._raw_sites[site][:3]
        return self.site(user, library, module, frames.callers(frames.caller()))

    def places(self, raws: tuple[RawPlace, ...]) -> tuple[Place, ...]:
        return tuple(filter(None, map(self.place, raws)))

    def place(self, raw: RawPlace | None, quoted: bool = False) -> Place | None:
        """A line as the trace names it. If it has its text, the trace keeps a copy of its file."""
        place = frames.resolve(raw, self.options.root, quoted)
        if raw and place and place.text and raw[0] not in self._kept:
            self._kept.add(raw[0])
            content = "".join(linecache.getlines(raw[0])).encode(errors="replace")
            digest = f"{hash_bytes(content):016x}"
            copy = os.path.join(self.options.folder, digest + SOURCE_SUFFIX)
            with contextlib.suppress(FileExistsError), open(copy, "xb") as file:
                file.write(content)
            self.log.fact("source", [place.file, digest])
        return place

    def form(self, form: Form) -> int:
        number = self._forms.get(form)
        return self._define(self._forms, form, "form", form) if number is None else number

    def _define(self, table: dict[Any, int], key: Any, name: str, content: Any) -> int:
        with self.log.lock:
            if key not in table:
                self.log.fact(name, content)
                table[key] = len(table)
            return table[key]

    def is_on_main_thread(self) -> bool:
        return _thread.get_ident() == self._main_thread

    def _name_thread(self) -> None:
        # Not current_thread(): on a thread that torch started, it registers a dummy for good.
        thread = getattr(sys.modules.get("threading"), "_active", {}).get(_thread.get_ident())
        # A backward pass on an accelerator runs on torch's thread while the caller waits.
        if self.is_on_main_thread() or self.autograd_flags() & Flag.BACKWARD:
            THREAD.name = ""
            return
        THREAD.name = getattr(thread, "name", "thread")
        THREAD.flags |= Flag.DAEMON if getattr(thread, "daemon", True) else 0

    def event(self, kind: Kind, form: Form, value: int = 0, count: int = 1) -> Slot:
        """Record an event at the calling site."""
        site, flags = self.here()
        THREAD.run = None
        return self.log.append(kind, site, self.form(form), value=value, flags=flags, count=count)

    def say_once(self, name: str, content: Hashable) -> None:
        if (name, content) not in self._said:
            self._said.add((name, content))
            self.log.fact(name, content)

    def fail(self, error: Exception) -> None:
        """Stop recording and let the program go on, unless `error` is the program's own."""
        if _raised_by_signal_handler(error):
            raise error
        if not self.on:
            return
        self.on = False
        if isinstance(error, SizeLimitReached):
            reason = "the trace reached --max-size"
        elif isinstance(error, OSError):
            reason = f"the trace could not be written ({error.strerror or error})"
        else:
            reason = f"the recorder failed ({error!r})"
        with contextlib.suppress(OSError, ValueError):
            self.log.mark_stopped()
            self.log.fact("stopped", reason)
        warn(f"recording stopped, and the program goes on: {reason}")


def _raised_by_signal_handler(error: BaseException) -> bool:
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    unwrapped = [getattr(handler, "func", handler) for handler in handlers]  # functools.partial
    codes = [getattr(handler, "__code__", None) for handler in unwrapped]
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code in codes or frames.OWNERS[code.co_filename] == frames.USER:
            return True
        entry = entry.tb_next
    return False


def warn(message: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, f"detlint: {message}\n".encode(errors="replace"))


RECORDER = Recorder()
