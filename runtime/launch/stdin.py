"""Giving every run the same standard input."""

import contextlib
import os
import stat
import tempfile
import threading
from collections.abc import Iterator


class Replay:
    """Keeps what is piped in. It reads only while a run does: the pipe may never be closed."""

    def __init__(self) -> None:
        self._start: int | None = None
        self._piped = False
        with contextlib.suppress(OSError):
            mode = os.fstat(0).st_mode
            self._piped = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
            self._start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        self._spool = tempfile.TemporaryFile() if self._piped else None  # noqa: SIM115
        self._size = 0
        self._ended = False
        self._reading = threading.Lock()
        self._spooling = threading.Lock()

    @contextlib.contextmanager
    def for_one_run(self) -> Iterator[int | None]:
        """A descriptor for the run's input, or None to let it inherit ours."""
        if not self._piped:
            if self._start is not None:
                os.lseek(0, self._start, os.SEEK_SET)
            yield None
            return
        reader, writer = os.pipe()
        threading.Thread(target=self._feed, args=(writer,), daemon=True).start()
        try:
            yield reader
        finally:
            os.close(reader)

    def _feed(self, writer: int) -> None:
        position = 0
        with contextlib.suppress(OSError):  # the run has ended
            while block := self._block_at(position):
                position += os.write(writer, block)
        os.close(writer)

    def _block_at(self, position: int) -> bytes:
        assert self._spool is not None
        if position >= self._size:
            with self._reading:  # an earlier run's feeder may be waiting for the same bytes
                if position >= self._size and not self._ended:
                    block = os.read(0, 65536)
                    with self._spooling:
                        self._spool.seek(self._size)
                        self._size += self._spool.write(block)
                    self._ended = not block
        with self._spooling:
            self._spool.seek(position)
            return self._spool.read(65536)
