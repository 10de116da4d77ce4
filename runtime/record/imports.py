"""Running a hook once a module has been imported, without importing it ourselves."""

import importlib.machinery
import itertools
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from detlint.runtime.record import patching

Hook = Callable[[Any, bool], None]  # the module, and whether nothing has used it yet


class _AfterImport:
    def __init__(self, hooks: dict[str, Hook]) -> None:
        self._hooks = hooks

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._hooks:
            return None
        # Only those behind this one: two of ours may hook one module, and would ask each other.
        behind = itertools.dropwhile(lambda finder: finder is not self, sys.meta_path)
        finders = [f for f in behind if f is not self and hasattr(f, "find_spec")]
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        loader: Any = spec.loader if spec else None
        if hasattr(loader, "exec_module") and not isinstance(loader, type):
            loader.exec_module = self._then_hook(loader)
        return spec

    def _then_hook(self, loader: Any) -> Any:
        original = loader.exec_module

        def execute(module: ModuleType) -> None:
            original(module)
            if hook := self._hooks.pop(module.__name__, None):
                patching.guarded(hook, module, True)

        return patching.observe(execute)  # which keeps our frames out of a traceback


def after_import(hooks: dict[str, Hook], fresh: bool) -> None:
    """Run each hook now if its module is loaded, and otherwise when it is."""
    for name in [name for name in hooks if name in sys.modules]:
        hooks.pop(name)(sys.modules[name], fresh)
    finder: Any = _AfterImport(hooks)
    sys.meta_path.insert(0, finder)

    def remove() -> None:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]

    patching.on_undo(remove)
