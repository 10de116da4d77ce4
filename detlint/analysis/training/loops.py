"""What a loop goes over: steps, epochs, the samples of a batch, or a model's parameters."""

from collections.abc import Iterator
from enum import Enum

import libcst as cst

from detlint.analysis.libraries.random_apis import DATA_LOADER
from detlint.analysis.libraries.tensor_ops import ITERATION_WRAPPERS, PROGRESS_BARS
from detlint.analysis.syntax.nodes import (
    first_argument,
    last_name,
    method_name,
    name_set,
    receiver,
    words,
)
from detlint.analysis.values.infer import Values

Loop = cst.For | cst.While | cst.CompFor

_BATCH_WORDS = name_set("batches dataloader dl loader minibatches")
_STEP_WORDS = name_set("iterations iters sigmas steps timesteps")
_STEP_TARGETS = name_set("batch batch_idx global_step iter_num iteration minibatch step timestep")
_EPOCH_WORDS = name_set("epoch epochs")
_BATCH_SIZES = name_set("B batch batch_size bs bsz total_samples")
_PARAMETER_SOURCES = name_set("named_parameters parameters state_dict")
_OPTIMISER_WORDS = name_set("opt optim optimiser optimizer scaler")
_UNWRAPPED = ITERATION_WRAPPERS | {"builtins.enumerate"}


class Unit(Enum):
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
    def __init__(self, values: Values) -> None:
        self._values = values
        self._tree, self._names, self._calls = values.tree, values.names, values.calls
        self._units: dict[int, Unit] = {}
        self._stepping: dict[int, bool] = {}
        self._training: dict[int, bool] = {}

    def unit(self, loop: Loop) -> Unit:
        if id(loop) not in self._units:
            self._units[id(loop)] = Unit.OTHER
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
            return bool(words(last_name(receiver(call))) & _OPTIMISER_WORDS)
        return method_name(call) in ("backward", "manual_backward")

    def trains(self, root: cst.CSTNode) -> bool:
        """Whether training happens in this code, or in the file's functions that it calls."""
        if id(root) not in self._training:
            self._training[id(root)] = any(map(self.is_training_call, self._calls.reachable(root)))
        return self._training[id(root)]

    def takes_one_step(self, function: cst.FunctionDef) -> bool:
        """Whether each call of the function trains once, outside any loop of its own."""
        if id(function) not in self._stepping:
            self._stepping[id(function)] = False
            self._stepping[id(function)] = any(map(self._trains_once, self._own_calls(function)))
        return self._stepping[id(function)]

    def denoises(self, function: cst.FunctionDef) -> bool:
        """Whether one call runs a whole schedule, so that the lines around the loop are set-up."""
        loops = self._tree.within(function, cst.For)
        return any("timesteps" in self._hints(list(self.iterated(each.iter))) for each in loops)

    def _trains_once(self, call: cst.Call) -> bool:
        function = self._calls.target(call)
        return self.is_training_call(call) or bool(function and self.takes_one_step(function))

    def _own_calls(self, owner: cst.For | cst.While | cst.FunctionDef) -> list[cst.Call]:
        """The calls in the body that no inner loop or function holds."""
        holders = (cst.For, cst.While, cst.FunctionDef)
        return [
            call
            for call in self._tree.within(owner.body, cst.Call)
            if self._tree.enclosing(call, *holders) is owner
        ]

    def _classify(self, loop: Loop) -> Unit:
        if isinstance(loop, cst.While):
            sources, targets = [loop.test], []
        else:
            sources = list(self.iterated(loop.iter))
            targets = [name.value for name in self._tree.within(loop.target, cst.Name)]
        hints = self._hints(sources)
        makers = (self._values.of(each).maker for each in sources)
        if not isinstance(loop, cst.While) and (hints & _BATCH_WORDS or DATA_LOADER in makers):
            return Unit.BATCH
        if self.is_over_parameters(loop):
            return Unit.PARAMETER
        own = [] if isinstance(loop, cst.CompFor) else self._own_calls(loop)
        if any(map(self._trains_once, own)):
            return Unit.STEP
        if any(words(name) & _EPOCH_WORDS for name in targets) or (
            hints & _EPOCH_WORDS and not hints & _STEP_WORDS
        ):
            return Unit.EPOCH
        if self._holds_steps(loop):
            return Unit.STEP if "timesteps" in hints and "t" in targets else Unit.EPOCH
        if any(map(self._is_samples, sources)):
            return Unit.SAMPLE
        is_grid = any(self._names.callee(each) == "itertools.product" for each in sources)
        named = bool(hints & _STEP_WORDS or _STEP_TARGETS.intersection(targets)) and not is_grid
        if any(self._runs_model(call) for call in own) or (named and self._calls_out(own)):
            return Unit.STEP
        return Unit.OTHER

    def _hints(self, sources: list[cst.BaseExpression]) -> frozenset[str]:
        """The words of what is iterated, and of the bounds of a `range` or a `while`."""
        found: set[str] = set()
        for source in sources:
            counts = last_name(getattr(source, "func", None)) in ("range", "trange")
            bounded = counts or isinstance(source, (cst.Comparison, cst.BooleanOperation))
            parts = self._tree.within(source, cst.Name, cst.Attribute) if bounded else [source]
            found.update(*(words(last_name(getattr(part, "func", part))) for part in parts))
        return frozenset(found)

    def _holds_steps(self, loop: Loop) -> bool:
        """Whether each round runs a whole training loop, as an epoch or an experiment does."""
        return not isinstance(loop, cst.CompFor) and self.trains(loop.body)

    def _is_parameters(self, source: cst.BaseExpression) -> bool:
        if isinstance(source, cst.Call) and method_name(source) in ("items", "values"):
            return any(map(self._is_parameters, self.iterated(receiver(source))))
        label = last_name(source)
        return method_name(source) in _PARAMETER_SOURCES or label in ("params", "shadow_params")

    def _is_samples(self, source: cst.BaseExpression) -> bool:
        if not isinstance(source, cst.Call) or self._names.callee(source) != "builtins.range":
            return False
        count = first_argument(source) if len(source.args) == 1 else None
        return isinstance(count, (cst.Name, cst.Attribute)) and last_name(count) in _BATCH_SIZES

    def _runs_model(self, call: cst.Call) -> bool:
        if not call.args:
            return False
        if method_name(call) == "step":  # a scheduler's or an environment's
            return bool(words(last_name(receiver(call))) & {"env", "envs"}) or len(call.args) > 2
        hints = words(last_name(call.func))
        calls_itself = self._values.roles.is_module(self._names.instance_class(call.func))
        if calls_itself or "forward" in hints or hints >= {"next", "token"}:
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
