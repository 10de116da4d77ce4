"""The optional native core, in core/. It takes the events that Python has seen the like of before.

pip builds it if it finds a compiler. The Python code is complete without it, and is the reference:
change a function that is marked `shortcut`, and its twin in C must follow or decline. The two are
held to the same records by tests/runtime/test_native_core.py.
"""

import importlib
import os
from collections.abc import Callable, Sized
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

SWITCH = "DETLINT_NO_NATIVE_CORE"


def _load() -> Any:
    try:
        return None if os.environ.get(SWITCH) else importlib.import_module(f"{__package__}._core")
    except ImportError:  # it was not built, or was built for another interpreter
        return None


CORE = _load()
_QUEUES: list[Sized] = []
TWINS: list[Any] = []  # the Python functions, which their modules no longer hold


def shortcut(function: Function) -> Function:
    """The C function of the same name, which calls `function` for all but the usual case."""
    if CORE is None:
        return function
    TWINS.append(function)
    is_method = function.__code__.co_varnames[:1] == ("self",)
    faster: Function = CORE.shortcut(function.__name__, function, is_method)
    return faster


def share(**objects: Any) -> None:
    """Hand over objects that the shortcuts use. Do so before the first call that needs them."""
    if CORE is not None:
        for name, value in objects.items():
            CORE.share(name, value)


def add_queues(*queues: Sized) -> None:
    """While one of these holds anything, backward passes and steps are left to Python."""
    _QUEUES.extend(queues)
    share(queues=_QUEUES)
