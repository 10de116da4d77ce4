from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program.reseeding import never_seeded
from detlint.analysis.syntax.nodes import is_none
from detlint.rule import Finding, Rule


class UnseededGenerator(Rule):
    """A NumPy or Python generator is made without a seed.

    Why it matters: it takes its seed from the operating system. `np.random.seed`, `random.seed` and
    `seed_everything` only reach the global generators, so its numbers differ on every run.

    A default for callers who pass no generator is left alone, unless the file has such a caller.
    """

    code = "DET501"
    name = "unseeded-generator"
    severity = "error"

    flagged = (
        """
        import numpy as np
        np.random.seed(0)
        rng = np.random.default_rng()  # here
        """,
        "from random import Random\ndef f(items):\n    Random().shuffle(items)  # here",
        "import numpy as np\nrng = np.random.Generator(np.random.PCG64())  # here",
        """
        import numpy as np
        def jitter(x, rng=None):
            if rng is None:
                rng = np.random.RandomState()  # here
            return x + rng.rand()
        jitter(1)
        """,
    )
    clean = (
        """
        import numpy as np
        rng = np.random.default_rng(0)
        """,
        "import random\ndef f(seed):\n    rng = random.Random()\n    rng.seed(seed)",
        "import numpy as np\ng = np.random.default_rng()\ng.bit_generator.state = saved",
        "import numpy as np\ndef f(rng=None):\n    return rng or np.random.default_rng()",
        "import numpy as np\ndef f(**options):\n    return np.random.default_rng(**options)",
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for seeding in context.seedings.all():
            call = seeding.call
            if seeding.generator is not call or call.args or not never_seeded(call, context):
                continue
            if _has_no_bearing(call, context):
                continue
            if not _is_replaced(call, context) and not _is_unused_default(call, context):
                yield Finding(
                    call,
                    f"{seeding.label} seeds itself from the system, so each run draws other values",
                    help="pass it a seed; seeding the global generators does not reach it",
                )


def _has_no_bearing(generator: cst.Call, context: Context) -> bool:
    """It makes a name or a delay, or it is a library's variable that nothing reads."""
    unread = context.flow.stored_in(generator) and len(context.flow.carriers(generator)) == 1
    in_library = not context.tree.function_of(generator) and context.tree.all(cst.FunctionDef)
    return bool(unread and in_library) or context.roles.is_incidental(generator)


def _is_replaced(generator: cst.Call, context: Context) -> bool:
    """A placeholder, in an attribute that another method assigns a seeded generator."""
    return any(
        other.assigned is not generator
        and context.tree.function_of(other.site) is not context.tree.function_of(generator)
        for stored in context.flow.stored_in(generator)
        for read in context.names.reads(stored)
        for other in context.names.definitions(read)
        if other.assigned and not is_none(other.assigned)
    )


def _is_unused_default(generator: cst.Call, context: Context) -> bool:
    tests = [test for test, _ in context.tree.conditions_of(generator)]
    if not context.seedings.is_fallback(generator):
        return False
    tested = (name for test in tests for name in context.tree.within(test, cst.Name, cst.Attribute))
    sources = (
        source for each in tested if not is_none(each) for source in context.flow.sources(each)
    )
    return not any(isinstance(context.tree.parent(each), cst.Param) for each in sources)
