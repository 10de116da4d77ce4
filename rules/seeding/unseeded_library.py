from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context, once_per_file
from detlint.analysis.libraries.random_apis import DEVICE_SEEDERS, GLOBAL_SEEDERS, Library
from detlint.analysis.program.dummy_inputs import inspects_model
from detlint.analysis.program.execution_order import Use, execution_order
from detlint.analysis.program.own_streams import unseeded_streams
from detlint.analysis.randomness.draws import Form
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.semantic.outside import Act
from detlint.analysis.syntax.nodes import NOT_LITERAL, argument, last_name
from detlint.analysis.values.value import ValueKind
from detlint.rule import Finding, Fix, Rule
from detlint.rules.seeding._zero_seed import skipped_by_zero

# The module, the alias to import it under, and the seeding function.
_SEEDERS = {
    Library.TORCH: ("torch", None, "manual_seed"),
    Library.NUMPY: ("numpy", "np", "random.seed"),
    Library.STDLIB: ("random", None, "seed"),
}


class UnseededLibrary(Rule):
    """A script draws from torch, NumPy or `random` and never seeds that library.

    Why it matters: each of the three has a global generator of its own, which starts from system
    entropy. Seeding one does nothing for the others, nor for Numba's kernels or a Gymnasium
    environment and its action space. `if seed:` leaves a run with seed 0 unseeded.

    The rule follows the script's calls through the project. It knows `seed_everything`, `set_seed`
    and the functions that `seed-functions` names, and stays quiet if an unknown call might seed.
    Weights that are then loaded over do not count, nor do draws in workers, which torch seeds,
    nor dummy inputs for an export or a count of operations.

    Where the script seeds another library, the fix seeds this one beside it. It is unsafe.
    """

    code = "DET503"
    name = "unseeded-library"
    severity = "error"

    flagged = (
        """
        import random
        import torch
        torch.manual_seed(0)
        random.shuffle(examples)  # here
        """,
        """
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                self.layer = torch.nn.Linear(2, 2)
        def main():
            torch.cuda.manual_seed_all(0)
            Net()(x).sum().backward()  # here
        if __name__ == "__main__":
            main()
        """,
        """
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                self.layer = torch.nn.Linear(2, 2)
        if __name__ == "__main__":
            net = Net()  # here
            for x in data:
                net(x).sum().backward()
        """,
        "import numpy as np\nnp.random.seed = 0  # here\nprint(np.random.rand())",
        """
        import numpy as np
        def seed_all():
            np.random.seed(0)
        print(np.random.rand())  # here
        """,
        """
        import torch
        parser.add_argument("--random-seed", type=int, default=0)
        args = parser.parse_args()
        if args.random_seed:
            torch.manual_seed(args.random_seed)  # here
        print(torch.rand(1))
        """,
        """
        import torch
        def train(rank):
            model(torch.randn(8)).backward()
        if __name__ == "__main__":
            torch.manual_seed(0)  # here
            torch.multiprocessing.spawn(train, nprocs=2)
        """,
    )
    clean = (
        """
        import random
        import torch
        torch.manual_seed(0)
        random.seed(0)
        random.shuffle(examples)
        """,
        "import torch\nTABLE = torch.randn(3)",
        "import random\nfor seed in [random.seed]:\n    seed(0)\nprint(random.random())",
        "import random\nout_dir = f'runs/{random.randrange(999)}'\nprint(out_dir)",
        "import torch, lightning as L\nL.seed_everything(0)\nprint(torch.rand(1))",
        "import torch, utils\nutils.prepare(args)\nprint(torch.rand(1))",
        "import torch\nm = torch.nn.Linear(2, 2)\nm.load_state_dict(saved)\nprint(m(x))",
        "import random, time\ntime.sleep(random.random())\nprint('awake')",
        """
        import random, torch
        class Data(torch.utils.data.Dataset):
            def __getitem__(self, i):
                return random.random()
        torch.manual_seed(0)
        print(list(torch.utils.data.DataLoader(Data(), num_workers=2)))
        """,
        """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x):
                return x
        if __name__ == "__main__":
            print(Net()(torch.randn(1, 3)).shape)
            Net()(torch.randn(1, 3)).sum().backward()
        """,
        """
        import torch
        TABLE = torch.randn(3)
        if not has_extension:
            print("falling back to the slow path")
        """,
        """
        import torch
        torch.manual_seed(0)
        def train(rank):
            model(torch.randn(8)).backward()
        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
        """,
        """
        import random, torch
        torch.manual_seed(0)
        random.shuffle(colors)
        """,
    )
    fixed = (
        (
            """
            from random import shuffle
            import torch
            torch.manual_seed(args.seed)
            shuffle(examples)
            """,
            """
            from random import shuffle
            import torch
            import random
            torch.manual_seed(args.seed)
            random.seed(args.seed)
            shuffle(examples)
            """,
        ),
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for seeding in skipped_by_zero(context):
            message = "a seed of 0 is false and never gets here, so that run is not seeded"
            yield Finding(seeding.call, message, "test the seed with `is not None`")
        if _wants_repeats(context):
            for stream in unseeded_streams(context):
                message = f"the script never seeds {stream.owner}, so this differs on every run"
                yield Finding(stream.draw, message, stream.remedy)
        if not _means_to_be_reproducible(context):
            return
        for library in Library:
            uses = execution_order(context).uses(library)
            use = next((each for each in uses if not _may_be_seeded(library, each, context)), None)
            if use is None:
                continue
            module, alias, function = _SEEDERS[library]
            action = f"call `{alias or module}.{function}(seed)` before the first draw"
            if futile := _futile_seeding(library, use, context):
                node, mistake, action = futile
                yield Finding(node, f"{mistake}, so {library.value} stays unseeded", action)
            else:
                what = "these weights differ" if use.is_weights else f"{use.draw.label} differs"
                message = f"the script never seeds {library.value}, so {what} on every run"
                yield Finding(use.node, message, action, _fix(library, context), use.draw.chain)


def _means_to_be_reproducible(context: Context) -> bool:
    """A library's file that shows off its classes on random input does not."""
    order = execution_order(context)
    if not order.events or any(context.seedings.may_seed(each.call) for each in order.events):
        return False
    if order.learns or ((context.seedings.all() or order.seeds) and not order.is_showcase):
        return True
    if inspects_model(context) or (order.is_showcase and context.tree.all(cst.FunctionDef)):
        return False
    return not (order.has_main_guard and context.tree.all(cst.ClassDef))


def _wants_repeats(context: Context) -> bool:
    order = execution_order(context)
    return order.learns or order.seeds


def _may_be_seeded(library: Library, use: Use, context: Context) -> bool:
    if context.seedings.restores(library) or context.seedings.hands_on(library):
        return True
    seeds_device = context.calls.to(*DEVICE_SEEDERS) or context.elsewhere.anywhere(Act.SEED_DEVICE)
    if seeds_device and _may_be_on_device(use, context):
        return True
    if context.seedings.in_other_files(library):
        return True
    working = (
        each for each in _seedings_run(library, context) if not _futility(each, use, context)
    )
    return any(working) or _may_seed_unseen(context)


def _may_be_on_device(use: Use, context: Context) -> bool:
    call = use.draw.call
    if use.draw.library is not Library.TORCH:
        return False
    if device := argument(call, "device"):
        return context.flow.constant(device) != "cpu"
    if use.draw.effect:
        return not use.is_weights
    follows_input = use.draw.form in (Form.HIDDEN, Form.INTERNAL)
    return follows_input or context.values.of(call).on_device


@once_per_file
def _seedings_run(library: Library, context: Context) -> list[Seeding]:
    return [
        each for each in context.seedings.of(library) if execution_order(context).may_run(each.call)
    ]


@once_per_file
def _may_seed_unseen(context: Context) -> bool:
    unseen = filter(context.seedings.may_seed, context.tree.all(cst.Call))
    at_import = (each.act for effects in context.elsewhere.imports.values() for each in effects)
    return Act.MAY_SEED in at_import or any(map(execution_order(context).may_run, unseen))


def _futile_seeding(
    library: Library, use: Use, context: Context
) -> tuple[cst.CSTNode, str, str] | None:
    """An attempt to seed that cannot work, what is wrong with it, and the remedy."""
    for binding in context.names.bindings.all:
        is_attribute = isinstance(binding.target, cst.Attribute)
        if (
            is_attribute
            and GLOBAL_SEEDERS.get(context.names.qualified(binding.target) or "") is library
        ):
            return binding.site, "this assigns where it should call", f"call `{binding.name}(seed)`"
    for seeding in context.seedings.of(library):
        if futility := _futility(seeding, use, context):
            return seeding.call, *futility
    return None


def _futility(seeding: Seeding, use: Use, context: Context) -> tuple[str, str] | None:
    for test, outcome in context.tree.conditions_of(seeding.call):
        is_seed = seeding.seed is not None and context.tree.same_code(test, seeding.seed)
        if outcome and is_seed and context.flow.default_of(test) == 0:
            return "a seed of 0 is false and skips this", "test the seed with `is not None`"
    if execution_order(context).misses_spawned(seeding.call, use.event):
        return "spawned processes do not inherit this", "seed in the function that they run"
    return None


def _fix(library: Library, context: Context) -> Fix | None:
    """Repeats the script's first seeding, with the same seed, for this library."""
    tree, editor, (module, alias, function) = context.tree, context.editor, _SEEDERS[library]
    for event in execution_order(context).events:
        seeding, line = context.seedings.at(event.call), tree.parent(tree.parent(event.call))
        seed = seeding.seed if seeding and not seeding.generator and not event.later else None
        if seed is None or any(
            isinstance(each, (cst.Call, cst.BaseString)) for each in tree.subtree(seed)
        ):
            continue
        spelling = editor.module_name(module, event.call, alias)
        text = _seed_text(seed, context)
        if spelling and text and isinstance(line, cst.SimpleStatementLine):
            name, imports = spelling
            added = editor.insert_after(line, f"{name}.{function}({text})")
            return Fix(f"Seed {library.value} too", (*imports, added))
    return None


def _seed_text(seed: cst.BaseExpression, context: Context) -> str | None:
    """Python's integers below 2**32 are the only seeds that all three libraries take."""
    sources = [each for each in context.flow.sources(seed) if isinstance(each, cst.BaseExpression)]
    given = [context.flow.default_of(each) for each in sources]
    tests = [test for test, _ in context.tree.conditions_of(seed)]
    is_tested = any(last_name(seed) in context.tree.labels(test) for test in tests)
    takes_none = context.names.callee(context.tree.call_taking(seed)) != "torch.manual_seed"
    if None in given and takes_none and not is_tested:
        return None
    if any(isinstance(each, (str, bytes)) for each in given):
        return None
    # `random.seed` refuses NumPy's integers.
    fits = context.values.of(seed).kind not in (ValueKind.ARRAY, ValueKind.TENSOR) and all(
        isinstance(value, int) and 0 <= value < 2**32
        if value not in (NOT_LITERAL, None)
        else type(source) in (cst.Attribute, cst.Name, cst.Subscript)
        for source, value in zip(sources, given, strict=True)
    )
    return context.editor.text(seed) if fits else f"int({context.editor.text(seed)}) % 2**32"
