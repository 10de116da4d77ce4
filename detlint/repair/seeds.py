"""How the program's own seed can be written at a place in its code.

These are guesses from spelling. A wrong one crashes or fails the checks, and the next is tried.
"""

from collections.abc import Iterator
from functools import cached_property

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.semantic.scopes import Binding, Origin
from detlint.analysis.syntax.nodes import (
    dotted,
    first_argument,
    index_of,
    is_none,
    last_name,
    literal,
    method_name,
    receiver,
)
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import Code, code
from detlint.repair.program import Program
from detlint.repair.seed_settings import Setting, seed_on_command_line, seed_settings

DEFAULT_SEED = 42  # not 0, which `if seed:` skips
_PARSERS = ("parse_args", "parse_known_args")
_DISTRIBUTED = ("init_process_group", "init_distributed", "DistributedDataParallel")


class Seeds:
    """The spellings of one program's seed."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.settings = seed_settings(program)

    def at(self, file: SourceFile, at: cst.CSTNode) -> list[Code]:
        """Expressions that hold the seed just before `at` runs, the likeliest first."""
        found = [
            text
            for text in (*self._variables(file, at), *self._mentions(file), *self._fields(file, at))
            if is_ready(text, file, at)
        ]
        found.sort(key=lambda text: (text not in self._seeded_with, not _is_plain_seed(text)))
        return list(map(self._with_default, dict.fromkeys(found))) or list(self._new(file, at))

    def literals(self, file: SourceFile, near: cst.CSTNode | None = None) -> list[Code]:
        """The number with which a file, or one function, seeds, if the seed has no name."""
        function_of = file.context.tree.function_of
        seedings = (each for each in file.context.seedings.all() if each.libraries)
        own = (s for s in seedings if not near or function_of(s.call) is function_of(near))
        seeds = (literal(each.seed) for each in own)
        numbers = [] if self._seeded_with else [seed for seed in seeds if type(seed) is int]
        return [Code(str(number)) for number in numbers[:1]]

    def fallbacks(self, file: SourceFile) -> list[Code]:
        """For where none of the program's seeds is in sight."""
        return self.literals(file) or ([] if self.has_option else [new_constant(file)])

    @property
    def has_option(self) -> bool:
        return any(setting.argument for setting in self.settings)

    def default_for(self, setting: Setting) -> write.Changes:
        seed = Code(str(DEFAULT_SEED))
        if setting.default is not None:
            return write.replace(setting.default, setting.file, seed)
        assert isinstance(setting.node, cst.Call)
        return write.set_keyword(setting.node, setting.file, "default", seed)

    def _with_default(self, text: str) -> Code:
        """A seed that is unset by default would seed from the system, or not at all."""
        is_given = seed_on_command_line(self._program.words) is not None
        named = (each for each in self.settings if text.rstrip("\"']").endswith(each.name))
        setting = next(named, None)
        needs_default = setting and setting.is_unset and not is_given and text != "seed"
        return Code(text, self.default_for(setting) if setting and needs_default else ())

    @cached_property
    def exists(self) -> bool:
        files = self._program.files("seed")
        seeds = (each.seed for f in files for each in f.context.seedings.all() if each.libraries)
        has_number = any(type(literal(seed)) is int for seed in seeds)
        return bool(self.settings or has_number or any(map(self._mentions, files)))

    def _variables(self, file: SourceFile, at: cst.CSTNode) -> Iterator[str]:
        for binding in _visible(file, at):
            is_value = binding.origin is not Origin.DEFINITION
            is_value &= not binding.imported or binding.name.isupper()
            is_named = conventions.looks_like_seed_value(binding.name)
            is_given = binding.name.isupper() and binding.name in self._seeded_with
            if is_value and (is_named or is_given) and not _is_always_none(binding, file):
                yield binding.name

    def _mentions(self, file: SourceFile) -> list[str]:
        """`args.seed`, `self.cfg.train.seed` and `config["seed"]`, wherever the file has them."""
        tree, names = file.context.tree, file.context.names
        found = []
        for node in tree.all(cst.Attribute, cst.Subscript):
            parent, text = tree.parent(node), _path(node)
            is_called = isinstance(parent, cst.Call) and parent.func is node
            is_library = (names.qualified(node) or "").partition(".")[0] in write.MODULES.values()
            is_seed = conventions.looks_like_seed_value(last_name(node))
            if text and is_seed and not is_called and not is_library:
                found.append(text)
        return found

    def _fields(self, file: SourceFile, at: cst.CSTNode) -> Iterator[str]:
        """The seed inside whatever holds the program's settings here."""
        owner = file.context.tree.enclosing(at, cst.ClassDef)
        attributes = file.context.names.instance_attributes.get(id(owner), {}).values()
        for binding in (*_visible(file, at), *(each[0] for each in attributes if each)):
            if _holds_settings(binding, self._settings_classes):
                yield from (binding.name + suffix for suffix in self._suffixes)

    @cached_property
    def _suffixes(self) -> list[str]:
        found = [f".{each.name}" for each in self.settings if each.is_field]
        for file in self._program.files("seed"):
            for text in self._mentions(file):
                path = text.removeprefix("self.")
                if conventions.looks_like_settings(root := root_of(path)):
                    found.append(path.removeprefix(root))
        return list(dict.fromkeys(found))

    @cached_property
    def _settings_classes(self) -> set[str]:
        owners = (s.file.context.tree.enclosing(s.node, cst.ClassDef) for s in self.settings)
        return {owner.name.value for owner in owners if owner}

    @cached_property
    def _seeded_with(self) -> set[str]:
        """The names and attributes that are handed to seedings, or to helpers that seed."""
        found = set()
        for file in self._program.files("seed"):
            for call in file.context.tree.all(cst.Call):
                seeding = file.context.seedings.at(call)
                if (seeding and seeding.libraries) or conventions.looks_like_seed(
                    last_name(call.func)
                ):
                    found.add(_path(first_argument(call)))
        # A helper's own parameter says nothing of whether the program has a name for its seed.
        return found - {"", "None"} - (set() if self.settings else {"seed"})

    def _new(self, file: SourceFile, at: cst.CSTNode) -> Iterator[Code]:
        """For a program without a seed: a `--seed` option if it has a parser, else a constant."""
        if self.exists:
            return
        if self._new_option:
            for binding in _visible(file, at):
                if _holds_settings(binding, set()) and is_ready(binding.name, file, at):
                    yield Code(f"{binding.name}.seed", self._new_option)
        elif file.name in self._program.scripts:
            yield new_constant(file)

    @cached_property
    def _new_option(self) -> write.Changes:
        for file in self._program.files("parse_"):
            for parsing in file.context.calls.of_method(*_PARSERS):
                parser = dotted(receiver(parsing))
                options = [
                    option
                    for option in file.context.calls.of_method("add_argument")
                    if parser and dotted(receiver(option)) == parser
                    if not any(file.context.tree.conditions_of(option))
                    or _same_block(option, parsing, file)
                    if not file.context.tree.loops_around(option)
                ]
                if options:
                    return _option_after(options[-1], str(parser), file)
        return ()

    @cached_property
    def may_have_ranks(self) -> bool:
        files = self._program.files(*map(str.lower, _DISTRIBUTED))
        calls = (call for file in files for call in file.context.tree.all(cst.Call))
        return any(last_name(call.func) in _DISTRIBUTED for call in calls)


def new_constant(file: SourceFile, value: object = DEFAULT_SEED) -> Code:
    name = write.free_name("SEED", file.context.tree.module, file)
    return Code(name, write.define(file, Code(f"{name} = {value}")))


def rank_at(file: SourceFile, at: cst.CSTNode) -> Code:
    """A variable that holds the rank, else what a launcher puts in the environment."""
    names = [b.name for b in _visible(file, at) if b.name.lower() in ("global_rank", "rank")]
    if ready := [name for name in names if is_ready(name, file, at)]:
        return Code(ready[0])
    return code('int({}.environ.get("RANK", 0))', write.module("os", file, at))


def is_ready(text: str, file: SourceFile, at: cst.CSTNode) -> bool:
    """Whether the variable at the start of an expression has its value before `at` runs."""
    context, root = file.context, root_of(text)
    tree, function = context.tree, context.tree.function_of(at)
    owner = context.names.bindings.owner(root, at)
    bindings = context.names.bindings.in_scope(owner, root) if owner else []
    if owner is tree.module and function:
        is_global = any(not any(tree.conditions_of(each.site)) for each in bindings)
        return is_global or bool(context.names.spelled(root, function))
    if root == "self" and (cls := tree.enclosing(at, cst.ClassDef)):
        assigned = context.names.members(cls, root_of(text.removeprefix("self.")))
        return any(each.scope is not function or _precedes(each, at, file) for each in assigned)
    is_outer = owner is not (function or tree.module)
    return any(is_outer or _precedes(each, at, file) for each in bindings)


def _precedes(binding: Binding, at: cst.CSTNode, file: SourceFile) -> bool:
    tree = file.context.tree
    if binding.origin in (Origin.PARAMETER, Origin.LOOP):
        return binding.origin is Origin.PARAMETER or binding.order < tree.order(at)
    return tree.extent(binding.site)[1] <= tree.order(at) and not tree.exclusive(binding.site, at)


def _visible(file: SourceFile, at: cst.CSTNode) -> Iterator[Binding]:
    """One binding for each variable, the innermost scope first."""
    tree, bindings = file.context.tree, file.context.names.bindings
    scopes = [up for _, up in tree.lineage(at) if isinstance(up, (cst.FunctionDef, cst.Module))]
    for scope in scopes:
        for name in bindings.names_in(scope):
            if "." not in name:
                yield from bindings.in_scope(scope, name)[:1]


def _holds_settings(binding: Binding, classes: set[str]) -> bool:
    value, site = binding.value, binding.site
    if method_name(value) in _PARSERS:
        return binding.path in ((), (0,))
    if isinstance(value, cst.Call) and last_name(value.func) in classes:
        return True
    annotation = site.annotation if isinstance(site, cst.Param) else None
    if annotation and last_name(annotation.annotation) in classes:
        return True
    is_optimiser = isinstance(value, cst.Call) and "optim" in (dotted(value.func) or "")
    is_value = binding.origin is not Origin.DEFINITION and not is_optimiser
    return is_value and conventions.looks_like_settings(binding.name.rpartition(".")[2])


def _is_always_none(binding: Binding, file: SourceFile) -> bool:
    """A parameter that defaults to None, and that none of the file's calls passes."""
    if not isinstance(binding.site, cst.Param) or not is_none(binding.site.default):
        return False
    given = file.context.calls.arguments(binding)
    return bool(given) and not any(given)


def _is_plain_seed(text: str) -> bool:
    return (
        text.lower().rstrip("\"']").endswith((".seed", '"seed', "'seed")) or text.lower() == "seed"
    )


def _path(node: cst.CSTNode | None) -> str:
    """The text of a chain of attributes and string keys on a name; otherwise empty."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (base := _path(node.value)):
        return f"{base}.{node.attr.value}"
    if isinstance(node, cst.Subscript) and isinstance(key := index_of(node), cst.SimpleString):
        return (base := _path(node.value)) and f"{base}[{key.value}]"
    return ""


def root_of(text: str) -> str:
    return text.partition(".")[0].partition("[")[0]


def _same_block(first: cst.CSTNode, second: cst.CSTNode, file: SourceFile) -> bool:
    parent = file.context.tree.parent
    return parent(write.statement_of(first, file)) is parent(write.statement_of(second, file))


def _option_after(option: cst.Call, parser: str, file: SourceFile) -> write.Changes:
    flag = first_argument(option)
    quote = flag.quote if isinstance(flag, cst.SimpleString) else '"'
    arguments = f'"--seed", type=int, default={DEFAULT_SEED}, help="random seed"'
    line = f"{parser}.add_argument({arguments})".replace('"', quote)
    return write.after(write.statement_of(option, file), file, Code(line))
