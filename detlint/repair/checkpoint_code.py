"""Where the user's code builds a checkpoint, and where it can put a piece of one back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import libcst as cst

from detlint.analysis.semantic.scopes import Binding
from detlint.analysis.syntax.nodes import first_argument, last_name, literal
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case, optional_parameter
from detlint.repair.patch import Change
from detlint.repair.seeds import is_ready
from detlint.runtime.store.layout import Place


class Saved(NamedTuple):
    """The dictionary that is saved: written out, or else a variable at the line that saves it."""

    file: SourceFile
    node: cst.Dict | cst.Name

    def key_of(self, text: str) -> str | None:
        for entry in self.node.elements if isinstance(self.node, cst.Dict) else ():
            key = literal(entry.key) if isinstance(entry, cst.DictElement) else None
            if isinstance(key, str) and text in self.file.context.editor.text(entry.value):
                return key
        return None

    def quoted(self, key: str) -> str:
        keys = self.file.context.tree.within(self.node, cst.SimpleString)
        quote = keys[0].quote[0] if keys else '"'
        return f"{quote}{key}{quote}"

    def add(self, key: str, value: Code) -> write.Changes:
        file, node, editor = self.file, self.node, self.file.context.editor
        if isinstance(node, cst.Name):
            line = code("{}[{}] = {}", node.value, self.quoted(key), value)
            return write.before(write.statement_of(node, file), file, line)
        last = node.elements[-1]
        start, end = (
            editor.span(getattr(last, "key", last)).start,
            editor.outer_span(last.value).end,
        )
        indent = editor.source[editor.line_start(start) : start]
        entry = f"{self.quoted(key)}: {value.text}"
        if indent.strip():
            return (*value.needs, Change(file, end, end, f", {entry}"))
        if editor.source[end : editor.line_end(end)].partition("#")[0].strip() == ",":
            at = editor.line_end(end)
            return (*value.needs, Change(file, at, at, f"{indent}{entry},\n"))
        return (*value.needs, Change(file, end, end, f",\n{indent}{entry}"))


class Restore(NamedTuple):
    """A place for the line that puts a piece back."""

    file: SourceFile
    checkpoint: str
    last_read: cst.BaseStatement  # after which the checkpoint may be gone
    later: cst.BaseStatement | None = None  # if it is not restored there, but at this statement
    is_after: bool = False
    opening: cst.BaseStatement | None = None  # that leads to `last_read`, and runs in every run

    @property
    def at(self) -> cst.BaseStatement:
        return self.later or write.next_statement(self.last_read, self.file)

    def add(self, key: str, name: str, line: Callable[[str], Code]) -> write.Changes:
        """Checkpoints from before the patch lack the key, and still have to load."""
        file, step = self.file, write.indent_step(self.file)
        beside = (
            write.before if file.context.tree.within(self.last_read, cst.Return) else write.after
        )
        if self.later is None or self.opening is None:
            restoring = code(step + "{}", line(f"{self.checkpoint}[{key}]"))
            return beside(self.last_read, file, Code(f"if {key} in {self.checkpoint}:"), restoring)
        scope = file.context.tree.function_of(self.later) or file.context.tree.module
        name = write.free_name(f"saved_{name}", scope, file)
        lines = [Code(f"if {name} is not None:"), code(step + "{}", line(name))]
        lines += [Code(f"{step}{name} = None")] * bool(file.context.tree.loops_around(self.later))
        return (
            *write.before(self.opening, file, Code(f"{name} = None")),
            *beside(self.last_read, file, Code(f"{name} = {self.checkpoint}.get({key})")),
            *(write.after if self.is_after else write.before)(self.later, file, *lines),
        )


def saved_at(line: Place | None, case: Case) -> list[Saved]:
    for file, call in case.program.calls_at(line):
        if last_name(call.func) == "save" and (value := first_argument(call)):
            found = list(_dictionaries(value, file, case))
            return found or ([Saved(file, value)] if isinstance(value, cst.Name) else [])
    return []


def _dictionaries(value: cst.BaseExpression, file: SourceFile, case: Case) -> Iterator[Saved]:
    for source in (value, *file.context.flow.sources(value)):
        function = file.context.tree.parent(file.context.tree.parent(source))
        if isinstance(source, cst.Dict) and source.elements:
            yield Saved(file, source)
        elif isinstance(source, cst.Param) and isinstance(function, cst.FunctionDef):
            for home, call in case.program.callers(file, function):
                if home is not file and (given := file.context.calls.passed(call, source)):
                    yield from _dictionaries(given, home, case)


def restores(line: Place | None, saved: Place | None, case: Case) -> Iterator[Restore]:
    """Beside the other restores first; then just before the training loop; then inside it."""
    for file, call in case.program.calls_at(line):
        if last_name(call.func) == "load":
            for home, binding in _variables(call, file, case):
                yield from _around(binding, saved, home, case)


def _variables(
    call: cst.Call, file: SourceFile, case: Case
) -> Iterator[tuple[SourceFile, Binding]]:
    context, tree = file.context, file.context.tree
    value = parent if isinstance(parent := tree.parent(call), cst.IfExp) else call
    yield from ((file, binding) for binding in context.flow.stored_in(value)[:1])
    function = tree.function_of(call)
    if function and any(
        each in context.calls.returned(function) for each in context.flow.carriers(call)
    ):
        for home, caller in case.program.callers(file, function):
            yield from ((home, binding) for binding in home.context.flow.stored_in(caller)[:1])


def _around(
    binding: Binding, saved: Place | None, file: SourceFile, case: Case
) -> Iterator[Restore]:
    context, tree = file.context, file.context.tree
    loading = write.statement_of(binding.site, file)
    reads = [read for read in context.names.reads(binding) if not tree.loops_around(read)]
    reads = [r for r in reads if tree.function_of(r) is tree.function_of(loading)]
    reads = [r for r in reads if not isinstance(tree.parent(r), cst.Return)]
    restoring = [r for r in reads if isinstance(tree.parent(r), cst.Subscript)] or reads
    near = [write.statement_of(read, file) for read in restoring]
    # Not in a branch that is about one piece of the checkpoint, such as `if "ema" in checkpoint`.
    last = max(
        (_outside_tests_of_keys(each, binding.name, file) for each in near),
        key=tree.order,
        default=loading,
    )
    yield Restore(file, binding.name, last)
    for child, _ in tree.local_lineage(last):
        loop = next((s for s in write.following(child, file) if case.seen.trains(s, file)), None)
        if loop and isinstance(child, cst.BaseStatement):
            yield Restore(file, binding.name, last, loop, opening=child)
            # A resumed run may repeat what led to the save, such as an evaluation.
            for each in _before_the_step(saved, loop, file, case):
                yield Restore(file, binding.name, last, each, is_after=True, opening=child)
            return


def _before_the_step(
    saved: Place | None, loop: cst.CSTNode, file: SourceFile, case: Case
) -> Iterator[cst.BaseStatement]:
    """The statement of the training loop that holds the save, if the step comes after it."""
    for each in file.context.tree.within(loop, cst.If) if saved and saved.file == file.name else ():
        is_first = any(case.seen.trains(later, file) for later in write.following(each, file))
        if saved and is_first and file.spans(each, saved.line):
            yield each


def _outside_tests_of_keys(
    statement: cst.BaseStatement, name: str, file: SourceFile
) -> cst.BaseStatement:
    tree = file.context.tree
    while isinstance(outer := tree.parent(tree.parent(statement)), cst.If):
        is_about_key = tree.within(outer.test, cst.SimpleString) and name in tree.labels(outer.test)
        if not is_about_key or not isinstance(tree.parent(outer), write.Block):
            break
        statement = outer
    return statement


def spelled_at(names: list[str], file: SourceFile, at: cst.CSTNode, case: Case) -> Code | None:
    """An object of the training loop's. A helper that lacks it gets a new parameter."""
    if ready := [name for name in names if is_ready(name, file, at)]:
        return Code(ready[0])
    function = file.context.tree.function_of(at)
    callers = case.program.callers(file, function) if function else []
    given = [next((n for n in names if is_ready(n, *caller)), None) for caller in callers]
    if not function or not given or not all(given):
        return None
    name = write.free_name(names[0].rpartition(".")[2], function, file)
    needs = optional_parameter(function, file, name, "None")
    for (home, call), text in zip(callers, given, strict=True):
        needs += write.set_keyword(call, home, name, Code(str(text)))
    return Code(name, needs)
