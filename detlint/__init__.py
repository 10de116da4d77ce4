"""A determinism linter and tracer for PyTorch.

The public interface is the `detlint` command, the names in `__all__`, and those of
`detlint.testing`. Other submodules are private.
"""

import importlib

__version__ = "0.1.0"
__all__ = ["DetlintError", "Report", "__version__", "diff", "dump", "step", "testing", "trace"]

# Each name is loaded on first use: every traced process and every `detlint check` imports this.
_HOMES = {
    "DetlintError": "detlint.errors",
    "Report": "detlint._comparing",
    "diff": "detlint._comparing",
    "dump": "detlint.runtime.record.dumps",
    "step": "detlint.runtime.record.steps",
    "trace": "detlint.runtime.launch.in_process",
}

TYPE_CHECKING = False  # without the cost of importing `typing`
if TYPE_CHECKING:
    from detlint import testing
    from detlint._comparing import Report, diff
    from detlint.errors import DetlintError
    from detlint.runtime.launch.in_process import trace
    from detlint.runtime.record.dumps import dump
    from detlint.runtime.record.steps import step
else:

    def __getattr__(name: str) -> object:
        if name == "testing":
            return importlib.import_module("detlint.testing")
        if name not in _HOMES:
            raise AttributeError(f"module 'detlint' has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return found


def __dir__() -> list[str]:
    return __all__
