from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import GENERATORS, Library
from detlint.analysis.program.generators import generator_in, generator_parameter, given_generator
from detlint.analysis.randomness.draws import Form
from detlint.analysis.semantic.scopes import Binding
from detlint.analysis.syntax.nodes import (
    argument,
    has_unpacking,
    is_none,
    method_name,
    parameters,
    receiver,
)
from detlint.rule import Finding, Fix, Rule
from detlint.rules.draws._fixes import advice, can_hand_on, may_be_none

_KNOWN_TAKERS = ("diffusers.utils.randn_tensor", "diffusers.utils.torch_utils.randn_tensor")


class DroppedGenerator(Rule):
    """A function is given a generator, and one of its draws or callees goes without it.

    Why it matters: the caller seeded that generator and expects it to decide the result. The draw
    that was missed uses the global generator, so the same seed gives different outputs.

    The fix passes the generator on. It is unsafe, because that draw's numbers change. A method
    that a subclass could override gets none, since the override need not take a generator.
    """

    code = "DET508"
    name = "dropped-generator"
    severity = "error"

    flagged = (
        """
        import torch
        def sample(shape, generator=None):
            x = torch.randn(shape, generator=generator)
            return x + torch.rand(shape)  # here
        """,
        """
        import torch
        def noise(shape, generator=None):
            return torch.randn(shape, generator=generator)
        def sample(shape, generator: torch.Generator):
            return noise(shape)  # here
        """,
        """
        import numpy as np
        def crop(image, rng):
            return rng.integers(8), np.random.randint(8)  # here
        """,
    )
    clean = (
        """
        import torch
        def sample(shape, generator=None):
            x = torch.randn(shape, generator=generator)
            return x + torch.rand(shape, generator=generator)
        """,
        """
        import torch
        def corrupt(x, noise=None, generator=None):
            return x + (torch.randn(3, generator=generator) if noise is None else noise)
        def sample(x, generator=None):
            return corrupt(x, torch.randn(3, generator=generator))
        """,
        "import torch\ndef fake(generator):\n    return generator(torch.randn(8))",
        """
        import torch
        def sample(shape, generator=None):
            if generator is None:
                return torch.randn(shape)
            return torch.randn(shape, generator=generator)
        """,
        """
        import torch
        def sample(shape, generator=None):
            if generator is not None:
                return torch.randn(shape, generator=generator)
            return torch.randn(shape)
        """,
    )
    fixed = (
        (
            """
            import torch
            def noise(shape, generator=None):
                return torch.randn(shape)
            def sample(shape, generator=None):
                return noise(shape)
            """,
            """
            import torch
            def noise(shape, generator=None):
                return torch.randn(shape, generator=generator)
            def sample(shape, generator=None):
                return noise(shape, generator=generator)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in context.draws.all():
            if given := given_generator(draw, context):
                yield Finding(
                    draw.call,
                    f"{draw.label} ignores `{given.name}`, so the caller's seed misses it",
                    *advice(draw, context, otherwise=f"draw from `{given.name}`"),
                )
        for call, keyword, library in _calls_without_generator(context):
            if given := generator_parameter(call, library, context):
                yield Finding(
                    call,
                    f"this call draws without `{given.name}`, so the caller's seed misses it",
                    help=f"pass `{keyword}={given.name}`",
                    fix=_fix(call, keyword, given, context),
                )


def _fix(call: cst.Call, keyword: str, given: Binding, context: Context) -> Fix | None:
    if context.compiled.how(call) or not can_hand_on(given, call, context):
        return None
    if function := context.calls.target(call):
        taken = context.names.bindings.in_scope(function, keyword)[0]
        makers = {getattr(generator_in(each, context), "maker", "") for each in (given, taken)}
        if "numpy.random.RandomState" in makers and len(makers) > 1:
            return None  # NumPy's two classes have different methods
        if may_be_none(given, context) and not may_be_none(taken, context):
            return None
        if _may_run_another(call, function, context):
            return None  # an override need not take the parameter
    return Fix("Pass the generator on", context.editor.set_keyword(call, keyword, given.name))


def _may_run_another(call: cst.Call, function: cst.FunctionDef, context: Context) -> bool:
    owner, called = context.tree.class_of(function), call.func
    if owner is None or context.calls.constructed(call):
        return len(context.names.definitions(called)) != 1
    instance = receiver(call) if method_name(call) == function.name.value else called
    return context.names.callee(instance) != "builtins.super" and not all(
        isinstance(each, cst.Call) and context.calls.class_of(each) is owner
        for each in context.flow.sources(instance)
    )


def _calls_without_generator(context: Context) -> Iterator[tuple[cst.Call, str, Library]]:
    for call in context.calls.to(*_KNOWN_TAKERS):
        if not argument(call, "generator", 1) and not has_unpacking(call):
            yield call, "generator", Library.TORCH
    drawing = {
        id(context.tree.function_of(each.call)): each
        for each in context.draws.all()
        if each.form is not Form.WEIGHTS
    }
    for function in context.tree.all(cst.FunctionDef):
        optional = (each for each in parameters(function) if each.default)
        for param in optional if id(function) in drawing else ():
            binding = context.names.binding_at(param)
            value = binding and generator_in(binding, context)
            reads = context.names.reads(binding) if binding else []
            if not value or not value.maker or param in function.params.posonly_params:
                continue
            for call in context.calls.callers(function):
                if context.calls.passed(call, param) or has_unpacking(call):
                    continue
                if not reads or not all(_is_skipped_by(call, read, context) for read in reads):
                    yield call, param.name.value, GENERATORS[value.maker]


def _is_skipped_by(call: cst.Call, node: cst.CSTNode, context: Context) -> bool:
    """Whether `node` lies under `if noise is None`, and `call` passes `noise`."""
    for test, outcome in context.tree.conditions_of(node):
        match test:
            case cst.Comparison(left=left, comparisons=[only]) if is_none(only.comparator):
                given = (
                    context.calls.passed(call, each.site)
                    for each in context.names.definitions(left)
                    if isinstance(each.site, cst.Param)
                )
                needs_none = outcome == isinstance(only.operator, cst.Is)
                if needs_none and any(each and not is_none(each) for each in given):
                    return True
    return False
