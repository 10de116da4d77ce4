from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.nondeterminism import VARYING
from detlint.analysis.program.execution_order import execution_order, is_main_guard
from detlint.analysis.program.switches import is_switched_off
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import is_none, method_name
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Rule

_SEEDS = (Act.SEED, Act.MAY_SEED, Act.RESTORE)


class EntropySeed(Rule):
    """A seed comes from the clock, the process id, a string's hash, or the system.

    Why it matters: the run looks seeded and differs every time. Python salts `hash("text")` in each
    process. `torch.seed()` reads like a getter, but it picks a new seed and installs it.

    A seed that is only picked when the user gave none is left alone. There is no fix: only the
    author knows what the seed should depend on.
    """

    code = "DET502"
    name = "entropy-seed"
    severity = "error"

    flagged = (
        """
        import time
        import numpy as np
        def seed_worker(worker):
            np.random.seed(int(time.time()) + worker)  # here
        """,
        "import torch\nprint(torch.seed())  # here",
        "import random\nrandom.seed(None)  # here",
        "import torch\ndef f(name):\n    torch.manual_seed(hash(name) % 2**31)  # here",
        "import torch\ng = torch.Generator()\ng.seed()  # here",
        """
        import os, random, torch
        def seed_all(seed):
            random.seed(seed)  # here
            torch.manual_seed(seed)
        seed_all(os.getpid())
        """,
        """
        import numpy as np
        class Jitter:
            def __init__(self, seed=None):
                self.rng = np.random.default_rng(seed)  # here
        Jitter()
        """,
        """
        import random, torch
        seed = random.randint(1, 10000)
        torch.manual_seed(seed)  # here
        print(torch.rand(1))
        """,
    )
    clean = (
        """
        import numpy as np
        import torch
        def seed_worker(worker):
            np.random.seed(torch.initial_seed() % 2**32)
        """,
        "import random\nrandom.seed('text')",
        "import torch\ndef start(fresh=False):\n    if fresh:\n        torch.seed()\nstart()",
        "import torch\ndef f(seed, epoch):\n    torch.manual_seed(hash((seed, epoch)))",
        "import numpy as np\ndef f(seed=None):\n    return np.random.default_rng(seed)",
        """
        import numpy as np
        def permutation(seed=None):
            return np.random.default_rng(seed).permutation(9)
        if __name__ == "__main__":
            print(permutation())
        """,
        "import torch\ndef f(torch):\n    torch.seed()",
        """
        import time, torch
        def f(seed=None):
            if seed is None:
                seed = int(time.time())
            torch.manual_seed(seed)
        """,
        """
        import torch
        def f(seed=None):
            if seed is not None:
                torch.manual_seed(seed)
            else:
                torch.seed()
        f()
        """,
        """
        import random, torch
        random.seed(args.seed)
        torch.manual_seed(random.getrandbits(32))
        print(torch.rand(1))
        """,
        """
        import random, torch
        if args.seed is None:
            args.seed = random.randint(1, 10000)
        torch.manual_seed(args.seed)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        blamed: set[int] = set()
        for seeding in context.seedings.all():
            source = _entropy(seeding, context)
            if (
                source is None
                or id(source[0]) in blamed
                or is_switched_off([seeding.call], context)
            ):
                continue
            blamed.add(id(source[0]))
            action = "derive the seed from a fixed one"
            if context.names.callee(seeding.call) == "torch.seed":
                action = "read the seed with `torch.initial_seed()`, or set it with `manual_seed`"
            elif source[1] == "`hash()`":
                action = "use a stable hash, such as `zlib.crc32(text.encode())`"
            yield Finding(
                seeding.call,
                f"{seeding.label} gets its seed from {source[1]}, so draws differ on every run",
                help=action,
            )


def _entropy(seeding: Seeding, context: Context) -> tuple[cst.CSTNode, str] | None:
    """The expression that brings entropy into the seed, and what it is."""
    call, seed, seedings = seeding.call, seeding.seed, context.seedings
    if seed is None or all(map(is_none, context.flow.sources(seed))):
        made_bare = seeding.generator is call and not call.args  # that is DET501
        left_to_users = seed and not is_none(seed) and execution_order(context).is_showcase
        is_meant = made_bare or left_to_users or seedings.is_fallback(call)
        return None if is_meant else (call, "system entropy")
    for part in context.flow.ingredients(seed):
        if isinstance(part, cst.Call) and not seedings.is_fallback(part):
            if what := VARYING.get(context.names.callee(part)):
                return None if _is_default_of_option(part, context) else (part, what)
            if context.names.callee(part) == "builtins.hash" and _is_salted(part, context):
                return part, "`hash()`"
            if _is_unseeded_draw(part, seed, context):
                return part, "a generator that nothing has seeded yet"
    return None


def _is_unseeded_draw(part: cst.Call, seed: cst.BaseExpression, context: Context) -> bool:
    """`seed = random.randint(1, 9999)`, with no other way to give the seed."""
    draw, order = context.draws.at(part), execution_order(context)
    if draw is None or not draw.is_global or not order.runs(part):
        return False
    tests = (test for node in order.route(part) for test, _ in context.tree.conditions_of(node))
    if not all(map(is_main_guard, tests)) or len(context.flow.sources(seed)) > 1:
        return False
    if any(type(up) is cst.Arg for _, up in context.tree.local_lineage(part)) and not any(
        each is part for each in context.tree.within(seed, cst.Call)
    ):
        return False  # the default of an option, perhaps
    seedings, imports = context.seedings, context.elsewhere.imports.values()
    if any(each.act in _SEEDS for effects in imports for each in effects):
        return False
    for event in order.events:
        if event.call is part:
            return not event.later  # as in a loader's worker, which torch has seeded
        if event.does(*_SEEDS) or seedings.at(event.call) or seedings.may_seed(event.call):
            break
    return False


def _is_default_of_option(part: cst.Call, context: Context) -> bool:
    outer = (parent for _, parent in context.tree.local_lineage(part))
    return any(method_name(each) in ("get", "getenv", "pop") for each in outer)


def _is_salted(call: cst.Call, context: Context) -> bool:
    """Nobody hashes a plain integer, so a lone argument is taken for text unless it is known."""
    value = context.values.of(call.args[0].value if call.args else None)
    if value.kind is ValueKind.SEQUENCE:
        return any(item.kind is ValueKind.STRING for item in value.items)
    return value.kind in (ValueKind.STRING, ValueKind.UNKNOWN)
