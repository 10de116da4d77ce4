"""A seeding that the program has, and that does not take effect."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries.random_apis import GLOBAL_SEEDERS, Library
from detlint.analysis.syntax.nodes import last_name, literal
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code
from detlint.repair.fresh_seeds import Case
from detlint.repair.patch import Repair
from detlint.repair.seed_settings import seed_on_command_line
from detlint.repair.seeds import DEFAULT_SEED
from detlint.runtime.store.layout import Place

_MOST_TESTS = 3
_PLAIN = (cst.Name, cst.Attribute, cst.Subscript)


def repairs(library: Library, draw: Place, is_late: bool, case: Case) -> Iterator[Repair]:
    yield from _assigned(library, case)
    yield from skipped_by_zero(case)
    is_seeded_somewhere = any(
        file.context.seedings.of(library) for file in case.program.files("seed")
    )
    if is_seeded_somewhere or is_late:
        yield from with_default(draw, case)


def with_default(line: Place, case: Case) -> Iterator[Repair]:
    """The program can be seeded, but is not unless the user asks."""
    if seed_on_command_line(case.program.words) is not None:
        return
    for setting in [each for each in case.seeds.settings if each.is_unset][:2]:
        if changes := case.seeds.default_for(setting):
            problem = f"`{setting.label}` is unset by default"
            origin = setting.file.place(setting.node)
            yield Repair("unseeded", origin, problem, f"made its default {DEFAULT_SEED}", changes)


def skipped_by_zero(case: Case) -> Iterator[Repair]:
    """Each truth test of a seed alone, and then all at once: one may stand behind another."""
    at = seed_on_command_line(case.program.words)
    given: list[object] = [] if at is None else [int(case.program.words[at].rpartition("=")[2])]
    values = given or [literal(each.default) for each in case.seeds.settings]
    if values and 0 not in values:
        return
    found = [each for file in case.program.files("seed") for each in _truth_tests(file)]
    alone = [[each] for each in found[:_MOST_TESTS]]
    for tests in [*alone, *[found] * (len(found) > 1)]:
        changes = tuple(change for _, own in tests for change in own)
        problem = "a seed of 0 counts as no seed"
        yield Repair("unseeded", tests[0][0], problem, "tested it with `is not None`", changes)


def _truth_tests(file: SourceFile) -> Iterator[tuple[Place, write.Changes]]:
    tree, editor = file.context.tree, file.context.editor
    for seed in tree.all(*_PLAIN):
        if not conventions.looks_like_seed_value(last_name(seed)):
            continue
        text, parent = editor.text(seed), tree.parent(seed)
        node: cst.CSTNode
        match parent:
            case cst.If(test=test) | cst.IfExp(test=test) if test is seed:
                new, node = f"{text} is not None", seed
            case cst.UnaryOperation(operator=cst.Not()):
                new, node = f"{text} is None", parent
            case cst.BooleanOperation(operator=cst.And()) if isinstance(
                tree.parent(parent), cst.If
            ):
                new, node = f"{text} is not None", seed
            case cst.BooleanOperation(left, cst.Or(), right) if left is seed:
                new, node = f"{editor.text(right)} if {text} is None else {text}", parent
            case cst.Comparison(left, [cst.ComparisonTarget(cst.GreaterThan(), zero)]) if (
                left is seed and literal(zero) == 0
            ):
                new, node = f"{text} >= 0", parent
            case _:
                continue
        yield file.place(seed), write.replace(node, file, Code(new))


def _assigned(library: Library, case: Case) -> Iterator[Repair]:
    """`random.seed = 0`"""
    for file in case.program.files("seed"):
        context = file.context
        for binding in context.names.bindings.all:
            target, value = binding.target, binding.assigned
            if not isinstance(target, cst.Attribute) or value is None:
                continue
            if GLOBAL_SEEDERS.get(context.names.qualified(target) or "") is library:
                call = f"{context.editor.text(target)}({context.editor.text(value)})"
                yield Repair(
                    "unseeded",
                    file.place(target),
                    f"`{binding.name}` is assigned, not called",
                    "called it",
                    write.replace(binding.site, file, Code(call)),
                )
