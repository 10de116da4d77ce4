"""The calls that a script makes, in the order that it makes them.

def main(): Net(); torch.manual_seed(0)
main()   # the events are `main()`, `Net()`, the calls in its constructor, then the seeding
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.conventions import looks_like_launcher, looks_like_program
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.dummy_inputs import is_dummy_input
from detlint.analysis.program.generators import given_generator
from detlint.analysis.program.loaders import fetch_method, has_workers
from detlint.analysis.program.switches import is_switched_off
from detlint.analysis.program.weights import initialises_weights, overwrites_weights
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.outside import Act, Effect
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    final_statement,
    first_argument,
    last_name,
    method_name,
    receiver,
)


@dataclass(frozen=True)
class Event:
    """One call, at the first time that the script gets to it."""

    call: cst.Call
    stack: tuple[cst.Call, ...]  # the calls that led here, outermost first
    later: bool  # it runs when a loader or a trainer gets to it, not at this point
    effect: Effect | None = None  # what it does in another file; the call's own event follows

    def does(self, *acts: Act) -> bool:
        return self.effect is not None and self.effect.act in acts


@dataclass(frozen=True)
class Use:
    """A draw from a global generator that affects what the script computes."""

    draw: Draw
    event: Event
    position: int
    is_weights: bool
    node: cst.Call  # the place to report: for weights, where the model is built

    @property
    def is_immediate(self) -> bool:
        return not self.event.later and not is_lazy(self.draw)


class ExecutionOrder:
    """The events of a script. A library has none."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._entered: dict[int, tuple[cst.Call, ...]] = {}  # by function, the calls that lead in

    @cached_property
    def events(self) -> list[Event]:
        return list(self._run(None, (), later=False)) if self.is_script else []

    @cached_property
    def trains(self) -> bool:
        is_training = self._context.loops.is_training_call
        return any(
            is_training(each.call)
            or self._context.loops.is_fitting_call(each.call)
            or each.does(Act.STEP, Act.TRAIN)
            for each in self.events
        )

    @cached_property
    def learns(self) -> bool:
        """Whether it trains in earnest: one lone backward pass only tries a model out."""
        tree, is_training = self._context.tree, self._context.loops.is_training_call
        for event in self.events:
            if self._context.loops.is_fitting_call(event.call) or event.does(Act.TRAIN):
                return True
            route = (*event.stack, event.call)
            repeats = (tree.enclosing(call, cst.For, cst.While) for call in route)
            if is_training(event.call) and method_name(event.call) == "step":
                return True
            if (is_training(event.call) or event.does(Act.STEP)) and any(repeats):
                return True
        return False

    @cached_property
    def seeds(self) -> bool:
        seedings = self._context.seedings
        return any(seedings.at(each.call) or each.does(Act.SEED) for each in self.events)

    @cached_property
    def is_showcase(self) -> bool:
        """Whether the main guard only tries out a library's file: no `main` and no training."""
        context = self._context
        direct = [event.call for event in self.events if not event.stack]
        if context.tree.all(cst.ClassDef):  # without classes to show, seeding marks a program
            direct = [call for call in direct if not context.seedings.at(call)]
        return (
            self.has_main_guard
            and not self.learns
            and not looks_like_program(*(last_name(call.func) for call in direct))
        )

    def runs(self, call: cst.Call) -> bool:
        return id(call) in self._calls_run

    def enters(self, function: cst.FunctionDef) -> bool:
        return bool(self.events) and id(function) in self._entered

    def route(self, node: cst.CSTNode) -> tuple[cst.CSTNode, ...]:
        """The calls by which the script first gets to `node`, and then `node`."""
        function = self._context.tree.function_of(node)
        return (
            (*self._entered[id(function)], node) if function and self.enters(function) else (node,)
        )

    def may_run(self, call: cst.Call) -> bool:
        """Frameworks call methods and decorated functions; a script's unused helper is dead."""
        tree = self._context.tree
        function = tree.function_of(call)
        if function is None or not self.events or self.runs(call):
            return True
        reachable = tree.class_of(function) or function.decorators
        mentions = self._context.names.spelled(function.name.value, tree.module)
        return bool(reachable) or not all(map(self._context.names.binding_at, mentions))

    @cached_property
    def _calls_run(self) -> frozenset[int]:
        return frozenset(id(event.call) for event in self.events)

    def misses_spawned(self, call: cst.Call, event: Event) -> bool:
        """Whether `event` happens in a fresh interpreter that does not run `call`."""
        context = self._context
        for launch in event.stack:
            if context.names.callee(launch) == "torch.multiprocessing.spawn":
                if call in context.compiled.calls_run_by(first_argument(launch)):
                    return False
                route = next(((*e.stack, call) for e in self.events if e.call is call), ())
                tests = (test for each in route for test, _ in context.tree.conditions_of(each))
                return any(map(is_main_guard, tests))
        return False

    def uses(self, library: Library) -> Iterator[Use]:
        context = self._context
        for position, event in enumerate(self.events):
            if event.effect:
                yield from self._use_elsewhere(event, event.effect, position, library)
                continue
            draw = context.draws.at(event.call)
            if draw is None or draw.library is not library or not draw.is_global:
                continue
            is_weights = library is Library.TORCH and initialises_weights(draw, context)
            if self._matters(draw) and not (is_weights and self._overwritten_after(position)):
                builders = (call for call in event.stack if self._builds_model(call))
                node = next(builders, draw.call) if is_weights else draw.call
                yield Use(draw, event, position, is_weights, node)

    def _use_elsewhere(
        self, event: Event, effect: Effect, position: int, library: Library
    ) -> Iterator[Use]:
        """Another file's draws may lie on paths that only training takes, as its weights do."""
        draw = Draw.elsewhere(event.call, effect)
        if draw is None or draw.library is not library:
            return
        if not (self.learns or (self.seeds and effect.act is Act.DRAW and not effect.later)):
            return
        is_weights = draw.form is Form.WEIGHTS
        loads = self._context.elsewhere.effects(event.call, Act.LOAD_WEIGHTS)
        if not (is_weights and (loads or self._overwritten_after(position))):
            yield Use(draw, event, position, is_weights, event.call)

    def _builds_model(self, call: cst.Call) -> bool:
        return self._context.roles.is_module(self._context.calls.constructed(call))

    def _matters(self, draw: Draw) -> bool:
        if is_switched_off([draw.call], self._context):
            return False
        return self.trains if draw.form is Form.HIDDEN else affects_results(draw, self._context)

    def _overwritten_after(self, position: int) -> bool:
        return position < self._last_overwrite

    @cached_property
    def _last_overwrite(self) -> int:
        """A checkpoint that is only loaded on request leaves training's first weights in force."""
        tree, last = self._context.tree, -1
        for position, event in enumerate(self.events):
            if overwrites_weights(event.call, self._context):
                tests = (
                    t for call in (*event.stack, event.call) for t, _ in tree.conditions_of(call)
                )
                if not self.trains or all(map(is_main_guard, tests)):
                    last = position
        return last

    @cached_property
    def has_main_guard(self) -> bool:
        statements = self._context.tree.module.body
        return any(is_main_guard(each.test) for each in statements if isinstance(each, cst.If))

    @cached_property
    def is_script(self) -> bool:
        """Whether running the file does work, where importing a library only defines things."""
        context = self._context
        tree = context.tree
        if self.has_main_guard:
            return not context.calls.to("unittest.main", "pytest.main")
        return any(
            context.loops.is_training_call(call)
            or context.names.callee(call) == "torch.save"
            # A library may print a warning as it is imported, but only under some test.
            or (
                context.names.callee(call) == "builtins.print" and not any(tree.conditions_of(call))
            )
            or context.seedings.at(call)
            or method_name(call) in ("fit", "parse_args")
            or (type(tree.parent(call)) is cst.Expr and context.calls.target(call))
            for call in own_calls(None, context)
            if not tree.enclosing(call, cst.ExceptHandler)
        )

    def _run(
        self, function: cst.FunctionDef | None, stack: tuple[cst.Call, ...], *, later: bool
    ) -> Iterator[Event]:
        for call in own_calls(function, self._context):
            postponed = later or self._context.tree.enclosing(call, cst.Lambda) is not None
            for effect in self._context.elsewhere.effects(call, *Act):
                yield Event(call, stack, postponed or effect.later, effect)
            yield Event(call, stack, postponed)
            for callee, afterwards in self._callees(call):
                if callee and id(callee) not in self._entered:
                    self._entered[id(callee)] = (*stack, call)
                    yield from self._run(callee, (*stack, call), later=postponed or afterwards)

    @cached_property
    def _commands(self) -> dict[str, list[cst.FunctionDef]]:
        """By application, the functions that `@app.command()` gives to Typer or click to run."""
        tree, found = self._context.tree, defaultdict(list)
        for method in ("callback", "command"):
            for call in self._context.calls.of_method(method):
                function = tree.parent(tree.parent(call))
                if isinstance(function, cst.FunctionDef):
                    found[dotted(receiver(call)) or "?"].append(function)
        return found

    def _callees(self, call: cst.Call) -> Iterator[tuple[cst.FunctionDef | None, bool]]:
        context = self._context
        if call in context.loaders:
            if not has_workers(call, context):  # torch seeds all three generators in a worker
                yield fetch_method(call, context), True
                collate = argument(call, "collate_fn")
                yield context.calls.function(collate) if collate else None, True
            return
        yield context.calls.target(call), False
        for command in self._commands.get(dotted(call.func) or "", ()):
            yield command, False
        if model := context.calls.constructed(call):
            yield context.calls.method(model, "training_step"), True
        for arg in call.args:  # mp.spawn(main), app.run(main), model.apply(init)
            if any(
                type(each.site) is cst.FunctionDef for each in context.names.definitions(arg.value)
            ):
                yield context.calls.function(arg.value), not is_launch(call, context)


@once_per_file
def execution_order(context: Context) -> ExecutionOrder:
    return ExecutionOrder(context)


def own_calls(function: cst.FunctionDef | None, context: Context) -> list[cst.Call]:
    """Those of a function, or of the top level, in the order that they finish."""
    tree = context.tree
    calls = tree.within(function.body if function else tree.module, cst.Call)
    own = [call for call in reversed(calls) if tree.function_of(call) is function]
    return sorted(own, key=tree.end)  # stable, so of two that end together the inner is first


def affects_results(draw: Draw, context: Context) -> bool:
    call = draw.call
    if context.seedings.is_fallback(call) or given_generator(draw, context):
        return False
    if draw.form is not Form.WEIGHTS and is_dummy_input(draw.call, context):
        return False
    return not context.roles.is_incidental(call) and not context.roles.in_test(call)


def is_lazy(draw: Draw) -> bool:
    """Whether the call only makes something that draws when it is used."""
    splits = last_name(draw.call.func) in ("random_split", "train_test_split")
    return draw.form in (Form.HIDDEN, Form.SHUFFLE, Form.RANDOM_STATE) and not splits


def is_launch(call: cst.Call, context: Context) -> bool:
    """Whether a function that the call is handed runs at once, as with a script's `CLI(main)`."""
    if looks_like_launcher(last_name(call.func)):
        return True
    guard = context.tree.enclosing(call, cst.If, cst.FunctionDef)
    if not isinstance(guard, cst.If) or not is_main_guard(guard.test):
        return False
    return final_statement(guard.body) is context.tree.parent(call)


def is_main_guard(test: cst.BaseExpression) -> bool:
    return isinstance(test, cst.Comparison) and dotted(test.left) == "__name__"
