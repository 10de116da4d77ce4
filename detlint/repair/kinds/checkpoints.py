"""State that a resumed run loses: it goes into the checkpoint, and is put back from there."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import libcst as cst

from detlint.analysis.syntax.nodes import argument, literal, method_name
from detlint.analysis.syntax.spans import Span
from detlint.diagnose.files import SourceFile
from detlint.repair import checkpoint_code as checkpoint
from detlint.repair import code as write
from detlint.repair import placing
from detlint.repair.code import Code, code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Change, Position, Repair
from detlint.runtime.compare.report import StateRow
from detlint.runtime.store.layout import Place

_CAUSE = "state-not-restored"


class Piece(NamedTuple):
    """How to take and put back one piece of state. `{0}` is its owner, `{1}` the saved value."""

    key: str
    getter: str
    setter: str
    module: str = ""  # that owns it; else one of the program's objects does
    mark: str = ""  # by which a getter that the program already has is known


_STATE_DICT = "{0}.state_dict()", "{0}.load_state_dict({1})"
# As plain lists, since torch.load refuses NumPy's arrays by default.
_NUMPY_LISTS = "[{0}.asarray(part).tolist() for part in {0}.random.get_state()]"
_GLOBALS = {
    "torch global": Piece(
        "torch_rng_state",
        "{0}.get_rng_state()",
        "{0}.set_rng_state({1}.cpu())",
        "torch",
        "torch.get_rng_state(",
    ),
    "torch cuda global": Piece(
        "cuda_rng_state",
        "{0}.cuda.get_rng_state()",
        "{0}.cuda.set_rng_state({1}.cpu())",
        "torch",
        "cuda.get_rng_state(",
    ),
    "numpy global": Piece(
        "numpy_rng_state", _NUMPY_LISTS, "{0}.random.set_state({1})", "numpy", "random.get_state("
    ),
    "random global": Piece(
        "python_rng_state", "{0}.getstate()", "{0}.setstate({1})", "random", "random.getstate("
    ),
}
_OWN = {
    "torch.Generator": [("{0}.get_state()", "{0}.set_state({1}.cpu())")],
    "numpy generator": [
        ("{0}.bit_generator.state", "{0}.bit_generator.state = {1}"),
        ("{0}.get_state()", "{0}.set_state({1})"),
    ],
    "random.Random": [("{0}.getstate()", "{0}.setstate({1})")],
}


def repairs(row: StateRow, case: Case) -> Iterator[Repair]:
    origin, saved_at, loaded_at = (
        place and case.seen.patch.original(place)
        for place in (row.origin, row.saved_at, row.loaded_at)
    )
    if origin is None:
        return
    problem = f"a resume {'loses' if row.status == 'lost' else 'shifts'} {row.name}"
    if row.paste and (at := case.program.statement_at(origin)):
        lines = write.before(at.node, at.file, *map(Code, row.paste))
        yield Repair(_CAUSE, origin, problem, "added the lines that restore it", lines)
    if row.kind == "settings":
        for changes in _built_before_the_restore(origin, case):
            yield Repair(_CAUSE, origin, problem, "built the scheduler before the restore", changes)
    dictionaries = checkpoint.saved_at(saved_at, case)
    if row.name == "prefetched batch" and row.site and dictionaries:
        restores = checkpoint.restores(loaded_at, saved_at, case)
        for changes in _batch(case.seen.patch.original(row.site), dictionaries, restores, case):
            yield Repair(_CAUSE, origin, problem, "saved and restored it", changes)
    for piece in _pieces(row, loaded_at, case) if dictionaries else ():
        names = _names(row, case)
        marks = [piece.mark] if piece.module else [piece.getter.format(name) for name in names]
        known = next(filter(None, map(dictionaries[0].key_of, marks)), None)
        key = dictionaries[0].quoted(known or piece.key)
        saving = () if known else _saving(piece, names, dictionaries, case)
        for restore in checkpoint.restores(loaded_at, saved_at, case) if known or saving else ():
            if owner := _owner(piece, names, restore.file, restore.at, case):
                changes = restore.add(key, piece.key, partial(code, piece.setter, owner))
                action = "restored it last" if known else "saved and restored it"
                yield Repair(_CAUSE, origin, problem, action, saving + changes)


def _batch(
    line: Place,
    dictionaries: list[checkpoint.Saved],
    restores: Iterator[checkpoint.Restore],
    case: Case,
) -> Iterator[write.Changes]:
    """`line` fetches the first batch before the loop, where the unbroken run has one at hand."""
    found, late = (
        case.program.statement_at(line),
        next((each for each in restores if each.later), None),
    )
    match found and found.node:
        case cst.SimpleStatementLine(body=[cst.Assign(targets=[cst.AssignTarget(target)])]):
            if found and late and late.file is found.file:
                names = found.file.context.editor.text(target)
                value = Code(
                    f"({names})" if isinstance(target, cst.Tuple) and names[0] != "(" else names
                )
                saving = tuple(c for saved in dictionaries for c in saved.add("next_batch", value))
                restore = late._replace(later=found.node, is_after=True)
                key = dictionaries[0].quoted("next_batch")
                yield saving + restore.add(key, "batch", partial(code, "{} = {}", names))


def _pieces(row: StateRow, loaded_at: Place | None, case: Case) -> Iterator[Piece]:
    name = row.variable.rpartition(".")[2]
    if piece := _GLOBALS.get(row.name):
        loads = case.program.calls_at(loaded_at)
        if not any(argument(call.node, "map_location", 1) for call in loads):
            piece = piece._replace(setter=piece.setter.replace(".cpu()", ""))
        if any(literal(argument(call.node, "weights_only")) is False for call in loads):
            piece = piece._replace(
                getter=piece.getter.replace(_NUMPY_LISTS, "{0}.random.get_state()")
            )
        yield piece
    elif not name.isidentifier():
        return
    elif row.kind == "generator":
        kind = next((kind for kind in _OWN if row.name.startswith(kind)), "")
        yield from (Piece(f"{name}_state", *calls) for calls in _OWN.get(kind, ()))
    elif row.kind in ("optimizer", "scheduler", "scaler", "weights"):
        yield Piece(name, *_STATE_DICT)
    elif row.kind == "attribute" and (field := row.name.partition(".")[2]).isidentifier():
        yield Piece(f"{name}_{field}", f"{{0}}.{field}", f"{{0}}.{field} = {{1}}")


def _names(row: StateRow, case: Case) -> list[str]:
    """As the step spells the object, and as the line that builds it does."""
    calls = case.program.calls_at(row.built_at and case.seen.patch.original(row.built_at))
    built = (binding.name for file, call in calls for binding in file.context.flow.stored_in(call))
    return list(dict.fromkeys([row.variable, *built]))


def _owner(
    piece: Piece, names: list[str], file: SourceFile, at: cst.CSTNode, case: Case
) -> Code | None:
    if piece.module:
        return write.module(piece.module, file, at)
    return checkpoint.spelled_at(names, file, at, case)


def _saving(
    piece: Piece, names: list[str], dictionaries: list[checkpoint.Saved], case: Case
) -> write.Changes:
    changes: write.Changes = ()
    for saved in dictionaries:
        if not (owner := _owner(piece, names, saved.file, saved.node, case)):
            return ()
        changes += saved.add(piece.key, code(piece.getter, owner))
    return changes


def _built_before_the_restore(line: Place, case: Case) -> Iterator[write.Changes]:
    """A new scheduler sets the rate, over the one that the optimiser has just loaded."""
    if not (found := case.program.statement_at(line)):
        return
    file, statement = found
    body, tree = placing.siblings(statement, file), file.context.tree
    for earlier in body[: body.index(statement)][::-1]:
        if any(method_name(call) == "load_state_dict" for call in tree.within(earlier, cst.Call)):
            at = write.start_of(earlier, file)
            span = Span(
                write.start_of(statement, file), file.context.editor.lines_of(statement).end
            )
            yield (Change(file, at, at, "", Position.STATEMENT, span),)
