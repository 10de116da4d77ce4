"""Where a program's start-up code goes: early, but once the seed has its value."""

from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.syntax.nodes import dotted, last_name
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Block, Code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Change, Position
from detlint.repair.program import Statement
from detlint.repair.seeds import is_ready, root_of
from detlint.runtime.store.layout import Place

_NO_FURTHER = (cst.Import, cst.ImportFrom, cst.FunctionDef, cst.ClassDef, cst.Global)


class Spot(NamedTuple):
    """A place for new lines, and the seed as it is spelled there."""

    file: SourceFile
    statement: cst.BaseStatement
    seed: Code
    is_after: bool = False

    def add(self, *lines: Code) -> write.Changes:
        if self.is_after:
            return write.after(self.statement, self.file, *lines)
        at = write.start_of(self.statement, self.file)
        gap = Change(self.file, at, at, "\n", Position.AFTER_STATEMENTS)
        return (*write.before(self.statement, self.file, *lines), gap)


def beside_seedings(case: Case, until: int | None = None) -> Iterator[Spot]:
    """After the program's own seedings of global generators that ran, by the time `until`."""
    tops = (process for process in case.seen.processes if process.leader is process)
    events = (event for process in tops for event in case.seen.seedings(process))
    lines = (case.seen.line(e) for e in events if until is None or e["time"] < until)
    for line in list(dict.fromkeys(lines))[:1]:
        for file, call in case.program.calls_at(line):
            seeding, editor = file.context.seedings.at(call), file.context.editor
            seed = seeding.seed if seeding and seeding.libraries else None
            if seed and not file.context.tree.within(seed, cst.Call):
                statement = _last_of_seedings(write.statement_of(call, file), file)
                yield Spot(file, statement, Code(editor.text(seed)), is_after=True)


def ahead_of(stack: list[Place], case: Case) -> Iterator[Spot]:
    """Before the code that leads to a draw, the outermost function first."""
    statements = [s for line in reversed(stack) if (s := case.program.statement_at(line))]
    statements = [s for s in statements if not is_import(s)]
    for file, statement in statements:
        for seed in case.seeds.at(file, statement)[:2]:
            yield Spot(file, earliest(statement, file, seed.text), seed)
    for file, statement in statements[:1]:
        for seed in case.seeds.fallbacks(file):
            yield Spot(file, earliest(statement, file, seed.text), seed)


def earliest(statement: cst.BaseStatement, file: SourceFile, seed: str) -> cst.BaseStatement:
    """Out of loops and branches, and up to where the seed is settled."""
    tree = file.context.tree
    is_bound = is_ready(seed, file, statement)
    for child, parent in tree.local_lineage(statement):
        if isinstance(parent, Block) and isinstance(child, cst.BaseStatement):
            if is_bound and not is_ready(seed, file, child):
                break
            if child is not statement and _settles(child, statement, file, seed):
                break
            statement = child
            if is_main_guard(tree.parent(parent), file):
                break
    body = siblings(statement, file)
    for each in reversed(body[: body.index(statement)]):
        if (
            tree.within(each, *_NO_FURTHER)
            or write.is_docstring(each)
            or _may_set(each, file, seed)
        ):
            break
        statement = each
    return statement


def siblings(statement: cst.CSTNode, file: SourceFile) -> list[cst.BaseStatement]:
    block = file.context.tree.parent(statement)
    assert isinstance(block, Block)
    return list(block.body)


def is_import(statement: Statement) -> bool:
    is_simple = isinstance(statement.node, cst.SimpleStatementLine)
    tree = statement.file.context.tree
    return is_simple and bool(tree.within(statement.node, cst.Import, cst.ImportFrom))


def only_seeds(statement: cst.CSTNode, file: SourceFile) -> bool:
    """`torch.manual_seed(0)`, `set_seed(args)`, or an `if` around nothing else."""
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(cst.Call() as call)]):
            seeding = file.context.seedings.at(call)
            is_helper = conventions.looks_like_seed(last_name(call.func))
            is_helper &= not conventions.looks_like_seeding_only_itself(dotted(call.func) or "")
            return not seeding.generator if seeding else is_helper
        case cst.If(body=cst.IndentedBlock(body=lines), orelse=None):
            return any(only_seeds(each, file) for each in lines) and all(
                only_seeds(each, file) or "torch.backends" in source_of(each, file)
                for each in lines
            )
    return False


def source_of(statement: cst.CSTNode, file: SourceFile) -> str:
    editor = file.context.editor
    return editor.source[slice(*editor.span(statement))]


def _last_of_seedings(statement: cst.BaseStatement, file: SourceFile) -> cst.BaseStatement:
    body = siblings(statement, file)
    for each in body[body.index(statement) + 1 :]:
        if not isinstance(each, cst.SimpleStatementLine) or not only_seeds(each, file):
            break
        statement = each
    return statement


def is_main_guard(node: cst.CSTNode, file: SourceFile) -> bool:
    return isinstance(node, cst.If) and "__name__" in file.context.tree.labels(node.test)


def _settles(outer: cst.CSTNode, inner: cst.CSTNode, file: SourceFile, seed: str) -> bool:
    """Whether `outer` gives the seed a value on its way to `inner`."""
    tree, bindings = file.context.tree, file.context.names.bindings.all
    own = (each for each in bindings if each.name in (seed, root_of(seed)))
    return any(tree.order(outer) <= each.order < tree.order(inner) for each in own)


def _may_set(statement: cst.CSTNode, file: SourceFile, seed: str) -> bool:
    tree, root = file.context.tree, root_of(seed)
    if conventions.looks_like_seed(*tree.labels(statement)) or "rank" in tree.labels(statement):
        return True
    names = file.context.names
    mentions = names.spelled(root, statement)
    targets = tree.within(statement, cst.Name, cst.Attribute)
    bound = (binding.name for each in targets if (binding := names.binding_at(each)))
    is_bound = any(f"{seed}.".replace("[", ".").startswith(f"{name}.") for name in bound)
    return is_bound or any(tree.call_on(each) or tree.call_taking(each) for each in mentions)
