"""The process's one recorder: its log, its tables of sites and forms, and how it gives up."""

import _thread
import contextlib
import linecache
import os
import signal
import sys
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, NamedTuple

from detlint.runtime.record import frames, native, trails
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

_MOST_TRAILS = 10_000  # a program may recurse, or compile new code, for ever

RawSite = tuple[RawPlace | None, RawPlace | None, str, str, Loader | None, tuple[RawPlace, ...]]


class Resolved(NamedTuple):
    """What a trail means."""

    site: int
    flags: int  # those that follow from the stack alone
    codes: list[CodeType]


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
    # The native core reads slots in place.
    __slots__ = (
        "__dict__",
        "_forms",
        "autograd_flags",
        "log",
        "on",
        "options",
        "resolved",
        "writer_of",
    )
    log: Log

    def __init__(self) -> None:
        self.on = False
        self.options = Options()
        self.autograd_flags: Callable[[], int] = _no_flags
        self.writer_of: Callable[[Any], int] | None = None  # set while operators are hashed
        self.on_new_site: Callable[[int], None] | None = None
        self._sites: dict[RawSite, int] = {}
        self._raw_sites: dict[int, RawSite] = {}
        self.resolved: dict[Hashable, Resolved] = {}  # by a trail, with its thread and loader
        self._forms: dict[Form, int] = {}
        self._said: set[tuple[str, Hashable]] = set()
        self._kept: set[str] = set()
        self._main_thread = 0

    def open(self, options: Options) -> None:
        """Begin a new log: at start-up, and again in a forked child."""
        self.options = options
        self.log = Log(options.folder, options.max_bytes)
        self._sites, self.resolved, self._forms, self._said = {}, {}, {}, set()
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

    @native.shortcut
    def here(self, ours: int = 1) -> tuple[int, int]:
        """The number of the calling site, and the flags that apply there.

        The innermost `ours` frames are known to be the recorder's, and are not looked at.
        """
        thread = THREAD
        key = trails.trail(ours + 1, trails.TO_USER)[0], thread.name, thread.loader
        known = self.resolved.get(key)
        if known is None:
            user, library, flags = frames.locate(frames.caller())
            known = self.remember(key, self.site(user, library), flags)
        return known.site, known.flags | thread.flags | self.autograd_flags()

    def remember(self, key: tuple[Hashable, ...], site: int, flags: int) -> Resolved:
        """Keep what the present stack means. `key` is its trail, the thread's name, and more."""
        known = Resolved(site, flags, trails.codes())
        if len(self.resolved) >= _MOST_TRAILS:
            self.resolved.clear()
        # A backward pass on torch's own thread is placed by the stack of the thread that waits.
        is_own = not self.autograd_flags() & Flag.BACKWARD or any(
            frames.OWNERS[code.co_filename] == frames.USER for code in known.codes
        )
        if is_own and key[1] is not None:  # every new thread is nameless until its first site
            self.resolved[key] = known
        return known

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
        key = trails.trail(2, trails.TO_END)[0], THREAD.name, THREAD.loader, site
        known = self.resolved.get(key)
        if known is None:
            user, library, module = self._raw_sites[site][:3]
            longer = self.site(user, library, module, frames.callers(frames.caller()))
            known = self.remember(key, longer, 0)
        return known.site

    def has_user(self, site: int) -> bool:
        return self._raw_sites[site][0] is not None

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
native.share(recorder=RECORDER, thread=THREAD, hash_bytes=hash_bytes)
