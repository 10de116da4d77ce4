"""What the traced processes said they wrote, followed through every rename."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from detlint.runtime.store import folder
from detlint.runtime.store.caches import Excluded, is_beneath
from detlint.runtime.store.layout import FACTS_SUFFIX, Writing
from detlint.runtime.store.outputs import Writer

_WANTED = (b'["wrote"', b'["search"', b'["excluded"')


@dataclass(frozen=True)
class Claim:
    """All that was done to one path. `how` is the strongest of it."""

    writer: Writer
    how: Writing
    size_before: int = 0  # of a file that was only appended to
    is_log: bool = False
    overwritten: bool = False


@dataclass
class Claims:
    """The facts of one launch about files."""

    files: dict[str, Claim] = field(default_factory=dict)
    mentioned: set[str] = field(default_factory=set)
    excluded: set[Excluded] = field(default_factory=set)

    @classmethod
    def read(cls, launch: Path) -> "Claims":
        claims, writes = cls(), []
        for pid, started, name, fact in _facts(launch):
            if name == "search":
                claims.mentioned.add(fact)
            elif name == "excluded":
                claims.excluded.add(Excluded(*fact))
            else:
                writes.append(
                    (Writer(pid, started, fact["site"], fact["time"], fact["time"]), fact)
                )
        for writer, fact in sorted(writes, key=lambda write: write[0].first):
            claims._apply(writer, fact)
        return claims

    def _apply(self, writer: Writer, fact: dict[str, Any]) -> None:
        path, how = fact["path"], Writing(fact["how"])
        if how is Writing.MOVE:
            self._move(fact["from"], path, writer)
        else:
            self._add(path, Claim(writer, how, fact.get("size", 0), "log" in fact))

    def _add(self, path: str, claim: Claim) -> None:
        earlier = self.files.get(path)
        if earlier is None or earlier.how is Writing.MENTION:
            self.files[path] = claim
        elif claim.how is Writing.REPLACE:
            writer = replace(claim.writer, first=earlier.writer.first)
            self.files[path] = replace(claim, writer=writer, overwritten=True)

    def _move(self, source: str, target: str, writer: Writer) -> None:
        if source in self.files:
            moved = [source]
        else:  # a folder, or a file that no Python code wrote
            moved = [path for path in self.files if is_beneath(path, source)]
            self.files[target] = Claim(writer, Writing.MENTION)
        for path in moved:
            self._add(target + path[len(source) :], self.files.pop(path))


def _facts(launch: Path) -> Iterator[tuple[int, int, str, Any]]:
    for file in filter(folder.is_recording, launch.glob(f"*{FACTS_SUFFIX}")):
        pid, started = map(int, file.stem.split("-"))
        with file.open("rb") as lines:
            for line in lines:
                if line.startswith(_WANTED) and line.endswith(b"\n"):
                    name, fact = json.loads(line)
                    yield pid, started, name, fact
