from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.program import reseeding
from detlint.analysis.randomness.draws import Draw
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.training.loops import Unit
from detlint.rule import Finding, Rule
from detlint.rules.seeding import _per_process, _samplers


class RepeatedSeed(Rule):
    """Values that feed training restart from one seed on each step, epoch, call, worker or rank.

    Why it matters: the run is reproducible and wrong. The model sees the same noise, mask or order
    again and again. `generator=torch.manual_seed(0)` in a preview does this too, since it returns
    the global generator, rewound. So does a bare `torch.Generator()`, whose seed is a constant that
    `torch.manual_seed` does not reach.

    A seed that includes the step, a fixed seed for validation, and a loop over whole experiments
    are left alone.
    """

    code = "DET505"
    name = "repeated-seed"
    severity = "error"

    flagged = (
        """
        import torch
        for step in range(100):
            generator = torch.Generator().manual_seed(seed)  # here
            model(torch.randn(8, generator=generator)).sum().backward()
        """,
        "import torch\ndef f(n):\n    return torch.rand(n, generator=torch.Generator())  # here",
        """
        import torch
        def preview(model):
            return model(torch.randn(8, generator=torch.manual_seed(0)))  # here
        for epoch in range(9):
            for x in loader:
                model(x + torch.randn_like(x)).sum().backward()
            preview(model)
        """,
        """
        import numpy as np
        class Noisy:
            def __init__(self, seed):
                self.seed = seed
            def __getitem__(self, i):
                return self.rows[i] + np.random.default_rng(self.seed).normal()  # here
        """,
        """
        import numpy as np
        from torch.utils.data import DataLoader
        DataLoader(data, num_workers=4, worker_init_fn=lambda worker: np.random.seed(7))  # here
        """,
        """
        import numpy as np
        from torch.utils.data import DataLoader
        def seed_worker(worker):
            np.random.seed(7 + worker)  # here
        loader = DataLoader(data, num_workers=4, worker_init_fn=seed_worker)
        for epoch in range(9):
            for x in loader:
                model(x).backward()
        """,
        """
        import torch
        torch.distributed.init_process_group()
        torch.manual_seed(0)  # here
        for x in loader:
            model(x + torch.randn_like(x)).sum().backward()
        """,
        """
        import random, torch
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield from random.Random(0).sample(self.rows, 99)  # here
        loader = torch.utils.data.DataLoader(Stream())
        for epoch in range(9):
            for x in loader:
                model(x).backward()
        """,
        """
        import random
        def flip(image):
            random.seed(42)  # here
            return image[::-1] if random.random() < 0.5 else image
        class Images:
            def __getitem__(self, i):
                return flip(self.images[i])
        """,
        """
        import multiprocessing, numpy as np
        def simulate(task):
            return np.random.rand()  # here
        with multiprocessing.Pool(4) as pool:
            pool.map(simulate, range(8))
        """,
        """
        import torch
        torch.distributed.init_process_group()
        generator = torch.Generator().manual_seed(args.seed)  # here
        for x in loader:
            model(x + torch.randn(8, generator=generator)).sum().backward()
        """,
        """
        import torch
        class Denoiser:
            def training_step(self, x):
                generator = torch.Generator().manual_seed(self.hparams.seed)  # here
                return self(x + torch.randn(8, generator=generator))
        """,
        """
        import numpy as np, torch
        def mask(rows):
            return rows * (np.random.default_rng(0).random(8) > 0.15)  # here
        for x in torch.utils.data.DataLoader(data, collate_fn=mask):
            model(x).backward()
        """,
        """
        import torch
        def pick(rows, seed=None):
            generator = torch.Generator()  # here
            if seed is not None:
                generator.manual_seed(seed)
            return rows[torch.randperm(len(rows), generator=generator)]
        """,
        """
        import random, torch
        from torch.utils.data import DataLoader, DistributedSampler
        class Flipped:
            def __getitem__(self, i):
                return self.rows[i] * random.choice([-1, 1])
        data, g = Flipped(), torch.Generator()
        g.manual_seed(0)  # here
        DataLoader(data, sampler=DistributedSampler(data), num_workers=4, generator=g)
        """,
    )
    clean = (
        """
        import torch
        for step in range(100):
            generator = torch.Generator().manual_seed(seed + step)
            model(torch.randn(8, generator=generator)).sum().backward()
        """,
        """
        import torch
        def loss_of(noise):
            return model(noise).sum()
        def noise_for(generator):
            return torch.randn(8, generator=generator)
        for step in range(100):
            loss_of(noise_for(torch.Generator().manual_seed(step))).backward()
            print(loss_of(noise_for(torch.Generator().manual_seed(0))))
            print(loss_of(torch.randn(8, generator=torch.Generator().manual_seed(0))))
        """,
        """
        import torch
        for rate in (0.1, 0.01):
            torch.manual_seed(0)
            model = torch.nn.Linear(8, 1)
            model(torch.randn(8)).backward()
        """,
        """
        import torch
        for x in loader:
            state["seed"] += 1
            torch.manual_seed(state["seed"])
            model(x + torch.randn(8)).backward()
        """,
        """
        import torch
        for trial in range(2):
            torch.manual_seed(0)
            make_model()(torch.randn(8)).backward()
        for trial in range(2):
            torch.manual_seed(0)
            net = Classifier()
            net(torch.randn(8)).backward()
        """,
        """
        import torch
        for x in loader:
            model(x + torch.randn_like(x)).sum().backward()
            with torch.random.fork_rng():
                torch.manual_seed(0)
        """,
        "import torch\ndef f(s):\n    g = torch.Generator()\n    g.set_state(s)\n"
        "    return torch.rand(1, generator=g)",
        """
        import numpy as np
        class Noisy:
            def __getitem__(self, i):
                return np.random.default_rng([self.seed, i]).normal()
        """,
        """
        import numpy as np, torch
        def seed_worker(worker):
            np.random.seed(torch.initial_seed() % 2**32)
        torch.utils.data.DataLoader(data, num_workers=4, worker_init_fn=seed_worker)
        """,
        """
        import torch
        torch.distributed.init_process_group()
        torch.manual_seed(args.seed + torch.distributed.get_rank())
        for x in loader:
            model(x + torch.randn_like(x)).sum().backward()
        """,
        """
        import random, torch
        class Stream(torch.utils.data.IterableDataset):
            def __init__(self):
                self.epoch = 0
            def set_epoch(self, epoch):
                self.epoch = epoch
            def __iter__(self):
                yield from random.Random(self.epoch).sample(self.rows, 99)
        loader = torch.utils.data.DataLoader(Stream())
        for epoch in range(9):
            for x in loader:
                model(x).backward()
        """,
        """
        import random, torch
        from torch.utils.data import DataLoader, DistributedSampler
        class Flipped:
            def __getitem__(self, i):
                return self.rows[i] * random.choice([-1, 1])
        data, g = Flipped(), torch.Generator()
        g.manual_seed(0 + rank)
        DataLoader(data, sampler=DistributedSampler(data), num_workers=4, generator=g)
        """,
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for generator in context.calls.to("torch.Generator"):
            drawn = any(_is_consumed(each, context) for each in context.draws.using(generator))
            if drawn and reseeding.never_seeded(generator, context):
                yield Finding(
                    generator,
                    "every new `torch.Generator()` starts from one constant, so its draws repeat",
                    help="seed it, or make it once and pass it in",
                )
            elif reseeding.seeded_only_sometimes(generator, context):
                yield Finding(
                    generator,
                    "where the seeding is skipped this starts from one constant, so draws repeat",
                    help="make it only where there is a seed, and else pass `generator=None`",
                )
        for draw in _per_process.forked_draws(context):
            yield Finding(
                draw.call,
                "each forked worker inherits the same generator state, so tasks repeat its values",
                help="give each task a seed of its own, and make a generator from it",
            )
        reported: set[tuple[int, str]] = set()
        for seeding in (*context.seedings.all(), *context.seedings.constant_ones_elsewhere()):
            unit = _repeats_every(seeding, context)
            # A helper that seeds three libraries is one mistake.
            place = id(context.tree.enclosing(seeding.call, cst.IndentedBlock))
            if unit and (place, unit) not in reported:
                reported.add((place, unit))
                yield Finding(
                    seeding.call,
                    f"every {unit} starts from this same seed, so training repeats its draws",
                    help=_remedy(seeding, unit, context),
                    related=seeding.chain,
                )


def _is_consumed(draw: Draw, context: Context) -> bool:
    """Whether the values are meant to vary. A numerical routine may want one fixed probe."""
    tree, function = context.tree, context.tree.function_of(draw.call)
    if function is None or tree.class_of(function) or any(context.calls.loops_around(draw.call)):
        return True
    optional = draw.generator and len(context.flow.sources(draw.generator)) > 1
    returned = any(
        tree.enclosing(each, cst.Return) for each in context.flow.influenced(draw.call, most=4)
    )
    return bool(optional or returned) or reseeding.feeds_training(draw, context)


def _repeats_every(seeding: Seeding, context: Context) -> str | None:
    if loop := reseeding.restarting_loop(seeding, context):
        return "epoch" if context.loops.unit(loop) is Unit.EPOCH else "step"
    if seeding.is_constant:
        return None
    if _samplers.restarts_each_epoch(seeding, context):
        return "epoch"
    if _per_process.is_same_on_every_rank(seeding, context):
        return "rank"
    if _per_process.seeds_workers_of_every_rank(seeding, context):
        return "rank's loader"
    return reseeding.restarting_method(seeding, context) or _per_process.repeats_in_workers(
        seeding, context
    )


def _remedy(seeding: Seeding, unit: str, context: Context) -> str:
    if unit == "rank":
        return "add the rank to the seed, once the model is built"
    if unit == "rank's loader":
        return "add the rank to the seed, from which the loader seeds its workers"
    if seeding.is_constant:
        return "give that function a generator of its own, or call it under `fork_rng()`"
    if "worker" in unit:
        return "remove it, as torch seeds each worker, or use `torch.initial_seed() % 2**32`"
    if seeding.libraries and type(context.tree.parent(seeding.call)) is not cst.Expr:
        return "use `torch.Generator().manual_seed(seed)`, which leaves the global generator alone"
    return f"seed once, before training, or add the {unit}'s number to the seed"
