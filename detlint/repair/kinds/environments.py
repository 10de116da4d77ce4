"""A Gymnasium environment and its spaces, each of which has a generator of its own."""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.syntax.nodes import dotted, last_name, method_name, receiver
from detlint.diagnose.files import SourceFile
from detlint.repair import code as write
from detlint.repair.code import code
from detlint.repair.fresh_seeds import Case
from detlint.repair.kinds import seed_arguments
from detlint.repair.patch import Repair
from detlint.repair.program import Call
from detlint.repair.seeds import is_ready
from detlint.runtime.store.layout import Place


def repairs(line: Place, label: str, case: Case) -> Iterator[Repair]:
    for file, call in case.program.calls_at(line):
        method = method_name(call)
        owner = receiver(call) if method else None
        if (
            method == "sample"
            and last_name(owner).endswith("space")
            and isinstance(owner, cst.Attribute)
        ):
            problem, environment = f"`{last_name(owner)}` has no seed", owner.value
            template = f"{{}}.{last_name(owner)}.seed({{}})"
        elif method in ("reset", "step") and owner:
            problem, environment, template = (
                "the environment has no seed",
                owner,
                "{}.reset(seed={})",
            )
            if method == "reset" and _runs_once(call, owner, file):
                for action, changes in seed_arguments.with_seed(
                    Call(file, call), "seed", label, case
                ):
                    yield Repair("unseeded", line, problem, action, changes, follows_seed=True)
        else:
            continue
        # Once, where it is made: a seed on every `reset` would make all episodes alike.
        for home, name, statement in _assignments(environment, file, case):
            later = write.next_statement(statement, home)
            usage = case.seen.usage(home.place(statement))
            for seed, _ in case.fresh_seeds(home, later, usage, label, identity=call):
                new = code(template, name, seed)
                changes = write.after(statement, home, new)
                yield Repair("unseeded", line, problem, f"added `{new.text}`", changes, True)
            for each in write.following(statement, home):  # the seed may be set only further down
                if seeds := [
                    s for s in case.seeds.at(home, each) if not is_ready(s.text, home, later)
                ]:
                    new = code(
                        template,
                        name,
                        case.apart(seeds[0], home, each, case.stream_number(label, call)),
                    )
                    changes = write.before(each, home, new)
                    yield Repair("unseeded", line, problem, f"added `{new.text}`", changes, True)
                    break


def _runs_once(reset: cst.Call, environment: cst.BaseExpression, file: SourceFile) -> bool:
    """For each environment that is made."""
    tree, made = file.context.tree, file.context.names.definitions(environment)
    scope = tree.function_of(reset) or tree.module
    is_local = all(each.assigned is not None and each.scope is scope for each in made)
    return is_local and not tree.loops_around(reset) and not tree.enclosing(reset, cst.Lambda)


def _assignments(
    value: cst.BaseExpression, file: SourceFile, case: Case, depth: int = 3
) -> Iterator[tuple[SourceFile, str, cst.BaseStatement]]:
    """Where the variable is given its value, here or in the callers that pass it."""
    context, name = file.context, dotted(value)
    for binding in context.names.definitions(value)[-1:] if name else ():
        function = binding.scope
        if isinstance(binding.site, cst.Param) and isinstance(function, cst.FunctionDef):
            for caller in case.program.callers(file, function) if depth else ():
                if given := context.calls.passed(caller.node, binding.site):
                    yield from _assignments(given, caller.file, case, depth - 1)
        elif binding.assigned is not None and name:
            yield file, name, write.statement_of(binding.site, file)
