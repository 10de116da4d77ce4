"""One file per rule, in a folder per family. A new file is found by being there."""

import importlib
import inspect
import pkgutil
from functools import cache

from detlint.rule import Rule


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule, by code, in order."""
    found = [
        candidate()
        for module in pkgutil.walk_packages(__path__, f"{__name__}.")
        for candidate in vars(importlib.import_module(module.name)).values()
        if inspect.isclass(candidate)
        and issubclass(candidate, Rule)
        and candidate.__module__ == module.name
    ]
    return {rule.code: rule for rule in sorted(found, key=lambda rule: rule.code)}
