"""Folders whose names may be this run's own, such as a dated or a temporary one."""

import os
import sys

from detlint.runtime.store.layout import RUN_FOLDER_VARIABLE

MADE: set[str] = set()  # by this process, or by its parent before a fork


def steady_name(path: str) -> str:
    """An absolute path, without the names of such folders."""
    temporary = getattr(sys.modules.get("tempfile"), "tempdir", None) or os.environ.get("TMPDIR")
    scratch = os.environ.get(RUN_FOLDER_VARIABLE)
    parts: list[str] = []
    while True:
        folder, name = os.path.split(path)
        if folder == path or path == scratch or folder in (temporary, "/tmp"):
            return "/".join(parts)
        # A folder for each class keeps its name; a dated one loses its digits.
        parts.append("".join(filter(str.isalpha, name)) if path in MADE else name)
        path = folder
