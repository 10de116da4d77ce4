"""The fix that makes a generator beside the program's seeding, and passes it on to a draw.

torch.manual_seed(seed)
generator = torch.Generator().manual_seed(seed)   # new
train(model, generator=generator)                 # and so on, down to the draw
"""

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_cpu
from detlint.analysis.edits import Edit
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program import loaders
from detlint.analysis.program.devices import accelerator_targets, may_use_accelerator
from detlint.analysis.program.generators import generator_in, generator_parameter, in_scope
from detlint.analysis.randomness.draws import Draw
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    is_decorated,
    last_name,
    literal,
    method_name,
    parameters,
)
from detlint.analysis.values.value import Device
from detlint.rule import Finding, ProjectFiles, ProjectFix
from detlint.rules.draws import _seeding
from detlint.rules.draws._callers import File, NoFixError, every_call
from detlint.rules.draws._fixes import (
    advice,
    can_hand_on,
    device_of_draw,
    device_of_generator,
    draw_from,
    may_be_none,
)

_MOST_FUNCTIONS = 16
_GENERATORS_PICKLE = (2, 4)  # a module that holds one is copied and saved


class _Kind(NamedTuple):
    """How to spell one library's generator."""

    module: str
    alias: str | None
    class_name: str
    variable: str


# `RandomState` has the methods of `np.random`, and gives the same numbers from the same seed.
_KINDS = {
    Library.TORCH: _Kind("torch", None, "Generator", "generator"),
    Library.NUMPY: _Kind("numpy", "np", "random.RandomState", "np_rng"),
    Library.STDLIB: _Kind("random", None, "Random", "py_rng"),
}


def finding_for(draw: Draw, context: Context, message: str, otherwise: str) -> Finding:
    """With a generator that is in scope as its fix, or else a new one."""
    help, fix = advice(draw, context, otherwise)
    return Finding(
        draw.call, message, help, fix, project_fix=lambda files: new_generator(draw, context, files)
    )


def new_generator(draw: Draw, context: Context, files: ProjectFiles) -> ProjectFix | None:
    own = File(files.path, context)
    if context.compiled.how(draw.call) or generator_parameter(draw.call, draw.library, context):
        return None
    try:
        # The generator's device and name depend on the files on the way, so those are found first.
        scout = _Route(draw.library, None, "unused_name_", files)
        scout.supply(draw.call, own)
        passed = list(scout.passed.values())
        has_choice = draw.library is Library.TORCH and any(map(may_use_accelerator, passed))
        device = _device(draw, context) if has_choice else None
        route = _Route(draw.library, device, _variable(draw.library, device, passed), files)
        name = route.supply(draw.call, own)
        route.add(own, draw_from(name, draw, context))
        route.check()
    except NoFixError:
        return None
    edits = {path: tuple(dict.fromkeys(each)) for path, each in route.edits.items()}
    return ProjectFix("Draw from a generator that has the program's seed", edits)


def _variable(library: Library, device: Device | None, passed: list[Context]) -> str:
    if device:  # the name tells a reader, and a later fix, which of the two it is
        return "cpu_generator" if device is Device.HOST else "device_generator"
    name = _KINDS[library].variable
    is_taken = any(
        each.name.rpartition(".")[2] == name and not generator_in(each, context)
        for context in passed
        for each in context.names.bindings.all
    )
    return f"{library.name.lower()}_rng" if is_taken else name


def _device(draw: Draw, context: Context) -> Device:
    device = device_of_draw(draw, context)
    if device is Device.UNKNOWN and not context.compiled.may_be_scripted(draw.call):
        raise NoFixError
    if device is Device.HOST:
        return device
    if not argument(draw.call, "device") and _is_also_run_on_host(draw.call, context):
        raise NoFixError
    return Device.ACCELERATOR  # where `forward` runs


def _is_also_run_on_host(draw: cst.Call, context: Context) -> bool:
    """A model may be tried on a host tensor, to learn a shape, before it is moved."""

    def callers(node: cst.CSTNode) -> list[cst.Call]:
        function = context.tree.function_of(node)
        return context.calls.callers(function) if function else []

    for call in walk(draw, callers)[1:]:
        given = map(context.values.of, context.tree.operands(call)[1:])
        owner = context.calls.class_of(getattr(call, "func", None))
        if owner and {each.on_host for each in given if each.is_tensor} == {True}:
            return True
    return False


class _Route:
    """Collects the edits on the way from a draw up to each seeding that leads to it.

    `device` is None for a program that only has a CPU.
    """

    def __init__(
        self, library: Library, device: Device | None, name: str, files: ProjectFiles
    ) -> None:
        self._library, self._device, self._files = library, device, files
        self._kind, self._name = _KINDS[library], name
        self._given: set[cst.FunctionDef] = set()
        self._holders: list[tuple[cst.ClassDef, Context]] = []
        self._is_made = False
        self.edits: dict[str, list[Edit]] = defaultdict(list)
        self.passed: dict[str, Context] = {}

    def add(self, file: File, edits: tuple[Edit, ...]) -> None:
        if not edits:
            raise NoFixError
        self.edits[file.path] += edits

    def supply(self, node: cst.Call, file: File) -> str:
        """Makes a generator available where `node` runs, and returns its spelling there."""
        context, function = file.context, file.context.tree.function_of(node)
        self.passed[file.path] = context
        if context.tree.enclosing(node, cst.Lambda) or context.roles.is_data_code(function):
            raise NoFixError  # a loader's workers would each get a copy of it
        if context.compiled.how(node):
            raise NoFixError
        if held := self._at_hand(node, context):
            return held
        scope = function or context.tree.module
        if context.tree.enclosing(node, cst.FunctionDef, cst.ClassDef) is not function:
            raise NoFixError  # a default, a decorator or a class's body
        if seeded := _seeding.before(node, self._library, context):
            return self._make(self._name, seeded, node, file)
        if function is None or not _is_unused(self._name, scope, context):
            raise NoFixError
        owner = context.tree.class_of(function)
        if owner and function.name.value != "__init__":
            return self._keep_on_instance(function, owner, file)
        self._add_parameter(function, owner or function, file)
        return self._name

    def check(self) -> None:
        """What only shows once every file on the way is known."""
        contexts = list(self.passed.values())
        if not self._is_made or any(_seeding.is_steered(self._library, each) for each in contexts):
            raise NoFixError
        if any(_seeding.has_fault(self._library, each) for each in contexts):
            raise NoFixError
        for holder, context in self._holders:
            if context.roles.is_module(holder):
                is_at_risk = any(each.compiled.captures_anything() for each in contexts)
            else:  # it may be part of a dataset
                is_at_risk = any(
                    loaders.has_workers(loader, each)
                    for each in contexts
                    for loader in each.loaders.all()
                )
            if is_at_risk or context.options.torch_version < _GENERATORS_PICKLE:
                raise NoFixError

    def _at_hand(self, node: cst.Call, context: Context) -> str | None:
        """One that the program already has, as after an earlier fix."""
        for held in in_scope(node, self._library, context):
            if self._device is None:
                fits = device_of_generator(held) is not Device.ACCELERATOR
                fits = fits and not looks_like_cpu(held.text)
            else:
                fits = device_of_generator(held) is self._device
            is_same_class = held.value.maker == f"{self._kind.module}.{self._kind.class_name}"
            is_sure = context.values.bound(held.binding).is_proved and is_same_class
            is_sure = is_sure and not may_be_none(held.binding, context)
            if fits and is_sure and can_hand_on(held.binding, node, context):
                self._is_made = True
                return held.text
        return None

    def _make(self, variable: str, seeded: _seeding.Seeded, node: cst.CSTNode, file: File) -> str:
        context, after = file.context, seeded.statement
        if not _is_unused(
            self._name, context.tree.function_of(node) or context.tree.module, context
        ):
            raise NoFixError
        module, target = self._module(after, file), ""
        if self._device is Device.ACCELERATOR:
            target, after = _accelerator(after, node, context)
        made = f"{module}.{self._kind.class_name}"
        if self._library is Library.TORCH:
            # It may have been made into an integer, or have been changed since.
            is_plain = seeded.is_integer and after is seeded.statement
            seed = seeded.seed if is_plain else f"{module}.initial_seed()"
            made = f"{made}({target}).manual_seed({seed})"
        elif seeded.seed:
            made = f"{made}({seeded.seed})"
        else:
            raise NoFixError
        self.add(file, (context.editor.insert_after(after, f"{variable} = {made}"),))
        self._is_made = True
        return variable

    def _add_parameter(
        self, function: cst.FunctionDef, called: cst.FunctionDef | cst.ClassDef, file: File
    ) -> None:
        if function in self._given:
            return
        self._given.add(function)
        context = file.context
        if len(self._given) > _MOST_FUNCTIONS or context.effects.is_watched(function.body):
            raise NoFixError
        if called is not function and _makes_more_of_itself(called, function, context):
            raise NoFixError
        if not (calls := every_call(called, file, self._files)):
            raise NoFixError
        for caller, call in calls:
            holders = caller.context.flow.carriers(call) if called is not function else ()
            if any(_is_taken_apart(each, caller.context) for each in holders):
                raise NoFixError
            given = self.supply(call, caller)
            self.add(caller, caller.context.editor.set_keyword(call, self._name, given))
        declared = f"{self._name}: {self._module(called, file)}.{self._kind.class_name}"
        self.add(file, context.editor.add_parameter(function, declared))

    def _keep_on_instance(self, method: cst.FunctionDef, owner: cst.ClassDef, file: File) -> str:
        """The constructor takes it, so no method changes its signature, whoever calls it."""
        context, names = file.context, file.context.names
        built = [each.site for each in names.bindings.in_scope(owner, "__init__")]
        if len(built) != 1 or not isinstance(constructor := built[0], cst.FunctionDef):
            raise NoFixError
        selves = {each.name.value for f in (method, constructor) for each in parameters(f)[:1]}
        if selves != {"self"} or is_decorated(method, "classmethod", "staticmethod"):
            raise NoFixError
        if self._name in context.tree.labels(owner) or names.members(owner, "__slots__"):
            raise NoFixError
        if not isinstance(constructor.body, cst.IndentedBlock):
            raise NoFixError
        if any(_is_taken_apart(each, context) for each in names.spelled("self", owner)):
            raise NoFixError
        self._holders.append((owner, context))
        attribute, editor, body = f"self.{self._name}", context.editor, constructor.body.body
        if seeded := _seeding.before(body[-1], self._library, context):
            ends = context.tree.order(constructor), context.tree.extent(seeded.statement)[1]
            if any(map(context.calls.target, context.tree.between(*ends, cst.Call))):
                raise NoFixError  # that may be the method which draws
            return self._make(attribute, seeded, body[-1], file)
        if not _is_unused(self._name, constructor, context):
            raise NoFixError
        self._add_parameter(constructor, owner, file)
        opening = list(takewhile(lambda each: _comes_first(each, owner, context), body))
        line = f"{attribute} = {self._name}"
        edit = (
            editor.insert_after(opening[-1], line)
            if opening
            else editor.insert_before(body[0], line)
        )
        self.add(file, (edit,))
        return attribute

    def _module(self, at: cst.CSTNode, file: File) -> str:
        spelling = file.context.editor.module_name(self._kind.module, at, self._kind.alias)
        if spelling is None:
            raise NoFixError
        self.edits[file.path] += spelling[1]
        return spelling[0]


def _is_unused(name: str, scope: cst.CSTNode, context: Context) -> bool:
    """A top level may share the name with its functions' own variables."""
    bindings = context.names.bindings
    if type(scope) is not cst.Module:
        return context.editor.is_free(name, scope)
    is_read = any(not bindings.owner(name, each) for each in context.names.spelled(name, scope))
    return not (is_read or bindings.in_scope(scope, name))


def _comes_first(statement: cst.CSTNode, owner: cst.ClassDef, context: Context) -> bool:
    """A docstring, or `Module`'s constructor. Any other may call the method that draws."""
    match statement:
        case cst.SimpleStatementLine(body=[cst.Expr(value=value)]):
            bases = [context.names.qualified(each.value) for each in owner.bases]
            builds_module = method_name(value) == "__init__" and bases == ["torch.nn.Module"]
            return builds_module or isinstance(literal(value), str)
    return False


def _is_taken_apart(instance: cst.CSTNode, context: Context) -> bool:
    """`vars(x)` would show the generator, and `type(x)(...)` would build one without it."""
    tree = context.tree
    parent, taker = tree.parent(instance), tree.call_taking(instance)
    asked = parent.attr.value if isinstance(parent, cst.Attribute) else context.names.callee(taker)
    if asked in ("__class__", "builtins.type"):
        return type(tree.parent(taker or parent)) is not cst.Attribute  # as for its `__name__`
    return asked in ("__dict__", "builtins.vars")


def _makes_more_of_itself(
    owner: cst.CSTNode, constructor: cst.FunctionDef, context: Context
) -> bool:
    """`cls(...)`, `type(self)(...)` or `self.__init__(...)`, or a base class that records calls."""
    called = (call.func for call in context.tree.within(owner, cst.Call))
    return bool(constructor.decorators) or any(
        last_name(each) in ("__class__", "cls", "save_hyperparameters")
        or context.names.callee(each) == "builtins.type"
        or (
            last_name(each) == "__init__"
            and context.names.instance_class(getattr(each, "value", each))
        )
        for each in called
    )


def _accelerator(
    seeding: cst.CSTNode, user: cst.CSTNode, context: Context
) -> tuple[str, cst.CSTNode]:
    """The one device that the file uses, and the statement after which it is known."""
    tree, names = context.tree, context.names
    targets = {
        '"cuda"' if method_name(each) == "cuda" else context.editor.text(each): each
        for each in accelerator_targets(context)
    }
    if len(targets) != 1:
        raise NoFixError
    [(text, target)] = targets.items()
    if text == '"cuda"' or isinstance(literal(target), (int, str)):
        return text, seeding
    root = text.partition(".")[0]
    if not dotted(target) or (scope := names.bindings.owner(root, user)) is None:
        raise NoFixError
    given = [*names.bindings.in_scope(scope, root), *names.bindings.in_scope(scope, text)]
    last = max((each.site for each in given), key=tree.order)
    if scope is not names.bindings.scope_of(seeding) or tree.order(last) < tree.order(seeding):
        return text, seeding
    block = tree.parent(seeding)
    later = next((child for child, parent in tree.lineage(last) if parent is block), None)
    if later is None or tree.extent(later)[1] > tree.order(user):
        raise NoFixError
    return text, later
