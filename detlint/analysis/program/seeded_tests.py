"""Draws in tests that seed. A test has few draws, in one order, so the global generator will do.

def test_sum():
    torch.manual_seed(0)
    torch.rand(3)   # repeats, and nothing else can shift it
"""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_seeding
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import (
    argument,
    decorator_names,
    is_decorated,
    last_name,
    literal,
    name_set,
    parameters,
)

# What unittest and pytest call before a test, in its class or its module.
_SET_UP = name_set(
    "setUp setUpClass setUpModule setup setup_class setup_function setup_method setup_module"
)


def outside_seeded_tests(library: Library, *forms: Form, context: Context) -> list[Draw]:
    """The draws from a global generator that are worth a warning."""
    draws = context.draws.from_global(library, *forms)
    return [each for each in draws if not in_seeded_test(each.call, library, context)]


def in_seeded_test(node: cst.CSTNode, library: Library, context: Context) -> bool:
    function = context.tree.function_of(node)
    if function is None or not _tests(context):
        return False
    return _seeds_all_tests(library, context) or function in _seeded_functions(library, context)


@once_per_file
def _tests(context: Context) -> list[cst.FunctionDef]:
    return list(filter(context.roles.is_test, context.tree.all(cst.FunctionDef)))


@once_per_file
def _seeds_all_tests(library: Library, context: Context) -> bool:
    """A script with a `test_model()` seeds at its top too, so there the file must not train."""
    tree = context.tree
    if any(each.library == library.name for each in context.elsewhere.unseen(Act.SEED)):
        return True
    top = [call for call in tree.all(cst.Call) if tree.function_of(call) is None]
    if not any(map(context.loops.trains, top)) and any(
        _seeds(call, library, context) and not any(tree.conditions_of(call)) for call in top
    ):
        return True
    hooks = (each for each in tree.all(cst.FunctionDef) if not tree.class_of(each))
    return any(_runs_first(each) and _seeds(each, library, context) for each in hooks)


@once_per_file
def _seeded_functions(library: Library, context: Context) -> set[cst.FunctionDef]:
    """The tests and fixtures that start seeded, and the helpers that only those use."""
    tree, functions = context.tree, context.tree.all(cst.FunctionDef)
    fixtures = [each for each in functions if is_decorated(each, "fixture")]
    seeded = {each for each in (*_tests(context), *fixtures) if _seeds(each, library, context)}
    for owner in tree.all(cst.ClassDef):
        methods = [
            m for c in context.names.ancestry(owner) for m in tree.within(c, cst.FunctionDef)
        ]
        if any(_runs_first(each) and each in seeded for each in methods):
            seeded.update(tree.within(owner, cst.FunctionDef))
    while True:
        offered = {each.name.value for each in fixtures if each in seeded}
        more = {
            each
            for each in functions
            if each not in seeded and _inherits_seed(each, seeded, offered, context)
        }
        if not more:
            return seeded
        seeded |= more


def _inherits_seed(
    function: cst.FunctionDef, seeded: set[cst.FunctionDef], fixtures: set[str], context: Context
) -> bool:
    tree = context.tree
    gets_fixtures = context.roles.is_test(function) or is_decorated(function, "fixture")
    if gets_fixtures and fixtures.intersection(_requested(function, context)):
        return True
    users = [tree.function_of(call) for call in context.calls.callers(function)]
    return tree.function_of(function) in seeded or (bool(users) and seeded.issuperset(users))


def _requested(function: cst.FunctionDef, context: Context) -> Iterator[object]:
    yield from (param.name.value for param in parameters(function))
    owner = context.tree.class_of(function)
    for each in (*function.decorators, *(owner.decorators if owner else ())):
        if isinstance(each.decorator, cst.Call) and last_name(each.decorator.func) == "usefixtures":
            yield from (literal(arg.value) for arg in each.decorator.args)


def _runs_first(function: cst.FunctionDef) -> bool:
    calls = (each.decorator for each in function.decorators if isinstance(each.decorator, cst.Call))
    is_automatic = any(literal(argument(call, "autouse")) is True for call in calls)
    return is_automatic or function.name.value in _SET_UP


def _seeds(code: cst.FunctionDef | cst.Call, library: Library, context: Context) -> bool:
    if isinstance(code, cst.FunctionDef) and looks_like_seeding(*decorator_names(code)):
        return True
    calls = context.calls.reachable(code)
    return bool(context.seedings.of(library, calls)) or any(
        effect.library == library.name
        for call in calls
        for effect in context.elsewhere.effects(call, Act.SEED)
    )
