"""Following a differing result back through two passes in which every operator was hashed."""

from dataclasses import replace

from detlint.runtime.compare import source
from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair, pair_ranks
from detlint.runtime.compare.all_results import judge_results
from detlint.runtime.compare.causes import results as result_causes
from detlint.runtime.compare.report import Divergence
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import OUTSIDE, Flag, Kind, Place
from detlint.runtime.store.trace import Event, Trace

_ROUNDING = 1e-4  # relative


def explain(first: Trace, second: Trace, settings: Settings) -> Divergence | None:
    found = []
    for ranks in pair_ranks(first, second, settings):
        differences = judge_results(ranks).differences
        if differences:
            walk = _Walk(ranks, differences[0], _is_rounding(differences))
            found.append((differences[0][0].step, differences[0][0].kind, walk.follow()))
    # A rank that only received the difference knows less than the one that made it.
    return min(found, key=lambda f: (f[0], f[2].cause == "other", f[1]))[2] if found else None


def _is_rounding(differences: list[Pair]) -> bool:
    for x, y in differences:
        if x.numbers and y.numbers:
            return abs(x.numbers[0] - y.numbers[0]) <= _ROUNDING * abs(x.numbers[0])
    return True  # no number that we kept differs at all


def _operands(operator: Event) -> list[Event]:
    start = operator.row + 1
    end = min(start + operator["generator"], len(operator.process.events))
    return operator.process.each(range(start, end))


def _writers(values: Pair) -> Pair | None:
    a, b = (Event(value.process, value["after"] - 1) for value in values)
    return (a, b) if a.row >= 0 and b.row >= 0 else None


def _forward_place(operator: Event) -> Place | None:
    if operator.has(Flag.BACKWARD) and operator["after"]:
        return operator.process.sites[operator["after"] - 1].place
    return operator.place


class _Walk:
    def __init__(self, ranks: RankPair, result: Pair, is_rounding: bool) -> None:
        self._ranks = ranks
        self._result = result
        self._is_rounding = is_rounding
        self._reordered = False
        self._lines: dict[Place, None] = {}  # that the walk has passed through
        self._outputs = [
            set(event.process.events["value"][event.process.rows(Kind.OPERATOR)].tolist())
            for event in result
        ]

    def follow(self) -> Divergence:
        """Go from a value to the operator that wrote it, and on to its first differing input."""
        reader = values = self._result
        while writers := _writers(values):
            if empty := next((w for w in writers if "empty" in w.form.operator), None):
                return _uninitialised(reader, empty)
            a, b = (_operands(writer) for writer in writers)
            if writers[0]["value"] == writers[1]["value"]:
                # They wrote equal parts, so the difference was there before.
                x, y = (next((o for o in side if o["before"]), None) for side in (a, b))
                if x is None or y is None:
                    return self._other_shape(reader) or self._outside(reader)
                values = x, y
                continue
            verdict = self._judge(writers, a, b)
            if isinstance(verdict, Divergence):
                return verdict
            reader, values = writers, verdict
        return self._outside(reader)

    def _judge(self, writers: Pair, a: list[Event], b: list[Event]) -> Divergence | Pair:
        x, y = writers
        if x.site.user:
            self._lines[x.site.user] = None
        twins = x["value"] in self._outputs[1], y["value"] in self._outputs[0]
        self._reordered |= all(twins)
        if OUTSIDE in (x.form.operator, y.form.operator):
            return self._outside(writers)
        if x.form.operator != y.form.operator and (found := _other_precision(writers)):
            return found
        sites = [self._ranks.site_token(writer.site) for writer in writers]
        if sites[0] != sites[1] and any(sites) and twins[0] != twins[1]:
            return self._one_sided(writers, y if twins[0] else x)
        if x.form.operator != y.form.operator or len(a) != len(b):
            return self._outside(writers) if all(twins) else self._other_code(writers)
        hashes = [[operand["value"] for operand in side] for side in (a, b)]
        novel_a = [operand for operand in a if operand["value"] not in hashes[1]]
        novel_b = [operand for operand in b if operand["value"] not in hashes[0]]
        if novel_a and novel_b:
            return novel_a[0], novel_b[0]
        if hashes[0] != hashes[1]:
            self._reordered = True
            return self._outside(writers)
        if x.form.name == "draw" and all(twins):
            return result_causes.misplaced_draws(writers, x)
        if x.form != y.form or x.form.name == "draw":
            return _other_precision(writers) or self._outside(writers)
        return _arithmetic(writers) if x["before"] == y["before"] else self._other_number(writers)

    def _other_shape(self, reader: Pair) -> Divergence | None:
        """One operator reads other parts of equal tensors, and what they share rounds otherwise."""
        x, y = reader
        if x.kind != Kind.OPERATOR or x.form.shape == y.form.shape or not self._is_rounding:
            return None
        message = (
            f"`{x.form.operator}` gives {list(x.form.shape)} in one run and {list(y.form.shape)} "
            "in the other, and kernels add in an order that depends on the shape."
        )
        action = "use the same shapes in both, or accept the rounding with --rtol"
        return Divergence.at(reader, "arithmetic", message, action, _forward_place(x))

    def _other_number(self, writers: Pair) -> Divergence:
        x = writers[0]
        library = x.site.library
        if library is None or not library.file.startswith("torch/optim/"):
            found = self._outside(writers)
            message = f"`{x.form.operator}` gets equal tensors here, but another Python number."
            return replace(found, message=message) if found.origin is None else found
        setters = source.learning_rate_setters(x)
        if suspected := result_causes.from_outside(writers, later_lines=setters):
            return suspected
        message = "the optimiser gets equal gradients, but another learning rate or other setting."
        action = "compare the optimiser's settings and its schedule at this step"
        return Divergence.at(writers, "other", message, action, next(iter(setters), None))

    def _outside(self, reader: Pair) -> Divergence:
        if found := result_causes.from_outside(reader, self._reordered):
            return found
        if found := result_causes.from_outside(reader, self._reordered, [*self._lines][::-1]):
            return replace(found, settled=found.settled and self._reordered)
        if self._reordered:
            message = "both runs compute the same values, but use them in another order here."
            action = "find what decides the order, and fix it"
            return Divergence.at(reader, "order", message, action, settled=False)
        message = (
            "the data that reaches this line already differs, and no torch operator made it so."
        )
        action = "compare what each run computes in Python or NumPy, or reads from disk, before it"
        return Divergence.at(reader, "other", message, action, settled=False)

    def _one_sided(self, writers: Pair, culprit: Event) -> Divergence:
        run, operator = self._ranks.run_name(culprit.process), culprit.form.operator
        name = f"`{self._result[0].form.name}`" if self._result[0].form.name else "what it reads"
        message = f"only in {run} does `{operator}` at this line change {name}."
        action = "do this work in both runs, or keep it from changing the model"
        if "batch_norm" in operator:
            message += " In training mode, batch norm updates its statistics even under no_grad."
            action = "call model.eval() before evaluating"
        return Divergence.at(self._result, "other", message, action, _forward_place(culprit))

    def _other_code(self, writers: Pair) -> Divergence:
        x, y = writers
        for writer in writers:
            if earlier := _earlier_gradient(writer, self._ranks):
                run = self._ranks.run_name(writer.process)
                message = (
                    f"only in {run} does this backward pass leave gradients for the next step."
                )
                action = "clear the gradients after it, or use torch.autograd.grad"
                return Divergence.at(self._result, "other", message, action, earlier.place)
        message = (
            f"one run computes this with `{x.form.operator}`, the other with `{y.form.operator}`"
        )
        if self._is_rounding:
            action = "use the same operators in both, or accept the rounding"
            message += ", and they round differently."
            return Divergence.at(writers, "arithmetic", message, action, _forward_place(x))
        action = "compare the two lines"
        return Divergence.at(writers, "other", message + ".", action, _forward_place(x))


def _earlier_gradient(writer: Event, ranks: RankPair) -> Event | None:
    """What wrote the gradient that `writer` adds to, if the other run has no such line."""
    if writer.form.operator != "add_" or not writer.has(Flag.BACKWARD):
        return None
    row = _operands(writer)[0]["after"]
    earlier = Event(writer.process, row - 1) if row else None
    if earlier is None or ranks.site_token(earlier.site) or not ranks.site_token(writer.site):
        return None
    return earlier


def _other_precision(writers: Pair) -> Divergence | None:
    """One run casts what it computed in another dtype, or computes in another."""
    computed = list(writers)
    for side, writer in enumerate(writers):
        if writer.form.operator == "_to_copy" and (row := _operands(writer)[0]["after"]):
            computed[side] = Event(writer.process, row - 1)
    x, y = computed
    if x.form.dtype == y.form.dtype or "float" not in x.form.dtype or "float" not in y.form.dtype:
        return None
    message = f"one run computes this in {x.form.dtype}, and the other in {y.form.dtype}."
    action = "use one dtype in both, or accept the rounding with --rtol"
    return Divergence.at((x, y), "arithmetic", message, action, _forward_place(x))


def _uninitialised(reader: Pair, empty: Event) -> Divergence:
    message = f"this reads memory from `{empty.form.operator}` that nothing has filled."
    action = "initialise it, or allocate it with torch.zeros"
    return Divergence.at(reader, "uninitialised", message, action, empty.place, "DET404")


def _arithmetic(writers: Pair) -> Divergence:
    x = writers[0]
    where = ", in the backward pass of this line," if x.has(Flag.BACKWARD) else ""
    message = f"`{x.form.operator}`{where} got equal inputs and gave another output."
    action = "call torch.use_deterministic_algorithms(True), and fix the number of threads"
    found = Divergence.at(writers, "arithmetic", message, action, _forward_place(x), "DET406")
    threads = [w.process.facts.get("environment", [{}])[-1].get("threads") for w in writers]
    if threads[0] == threads[1]:
        return found
    message += f" Its work is split over {threads[0]} and {threads[1]} threads, and rounds with it."
    action = "call torch.set_num_threads with the same number in every run"
    return replace(found, message=message, help=action, rule=None)
