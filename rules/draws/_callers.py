"""Every call of a function or a class in the project, where they can all be seen."""

from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.semantic.scopes import Origin
from detlint.analysis.syntax.nodes import decorator_names, dotted, last_name, name_set
from detlint.rule import ProjectFiles

_KEEP_SIGNATURE = name_set("enable_grad inference_mode no_grad")
_MOST_USERS = 12  # files, each of which costs a parse


class File(NamedTuple):
    """A file that a fix may edit."""

    path: str
    context: Context


class NoFixError(Exception):
    """The program may not run, or may not repeat itself, after the fix."""


def every_call(
    definition: cst.FunctionDef | cst.ClassDef, file: File, files: ProjectFiles
) -> list[tuple[File, cst.Call]]:
    """Raises `NoFixError` if it is also subclassed, registered, renamed or handed to other code."""
    names, name = file.context.names, definition.name.value
    binding = names.binding_at(definition)
    if binding is None or names.bindings.in_scope(binding.scope, name) != [binding]:
        raise NoFixError
    if type(binding.scope) is cst.ClassDef or not {*decorator_names(definition)} <= _KEEP_SIGNATURE:
        raise NoFixError
    mentions: list[tuple[File, cst.CSTNode]] = [(file, read) for read in names.reads(binding)]
    users = file.context.elsewhere.users.get(name, ()) if type(binding.scope) is cst.Module else ()
    if len(users) > _MOST_USERS or not all(user.text for user in users):
        raise NoFixError
    for user in users:
        if (context := files.context(user.path)) is None:
            raise NoFixError
        mentions += ((File(user.path, context), node) for node in _spelled(user.text, context))
    if any(_calls_by_computed_name(each.context) for each, _ in [(file, None), *mentions]):
        raise NoFixError
    calls = []
    for user_file, node in mentions:
        parent = user_file.context.tree.parent(node)
        if isinstance(parent, cst.Call):
            calls.append((user_file, parent))
        elif not _only_names_a_type(node, user_file.context):
            raise NoFixError
    return calls


def _spelled(text: str, context: Context) -> list[cst.CSTNode]:
    tree, found = context.tree, []
    for root in context.names.spelled(text.partition(".")[0], tree.module):
        node: cst.CSTNode = root
        for _ in range(text.count(".")):
            node = tree.parent(node)
        origins = [each.origin for each in context.names.definitions(root)]
        if dotted(node) == text and (Origin.IMPORT in origins or not origins):
            if len(origins) > 1:
                raise NoFixError  # it may be another function, which takes no generator
            found.append(node)
    return found


def _calls_by_computed_name(context: Context) -> bool:
    """`globals()[name](x)`, or `eval(name)`."""
    tree = context.tree
    lookups = (tree.operation_on(call) for call in context.calls.to("builtins.globals"))
    return bool(context.calls.to("builtins.eval")) or any(
        type(each) is cst.Attribute or type(tree.parent(each)) in (cst.Assign, cst.Call)
        for each in lookups
        if each and last_name(each) != "items"
    )


def _only_names_a_type(node: cst.CSTNode, context: Context) -> bool:
    taker = context.names.callee(context.tree.call_taking(node))
    is_annotation = context.tree.enclosing(node, cst.Annotation) is not None
    return is_annotation or taker in ("builtins.isinstance", "builtins.super")
