"""A draw that comes before the program's seeding."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.conventions import looks_like_seed_value
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.syntax.nodes import last_name, literal, method_name, receiver
from detlint.analysis.syntax.spans import Span
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair import placing
from detlint.repair.code import Code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import threads
from detlint.repair.patch import Change, Position, Repair
from detlint.repair.seeds import DEFAULT_SEED, new_constant
from detlint.runtime.store.layout import Flag, Place
from detlint.runtime.store.trace import Event

_PROBLEM = "this draws before the seeding"


def in_default_argument(line: Place, case: Case) -> Iterator[Repair]:
    file = case.program.file(line.file)
    for param in file.context.tree.all(cst.Param) if file else ():
        assert file
        tree, editor, default = file.context.tree, file.context.editor, param.default
        function = tree.parent(tree.parent(param))
        if (
            not default
            or not file.spans(default, line.line)
            or not isinstance(function, cst.FunctionDef)
        ):
            continue
        if not file.context.draws.among(tree.within(default, cst.Call)):
            continue
        if not isinstance(function.body, cst.IndentedBlock):
            continue
        name, step = param.name.value, write.indent_step(file)
        lines = Code(f"if {name} is None:"), Code(f"{step}{name} = {editor.text(default)}")
        changes = write.replace(default, file, Code("None"))
        changes += write.before(write.first_statement(function.body, file), file, *lines)
        problem = f"the default of `{name}` is drawn once, at import"
        yield Repair("seeded-late", line, problem, "drew it in the function", changes)


def reordered(
    library: Library, draw: list[Place], seeding: list[Place], case: Case
) -> Iterator[Repair]:
    """Both are stacks. What moves is a statement of the innermost function that they share."""
    pairs = zip(reversed(draw), reversed(seeding), strict=False)
    lines = next((pair for pair in pairs if pair[0][:2] != pair[1][:2]), ())
    statements = [s for line in lines if (s := case.program.statement_at(line))]
    if len(statements) < 2 or statements[0].file is not statements[1].file:
        return
    (file, early), (_, late) = statements
    tree = file.context.tree
    if not placing.only_seeds(late, file):
        yield from _with_same_seed(library, draw[0], early, late, file)
    while isinstance(outer := tree.parent(tree.parent(late)), cst.If):
        if not placing.only_seeds(outer, file) or tree.contains(outer, early):
            break
        late = outer
    body = placing.siblings(late, file)
    first = next((n for n, each in enumerate(body) if tree.contains(each, early)), len(body))
    last = body.index(late)
    if first >= last or not placing.only_seeds(late, file):
        return
    group = _with_neighbours(body, last, file)
    needed = _with_dependencies(group, body[first : body.index(group[0])], file)
    if body[first] not in needed and not placing.is_import(statements[0]):
        at = write.start_of(body[first], file)
        changes = _moved(needed, at, file)
        yield Repair("seeded-late", draw[0], _PROBLEM, "moved the seeding up", changes)
    if not _is_read_by(body[first], body[first + 1 : last + 1], file):
        at = file.context.editor.lines_of(group[-1]).end
        changes = _moved([body[first]], at, file)
        yield Repair("seeded-late", draw[0], _PROBLEM, "moved it below the seeding", changes)


def _with_same_seed(
    library: Library,
    line: Place,
    early: cst.BaseStatement,
    late: cst.BaseStatement,
    file: SourceFile,
) -> Iterator[Repair]:
    """`late` does other work too, as `Trainer(model, seed=1)` does. Its number gets a name."""
    arguments = file.context.tree.within(late, cst.Arg)
    for seed in (a.value for a in arguments if looks_like_seed_value(last_name(a.keyword))):
        if type(literal(seed)) is int:
            name = new_constant(file, literal(seed))
            first = placing.earliest(early, file, name.text)
            new = write.seeding(library, name, file, first)
            changes = write.before(first, file, new) + write.replace(seed, file, name)
            yield Repair("seeded-late", line, _PROBLEM, f"added `{new.text}`", changes)


def at_import(draw: Event, case: Case) -> Iterator[Repair]:
    """A module's constant gets a generator of its own, which leaves the global one to the seed."""
    stack = case.seen.stack(draw)
    found = case.program.statement_at(stack[0])
    if not found or found.file.context.tree.function_of(found.node) or len(stack) < 2:
        return
    for file, call in case.program.calls_at(stack[0]):
        static = file.context.draws.at(call)
        if static and static.is_global and static.library is write.library_of(draw.form.name):
            number = 1 + case.stream_number(draw.form.name, call)
            generator = threads.new_generator(draw, Code(str(DEFAULT_SEED + number)), file, call)
            changes = threads.drawing_from(static, generator, file)
            action = "gave it a fixed generator, as the program's seed is not known yet"
            yield Repair("seeded-late", stack[0], "this draws at import", action, changes)


def before_the_seed_is_known(draw: Event, seeding: Event, case: Case) -> Iterator[Repair]:
    """What a module draws at import is the same for every seed, like its other constants."""
    stack = case.seen.stack(draw)
    at_top = next((line for line in stack if line.function == "<module>"), None)
    found = case.program.statement_at(at_top) if at_top else None
    if not found or (draw.has(Flag.INIT) and case.seeds.settings):
        return
    file, statement = found
    if file.name in case.program.scripts and not case.seeds.settings:
        seed = seeding["value"]
    elif any(placing.is_main_guard(up, file) for _, up in file.context.tree.lineage(statement)):
        return
    else:
        seed = DEFAULT_SEED + (seeding["value"] == DEFAULT_SEED)
    statement = placing.earliest(statement, file, str(seed))
    line = write.seeding(write.library_of(draw.form.name), Code(str(seed)), file, statement)
    action = f"added `{line.text}`"
    action += ", as the program's seed is not known yet" * bool(case.seeds.settings)
    yield Repair("seeded-late", stack[0], _PROBLEM, action, write.before(statement, file, line))


def _with_neighbours(
    body: list[cst.BaseStatement], at: int, file: SourceFile
) -> list[cst.BaseStatement]:
    start = end = at
    while start and placing.only_seeds(body[start - 1], file):
        start -= 1
    while end + 1 < len(body) and placing.only_seeds(body[end + 1], file):
        end += 1
    return body[start : end + 1]


def _with_dependencies(
    group: list[cst.BaseStatement], passed: list[cst.BaseStatement], file: SourceFile
) -> list[cst.BaseStatement]:
    """With those of the statements that it passes which set what it reads."""
    for statement in reversed(passed):
        if _is_read_by(statement, group, file):
            group = [statement, *group]
    return group


def _is_read_by(statement: cst.CSTNode, others: list[cst.BaseStatement], file: SourceFile) -> bool:
    tree, names = file.context.tree, file.context.names
    own = (each for each in names.bindings.all if tree.contains(statement, each.node))
    written = {
        e.name.partition(".")[0]
        for e in own
        if tree.function_of(e.node) is tree.function_of(statement)
    }
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(cst.Call() as call)]) if method_name(call):
            written |= set() if names.callee(call) else set(tree.labels(receiver(call)))
    return any(name.value in written for each in others for name in tree.within(each, cst.Name))


def _moved(statements: list[cst.BaseStatement], at: int, file: SourceFile) -> write.Changes:
    ends = [file.context.editor.lines_of(each).end for each in statements]
    spans = (Span(write.start_of(s, file), end) for s, end in zip(statements, ends, strict=True))
    return tuple(Change(file, at, at, "", Position.STATEMENT, span) for span in spans)
