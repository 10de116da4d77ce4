from collections.abc import Iterator

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.randomness.draws import Form
from detlint.rule import Finding, Rule
from detlint.rules.draws._fixes import advice


class GlobalShuffle(Rule):
    """A shuffling loader, a random sampler or `random_split` has no `generator=`.

    Why it matters: the order of the data, or the split itself, then depends on every draw that
    came before. Adding a layer to the model changes which samples are held out.

    The fix passes the generator that is in scope. It is unsafe, because the order changes.
    """

    code = "DET104"
    name = "global-shuffle"

    flagged = (
        """
        from torch.utils.data import DataLoader
        def batches(dataset):
            return DataLoader(dataset, batch_size=32, shuffle=True)  # here
        """,
        "import torch\ndef f(d, train):\n    torch.utils.data.DataLoader(d, 8, train)  # here",
        "from torch.utils.data.dataset import random_split\ndef f(d):\n"
        "    return random_split(d, [0.9, 0.1])  # here",
        "from torch.utils import data\ndef f(d):\n    return data.RandomSampler(d)  # here",
    )
    clean = (
        """
        import torch
        from torch.utils.data import DataLoader
        def batches(dataset, seed):
            generator = torch.Generator().manual_seed(seed)
            return DataLoader(dataset, batch_size=32, shuffle=True, generator=generator)
        """,
        "from torch.utils.data import DataLoader\ndef f(d):\n    DataLoader(d, shuffle=False)",
        "from torch.utils.data import DataLoader\ndef f(d):\n    DataLoader(d, batch_size=8)",
        "from torch.utils.data import random_split\ndef f(d, g):\n    random_split(d, [1, 1], g)",
        "from torch.utils.data import DataLoader\ndef f(d, **k):\n    DataLoader(d, 8, True, **k)",
    )
    fixed = (
        (
            """
            from torch.utils.data import DataLoader
            def batches(dataset, generator=None):
                return DataLoader(dataset, shuffle=True)
            """,
            """
            from torch.utils.data import DataLoader
            def batches(dataset, generator=None):
                return DataLoader(dataset, shuffle=True, generator=generator)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in context.draws.from_global(Library.TORCH, Form.SHUFFLE):
            yield Finding(
                draw.call,
                f"{draw.label} uses the global generator, so any other draw changes the order",
                *advice(draw, context, "pass `generator=torch.Generator().manual_seed(seed)`"),
            )
