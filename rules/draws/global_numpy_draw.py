from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.seeded_tests import outside_seeded_tests
from detlint.analysis.randomness.draws import Form
from detlint.rule import Finding, Rule
from detlint.rules.draws._new_generator import finding_for


class GlobalNumpyDraw(Rule):
    """A draw uses NumPy's global generator.

    Why it matters: the legacy `np.random` functions share one state with every library in the
    process, so one more draw anywhere changes this line's numbers. scikit-learn, SciPy and pandas
    use that state too unless they get `random_state=`.

    The fix uses the NumPy generator that is in scope, or makes a `RandomState` from the program's
    seed and passes it along the calls. It is unsafe. `np.random.RandomState(s)` keeps the numbers
    of `np.random.seed(s)`, where `default_rng(s)` gives another stream.
    """

    code = "DET102"
    name = "global-numpy-draw"

    flagged = (
        """
        import numpy as np
        def jitter(points):
            return points + np.random.normal(size=points.shape)  # here
        """,
        "from numpy import random\ndef f():\n    return random.rand()  # here",
        "from numpy.random import choice\ndef f(x):\n    return choice(x)  # here",
        """
        from sklearn.model_selection import KFold, train_test_split
        def f(x):
            KFold(5, shuffle=True)  # here
            return train_test_split(x)  # here
        """,
        """
        from scipy import stats
        def f():
            stats.norm(0, 1).rvs(3)  # here
            return stats.beta.rvs(1, 2)  # here
        """,
        "import pandas as pd\ndef f(p):\n    return pd.read_csv(p).sample(frac=1)  # here",
    )
    clean = (
        """
        import numpy as np
        def jitter(points, rng):
            return points + rng.normal(size=points.shape)
        """,
        "import numpy as np\ndef f():\n    return np.random.default_rng(0).random()",
        "def f(np):\n    return np.random.rand()",
        """
        from sklearn.model_selection import KFold, train_test_split
        def f(x):
            KFold(5)
            train_test_split(x, shuffle=False)
            return train_test_split(x, random_state=0)
        """,
        "import pandas as pd\ndef f(buffer):\n    return buffer.sample(8)",
    )
    fixed = (
        (
            """
            import numpy as np
            def crop(seed):
                rng = np.random.default_rng(seed)
                return np.random.randint(8), np.random.randn(2, 3)
            """,
            """
            import numpy as np
            def crop(seed):
                rng = np.random.default_rng(seed)
                return int(rng.integers(8)), rng.standard_normal((2, 3))
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in outside_seeded_tests(
            Library.NUMPY, Form.FUNCTION, Form.RANDOM_STATE, context=context
        ):
            otherwise = "draw from `np.random.default_rng(seed)`, made once"
            if draw.form is Form.RANDOM_STATE:
                otherwise = "pass `random_state=`"
            yield finding_for(
                draw,
                context,
                f"{draw.label} uses NumPy's global generator, so other draws shift its values",
                otherwise,
            )
