"""Writing new code: expressions with the imports that they need, and edits that place them."""

import re
import sys
from typing import NamedTuple

import libcst as cst

from detlint.analysis.edits import Edit
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import dotted, literal
from detlint.diagnose.files import SourceFile
from detlint.repair.patch import Change, Position, changes

Changes = tuple[Change, ...]
Block = cst.IndentedBlock | cst.Module

GLOBAL_LABELS = {
    "torch global": Library.TORCH,
    "numpy global": Library.NUMPY,
    "random global": Library.STDLIB,
}
MODULES = {Library.TORCH: "torch", Library.NUMPY: "numpy", Library.STDLIB: "random"}
_SEEDINGS = {
    Library.TORCH: "{}.manual_seed({})",
    Library.NUMPY: "{}.random.seed({})",
    Library.STDLIB: "{}.seed({})",
}
_ALIASES = {"numpy": "np"}


class Code(NamedTuple):
    """Text to insert, and the changes elsewhere that it relies on."""

    text: str
    needs: Changes = ()


def code(template: str, *parts: Code | str) -> Code:
    given = [part if isinstance(part, Code) else Code(part) for part in parts]
    needs = tuple(change for part in given for change in part.needs)
    return Code(template.format(*(part.text for part in given)), needs)


def library_of(label: str) -> Library:
    """Whose generator a trace's label stands for."""
    return next(library for library, name in MODULES.items() if label.startswith(name))


def seeding(library: Library, seed: Code, file: SourceFile, at: cst.CSTNode) -> Code:
    return code(_SEEDINGS[library], module(MODULES[library], file, at), seed)


def module(name: str, file: SourceFile, at: cst.CSTNode) -> Code:
    """How the file spells a module, which is imported if need be."""
    context, alias = file.context, _ALIASES.get(name)
    found = context.editor.module_name(name, at, alias)
    if found and not found[1]:
        return Code(found[0])
    bindings = context.names.bindings
    is_taken = not found and any(each.name == (alias or name) for each in bindings.all)
    # `from random import *` brings a function `random`, and NumPy and torch a module.
    starred = {package.partition(".")[0] for package in bindings.star_imports}
    if is_taken or (name == "random" and starred & {*MODULES.values(), "pylab"}):
        alias = f"{name}_module"
    line = f"import {name} as {alias}\n" if alias else f"import {name}\n"
    return Code(alias or name, _import(name, line, file, at))


def _import(name: str, line: str, file: SourceFile, at: cst.CSTNode) -> Changes:
    """Among the opening imports of its kind, standard or not, in alphabetical order."""
    editor, tree = file.context.editor, file.context.tree
    is_standard = name in sys.stdlib_module_names
    opening = [each for each in _opening_imports(file) if tree.order(each) < tree.order(at)]
    alike = [e for e in opening if (_package(e) in sys.stdlib_module_names) == is_standard]
    alike = [each for each in alike if _package(each) != "__future__"]
    later = [e for e in alike if _package(e) > name or isinstance(e.body[0], cst.ImportFrom)]
    others = [each for each in opening if _package(each) != "__future__"]
    if later:
        offset = editor.lines_of(later[0]).start
    elif alike:
        offset = editor.lines_of(alike[-1]).end
    elif is_standard and others:
        offset = editor.lines_of(others[0]).start
    else:
        offset = editor.lines_of(opening[-1]).end if opening else top_of(tree.module, file)
    added = Change(file, offset, offset, line, Position.IMPORT)
    gap = Change(file, offset, offset, "\n", Position.AFTER_IMPORTS)
    return (added,) if alike or (opening and not is_standard) else (added, gap)


def _opening_imports(file: SourceFile) -> list[cst.SimpleStatementLine]:
    found = []
    for statement in file.context.tree.module.body:
        if isinstance(statement, cst.SimpleStatementLine) and _package(statement):
            found.append(statement)
        elif isinstance(statement, (cst.FunctionDef, cst.ClassDef)):
            break
    return found


def _package(line: cst.SimpleStatementLine) -> str:
    match line.body[0]:
        case cst.Import(names=[first, *_]):
            return (dotted(first.name) or "").partition(".")[0]
        case cst.ImportFrom(module=source, relative=dots):
            return "." if dots else (dotted(source) or "").partition(".")[0]
    return ""


def is_docstring(statement: cst.CSTNode) -> bool:
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value)]):
            return isinstance(literal(value), str)
    return False


def first_statement(block: Block, file: SourceFile) -> cst.BaseStatement:
    """After the docstring, the imports and any `global`."""
    opening = (cst.Import, cst.ImportFrom, cst.Global, cst.Nonlocal)
    for statement in block.body:
        is_simple = isinstance(statement, cst.SimpleStatementLine)
        if not is_docstring(statement) and not (
            is_simple and file.context.tree.within(statement, *opening)
        ):
            return statement
    return block.body[-1]


def top_of(block: Block, file: SourceFile) -> int:
    return start_of(first_statement(block, file), file)


def start_of(statement: cst.CSTNode, file: SourceFile) -> int:
    """The offset of its first line, counting its decorators and the comments just above it."""
    editor = file.context.editor
    first = next(iter(getattr(statement, "decorators", ())), statement)
    at = editor.line_start(editor.span(first).start)
    while at and (above := editor.line_start(at - 1)) > 0:
        if not any(above <= each.start < at for each in editor.layout.comments):
            break
        if not editor.source[above:at].lstrip().startswith("#"):
            break
        at = above
    return at


def indent_of(statement: cst.CSTNode, file: SourceFile) -> str:
    editor = file.context.editor
    line = editor.source[slice(*editor.lines_of(statement))]
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_step(file: SourceFile) -> str:
    return file.context.tree.module.default_indent


def statement_of(node: cst.CSTNode, file: SourceFile) -> cst.BaseStatement:
    """The innermost statement around `node` that has lines of its own."""
    lineage = file.context.tree.lineage(node)
    statement = next(child for child, parent in lineage if isinstance(parent, Block))
    assert isinstance(statement, cst.BaseStatement)
    return statement


def before(statement: cst.CSTNode, file: SourceFile, *lines: Code) -> Changes:
    at, indent = start_of(statement, file), indent_of(statement, file)
    text = "".join(f"{indent}{line.text}\n" for line in lines)
    return (*_needs(lines), Change(file, at, at, text, Position.STATEMENT))


def after(statement: cst.CSTNode, file: SourceFile, *lines: Code) -> Changes:
    """The new lines stay with the statement, if another repair moves it."""
    editor, indent = file.context.editor, indent_of(statement, file)
    end = editor.lines_of(statement).end
    at = end - editor.source.endswith("\n", 0, end)
    text = "".join(f"\n{indent}{line.text}" for line in lines)
    return (*_needs(lines), Change(file, at, at, text, Position.STATEMENT))


def inside(statement: cst.CSTNode, file: SourceFile, header: Code) -> Changes:
    """Puts the statement in a new block. Nothing if that would change a string of several lines."""
    editor, step = file.context.editor, indent_step(file)
    start, end = editor.lines_of(statement)
    strings = file.context.tree.within(statement, cst.SimpleString, cst.FormattedString)
    if any("\n" in editor.text(each) for each in strings):
        return ()
    starts = [
        start + line.start() for line in re.finditer(r"(?m)^[ \t]*\S", editor.source[start:end])
    ]
    opening = Change(
        file, start, start, f"{indent_of(statement, file)}{header.text}\n", Position.HEADER
    )
    return (*header.needs, opening, *(Change(file, at, at, step, Position.INDENT) for at in starts))


def following(statement: cst.CSTNode, file: SourceFile) -> list[cst.BaseStatement]:
    block = file.context.tree.parent(statement)
    body = list(block.body) if isinstance(block, Block) else []
    return [
        each for each in body if file.context.tree.order(each) > file.context.tree.order(statement)
    ]


def next_statement(statement: cst.BaseStatement, file: SourceFile) -> cst.BaseStatement:
    return next(iter(following(statement, file)), statement)


def define(file: SourceFile, *lines: Code) -> Changes:
    """Adds a constant or a function after the imports."""
    opening, editor = _opening_imports(file), file.context.editor
    at = editor.lines_of(opening[-1]).end if opening else top_of(file.context.tree.module, file)
    gap = "\n" * (1 + (len(lines) > 1))
    text = "".join(f"{line.text}\n" for line in lines)
    blank_lines = len(rest := editor.source[at:]) - len(rest.lstrip("\n"))
    text = (gap if opening else "") + text + gap[blank_lines:]
    return (*_needs(lines), Change(file, at, at, text, Position.DEFINITION))


def replace(node: cst.CSTNode, file: SourceFile, new: Code) -> Changes:
    return (*new.needs, *changes(file, file.context.editor.replace(node, new.text)))


def wrap(node: cst.BaseExpression, file: SourceFile, opening: Code, closing: str) -> Changes:
    return (*opening.needs, *changes(file, *file.context.editor.wrap(node, opening.text, closing)))


def set_keyword(call: cst.Call, file: SourceFile, keyword: str, value: Code) -> Changes:
    edits = file.context.editor.set_keyword(call, keyword, value.text)
    return (*value.needs, *changes(file, *edits))


def remove(statement: cst.CSTNode, file: SourceFile) -> Changes:
    """Nothing if it is alone in its block."""
    block = file.context.tree.parent(statement)
    if not isinstance(block, Block) or len(block.body) == 1:
        return ()
    return changes(file, Edit(*file.context.editor.lines_of(statement), ""))


def remove_argument(call: cst.Call, value: cst.BaseExpression, file: SourceFile) -> Changes:
    """One that is not the first."""
    editor, values = file.context.editor, [arg.value for arg in call.args]
    start = editor.outer_span(values[values.index(value) - 1]).end
    return changes(file, Edit(start, editor.outer_span(value).end, ""))


def without_imports(gone: cst.CSTNode, file: SourceFile) -> Changes:
    """Removes the imports that only the replaced code used, unless new code may need them."""
    context = file.context
    found: list[Change] = []
    tree, editor = context.tree, context.editor
    for name in tree.within(gone, cst.Name):
        for binding in context.names.definitions(name):
            uses = context.names.spelled(name.value, tree.module)
            if not binding.imported or binding.imported in (*MODULES.values(), "os"):
                continue
            if not all(tree.contains(gone, each) for each in uses):
                continue
            line = statement_of(binding.site, file)
            text = editor.source[slice(*editor.span(line))]
            if "," not in text and ";" not in text:
                found += remove(line, file)
            elif (
                shorter := re.sub(rf", {name.value}\b|\b{name.value}, ", "", text, count=1)
            ) != text:
                found += replace(line, file, Code(shorter)) if " as " not in text else ()
    return tuple(found)


def free_name(wanted: str, scope: cst.CSTNode, file: SourceFile) -> str:
    names = (wanted, f"own_{wanted}", *(f"{wanted}_{n}" for n in range(2, 100)))
    return next(name for name in names if file.context.editor.is_free(name, scope))


def _needs(lines: tuple[Code, ...]) -> Changes:
    return tuple(change for line in lines for change in line.needs)
