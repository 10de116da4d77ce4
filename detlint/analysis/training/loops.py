"""What a loop goes over: steps, epochs, the samples of a batch, or a model's parameters.

for epoch in range(9):      # Unit.EPOCH
    for x in loader: ...    # Unit.BATCH
"""

from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cached_property

import libcst as cst

from detlint.analysis import conventions
from detlint.analysis.libraries.random_apis import DATA_LOADER, DATA_LOADERS
from detlint.analysis.libraries.tensor_ops import ITERATION_WRAPPERS, PROGRESS_BARS
from detlint.analysis.semantic.fixed_point import Question, Solver
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import (
    first_argument,
    last_name,
    method_name,
    name_set,
    receiver,
)
from detlint.analysis.values.infer import Values

Loop = cst.For | cst.While | cst.CompFor

_PARAMETER_SOURCES = name_set("named_parameters parameters state_dict")
_UNWRAPPED = ITERATION_WRAPPERS | {"builtins.enumerate"}


class Unit(Enum):
    """What one round of a loop handles."""

    BATCH = "batch"
    STEP = "step"
    EPOCH = "epoch"
    SAMPLE = "sample"
    PARAMETER = "parameter"
    OTHER = "item"

    @property
    def is_step(self) -> bool:
        return self in (Unit.BATCH, Unit.STEP)


class Loops:
    """Classifies the loops of one file."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._tree, self._names, self._calls = values.tree, values.names, values.calls
        self._units: dict[int, Unit] = {}
        self._stepping = Question(Solver(self._tree.order), self._steps_once, False, False)
        self._training: dict[int, bool] = {}

    def unit(self, loop: Loop) -> Unit:
        if id(loop) not in self._units:
            self._units[id(loop)] = self._classify(loop)
        return self._units[id(loop)]

    def iterated(
        self, iterable: cst.BaseExpression, depth: int = 0
    ) -> Iterator[cst.BaseExpression]:
        """What is iterated beneath `enumerate`, `zip`, progress bars and their variables."""
        yield iterable
        if depth > 4:
            return
        if isinstance(iterable, cst.Call):
            callee = self._names.callee(iterable)
            wrapped = callee in _UNWRAPPED or last_name(iterable.func) in PROGRESS_BARS
            for arg in iterable.args[: None if callee == "builtins.zip" else int(wrapped)]:
                yield from self.iterated(arg.value, depth + 1)
        for binding in self._names.definitions(iterable)[:2]:
            if binding.value and not binding.path and not isinstance(binding.site, Loop):
                yield from self.iterated(binding.value, depth + 1)

    def is_over_parameters(self, loop: Loop) -> bool:
        return not isinstance(loop, cst.While) and any(
            map(self._is_parameters, self.iterated(loop.iter))
        )

    def is_training_call(self, call: cst.Call) -> bool:
        """A backward pass or an optimiser's step."""
        if method_name(call) == "step":
            stepped = last_name(receiver(call))
            return conventions.looks_like_optimiser(stepped) or conventions.looks_like_scaler(
                stepped
            )
        return method_name(call) in ("backward", "manual_backward")

    def is_fitting_call(self, call: cst.Call) -> bool:
        """`trainer.fit()`. Fitting a scaler only prepares the data."""
        if method_name(call) != "fit":
            return False
        names, fitted = self._values.names, receiver(call)
        makers = (names.callee(each.assigned) for each in names.definitions(fitted))
        prepares = any(each.startswith("sklearn.preprocessing.") for each in makers)
        return not (prepares or conventions.looks_like_scaler(last_name(fitted)))

    def leads_to_training(self, call: cst.Call) -> bool:
        return self.is_training_call(call) or self._in_other_file(call, Act.STEP, Act.TRAIN)

    def _in_other_file(self, call: cst.Call, *acts: Act) -> bool:
        effects = self._values.elsewhere.effects(call, *acts)
        return bool(effects) and not all(each.later for each in effects)

    def trains(self, root: cst.CSTNode) -> bool:
        """Whether training happens in this code, or in the functions that it calls."""
        if not self.has_training:
            return False
        if id(root) not in self._training:
            self._training[id(root)] = any(map(self.leads_to_training, self._calls.reachable(root)))
        return self._training[id(root)]

    def takes_one_step(self, function: cst.FunctionDef) -> bool:
        """Whether each call of the function trains once, outside any loop of its own."""
        return self.has_training and self._stepping(function)

    def denoises(self, function: cst.FunctionDef) -> bool:
        """Whether one call runs a whole schedule, so that the lines around the loop are set-up."""
        loops = self._tree.within(function, cst.For)
        return any(
            conventions.looks_like_timesteps(*self._hints(self.iterated(each.iter)))
            for each in loops
        )

    @cached_property
    def _names_a_loader(self) -> bool:
        """Most files do not, which spares inferring what each of their loops goes over."""
        imported = (each.imported or "" for each in self._names.bindings.all)
        classes = {name.rpartition(".")[2] for name in DATA_LOADERS}
        return any(map(self._names.is_mentioned, classes)) or any(
            name.rpartition(".")[2] in classes for name in imported
        )

    @cached_property
    def has_training(self) -> bool:
        """Most files have none, which spares following each of their calls."""
        return any(map(self.leads_to_training, self._tree.all(cst.Call)))

    def _steps_once(self, function: cst.FunctionDef) -> bool:
        return any(map(self._trains_once, self._own_calls(function)))

    def _trains_once(self, call: cst.Call) -> bool:
        function = self._calls.target(call)
        if self.is_training_call(call) or self._in_other_file(call, Act.STEP):
            return True
        return bool(function and self.takes_one_step(function))

    def _own_calls(self, owner: cst.For | cst.While | cst.FunctionDef) -> list[cst.Call]:
        """The calls in the body that no inner loop or function holds."""
        return [c for c in self._tree.within(owner.body, cst.Call) if self._holder(c) is owner]

    def _holder(self, node: cst.CSTNode) -> cst.CSTNode | None:
        """A loop over several optimisers is part of one step, so it holds nothing itself."""
        holder: cst.CSTNode | None = self._tree.enclosing(node, cst.For, cst.While, cst.FunctionDef)
        return self._holder(holder) if holder in self._over_optimisers else holder  # type: ignore[arg-type]

    @cached_property
    def _over_optimisers(self) -> set[cst.CSTNode | None]:
        steps = filter(self.is_training_call, self._calls.of_method("step"))
        stepped = (each for call in steps for each in (receiver(call), first_argument(call)))
        sites = (binding.site for each in stepped for binding in self._names.definitions(each))
        loops = (site for site in sites if type(site) is cst.For)
        # One that also goes backward trains with each in turn, as a comparison of them does.
        return {loop for loop in loops if not self._tree.slice(self._backwards, loop)}

    @cached_property
    def _backwards(self) -> list[cst.Call]:
        return self._calls.of_method("backward", "manual_backward")

    def _classify(self, loop: Loop) -> Unit:
        if isinstance(loop, cst.While):
            sources, targets = [loop.test], []
        else:
            sources = list(self.iterated(loop.iter))
            targets = [name.value for name in self._tree.within(loop.target, cst.Name)]
        hints = self._hints(sources)
        makers = (self._values.of(each).maker for each in sources if self._names_a_loader)
        if not isinstance(loop, cst.While) and (
            conventions.looks_like_loader(*hints) or DATA_LOADER in makers
        ):
            return Unit.BATCH
        if self.is_over_parameters(loop):
            return Unit.PARAMETER
        if loop in self._over_optimisers:
            return Unit.OTHER
        own = [] if isinstance(loop, cst.CompFor) else self._own_calls(loop)
        if self.has_training and any(map(self._trains_once, own)):
            return Unit.STEP
        if conventions.looks_like_epoch(*targets) or (
            conventions.looks_like_epoch(*hints) and not conventions.looks_like_steps(*hints)
        ):
            return Unit.EPOCH
        if self._holds_steps(loop):
            denoises = conventions.looks_like_timesteps(*hints) and conventions.looks_like_timestep(
                *targets
            )
            return Unit.STEP if denoises else Unit.EPOCH
        if any(map(self._is_samples, sources)):
            return Unit.SAMPLE
        is_grid = any(self._names.callee(each) == "itertools.product" for each in sources)
        named = (
            conventions.looks_like_steps(*hints) or conventions.looks_like_step(*targets)
        ) and not is_grid
        if any(self._runs_model(call) for call in own) or (named and self._calls_out(own)):
            return Unit.STEP
        return Unit.OTHER

    def _hints(self, sources: Iterable[cst.BaseExpression]) -> list[str]:
        """The names of what is iterated, and of the bounds of a `range` or a `while`."""
        found: list[str] = []
        for source in sources:
            counts = last_name(getattr(source, "func", None)) in ("range", "trange")
            bounded = counts or isinstance(source, (cst.Comparison, cst.BooleanOperation))
            parts = self._tree.within(source, cst.Name, cst.Attribute) if bounded else [source]
            found += (last_name(getattr(part, "func", part)) for part in parts)
        return found

    def _holds_steps(self, loop: Loop) -> bool:
        """Whether each round runs a whole training loop, as an epoch or an experiment does."""
        return not isinstance(loop, cst.CompFor) and self.trains(loop.body)

    def _is_parameters(self, source: cst.BaseExpression) -> bool:
        if isinstance(source, cst.Call) and method_name(source) in ("items", "values"):
            return any(map(self._is_parameters, self.iterated(receiver(source))))
        label = last_name(source)
        return method_name(source) in _PARAMETER_SOURCES or conventions.looks_like_parameters(label)

    def _is_samples(self, source: cst.BaseExpression) -> bool:
        if not isinstance(source, cst.Call) or self._names.callee(source) != "builtins.range":
            return False
        count = first_argument(source) if len(source.args) == 1 else None
        return isinstance(count, (cst.Name, cst.Attribute)) and conventions.looks_like_batch_size(
            last_name(count)
        )

    def _runs_model(self, call: cst.Call) -> bool:
        if not call.args:
            return False
        if method_name(call) == "step":  # a scheduler's or an environment's
            return (
                conventions.looks_like_environment(last_name(receiver(call))) or len(call.args) > 2
            )
        calls_itself = self._values.roles.is_module(self._names.instance_class(call.func))
        if calls_itself or conventions.looks_like_forward_pass(last_name(call.func)):
            return True
        function = self._calls.target(call)
        if function and self._values.roles.is_module(self._tree.class_of(function)):
            if method_name(call) and self._names.instance_class(receiver(call)):
                return False  # one of a model's own helpers
            return not self._is_layer(call.func)
        return self._values.results.is_model(call.func) and not self._is_layer(call.func)

    def _is_layer(self, callable_: cst.BaseExpression) -> bool:
        """A loop over layers or models is no loop over steps."""
        if isinstance(callable_, cst.Subscript):
            return True
        return any(isinstance(each.site, Loop) for each in self._names.definitions(callable_))

    def _calls_out(self, calls: list[cst.Call]) -> bool:
        """Whether anything is called that could be the work of a step."""
        return any(
            not self._names.callee(call).startswith(("builtins.", "math.", "numpy.", "torch."))
            and method_name(call) not in ("append", "item", "tolist")
            for call in calls
        )
