import difflib
from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program.execution_order import execution_order, is_main_guard
from detlint.analysis.syntax.nodes import first_argument, index_of, literal, name_set
from detlint.rule import Finding, Rule

_CUDNN = "torch.backends.cudnn"
_FLAGS = ("benchmark", "deterministic")
_OTHER_FLAGS = name_set("allow_tf32 benchmark_limit enabled fp32_precision")
_NEW_INTERPRETERS = (
    name_set("os.execl os.execv os.execve os.execvp os.execvpe")
    | name_set("Popen call check_call check_output run", "subprocess.")
    | name_set("torch.multiprocessing.spawn")
)


class IneffectiveSetting(Rule):
    """A line that is meant to make the run deterministic does nothing.

    Why it matters: Python reads `PYTHONHASHSEED` once, as it starts, so setting it from inside
    only reaches new interpreters. torch accepts any attribute on `torch.backends.cudnn`, so a
    misspelt flag passes in silence. And `benchmark = True` picks kernels by timing them, which
    undoes `deterministic = True`.
    """

    code = "DET405"
    name = "ineffective-setting"

    flagged = (
        """
        import os, torch
        os.environ["PYTHONHASHSEED"] = "0"  # here
        torch.backends.cudnn.determinstic = True  # here
        """,
        """
        from torch.backends import cudnn
        cudnn.deterministic = True
        cudnn.benchmark = True  # here
        """,
        "import torch\ntorch.use_deterministic_algorithms = True  # here",
        "import torch\ntorch.backends.cuda.deterministic = True  # here",
        """
        from torch.backends import cudnn
        def work():
            cudnn.benchmark = True  # here
        if __name__ == "__main__":
            if seed is not None:
                cudnn.deterministic = True
            work()
        """,
    )
    clean = (
        """
        import torch
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False
        """,
        """
        import os, sys
        if "PYTHONHASHSEED" not in os.environ:
            os.environ["PYTHONHASHSEED"] = "0"
            os.execv(sys.executable, [sys.executable, *sys.argv])
        """,
        """
        from torch.backends import cudnn
        cudnn.benchmark = True
        if strict:
            cudnn.deterministic = True
            cudnn.benchmark = False
        """,
        """
        from torch.backends import cudnn
        cudnn.benchmark = True
        def strict():
            cudnn.deterministic = True
            cudnn.benchmark = not True
        if __name__ == "__main__":
            strict()
        """,
        """
        from torch.backends import cudnn
        def fast():
            cudnn.benchmark = True
        def strict():
            cudnn.deterministic = True
        if __name__ == "__main__":
            strict() if exact else fast()
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        if not context.calls.to(*_NEW_INTERPRETERS):
            for setting in _hash_seed_settings(context):
                yield Finding(
                    setting,
                    "Python has already read `PYTHONHASHSEED`, so string hashes stay random",
                    help="set it where the job is launched, or sort the sets whose order matters",
                )
        assigned = list(_torch_settings(context))
        for name, statement in assigned:
            if meant := _what_was_meant(name):
                yield Finding(
                    statement, f"torch has no setting `{name}`, so this does nothing", meant
                )
            elif _contradicts(name, statement, assigned, context):
                yield Finding(
                    statement,
                    "`benchmark = True` times kernels, which undoes `deterministic = True`",
                    help="set `benchmark = False`",
                )


def _hash_seed_settings(context: Context) -> Iterator[cst.CSTNode]:
    for each in context.tree.all(cst.AssignTarget):
        target = each.target
        if isinstance(target, cst.Subscript) and literal(index_of(target)) == "PYTHONHASHSEED":
            yield from [target] if context.names.qualified(target.value) == "os.environ" else []
    for call in context.calls.to("os.environ.setdefault", "os.putenv"):
        if literal(first_argument(call)) == "PYTHONHASHSEED":
            yield call


def _torch_settings(context: Context) -> Iterator[tuple[str, cst.Assign]]:
    for binding in context.names.bindings.all:
        if isinstance(binding.target, cst.Attribute) and isinstance(binding.site, cst.Assign):
            name = context.names.qualified(binding.target) or ""
            if name.startswith("torch.") and isinstance(literal(binding.value), bool):
                yield name, binding.site


def _what_was_meant(name: str) -> str | None:
    module, _, flag = name.rpartition(".")
    if name == "torch.use_deterministic_algorithms":
        return "call it: `torch.use_deterministic_algorithms(True)`"
    close = difflib.get_close_matches(flag.lower(), _FLAGS, n=1, cutoff=0.75)
    if not close or module not in (
        _CUDNN,
        "torch",
        "torch.backends",
        "torch.backends.cuda",
        "torch.cuda",
    ):
        return None
    exists = module == _CUDNN and (flag in _FLAGS or flag in _OTHER_FLAGS)
    return None if exists else f"set `{_CUDNN}.{close[0]}`"


def _contradicts(
    name: str, statement: cst.Assign, assigned: list[tuple[str, cst.Assign]], context: Context
) -> bool:
    """Whether one block leaves both flags on, or a script turns this one on for good."""
    if name != f"{_CUDNN}.benchmark" or literal(statement.value) is not True:
        return False
    tree = context.tree
    block = tree.parent(tree.parent(statement))
    last = {each: site for each, site in assigned if tree.parent(tree.parent(site)) is block}
    strict = last.get(f"{_CUDNN}.deterministic")
    if last[name] is not statement or strict is not None:
        return last[name] is statement and strict is not None and literal(strict.value) is True
    changes = [b for b in context.names.bindings.all if context.names.qualified(b.target) == name]
    is_for_good = len(changes) == 1 and all(
        is_main_guard(t) for t, _ in tree.conditions_of(statement)
    )
    asked = (s for each, s in assigned if each == f"{_CUDNN}.deterministic" and literal(s.value))
    if not is_for_good or not _runs(statement, context):
        return False
    order = execution_order(context)
    return any(
        _runs(each, context)
        and not any(tree.exclusive(a, b) for a in order.route(statement) for b in order.route(each))
        for each in asked
    )


def _runs(statement: cst.Assign, context: Context) -> bool:
    order, function = execution_order(context), context.tree.function_of(statement)
    return order.is_script and (function is None or order.enters(function))
