"""The options with which `verify` compares a program with an earlier version of itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detlint.errors import DetlintError

if TYPE_CHECKING:
    from detlint.runtime.compare.report import Report
    from detlint.runtime.launch.run import Runner
    from detlint.runtime.launch.verify import Plan, Progress

AgainstRev = Annotated[
    str | None,
    typer.Option(metavar="REV", help="Make the second run that of a git revision."),
]
Snapshot = Annotated[
    Path | None,
    typer.Option(metavar="FILE", dir_okay=False, help="Compare one run with this record."),
]
UpdateSnapshot = Annotated[
    bool, typer.Option("--update-snapshot", help="Write this platform's entry of the snapshot.")
]


@dataclass(frozen=True)
class Gate:
    revision: str | None
    snapshot: Path | None
    update: bool

    def __bool__(self) -> bool:
        return self.revision is not None or self.snapshot is not None

    def refuse(self, others: dict[str, object]) -> None:
        """`others` are the options that choose other runs, each with whether it was given."""
        if self.update and self.snapshot is None:
            raise DetlintError("--update-snapshot needs --snapshot FILE")
        own = "--snapshot" if self.snapshot else "--against-rev"
        others = {"--against-rev": self.snapshot and self.revision is not None, **others}
        for name, is_given in others.items():
            if self and is_given:
                raise DetlintError(f"{own} cannot be combined with {name}")

    def report(self, plan: "Plan", progress: "Progress", runner: "Runner") -> "Report":
        from detlint.runtime.launch import snapshots
        from detlint.runtime.launch.revisions.against import verify_against

        if self.snapshot is None:
            return verify_against(self.revision or "", plan, progress, runner)
        action = snapshots.update if self.update else snapshots.check
        return action(self.snapshot, plan, progress, runner)
