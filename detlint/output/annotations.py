"""GitHub Actions' workflow commands, and paths as a code host knows them."""

import os
from pathlib import Path

from detlint.lint.discovery import repository_root
from detlint.output.terminal import printable


def project_root() -> Path:
    return repository_root(Path.cwd()) or Path.cwd()


def from_root(filename: str, root: Path) -> Path:
    path = Path(os.path.abspath(filename))
    return path.relative_to(root) if path.is_relative_to(root) else path


def annotation(level: str, properties: dict[str, str], message: str) -> str:
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {listed}::{_escaped(message)}"


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))
