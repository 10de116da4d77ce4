from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.seeded_tests import outside_seeded_tests
from detlint.analysis.program.weights import initialises_weights
from detlint.analysis.randomness.draws import Form
from detlint.rule import Finding, Rule
from detlint.rules.draws._new_generator import finding_for


class GlobalTorchDraw(Rule):
    """A torch draw that accepts `generator=` has none.

    Why it matters: dropout, every loader and every library share the global generator. One more
    draw anywhere, even iterating a validation loader, changes the numbers that this line gets.
    Weight initialisation is exempt unless `flag-weight-init` is set. For all the DET1 rules, so is
    a test that seeds that library: itself, in `setUp`, or by a fixture.

    The fix passes the generator that is in scope, or makes one from the program's seed and passes
    it along the calls. It is unsafe, because another generator gives other numbers. Before torch
    2.10 `randn_like(x)` takes no generator, so unless `torch-version` is at least that, it becomes
    `empty_like(x).normal_(generator=g)`. There is no fix in compiled, scripted or checkpointed
    code, where the generator may be on another device, or where a caller leaves it out.
    """

    code = "DET101"
    name = "global-torch-draw"

    flagged = (
        """
        import torch
        def add_noise(x):
            return x + torch.randn_like(x)  # here
        """,
        "import torch as th\ndef f():\n    return th.randperm(9)  # here",
        "from torch import rand as uniform\ndef f():\n    return uniform(9)  # here",
        "from torch import *\ndef f():\n    return randn(9)  # here",
        "import torch\nnormal = torch.randn\ndef f():\n    return normal(9)  # here",
        "def f():\n    import torch\n    return torch.rand(9, generator=None)  # here",
        "import torch\ndef f(x):\n    return x.clone().uniform_(0, 1)  # here",
        "import torch\ndef f(x):\n    return x.softmax(-1).multinomial(1)  # here",
        """
        import torch
        def f(x):
            options = {"device": x.device}
            return torch.rand(9, **options)  # here
        """,
        """
        import torch
        class Sampler(torch.nn.Module):
            def init_noise(self):
                return torch.randn(9)  # here
        """,
    )
    clean = (
        """
        import torch
        def add_noise(x, generator):
            return x + torch.empty_like(x).normal_(generator=generator)
        """,
        "import torch\ndef f(x, g):\n    return x.uniform_(generator=g)",
        "import torch\ndef f(**options):\n    return torch.rand(9, **options)",
        "import torch\ndef f(torch):\n    return torch.rand(9)",
        "from mine import torch\ndef f():\n    return torch.rand(9)",
        "from torch import rand\ndef f():\n    rand = lambda n: n\n    return rand(9)",
        "import torch\ndef f(rng):\n    return rng.multinomial(1, [0.5, 0.5])",
        "import torch\ndef f(layer):\n    layer.weight.data.normal_()",
        "import torch\ndef f(layer):\n    torch.nn.init.normal_(layer.weight)",
        "import torch\ndef f():\n    w = torch.randn(9) / 3\n    return torch.nn.Parameter(w)",
        """
        import torch
        def f(g):
            options = {}
            options["generator"] = g
            return torch.rand(9, **options)
        """,
        """
        import torch
        def train(model, loader, seed):
            for step, x in enumerate(loader):
                generator = torch.Generator().manual_seed(seed + step)
                model(x + torch.randn(x.shape, generator=generator)).backward()
        """,
    )
    fixed = (
        (
            """
            import torch
            def add_noise(x):
                return x + torch.randn(x.shape)
            torch.manual_seed(0)
            print(add_noise(torch.zeros(9)))
            """,
            """
            import torch
            def add_noise(x, generator: torch.Generator):
                return x + torch.randn(x.shape, generator=generator)
            torch.manual_seed(0)
            generator = torch.Generator().manual_seed(0)
            print(add_noise(torch.zeros(9), generator=generator))
            """,
        ),
        (
            """
            import torch
            def add_noise(x, generator: torch.Generator):
                return x + torch.randn_like(x)
            """,
            """
            import torch
            def add_noise(x, generator: torch.Generator):
                return x + torch.empty_like(x).normal_(generator=generator)
            """,
        ),
        (
            """
            import torch
            class Masker:
                def __init__(self, seed):
                    self.rng = torch.Generator().manual_seed(seed)
                def mask(self, n):
                    return torch.rand(
                        n,  # one for each token
                    )
            """,
            """
            import torch
            class Masker:
                def __init__(self, seed):
                    self.rng = torch.Generator().manual_seed(seed)
                def mask(self, n):
                    return torch.rand(
                        n,  # one for each token
                        generator=self.rng,
                    )
            """,
        ),
        (
            "from torch import rand_like\ndef f(*xs, generator=None):\n    return rand_like(xs[0])",
            "from torch import rand_like\nimport torch\ndef f(*xs, generator=None):\n"
            "    return torch.empty_like(xs[0]).uniform_(generator=generator)",
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in outside_seeded_tests(
            Library.TORCH, Form.FUNCTION, Form.METHOD, context=context
        ):
            if context.options.flag_weight_init or not initialises_weights(draw, context):
                yield finding_for(
                    draw,
                    context,
                    f"{draw.label} uses torch's global generator, so other draws shift its values",
                    "pass a seeded `generator=`",
                )
