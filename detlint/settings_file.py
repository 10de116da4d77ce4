"""Reading a settings file. The runtime commands need one setting, and none of the rules."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from detlint.errors import DetlintError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]

NAMES = ("detlint.toml", "pyproject.toml")
PATTERNS = "a list of regular expressions"


def display_name(path: Path) -> str:
    """The path as a user in the current folder would type it."""
    absolute, here = Path(os.path.abspath(path)), Path.cwd()
    return str(absolute.relative_to(here) if absolute.is_relative_to(here) else absolute)


def read_table(path: Path) -> Table | None:
    try:
        document = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise DetlintError(f"{display_name(path)}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DetlintError(f"{display_name(path)}: TOML must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise DetlintError(f"{display_name(path)}: invalid TOML: {error}") from None
    tools = document.get("tool")
    table = tools.get("detlint") if isinstance(tools, dict) else None
    if table is not None and not isinstance(table, dict):
        raise DetlintError(f"{display_name(path)}: `tool.detlint` must be a table")
    return document if table is None and path.name == "detlint.toml" else table


def are_patterns(value: Any) -> bool:
    try:
        return isinstance(value, list) and all(map(re.compile, value))
    except (re.error, TypeError, OverflowError, RecursionError):
        return False


def configured_ignore_output() -> list[str]:
    """The setting `ignore-output` that applies in the current folder."""
    here = Path.cwd()
    for path in (folder / name for folder in (here, *here.parents) for name in NAMES):
        if os.path.isfile(path) and (table := read_table(path)) is not None:
            if not are_patterns(patterns := table.get("ignore-output", [])):
                raise DetlintError(f"{display_name(path)}: `ignore-output` must be {PATTERNS}")
            return list(patterns)
    return []
