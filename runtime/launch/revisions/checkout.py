"""One scratch folder, which holds a revision or a copy of the working tree for one run at a time.

Every run thus has the same paths, finds nothing that an earlier run wrote, and leaves the user's
tree as it was.
"""

import contextlib
import os
import re
import signal
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from detlint.errors import DetlintError
from detlint.runtime.launch.revisions.git import Commit, Repository
from detlint.runtime.launch.revisions.untracked import Untracked, copy_file, is_environment

_ABSOLUTE_PATH = re.compile(r"(?<![\w./-])/[^\s:;,'\"]+")
_LEVELS_ABOVE = 2  # so that `../data` and `../../data` are where they were
_MOST_NEIGHBOURS = 2_000
_LONG_AGO = 10**9  # seconds since the epoch
_ENDING_SIGNALS = [
    getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)
]


@contextlib.contextmanager
def scratch_checkout(repository: Repository, traces: Path) -> Iterator["Checkout"]:
    """It is removed however the block ends, short of SIGKILL."""

    def interrupt(*_: object) -> None:
        raise DetlintError("interrupted")

    handled = [n for n in _ENDING_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupt) for number in handled}
    scratch = tempfile.TemporaryDirectory(prefix="detlint-checkout-", ignore_cleanup_errors=True)
    try:
        yield Checkout(repository, Path(scratch.name).resolve(), traces)
    finally:
        for number in handled:
            signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not stop the removal
        scratch.cleanup()
        for number, handler in previous.items():
            signal.signal(number, handler)


class Checkout:
    """`top` stands for the root of the user's tree, and `folder` for their working folder."""

    def __init__(self, repository: Repository, scratch: Path, traces: Path) -> None:
        self.repository, self.tree = repository, repository.top
        self._scratch = scratch
        self._above = list(self.tree.parents)[:_LEVELS_ABOVE]
        self.top = scratch.joinpath("files", *self.tree.parts[1:][-_LEVELS_ABOVE:])
        self.folder = self.top / Path.cwd().resolve().relative_to(self.tree)
        self.untracked = Untracked(repository, traces)
        self.absent_submodules: set[str] = set()
        self._git_folder = self._clone()

    def _clone(self) -> Path | None:
        """For programs that ask git about themselves. They get one answer, whatever the files."""
        clone = self._scratch / "clone"
        words = ("clone", "--quiet", "--shared", "--no-checkout", ".", str(clone))
        if self.repository.succeeds(*words) and Repository(clone).succeeds("read-tree", "HEAD"):
            return clone / ".git"
        return None

    def moved(self, text: str) -> str:
        """An argument or a variable, with its paths in the user's tree led into the checkout."""
        named = map(Path, [os.environ.get("PWD", ""), *_ABSOLUTE_PATH.findall(text)])
        folders = {str(up) for path in named if path.is_absolute() for up in (path, *path.parents)}
        # A link, such as a cluster's /home, gives the tree other names.
        aliases = {folder for folder in folders if os.path.realpath(folder) == str(self.tree)}
        roots = "|".join(map(re.escape, sorted({str(self.tree), *aliases}, key=len, reverse=True)))

        def move(found: re.Match[str]) -> str:
            path = Path(found[0])
            inside = (p for p in (path, *path.parents) if p.parent.is_relative_to(found[1]))
            if any(map(is_environment, inside)):
                return found[0]
            return str(self.top) + found[0].removeprefix(found[1])

        return re.sub(rf"(?<![\w./-])({roots})(?:[/\\][^\s:;,'\"]*|(?![\w.-]))", move, text)

    @contextlib.contextmanager
    def entered(self, commit: Commit | None, files: Mapping[str, bytes]) -> Iterator[None]:
        """Fill it anew with `commit`, or with the working tree, and make it the working folder.

        `files` take the place of its own.
        """
        self._empty()
        if commit:
            self._extract(self.repository, commit.id, self.top)
            _date(Path(folder, name) for folder, _, names in os.walk(self.top) for name in names)
        else:
            self._copy_tracked(self.repository)
        self._put(files)
        self.untracked.add_to(self.top)
        if self._git_folder:
            (self.top / ".git").symlink_to(self._git_folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        before = os.getcwd()
        os.chdir(self.folder)
        try:
            yield
        finally:
            os.chdir(before)

    def _empty(self) -> None:
        files = self._scratch / "files"
        if files.exists():
            # Unlike rmtree, this also removes what a program has made read-only.
            with tempfile.TemporaryDirectory(dir=self._scratch) as bin_:
                files.rename(Path(bin_, "files"))
        self.top.mkdir(parents=True)
        for original, mirror in zip(self._above, self.top.parents, strict=False):
            with contextlib.suppress(OSError), os.scandir(original) as neighbours:
                for entry in islice(neighbours, _MOST_NEIGHBOURS):
                    if not (mirror / entry.name).exists():
                        (mirror / entry.name).symlink_to(entry.path)

    def _extract(self, repository: Repository, commit: str, target: Path) -> None:
        repository.extract(commit, target, self._scratch / "index")
        for path, pinned in repository.submodules_at(commit).items():
            name = (target / path).relative_to(self.top).as_posix()
            submodule = repository.submodule(path)
            if submodule is None:
                self.absent_submodules.add(name)
            elif submodule.succeeds("cat-file", "-e", pinned):
                self._extract(submodule, pinned, target / path)
            else:
                raise DetlintError(
                    f"the submodule {name} lacks the commit {pinned[:10]}, which {commit[:10]} "
                    f"needs; run `git -C {submodule.top} fetch origin {pinned}`"
                )

    def _put(self, files: Mapping[str, bytes]) -> None:
        paths = {self.top / name: content for name, content in files.items()}
        # A link may lead out of the checkout, and a folder may stand where a file once did.
        paths = {p: text for p, text in paths.items() if p.resolve() == p and not p.is_dir()}
        for path, content in paths.items():
            with contextlib.suppress(FileExistsError, NotADirectoryError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        _date(filter(Path.is_file, paths))

    def _copy_tracked(self, repository: Repository) -> None:
        files, submodules = repository.tracked()
        for source in (repository.top / name for name in files):
            if source.is_symlink() or source.is_file():
                name = source.relative_to(self.tree)
                (self.top / name).parent.mkdir(parents=True, exist_ok=True)
                copy_file(name, self.tree, self.top)
        for source in (repository.top / name for name in submodules):
            (self.top / source.relative_to(self.tree)).mkdir(parents=True, exist_ok=True)
            if (source / ".git").exists():
                self._copy_tracked(Repository(source))


def _date(paths: Iterable[Path]) -> None:
    """Caches of bytecode and kernels know a source file by its path, size and date. Each version
    needs a date of its own, and an old one, or its files would pass for an earlier run's."""
    date = _LONG_AGO + int.from_bytes(os.urandom(3), "little")
    for path in paths:
        if not path.is_symlink():
            os.utime(path, (date, date))
