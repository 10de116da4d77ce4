"""Writing the proved patch. A process of its own does it, which outlives a kill of detlint."""

import pickle
import subprocess
import sys

from detlint.errors import DetlintError
from detlint.lint import writing


def save(changes: list[writing.Change]) -> None:
    """All of the files change, or none. Input that a kill cut short does not unpickle."""
    with subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = {_path()}; import {__name__} as m; m.main()",
        ],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as writer:
        complaint = writer.communicate(pickle.dumps(changes))[1].decode(errors="replace")
    if writer.returncode:
        raise DetlintError(complaint.strip().rpartition("\n")[2])


def _path() -> list[str]:
    """Without the working folder, whose files could stand in for the standard library's."""
    return [entry for entry in sys.path if entry not in ("", ".")]


def main() -> None:
    try:
        writing.rewrite(pickle.load(sys.stdin.buffer))
    except writing.NotWrittenError as error:
        sys.exit(f"{error.path}: {error}")
