"""The files of one run: what its folders held before it, and what has changed once it ends."""

import contextlib
import heapq
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import xxhash

from detlint.runtime.launch.written import search
from detlint.runtime.launch.written.claims import Claim, Claims
from detlint.runtime.launch.written.keeping import Keeper
from detlint.runtime.launch.written.search import Search, Stamp
from detlint.runtime.record.options import Options
from detlint.runtime.store.caches import Caches, is_beneath
from detlint.runtime.store.contents.spans import Unparsable
from detlint.runtime.store.layout import MANIFEST, RUN_FOLDER_VARIABLE, Writing
from detlint.runtime.store.outputs import Outputs, Skipped

_LOG_NAME = re.compile(r"(^|[._-])(logs?|stdout|stderr)([._-]|\d*$)|\.(out|err)$", re.IGNORECASE)
_EDITORS = re.compile(r"\.ipynb$|\.sw[a-p]$|~$|/\.#[^/]*$")
_MOST_FINGERPRINTS = 200
_FINGERPRINTED = 4096  # bytes, at each end of a file
_MOST_TOO_LARGE = 5


class Watch:
    """Make it before the program starts, and call `collect` once that has ended."""

    def __init__(
        self,
        options: Options,
        command: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        *,
        has_neighbours: bool = False,
    ) -> None:
        """With `has_neighbours`, other processes are known to be at work in the same folders."""
        self._options, self._has_neighbours = options, has_neighbours
        self._launch = Path(options.folder)
        self._root = os.path.realpath(options.root)
        self._run_folder = (variables or {}).get(RUN_FOLDER_VARIABLE, "")
        self._tops = list(filter(None, (self._root, self._run_folder)))
        self._caches = Caches(*self._tops)
        self._arguments = set(_paths_among(command[1:]))
        self._before = Search(self._caches)
        self._fingerprints: dict[str, int | None] = {}
        # By the file system's clock, which is coarser than ours and may be another machine's.
        self._began = (self._launch / MANIFEST).stat().st_mtime_ns
        if options.results:
            self._look(self._before, self._arguments)
            files = self._before.files
            for path in heapq.nlargest(_MOST_FINGERPRINTS, files, lambda p: files[p].modified):
                if not os.path.islink(path):  # it may lead to a pipe
                    self._fingerprints[path] = _fingerprint(path, files[path].size)

    def collect(self, interrupted: Callable[[], bool] = lambda: False) -> Outputs | None:
        """Reading may take minutes, so it stops between files once `interrupted`."""
        if not self._options.results:
            return None
        claims = Claims.read(self._launch)
        after = Search(self._caches, self._began)
        self._look(after, self._arguments | claims.mentioned | {*claims.files})
        written, outputs = self._written(after, claims), Outputs()
        outputs.skipped += self._not_looked_at(after, claims)
        unclaimed = {path for path in written if path not in claims.files}
        others = search.being_written_by_others(unclaimed)
        others |= set(filter(_EDITORS.search, unclaimed))
        if self._has_neighbours:
            others |= {path for path in unclaimed if not self._was_named(path, claims)}
        keeper = Keeper(self._launch, self._options.max_bytes // 4)
        # The smallest first, so that one large file does not take the room of a hundred.
        for path, stamp in sorted(written.items(), key=lambda item: (item[1].size, item[0])):
            if path in others:
                outputs.skipped.append(Skipped(self._shown(path), "another program writes it"))
            elif interrupted():
                reason = "was not read, since detlint was interrupted"
                outputs.skipped.append(Skipped(self._shown(path), reason, may_be_result=True))
            else:
                self._keep(outputs, keeper, path, stamp, claims.files.get(path))
        outputs.files.sort(key=lambda file: file.path)
        return outputs

    def _was_named(self, path: str, claims: Claims) -> bool:
        """Whether the run pointed native code, or another program, at it or at its folder."""
        folders = (each for each in claims.mentioned if not is_beneath(self._root, each))
        return path in claims.mentioned or any(is_beneath(path, each) for each in folders)

    def _look(self, found: Search, paths: set[str]) -> None:
        for top in self._tops:
            found.add(top)
        beside = set()
        for path in sorted(paths):
            if self._caches.excluded(path):
                continue
            if stamp := search.stamp_of(path):
                found.files[path] = stamp
            if os.path.isdir(path):
                if not search.is_shared(path) and not is_beneath(self._root, path):
                    found.add(path)
            elif stamp is None or self._is_new(path, stamp):
                beside.add(os.path.dirname(path))  # it may be the stem of several names
        for folder in sorted(beside):
            if not search.is_shared(folder):
                found.add(folder, deep=False)

    def _is_new(self, path: str, stamp: Stamp) -> bool:
        if path in self._before.files or os.path.dirname(path) in self._before.searched:
            return stamp != self._before.files.get(path)
        return stamp.modified >= self._began or _was_touched(path, self._began)

    def _written(self, after: Search, claims: Claims) -> dict[str, Stamp]:
        written, caches = {}, {cache.path for cache in claims.excluded}
        for path, stamp in after.files.items():
            claimed = path in claims.files and self._holds(claims.files[path], path, stamp)
            if not claimed and (stamp in self._old or not self._is_new(path, stamp)):
                continue
            if self._stands_for_the_users(path):
                continue
            if excluded := self._caches.excluded(path):
                after.excluded.append(excluded)
            elif claimed or caches.isdisjoint([path, *map(str, Path(path).parents)]):
                written[path] = stamp
        return written

    def _stands_for_the_users(self, path: str) -> bool:
        """A scratch checkout gains a link for each file of a linked folder that is written to."""
        checkout, tree = self._options.checkout, self._options.tree
        is_link = bool(checkout) and os.path.islink(path)
        return is_link and os.readlink(path) == tree + path.removeprefix(checkout)

    def _holds(self, claim: Claim, path: str, stamp: Stamp) -> bool:
        """Whether it is this run's even with an old date: a copy, or a file that got no bytes."""
        if claim.how is Writing.REPLACE:
            return _was_touched(path, self._began)
        return claim.how is Writing.APPEND or (claim.how is Writing.UPDATE and not stamp.size)

    def _not_looked_at(self, after: Search, claims: Claims) -> Iterator[Skipped]:
        for path, reason in sorted({*after.excluded, *claims.excluded}):
            if reason:
                yield Skipped(self._shown(path), reason)
        for path, claim in claims.files.items():
            if claim.how is not Writing.MENTION and not os.path.lexists(path):
                yield Skipped(self._shown(path), "removed before the run ended", claim.writer)
            elif self._was_only_moved(path, after, claim):
                yield Skipped(self._shown(path), "an older file, renamed", claim.writer)
            elif claim.overwritten:
                yield Skipped(
                    self._shown(path), "its earlier versions were overwritten", claim.writer
                )
        too_large = [folder for folder in after.too_large if folder not in after.searched]
        if len(too_large) > _MOST_TOO_LARGE:
            too_large = [f"{too_large[0]} and {len(too_large) - 1:,} more folders"]
        for folder in too_large:
            yield Skipped(self._shown(folder), "too large to search for what native code wrote")

    def _was_only_moved(self, path: str, after: Search, claim: Claim) -> bool:
        stamp = after.files.get(path)
        is_elsewhere = stamp is not None and stamp != self._before.files.get(path)
        return claim.how is Writing.MENTION and is_elsewhere and stamp in self._old

    @cached_property
    def _old(self) -> set[Stamp]:
        """What was there before the run, under any name."""
        return set(self._before.files.values())

    def _keep(
        self, outputs: Outputs, keeper: Keeper, path: str, stamp: Stamp, claim: Claim | None
    ) -> None:
        shown, writer = self._shown(path), claim.writer if claim else None
        try:
            file = keeper.keep(Path(path), shown, self._start(path, stamp, claim), stamp.modified)
        except (OSError, Unparsable) as error:
            why = getattr(error, "strerror", None) or error
            outputs.skipped.append(Skipped(shown, f"could not be read ({why})", writer, True))
            return
        is_log = bool((claim and claim.is_log) or _LOG_NAME.search(os.path.basename(path)))
        outputs.files.append(replace(file, writer=writer, is_log=is_log))

    def _start(self, path: str, stamp: Stamp, claim: Claim | None) -> int:
        """Where this run's part of the file begins."""
        if claim and claim.how in (Writing.APPEND, Writing.REPLACE):
            return claim.size_before if claim.size_before <= stamp.size else 0
        before, known = self._before.files.get(path), self._fingerprints.get(path)
        grew = before and known and before.inode == stamp.inode and before.size < stamp.size
        return before.size if before and grew and _fingerprint(path, before.size) == known else 0

    def _shown(self, path: str) -> str:
        if self._run_folder and is_beneath(path, self._run_folder):
            return f"${RUN_FOLDER_VARIABLE}{path[len(self._run_folder) :]}"
        return path.removeprefix(os.path.join(self._root, ""))


def _paths_among(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        for part in re.split(r"[\s=<>|;&'\"]+", word):
            if os.sep in part and "\0" not in part:
                yield os.path.realpath(os.path.expanduser(part))


def _was_touched(path: str, since: int) -> bool:
    try:
        return os.lstat(path).st_ctime_ns >= since
    except OSError:
        return False


def _fingerprint(path: str, size: int) -> int | None:
    """A hash of both ends of a file's first `size` bytes. Only text is taken to be appended to."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        head = file.read(min(size, _FINGERPRINTED))
        if b"\0" in head:
            return None
        file.seek(max(0, size - _FINGERPRINTED))
        return xxhash.xxh3_64_intdigest(head + file.read(min(size, _FINGERPRINTED)))
    return None
