"""Summarises the calls of a function: where each may lead, and what it does itself.

utils.start(args.seed)   # may lead into the project
torch.manual_seed(0)     # seeds
"""

from collections.abc import Iterator

import libcst as cst

from detlint.analysis.context import Context
from detlint.analysis.libraries.random_apis import DEVICE_SEEDERS, Library
from detlint.analysis.program import loaders
from detlint.analysis.program.execution_order import (
    affects_results,
    is_launch,
    is_lazy,
    is_main_guard,
    own_calls,
)
from detlint.analysis.program.resuming import resumes
from detlint.analysis.program.weights import initialises_weights, overwrites_weights
from detlint.analysis.project.references import Referencer
from detlint.analysis.project.summary import References, Site
from detlint.analysis.randomness.draws import Draw, Form
from detlint.analysis.randomness.seedings import Seeding
from detlint.analysis.semantic.outside import CONSTANT_SEED, Act, Sketch
from detlint.analysis.syntax.nodes import (
    argument,
    decorator_names,
    dotted,
    first_argument,
    has_unpacking,
    last_name,
    literal,
)
from detlint.analysis.values.value import Device, Value, ValueKind

_SKETCHED = (
    ValueKind.UNKNOWN,
    ValueKind.TENSOR,
    ValueKind.ARRAY,
    ValueKind.NUMBER,
    ValueKind.MODULE,
)


def sketch(value: Value) -> Sketch | None:
    """Nothing where it would say nothing."""
    is_blank = value.kind is ValueKind.UNKNOWN and value.device is Device.UNKNOWN
    if is_blank or value.kind not in _SKETCHED:
        return None
    return Sketch(value.kind.name, value.device.name, value.dtype)


def is_off(value: cst.CSTNode | None) -> bool:
    return literal(value) in (False, None)


class Sites:
    """The sites of one file."""

    def __init__(self, context: Context, referencer: Referencer) -> None:
        self._context, self._tree, self._references = context, context.tree, referencer
        self._numbers = {call: number for number, call in enumerate(self._tree.all(cst.Call))}

    def place(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._context.editor.location(node)

    def of(self, function: cst.FunctionDef | None) -> tuple[Site, ...]:
        found: list[Site] = []
        done: set[tuple[str, str, bool]] = set()
        for call in own_calls(function, self._context):
            callee = self._references.callee(call)
            acts, handed = list(self._acts(call)), list(self._handed_over(call))
            if not callee:  # only the first of a kind is ever looked at, or the last that loads
                acts = [a for a in acts if a[:3] not in done or a[0] is Act.LOAD_WEIGHTS]
            if not (callee or acts or handed):
                continue
            site = self._site(call)
            if not (callee or site.under_main_guard or site.later or site.switch):
                done.update(each[:3] for each in acts)
            direct = self._leading_to(callee, call, site) if callee else site
            found += [
                direct._replace(
                    act=act.value, library=library, later=site.later or later, seed=seed
                )
                for act, library, later, seed in acts
            ] or [direct] * bool(callee)
            for label, references, later in handed:
                found.append(
                    site._replace(label=label, callee=references, later=later, indirect=True)
                )
        return tuple(found)

    def _site(self, call: cst.Call) -> Site:
        around = [parent for _, parent in self._tree.local_lineage(call)]
        kinds = set(map(type, around))
        return Site(
            self._numbers[call],
            *self.place(call),
            label=dotted(call.func) or last_name(call.func),
            later=cst.Lambda in kinds,
            switch=self._switch(call) if kinds & {cst.If, cst.IfExp} else "",
            in_loop=cst.For in kinds or cst.While in kinds,
            under_main_guard=cst.If in kinds
            and any(type(each) is cst.If and is_main_guard(each.test) for each in around),
        )

    def _switch(self, call: cst.Call) -> str:
        function = self._tree.function_of(call)
        for test, outcome in self._tree.conditions_of(call):
            match self._context.names.definitions(test):
                case [only] if outcome and only.scope is function and type(only.site) is cst.Param:
                    return only.name
        return ""

    def _leading_to(self, callee: References, call: cst.Call, site: Site) -> Site:
        context = self._context
        heat = context.hot_paths.in_function(call)
        hot = heat.hot if heat and heat.settled else None
        given = [
            (arg.keyword.value if arg.keyword else position, arg.value)
            for position, arg in enumerate(call.args)
            if not arg.star
        ]
        # Most calls of a model are of its own layers, and pass nothing but tensors.
        is_layer = all(each.startswith("self:") and each.count(" ") == 1 for each in callee)
        is_hot = heat and context.hot_paths.of(call)
        objects = () if is_hot and is_layer else [(key, self._references.of(v)) for key, v in given]
        # The file itself knows what its own functions are given.
        leaves_file = is_hot and not is_layer and not _runs_own_function(callee, call, context)
        values = [(key, sketch(context.values.of(v))) for key, v in given if leaves_file]
        return site._replace(
            callee=callee,
            seldom=heat is None,
            off=tuple(key for key, value in given if is_off(value)),
            given=None if has_unpacking(call) else tuple(key for key, _ in given),
            unit=hot.unit.value if hot else "",
            why=hot.why if hot else "",
            objects=tuple(each for each in objects if each[1]),
            sketches=tuple(each for each in values if each[1]),
        )

    def _handed_over(self, call: cst.Call) -> Iterator[tuple[str, References, bool]]:
        """What the call has someone else run, and whether that is later."""
        context, of = self._context, self._references.of
        if call in context.loaders:
            if not loaders.has_workers(call, context):  # torch seeds all three in a worker
                datasets = of(argument(call, "dataset", 0))
                fetching = [
                    f"{d} .{name}" for d in datasets for name in ("__getitem__", "__iter__")
                ]
                if references := (*fetching, *of(argument(call, "collate_fn"))):
                    yield "DataLoader", references, True
        elif call.args and is_launch(call, context) and (references := of(first_argument(call))):
            yield dotted(first_argument(call)) or "", references, False

    def _acts(self, call: cst.Call) -> Iterator[tuple[Act, str, bool, str]]:
        """Each with its library, whether it happens later, and a seeding's parameter."""
        context = self._context
        if draw := context.draws.at(call):
            if draw.is_global and affects_results(draw, context):
                yield _act_of(draw, context), draw.library.name, is_lazy(draw), ""
        elif seeding := context.seedings.at(call):
            on_device = {Library.TORCH} if context.names.callee(call) in DEVICE_SEEDERS else set()
            seed = self._seed_parameter(seeding)
            for name in sorted(each.name for each in seeding.libraries or on_device):
                yield Act.SEED_DEVICE if on_device else Act.SEED, name, False, seed
        elif library := context.seedings.restored_by(call):
            yield Act.RESTORE, library.name, False, ""
        elif plain := self._plain_act(call):
            yield plain, "", False, ""

    def _plain_act(self, call: cst.Call) -> Act | None:
        context = self._context
        if context.seedings.may_seed(call):
            return Act.MAY_SEED
        if context.loops.is_fitting_call(call):
            return Act.TRAIN
        if context.loops.is_training_call(call):
            return Act.TRAIN if self._tree.loops_around(call) else Act.STEP
        looked_up = context.names.callee(call) == "builtins.getattr" and call.args[1:]
        if (literal(looked_up[0].value) if looked_up else last_name(call.func)) == "set_epoch":
            return Act.SET_EPOCH
        if loaders.shuffles_by_epoch(call, context):
            return Act.SHUFFLE_BY_EPOCH
        if context.names.callee(call) == "torch.load":
            return Act.RESUME if resumes(call, context) else None
        return Act.LOAD_WEIGHTS if overwrites_weights(call, context) else None

    def _seed_parameter(self, seeding: Seeding) -> str:
        """The parameter that is the seed, if nothing but the seed decides whether it is used."""
        context = self._context
        if self._always_restarts(seeding):
            return CONSTANT_SEED
        match context.names.definitions(seeding.seed):
            case [only] if isinstance(only.site, cst.Param):
                tests = (test for test, _ in self._tree.conditions_of(seeding.call))
                return only.name * all(only.name in self._tree.labels(test) for test in tests)
        return ""

    def _always_restarts(self, seeding: Seeding) -> bool:
        """Whether each call of its function leaves the stream that one written number starts."""
        context, function = self._context, self._tree.function_of(seeding.call)
        if function is None or seeding.seed is None or any(self._tree.conditions_of(seeding.call)):
            return False
        parts = context.flow.ingredients(seeding.seed)
        if any(type(part) is cst.Param for part in parts):  # other files may pass anything
            return False
        others = filter(None, map(context.seedings.at, own_calls(function, context)))
        return (
            isinstance(seed := context.flow.constant(seeding.seed), int)
            and all(context.flow.constant(each.seed) == seed for each in others)
            and not any(map(context.seedings.restores, seeding.libraries))
            and {*decorator_names(function)} <= {"inference_mode", "no_grad"}
        )


def _runs_own_function(callee: References, call: cst.Call, context: Context) -> bool:
    is_plain = len(callee) == 1 and callee[0].startswith("function:") and " " not in callee[0]
    return is_plain and context.calls.target(call) is not None


def _act_of(draw: Draw, context: Context) -> Act:
    if draw.form is Form.HIDDEN:
        return Act.DROPOUT
    is_weights = draw.library is Library.TORCH and initialises_weights(draw, context)
    return Act.WEIGHTS if is_weights else Act.DRAW
