"""The files of the program under repair: those that it ran, and that are the user's to change."""

import ast
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import libcst as cst

from detlint.analysis.syntax.nodes import last_name, parameters
from detlint.diagnose.files import SourceFile, parsed_file
from detlint.lint import writing
from detlint.lint.source import Source, UnreadableError, with_plain_newlines
from detlint.repair.code import statement_of
from detlint.repair.patch import Patch
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Trace

_INSTALLED = {"site-packages", "dist-packages"}


class Call(NamedTuple):
    file: SourceFile
    node: cst.Call


class Statement(NamedTuple):
    file: SourceFile
    node: cst.BaseStatement


class Program:
    """Each file is read once, so that one which changes meanwhile is noticed when it is written."""

    def __init__(self, commands: Sequence[Sequence[str]]) -> None:
        self.words = [word for command in commands for word in command]
        scripts = [Path(word).resolve() for word in self.words if word.endswith(".py")]
        self._roots = [_project_of(each) for each in (Path.cwd(), *(s.parent for s in scripts))]
        self._files: dict[str, SourceFile | None] = {}
        self._raw: dict[str, bytes] = {}
        self._modules: dict[str, str] = {}  # the file of each module that was imported
        self._names: dict[str, None] = {}
        self.scripts: dict[str, None] = {}

    def learn(self, trace: Trace) -> None:
        self._modules.update(trace.facts("module"))
        for process in trace.processes:
            stacks = (stack for _, stack, _ in process.facts.get("stack", []) if stack)
            outermost = (stack[-1] for stack in stacks if stack[-1].function == "<module>")
            self.scripts.update(dict.fromkeys(place.file for place in outermost))
        ran = (file for file, _ in trace.facts("source"))
        self._names.update(dict.fromkeys([*self.scripts, *ran, *self._modules.values()]))

    def files(self, *mentioning: str) -> list[SourceFile]:
        """Scripts first. Only those are parsed whose text holds one of the lower-case words."""
        words = [word.encode() for word in mentioning or ("",)]
        names = (n for n in self._names if any(w in self._read(n).lower() for w in words))
        return [file for name in names if (file := self.file(name))]

    def file(self, name: str) -> SourceFile | None:
        if name not in self._files:
            try:
                text = with_plain_newlines(Source.decode(self._read(name)).text)
                self._files[name] = parsed_file(name, text) if text else None
            except UnreadableError:
                self._files[name] = None
        return self._files[name]

    def calls_at(self, place: Place | None) -> list[Call]:
        """The calls that a line is part of, the innermost first."""
        file = place and self.file(place.file)
        if not file or not place:
            return []
        tree = file.context.tree
        parts = file.expressions_at(place.line)
        found = [c for part in parts for c in tree.within(part, cst.Call)]
        found = [call for call in found if file.spans(call, place.line)]
        found.sort(key=lambda call: (file.place(call).line != place.line, -tree.order(call)))
        return [Call(file, call) for call in found]

    def statement_at(self, place: Place) -> Statement | None:
        file = self.file(place.file)
        found = file.statements_at(place.line) if file else []
        return Statement(file, statement_of(found[0], file)) if file and found else None

    def receivers(
        self, value: cst.BaseExpression, file: SourceFile
    ) -> Iterator[tuple[SourceFile, cst.Param]]:
        """The parameters, in other files, that take `value` if it is an argument."""
        call = file.context.tree.call_taking(value)
        if call is None or not self.is_own(call, file):
            return
        name = file.context.names.callee(call).rpartition(".")[2]
        for other in self.files(name.lower()):
            for function in other.context.tree.all(cst.FunctionDef):
                if other is not file and name in (function.name.value, _title(function, other)):
                    taking = (
                        p
                        for p in parameters(function)
                        if other.context.calls.passed(call, p) is value
                    )
                    yield from ((other, param) for param in taking)

    def callers(self, file: SourceFile, function: cst.FunctionDef) -> list[Call]:
        """In all of the program's files. A method is called by whatever spells its name."""
        owner, name = file.context.tree.class_of(function), _title(function, file)
        found = [Call(file, call) for call in file.context.calls.callers(function)]
        for other in self.files(name.lower()):
            calls, names = other.context.calls, other.context.names
            if owner and function.name.value != "__init__":
                unknown = (c for c in calls.of_method(name) if not names.callee(c))
                found += (Call(other, call) for call in unknown if not calls.target(call))
            elif other is not file:
                named = (c for c in other.context.tree.all(cst.Call) if _is_named(c, name, other))
                found += (Call(other, call) for call in named if self.is_own(call, other))
        return found

    def is_own(self, call: cst.Call, file: SourceFile) -> bool:
        """Whether it calls something that was imported from one of the program's modules."""
        callee = file.context.names.callee(call)
        if not callee:
            return isinstance(call.func, cst.Name) and bool(
                file.context.names.bindings.star_imports
            )
        return callee.startswith(".") or callee.rpartition(".")[0] in self._modules

    def is_library_call(self, call: Call) -> bool:
        return bool(call.file.context.names.callee(call.node)) and not self.is_own(
            call.node, call.file
        )

    def can_take(self, patch: Patch) -> bool:
        """Whether the files are still Python with it, and their encodings can hold it."""
        if patch.overlaps:
            return False
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                parsed = [ast.parse(change.new) for change in self.written(patch)]
        except (SyntaxError, ValueError):
            return False
        return len(parsed) == len(patch.rows)

    def written(self, patch: Patch) -> Iterator[writing.Change]:
        """Each patched file, in its own encoding and with its own line endings."""
        for name, rows in sorted(patch.rows.items()):
            source = Source.decode(self._raw[name])
            endings = _endings(source.text)
            text = "".join(
                row.text.replace("\n", endings[min(row.original, len(endings)) - 1]) for row in rows
            )
            if (new := source.replaced_by(text)) is not None:
                yield writing.Change(Path(name), self._raw[name], new)

    def _read(self, name: str) -> bytes:
        """Nothing for a file that is not the user's."""
        if name not in self._raw:
            try:
                self._raw[name] = Path(name).read_bytes() if self._is_editable(name) else b""
            except OSError:
                self._raw[name] = b""
        return self._raw[name]

    def _is_editable(self, name: str) -> bool:
        path = Path(name).resolve()
        standard = Path(os.__file__).resolve().parent
        installed = _INSTALLED & set(path.parts) or path.is_relative_to(standard)
        in_environment = sys.prefix != sys.base_prefix and path.is_relative_to(sys.prefix)
        in_project = any(map(path.is_relative_to, self._roots))
        return path.suffix == ".py" and in_project and not installed and not in_environment


def _title(function: cst.FunctionDef, file: SourceFile) -> str:
    """The name by which it is called."""
    owner = file.context.tree.class_of(function)
    return (owner if owner and function.name.value == "__init__" else function).name.value


def _is_named(call: cst.Call, name: str, file: SourceFile) -> bool:
    return (file.context.names.callee(call).rpartition(".")[2] or last_name(call.func)) == name


def _project_of(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _endings(text: str) -> list[str]:
    lines = text.encode(errors="replace").splitlines(keepends=True)  # bytes know only \r and \n
    found = [line[len(line.rstrip(b"\r\n")) :].decode() for line in lines]
    return [ending or found[0] or "\n" for ending in found]
