"""Questions for git. None of them writes to the user's repository."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from detlint.errors import DetlintError

# A git hook sets these, and they would point every command at the user's index.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "log.showSignature=false",
)
_SUBMODULE_MODE = "160000"
_LONGEST_SUBJECT = 60
FETCH_HISTORY = "run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str

    @property
    def short(self) -> str:
        return self.id[:10]

    def __str__(self) -> str:
        cut = f"{self.subject[: _LONGEST_SUBJECT - 3]}..."
        return f"{self.short} ({cut if len(self.subject) > _LONGEST_SUBJECT else self.subject})"


@dataclass(frozen=True)
class Repository:
    """`top` is the root of a working tree, or the git folder of a submodule that has none."""

    top: Path

    @classmethod
    def of_working_folder(cls) -> "Repository":
        done = _git(Path.cwd(), ("rev-parse", "--show-toplevel"))
        if done.returncode:
            raise DetlintError(f"{Path.cwd()}: revisions need a git repository: {_reason(done)}")
        return cls(Path(os.fsdecode(done.stdout).removesuffix("\n")).resolve())

    def output(self, *words: str, variables: Mapping[str, str] | None = None) -> bytes:
        done = _git(self.top, words, variables)
        if done.returncode:
            raise DetlintError(f"{self.top}: `git {words[0]}` failed: {_reason(done)}")
        return done.stdout

    def lines(self, *words: str) -> list[str]:
        return os.fsdecode(self.output(*words)).splitlines()

    def entries(self, command: str, *words: str) -> list[str]:
        """For a command that lists paths, which may hold any character."""
        return os.fsdecode(self.output(command, "-z", *words)).split("\0")[:-1]

    def succeeds(self, *words: str) -> bool:
        return _git(self.top, words).returncode == 0

    @property
    def is_shallow(self) -> bool:
        return self.lines("rev-parse", "--is-shallow-repository") == ["true"]

    def commit(self, revision: str) -> Commit:
        found = _git(self.top, ("rev-parse", "--verify", "--end-of-options", revision))
        name = os.fsdecode(found.stdout).strip() + "^{commit}"
        if found.returncode or name.startswith("^") or not self.succeeds("cat-file", "-e", name):
            raise DetlintError(f"{revision or repr('')}: no such commit{self._advice(revision)}")
        described = self.output("log", "-1", "--format=%H %s", name, "--").decode(errors="replace")
        identifier, _, subject = described.strip().partition(" ")
        return Commit(identifier, subject)

    def _advice(self, revision: str) -> str:
        if self.succeeds("rev-parse", "--verify", f"refs/remotes/origin/{revision}"):
            return f"; did you mean origin/{revision}?"
        return f" in this shallow clone; {FETCH_HISTORY}" if self.is_shallow else ""

    def tracked(self) -> tuple[list[str], list[str]]:
        """The files and the submodules of the index."""
        entries = [entry.partition("\t") for entry in self.entries("ls-files", "--stage")]
        is_submodule = {path: about.startswith(_SUBMODULE_MODE) for about, _, path in entries}
        files = [path for path, submodule in is_submodule.items() if not submodule]
        return files, [path for path, submodule in is_submodule.items() if submodule]

    def submodules_at(self, commit: str) -> dict[str, str]:
        """Each one's path, and its commit."""
        entries = (entry.partition("\t") for entry in self.entries("ls-tree", "-r", "-d", commit))
        return {
            path: about.split()[2]
            for about, _, path in entries
            if about.startswith(_SUBMODULE_MODE)
        }

    def submodule(self, path: str) -> "Repository | None":
        """None if it was never initialised. Git keeps one that has since been removed."""
        if (self.top / path / ".git").exists():
            return Repository(self.top / path)
        kept = self.top / self.lines("rev-parse", "--git-path", f"modules/{path}")[0]
        return Repository(kept) if (kept / "HEAD").exists() else None

    def extract(self, commit: str, target: Path, index: Path) -> None:
        """Write the commit's files as a checkout would, with `index` in place of the real one."""
        index.unlink(missing_ok=True)
        own = self.top / ".git"
        variables = {
            "GIT_DIR": str(own if own.exists() else self.top),
            "GIT_INDEX_FILE": str(index),
            "GIT_WORK_TREE": str(target),
        }
        words = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
        self.output(*words, variables=variables)

    def changed_files(self, old: str, new: str | None) -> list[str]:
        """From one commit to another, or to the working tree. A submodule is one path."""
        # Unlike `git diff`, these never refresh the index.
        command = ("diff-tree", "-r", old, new) if new else ("diff-index", old)
        entries = self.entries(command[0], "--numstat", "--no-renames", *command[1:], "--")
        return [entry.split("\t", 2)[2] for entry in entries]

    def content(self, commit: str | None, path: str) -> bytes | None:
        """As it is checked out at a commit, or in the working tree. None if it is not there."""
        if commit:
            done = _git(self.top, ("cat-file", "--filters", f"{commit}:{path}"))
            return None if done.returncode else done.stdout
        return (self.top / path).read_bytes() if (self.top / path).is_file() else None


def _git(
    folder: Path, words: tuple[str, ...], variables: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[bytes]":
    inherited = {k: v for k, v in os.environ.items() if k not in LOCATING_VARIABLES}
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    try:
        return subprocess.run(
            ["git", *settings, *words],
            cwd=folder,
            env={**inherited, "GIT_OPTIONAL_LOCKS": "0", **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise DetlintError(f"git cannot be run: {error.strerror}") from None


def _reason(done: "subprocess.CompletedProcess[bytes]") -> str:
    return " ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ")
