"""Finds the calls that draw random numbers, and the generator that each one uses.

torch.randn(3)             # from torch's global generator
x.uniform_(generator=g)    # from `g`
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import libcst as cst

from detlint.analysis.libraries import random_apis
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.numba_kernels import in_numba_kernel
from detlint.analysis.semantic.dataflow import Flow
from detlint.analysis.semantic.loader_calls import LoaderCalls
from detlint.analysis.semantic.outside import Act, Effect, Link
from detlint.analysis.syntax.nodes import (
    argument,
    dotted,
    is_none,
    last_name,
    literal,
    method_name,
    receiver,
)
from detlint.analysis.values.infer import Values
from detlint.analysis.values.value import ValueKind

_GENERATOR_METHODS = random_apis.NUMPY_METHODS | random_apis.STDLIB_METHODS


class Form(Enum):
    """How a draw is written, which decides how it could take a generator."""

    FUNCTION = auto()  # torch.randn(...), np.random.rand(...)
    METHOD = auto()  # x.uniform_(), rng.normal()
    RANDOM_STATE = auto()  # train_test_split(..., random_state=...)
    SHUFFLE = auto()  # loaders, samplers and splits
    INTERNAL = auto()  # Normal(0, 1).sample(), which takes no generator
    HIDDEN = auto()  # dropout and torchvision's transforms, which take none and draw in training
    WEIGHTS = auto()  # a layer's constructor


_FORMS = {Act.DRAW: Form.FUNCTION, Act.WEIGHTS: Form.WEIGHTS, Act.DROPOUT: Form.HIDDEN}


@dataclass(frozen=True)
class Draw:
    """A call that takes random numbers."""

    call: cst.Call
    library: Library
    form: Form
    generator: cst.BaseExpression | None = None  # the call itself where `**kwargs` may hold one
    effect: Effect | None = None  # if `call` only leads to it, in another file

    @property
    def is_global(self) -> bool:
        return self.generator is None

    @property
    def chain(self) -> tuple[Link, ...]:
        return self.effect.chain if self.effect else ()

    @classmethod
    def elsewhere(cls, call: cst.Call, effect: Effect) -> "Draw | None":
        form = _FORMS.get(effect.act)
        return form and cls(call, Library[effect.library], form, effect=effect)

    @property
    def label(self) -> str:
        """How to name it in a message."""
        if self.effect:
            return f"`{self.effect.label}()`"
        if self.form is Form.METHOD:
            return f"`.{method_name(self.call)}()`"
        return f"`{dotted(self.call.func) or '.' + last_name(self.call.func)}()`"


class Draws:
    """The draws of one file."""

    def __init__(self, values: Values, flow: Flow, loaders: LoaderCalls) -> None:
        self._loaders = loaders
        self._values = values
        self._names = values.names
        self._flow = flow

    @cached_property
    def _by_call(self) -> dict[int, Draw]:
        found = map(self._recognise, self._values.tree.all(cst.Call))
        return {id(draw.call): draw for draw in found if draw}

    def all(self) -> list[Draw]:
        return list(self._by_call.values())

    def at(self, call: cst.CSTNode | None) -> Draw | None:
        return self._by_call.get(id(call))

    def among(self, calls: list[cst.Call]) -> list[Draw]:
        return [draw for call in calls if (draw := self.at(call))]

    def beneath(self, calls: Iterable[cst.Call], *, later: bool = False) -> list[Draw]:
        """The draws of other files, weights aside, that these calls make at once or set up."""
        effects = self._values.elsewhere.effects
        return [
            draw
            for call in calls
            for effect in effects(call, Act.DRAW, Act.DROPOUT)
            if effect.later == later and (draw := Draw.elsewhere(call, effect))
        ]

    def from_global(self, library: Library, *forms: Form) -> list[Draw]:
        return [
            draw
            for draw in self._by_call.values()
            if draw.is_global and draw.library is library and draw.form in forms
        ]

    def using(self, generator: cst.BaseExpression) -> list[Draw]:
        """The draws that can take their numbers from the generator that this expression makes."""
        found = map(self._by_generator.get, map(id, self.holders(generator)))
        return list(filter(None, found))

    @cached_property
    def _by_generator(self) -> dict[int, Draw]:
        return {id(draw.generator): draw for draw in self._by_call.values() if draw.generator}

    def holders(self, generator: cst.BaseExpression) -> list[cst.CSTNode]:
        """The expressions that can be this generator. `manual_seed` returns its own."""
        found = self._flow.carriers(generator)
        chained = self._values.tree.call_on(generator)
        return found + self.holders(chained) if chained and _seeds_itself(chained) else found

    def loader_generator(self, loader: cst.Call) -> cst.BaseExpression | None:
        """The loader's own source of its order and of its workers' seeds, if it has one."""
        return self._given(loader, "generator", random_apis.SHUFFLERS[random_apis.DATA_LOADER])

    def _recognise(self, call: cst.Call) -> Draw | None:
        callee = self._names.callee(call)
        if call in self._loaders:
            shuffles = self._is_true(argument(call, "shuffle", 2))
            generator = self.loader_generator(call) if shuffles else None
            return Draw(call, Library.TORCH, Form.SHUFFLE, generator) if shuffles else None
        if not callee:
            return self._method(call) if method_name(call) else None
        if callee in random_apis.TORCH_DRAWS:
            return Draw(call, Library.TORCH, Form.FUNCTION, self._given(call, "generator"))
        if callee in random_apis.NUMPY_DRAWS or callee in random_apis.STDLIB_DRAWS:
            if in_numba_kernel(call, self._values.tree, self._names):
                return None
            library = Library.NUMPY if callee in random_apis.NUMPY_DRAWS else Library.STDLIB
            return Draw(call, library, Form.FUNCTION)
        if callee in random_apis.TORCH_INTERNAL_DRAWS:
            return Draw(call, Library.TORCH, Form.INTERNAL)
        if callee in random_apis.STDLIB_TRANSFORMS:
            return Draw(call, Library.STDLIB, Form.HIDDEN)
        if callee in random_apis.RANDOM_TRANSFORMS:
            return Draw(call, Library.TORCH, Form.HIDDEN)
        if callee in random_apis.SHUFFLERS:
            generator = self._given(call, "generator", random_apis.SHUFFLERS[callee])
            return Draw(call, Library.TORCH, Form.SHUFFLE, generator)
        if callee in random_apis.RANDOMLY_INITIALISED:
            return Draw(call, Library.TORCH, Form.WEIGHTS)
        if callee in random_apis.DROPOUT_FUNCTIONS or callee in random_apis.DROPOUT_MODULES:
            rate = argument(call, "p", int(callee in random_apis.DROPOUT_FUNCTIONS))
            return None if literal(rate) == 0 else Draw(call, Library.TORCH, Form.HIDDEN)
        return self._with_random_state(call) if self._takes_random_state(call, callee) else None

    def _takes_random_state(self, call: cst.Call, callee: str) -> bool:
        shuffle = argument(call, "shuffle")
        if callee in random_apis.RANDOM_STATE_IF_SHUFFLED:
            return self._is_true(shuffle)
        if callee in random_apis.RANDOM_STATE_BY_OPTION:
            keyword, drawing = random_apis.RANDOM_STATE_BY_OPTION[callee]
            return self._flow.constant(argument(call, keyword)) in drawing
        if callee.endswith(".train_test_split") and shuffle and not self._is_true(shuffle):
            return False
        scipy_sample = callee.startswith("scipy.stats.") and callee.endswith(".rvs")
        return callee in random_apis.RANDOM_STATE_ALWAYS or scipy_sample

    def _with_random_state(self, call: cst.Call) -> Draw:
        generator = self._given(call, "random_state") or self._given(call, "rng")
        return Draw(call, Library.NUMPY, Form.RANDOM_STATE, generator)

    def _method(self, call: cst.Call) -> Draw | None:
        name = method_name(call)
        if name in random_apis.DISTRIBUTION_DRAWS and self._is_distribution(receiver(call)):
            return Draw(call, Library.TORCH, Form.INTERNAL)
        in_place = name in random_apis.TORCH_IN_PLACE_DRAWS
        of_generator = name in _GENERATOR_METHODS and self._may_hold_generators
        if not (in_place or of_generator or name in random_apis.TORCH_METHOD_DRAWS):
            return self._frozen_distribution(call) if name == "rvs" else None
        base = self._values.of(receiver(call))
        if base.kind is ValueKind.GENERATOR and base.maker:
            return Draw(call, random_apis.GENERATORS[base.maker], Form.METHOD, receiver(call))
        if base.kind is ValueKind.FRAME and name == "sample":
            return self._with_random_state(call)
        if self._values.calls.class_of(receiver(call)):
            return None
        uses_torch = "torch" in self._names.imported_packages and base.kind is ValueKind.UNKNOWN
        tensor = base.is_tensor or (uses_torch and (in_place or argument(call, "num_samples")))
        if tensor and (in_place or name in random_apis.TORCH_METHOD_DRAWS):
            return Draw(call, Library.TORCH, Form.METHOD, self._given(call, "generator"))
        return None

    def _is_distribution(self, value: cst.BaseExpression) -> bool:
        if "torch" not in self._names.imported_packages:
            return False
        makers = map(self._names.callee, self._flow.sources(value))
        return all(maker.startswith("torch.distributions.") for maker in makers)

    @cached_property
    def _may_hold_generators(self) -> bool:
        """Without these, `x.sample()` is not worth the cost of finding out what `x` is."""
        imports = [binding.imported or "" for binding in self._names.bindings.all]
        imports += self._names.bindings.star_imports
        named = any(name.startswith(("numpy.random", "pandas", "random")) for name in imports)
        return named or self._names.is_mentioned("random")

    def _frozen_distribution(self, call: cst.Call) -> Draw | None:
        makers = map(self._names.callee, self._flow.sources(receiver(call)))
        if all(maker.startswith("scipy.stats.") for maker in makers) and not any(
            argument(source, "seed")
            for source in self._flow.sources(receiver(call))
            if isinstance(source, cst.Call)
        ):
            return self._with_random_state(call)
        return None

    def _is_true(self, flag: cst.BaseExpression | None) -> bool:
        """Whether a flag can be on. One that is computed is there to be on sometimes."""
        return flag is not None and self._flow.constant(flag) not in (False, None)

    def _given(
        self, call: cst.Call, keyword: str, position: int | None = None
    ) -> cst.BaseExpression | None:
        if given := argument(call, keyword, position):
            return None if is_none(given) or self._is_global_generator(given) else given
        unpacked = [arg.value for arg in call.args if arg.star == "**"]
        return call if any(self._may_hold(each, keyword) for each in unpacked) else None

    def _is_global_generator(self, generator: cst.BaseExpression) -> bool:
        return self._names.qualified(generator) in ("torch.default_generator", "numpy.random")

    def _may_hold(self, mapping: cst.BaseExpression, key: str) -> bool:
        for source in self._flow.sources(mapping):
            if isinstance(source, cst.Dict):
                keys = [literal(getattr(element, "key", None)) for element in source.elements]
            elif isinstance(source, cst.Call) and self._names.callee(source) == "builtins.dict":
                keys = [arg.keyword and arg.keyword.value for arg in source.args]
            else:
                return True
            if key in keys or not all(isinstance(each, str) for each in keys):
                return True
        tree = self._values.tree
        return any(
            type(tree.parent(read)) is not cst.Arg for read in self._flow.other_reads(mapping)
        )


def _seeds_itself(call: cst.Call) -> bool:
    return method_name(call) in ("manual_seed", "set_state")
