from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.seeded_tests import outside_seeded_tests
from detlint.analysis.randomness.draws import Form
from detlint.rule import Finding, Rule
from detlint.rules.draws._new_generator import finding_for


class GlobalStdlibDraw(Rule):
    """A draw uses the `random` module's global generator.

    Why it matters: `torch.manual_seed` and `np.random.seed` do not reach it, and any library that
    calls `random` changes this line's numbers.

    The fix uses the `random.Random` that is in scope, or makes one from the program's seed and
    passes it along the calls. It is unsafe, because the numbers change.
    """

    code = "DET103"
    name = "global-stdlib-draw"

    flagged = (
        """
        import random
        def mix(examples):
            random.shuffle(examples)  # here
        """,
        "from random import random\ndef f():\n    return random() < 0.5  # here",
        """
        try:
            import random as r
        except ImportError:
            r = None
        def f(x):
            return r.choice(x)  # here
        """,
    )
    clean = (
        """
        import random
        def mix(examples, seed):
            random.Random(seed).shuffle(examples)
        """,
        "from . import random\ndef f():\n    return random.choice([1])",
        "import random\ndef f(sources):\n    return [random.choice() for random in sources]",
        "import random\ndef f():\n    return random.SystemRandom().random()",
    )
    fixed = (
        (
            """
            import random
            def mix(examples, rng: random.Random):
                random.shuffle(examples)
            """,
            """
            import random
            def mix(examples, rng: random.Random):
                rng.shuffle(examples)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in outside_seeded_tests(Library.STDLIB, Form.FUNCTION, context=context):
            yield finding_for(
                draw,
                context,
                f"{draw.label} uses Python's global generator, so other draws shift its values",
                "draw from `random.Random(seed)`, made once",
            )
