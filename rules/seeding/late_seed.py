from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.conventions import looks_like_no_result, looks_like_seed
from detlint.analysis.libraries.random_apis import Library
from detlint.analysis.program.execution_order import Event, Use, execution_order
from detlint.analysis.program.weights import initialises_weights
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.semantic.outside import Act, Effect
from detlint.analysis.syntax.nodes import last_name, method_name
from detlint.rule import Finding, Rule

_NEARBY = 24  # steps of data flow


class LateSeed(Rule):
    """A script draws, or builds a model, before it first seeds.

    Why it matters: everything after the seeding repeats, so the script looks reproducible, but it
    starts from other weights or another split on each run. A trainer that seeds in its constructor,
    after the caller has built the model, is the usual case. A default argument is drawn as its
    module is imported, which is before any seeding too.
    """

    code = "DET504"
    name = "late-seed"
    severity = "error"

    flagged = (
        """
        import torch
        model = torch.nn.Linear(8, 2)  # here
        torch.manual_seed(0)
        """,
        """
        import random
        from transformers import set_seed
        def main():
            random.shuffle(files)  # here
            set_seed(0)
        main()
        """,
    )
    clean = (
        """
        import torch
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 2)
        """,
        "import torch\nm = torch.nn.Linear(8, 2)\nm.load_state_dict(s)\ntorch.manual_seed(0)",
        "import torch\nm = torch.nn.Linear(8, 2)\ntorch.manual_seed(0)\nm.reset_parameters()",
        "import torch\nb = torch.utils.data.DataLoader(d, shuffle=True)\ntorch.manual_seed(0)",
        "import torch, utils\nutils.setup(args)\nx = torch.rand(1)\ntorch.manual_seed(0)",
        "import random\nif seed is None:\n    seed = random.randrange(99)\nrandom.seed(seed)",
        "import random\nseed = random.randrange(99)\nrandom.seed(seed + 1)",
        """
        import random
        class Crops:
            def pick(self):
                return random.random()
        if __name__ == "__main__":
            print(Crops().pick())
            random.seed(0)
        """,
        "import torch\nif demo:\n    x = torch.rand(1)\nelse:\n    torch.manual_seed(0)",
    )

    def check(self, context: Context) -> Iterator[Finding]:
        for draw in _in_default_arguments(context):
            yield Finding(
                draw.call,
                f"{draw.label} runs once, at import, before a script that imports this can seed",
                help="make `None` the default, and draw in the function",
            )
        if execution_order(context).is_showcase:
            return
        for library in Library:
            position = _first_seeding(library, context)
            if position is None:
                continue
            seeding = execution_order(context).events[position]
            line = context.editor.row(seeding.call)
            for statement, effect in _at_import(library, seeding, context):
                yield Finding(
                    statement,
                    f"this import draws before {library.value} is seeded, so each run differs",
                    help=f"draw in a function that runs after the seeding on line {line}",
                    related=effect.chain,
                )
            early = (
                use for use in execution_order(context).uses(library) if use.position < position
            )
            if use := next((each for each in early if _is_kept(each, seeding, context)), None):
                what = "this model is built" if use.is_weights else f"{use.draw.label} runs"
                yield Finding(
                    use.node,
                    f"{what} before {library.value} is seeded, so it differs on every run",
                    help=f"move the seeding on line {line} to the start of the script",
                    related=(*use.draw.chain, *(seeding.effect.chain if seeding.effect else ())),
                )


def _in_default_arguments(context: Context) -> Iterator[Draw]:
    """A script's own defaults are among its events, in order. These are a library's."""
    tree = context.tree
    for draw in context.draws.all():
        param = None if tree.function_of(draw.call) else tree.enclosing(draw.call, cst.Param)
        if not (param and draw.is_global and draw.form is Form.FUNCTION):
            continue
        name = param.name.value
        if (
            looks_like_seed(name)
            or looks_like_no_result(name)
            or tree.enclosing(draw.call, cst.Lambda)
        ):
            continue
        if not execution_order(context).events or execution_order(context).is_showcase:
            yield draw


def _first_seeding(library: Library, context: Context) -> int | None:
    at_import = (each for effects in context.elsewhere.imports.values() for each in effects)
    if any(each.act is Act.MAY_SEED or _seeds(each, library) for each in at_import):
        return None
    for position, event in enumerate(execution_order(context).events):
        if event.effect:
            seeds, may_seed = _seeds(event.effect, library), event.does(Act.MAY_SEED)
        else:
            seeds = bool(context.seedings.of(library, [event.call]))
            may_seed = context.seedings.may_seed(event.call)
        if seeds and not event.later:
            return position
        if may_seed:
            return None
    return None


def _seeds(effect: Effect, library: Library) -> bool:
    return effect.act is Act.SEED and effect.library == library.name


def _at_import(
    library: Library, seeding: Event, context: Context
) -> Iterator[tuple[cst.CSTNode, Effect]]:
    """The first draw of each import above the line that leads to the seeding."""
    seeded_at = context.tree.order((*seeding.stack, seeding.call)[0])
    for statement, effects in context.elsewhere.imports.items():
        drawn = [each for each in effects if each.library == library.name]
        if drawn and context.tree.order(statement) < seeded_at:
            yield statement, drawn[0]


def _is_kept(use: Use, seeding: Event, context: Context) -> bool:
    """Whether what was drawn too early is still in use once the script has seeded."""
    routes = [(*event.stack, event.call) for event in (use.event, seeding)]
    if not use.is_immediate or any(
        context.tree.exclusive(a, b) for a in routes[0] for b in routes[1]
    ):
        return False
    if not use.is_weights:
        # In `set_seed(random.randrange(99))` the seed is meant to be picked by chance.
        reached = context.flow.influenced(use.draw.call, most=_NEARBY)
        return not any(call in reached for call in routes[1] if _is_seeder(call, context))
    later = execution_order(context).events[execution_order(context).events.index(seeding) :]
    return not any(_initialises_again(event, context) for event in later)


def _is_seeder(call: cst.Call, context: Context) -> bool:
    return context.seedings.at(call) is not None or looks_like_seed(last_name(call.func))


def _initialises_again(event: Event, context: Context) -> bool:
    if any(map(context.calls.constructed, event.stack)) and context.roles.is_module(
        context.tree.enclosing(event.call, cst.ClassDef)
    ):
        return False  # another model's constructor
    if event.effect:
        return False
    draw = context.draws.at(event.call)
    if draw and last_name(event.call.func).endswith("_"):
        return initialises_weights(draw, context)
    return method_name(event.call) in ("apply", "init_weights", "reset_parameters")
