"""Decides whether a seeding starts the same stream again, and whether training consumes it.

for x in loader:
    torch.manual_seed(0)   # a steady seed, so each step gets the same dropout
"""

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import RANDOM_TRANSFORMS, RANDOMLY_INITIALISED, Library
from detlint.analysis.program.loaders import epoch_loops, training_loops
from detlint.analysis.program.switches import is_switched_off, outcome_of
from detlint.analysis.program.weights import initialises_weights
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import argument, is_none, last_name, name_set
from detlint.analysis.values.value import ValueKind

_PURE = name_set("abs int len max min", "builtins.") | name_set(
    "torch.distributed.get_rank torch.initial_seed"
)
_PER_CALL = {"__getitem__": "sample", "compute_loss": "step", "training_step": "step"}


def is_steady(seed: cst.BaseExpression, region: list[cst.CSTNode], context: Context) -> bool:
    """Whether `seed` has one value however often the code in `region` runs."""
    tree, parts = context.tree, context.flow.ingredients(seed)
    for part in parts:
        if isinstance(part, cst.AugAssign):
            return False
        function = tree.function_of(part)
        if any(tree.contains(each, part) for each in region):
            if not _is_steady_step(part, context):
                return False
        elif function and not _runs_before(function, region, context):
            return False
    return parts.complete


def _runs_before(function: cst.FunctionDef, region: list[cst.CSTNode], context: Context) -> bool:
    """A method such as `set_epoch` can assign an attribute between two rounds."""
    is_method = context.tree.class_of(function) is not None
    holds_region = any(context.tree.contains(function, each) for each in region)
    return not is_method or holds_region or function.name.value == "__init__"


def _is_steady_step(part: cst.CSTNode, context: Context) -> bool:
    match part:
        case cst.Param():
            return part.name.value == "self"
        case cst.For() | cst.CompFor() | cst.WithItem() | cst.Assign():
            return False
        case cst.Call():
            return context.names.callee(part) in _PURE
        case cst.Attribute() | cst.Subscript() if not context.names.definitions(part):
            is_settings = conventions.looks_like_settings(last_name(part), last_name(part.value))
            setting = is_settings or conventions.looks_like_seed(last_name(part))
            is_fixed = setting or context.names.qualified(part) is not None
            return is_fixed and not _is_advanced(part, context)
    return True


def _is_advanced(place: cst.CSTNode, context: Context) -> bool:
    """As in `state["seed"] += 1`, which binds no name."""
    targets = _updated_by_label(context).get(last_name(place), ())
    return any(context.tree.same_code(target, place) for target in targets)


@once_per_file
def _updated_by_label(context: Context) -> dict[str, list[cst.CSTNode]]:
    found: dict[str, list[cst.CSTNode]] = {}
    for update in context.tree.all(cst.AugAssign):
        found.setdefault(last_name(update.target), []).append(update.target)
    return found


def restarting_loop(seeding: Seeding, context: Context) -> cst.For | cst.While | None:
    """The training loop in each round of which `seeding` makes training repeat its draws."""
    if seeding.seed is None or is_none(seeding.seed):
        return None
    for loop, route in context.calls.loops_around(seeding.call):
        if not context.loops.trains(loop.body) or _starts_afresh(loop, context):
            continue
        functions = [context.tree.function_of(each) for each in route[:-1]]
        region: list[cst.CSTNode] = [loop, *filter(None, functions)]
        if is_switched_off(route, context) or any(_runs_once(n, loop, context) for n in route):
            continue
        steady = seeding.is_constant or is_steady(seeding.seed, region, context)
        if steady and _reaches_training(seeding, loop, context):
            return loop
    return None


def restarting_method(seeding: Seeding, context: Context) -> str | None:
    """The unit of work, such as "sample", at each of which a framework makes `seeding` run."""
    if seeding.seed is None or is_none(seeding.seed):
        return None
    node: cst.CSTNode = seeding.call
    region: list[cst.CSTNode] = []
    while (function := context.tree.function_of(node)) and function not in region:
        if any(context.tree.conditions_of(node)):
            break
        region.append(function)
        if unit := _unit_of_call(function, context):
            draws = draws_from(seeding, context.calls.reachable(function.body), context)
            return unit if draws and is_steady(seeding.seed, region, context) else None
        node = next(iter(context.calls.callers(function)), context.tree.module)
    return None


@once_per_file
def _unit_of_call(function: cst.FunctionDef, context: Context) -> str | None:
    name, owner = function.name.value, context.tree.class_of(function)
    if owner and conventions.looks_like_evaluation(owner.name.value):
        return None
    for loader in context.loaders.all():
        collate = argument(loader, "collate_fn")
        collates = collate and context.calls.function(collate) is function
        parts = (context.calls.class_of(arg.value) for arg in loader.args)
        if collates and training_loops(loader, context):
            return "batch"
        if name == "__iter__" and owner and owner in parts and any(epoch_loops(loader, context)):
            return "epoch"
    return _PER_CALL.get(name)


@once_per_file
def _starts_afresh(loop: cst.For | cst.While, context: Context) -> bool:
    """Whether each round is an experiment of its own, which is meant to start alike."""
    for call in context.calls.reachable(loop.body):
        if any(not each.later for each in context.elsewhere.effects(call, Act.WEIGHTS)):
            return True
        callee = context.names.callee(call)
        if callee.startswith("torch.optim.") or callee in RANDOMLY_INITIALISED:
            return True
        made = context.calls.target(call) is None and not callee.startswith("torch.")
        if made and (
            conventions.looks_like_optimiser(last_name(call.func)) or _makes_model(call, context)
        ):
            return True
    return False


def _makes_model(call: cst.Call, context: Context) -> bool:
    """`make_model()`, or `model = Net()`."""
    label = last_name(call.func)
    if label[:1].isupper():
        return conventions.looks_like_whole_model(
            *(each.name for each in context.flow.stored_in(call))
        )
    return conventions.looks_like_whole_model(label) and conventions.looks_like_factory(label)


def _runs_once(node: cst.CSTNode, loop: cst.CSTNode, context: Context) -> bool:
    """Whether a test other than an interval, inside the loop, decides if `node` runs."""
    tree = context.tree
    return any(
        not any(
            type(each.operator) is cst.Modulo for each in tree.within(test, cst.BinaryOperation)
        )
        and context.rare_branches.is_rare(test, outcome)
        for test, outcome in tree.conditions_of(node)
        if tree.contains(loop, test) or not tree.contains(loop, node)
    )


def draws_from(seeding: Seeding, calls: list[cst.Call], context: Context) -> list[Draw]:
    draws = context.draws.among(calls) + context.draws.beneath(calls)
    if seeding.generator is None:
        restored = any(map(context.seedings.restores, seeding.libraries))
        return (
            [] if restored else [d for d in draws if d.is_global and d.library in seeding.libraries]
        )
    made = _origins(seeding.generator, context)
    return [d for d in draws if d.generator and _origins(d.generator, context) <= made]


def _origins(generator: cst.BaseExpression, context: Context) -> set[int]:
    found: set[int] = set()
    for source in context.flow.sources(generator):
        chained = context.seedings.at(source)
        if chained and chained.generator and chained.generator is not source:
            found |= _origins(chained.generator, context)
        else:
            found.add(id(source))
    return found


def _reaches_training(seeding: Seeding, loop: cst.For | cst.While, context: Context) -> bool:
    calls = context.calls.reachable(loop.body)
    for other in filter(None, map(context.seedings.at, calls)):
        same = other.libraries & seeding.libraries or _same_generator(other, seeding, context)
        if (
            same
            and other.seed
            and not context.tree.same_code(other.seed, seeding.seed or other.seed)
        ):
            return False  # training has a seeding of its own
    unseen = (call for call in calls if call is not seeding.call and not context.seedings.at(call))
    if any(context.elsewhere.effects(call, Act.SEED) for call in unseen):
        return False  # from a seed that we cannot see
    if any(feeds_training(draw, context) for draw in draws_from(seeding, calls, context)):
        return True
    hidden = context.draws.from_global(Library.TORCH, Form.HIDDEN, Form.SHUFFLE)
    once_or_in_workers = RANDOM_TRANSFORMS | {"torch.utils.data.random_split"}
    per_step = [d for d in hidden if context.names.callee(d.call) not in once_or_in_workers]
    set_up = context.draws.beneath(context.tree.all(cst.Call), later=True)
    per_step += [each for each in set_up if each.form is Form.HIDDEN]
    rewinds = Library.TORCH in seeding.libraries and not context.seedings.restores(Library.TORCH)
    return rewinds and bool(per_step)


def _same_generator(first: Seeding, second: Seeding, context: Context) -> bool:
    if first.generator is None or second.generator is None:
        return False
    return bool(_origins(first.generator, context) & _origins(second.generator, context))


def feeds_training(draw: Draw, context: Context) -> bool:
    """Whether a loss that is differentiated depends on the draw."""
    if draw.library is Library.TORCH and initialises_weights(draw, context):
        return False
    starts: list[cst.CSTNode] = [draw.call]
    if last_name(draw.call.func) == "shuffle" and draw.call.args:
        starts += context.flow.other_reads(draw.call.args[0].value)
    return any(
        isinstance(value, cst.Call) and context.loops.leads_to_training(value)
        for start in starts
        for value in context.flow.influenced(start)
    )


def never_seeded(generator: cst.Call, context: Context) -> bool:
    """Whether the file keeps this generator to itself and never gives it a state."""
    holders = context.flow.carriers(generator)
    for holder in holders:
        parent = context.tree.parent(holder)
        if isinstance(parent, cst.Attribute) and parent.attr.value in _STATE_SETTERS:
            return False
        taker = context.tree.call_taking(holder)
        if taker and conventions.looks_like_setting_state(last_name(taker.func)):
            return False
        if isinstance(holder, cst.Attribute) and _is_set_from_outside(holder, context):
            return False
    kind = context.values.of(generator).kind
    return holders.complete and kind in (ValueKind.GENERATOR, ValueKind.ARRAY)


def seeded_only_sometimes(generator: cst.Call, context: Context) -> bool:
    """Whether a function makes it, seeds it under a test with no `else`, and draws either way."""
    tree, function = context.tree, context.tree.function_of(generator)
    holders = context.flow.carriers(generator)
    setters = [each for each in holders if last_name(tree.parent(each)) in _STATE_SETTERS]
    branches = {tree.enclosing(each, cst.If) for each in setters}
    branch = branches.pop() if len(branches) == 1 else None
    if not (function and branch and holders.complete) or branch.orelse:
        return False
    if tree.function_of(branch) is not function or tree.contains(branch, generator):
        return False
    if isinstance(tree.parent(branch), cst.If) or outcome_of(branch.test, (), context):
        return False
    tested = set(tree.labels(branch.test)) - {"None", "self"}
    return any(
        tree.function_of(draw.call) is function
        and tree.order(draw.call) >= tree.extent(branch)[1]
        and not tree.enclosing(draw.call, cst.While)  # one endless stream, made once
        and not any(tested & set(tree.labels(t)) for t, _ in tree.conditions_of(draw.call))
        and not any(map(is_none, context.flow.sources(draw.generator or draw.call)))
        for draw in context.draws.using(generator)
    )


_STATE_SETTERS = name_set(
    "__setstate__ bit_generator graphsafe_set_state manual_seed seed set_state setstate state"
)


def _is_set_from_outside(attribute: cst.Attribute, context: Context) -> bool:
    """`info.dataset.rng = ...` or `loader.generator.manual_seed(...)`, which we cannot follow."""
    return any(
        context.names.binding_at(other) or last_name(context.tree.parent(other)) in _STATE_SETTERS
        for other in context.names.from_outside.get(attribute.attr.value, ())
    )
