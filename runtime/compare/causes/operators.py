"""Following a differing result back through two passes in which every operator was hashed."""

from dataclasses import replace

import numpy as np

from detlint.runtime.compare.align.draws import Pair
from detlint.runtime.compare.align.processes import RankPair, pair_ranks
from detlint.runtime.compare.all_results import judge_results
from detlint.runtime.compare.causes import (
    catalogue,
    optimizers,
    parts,
    platforms,
    results,
    suspects,
)
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.dataflow import arguments, forward_place, operands, writer_of
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.causes.sizes import Size, Sketches
from detlint.runtime.compare.report import Divergence, Evidence
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.source_facts import Suspect, Varying
from detlint.runtime.store.layout import OUTSIDE, UNKNOWN, Flag, Kind, Place
from detlint.runtime.store.trace import Event, Trace

_MUCH_LARGER = 100
_LOOKBACK = 200  # operators
_MOST_REPEATS = 500
# What these write turns up all over a program.
_CONSTANTS = ("fill_", "full", "ones", "ones_like", "zero_", "zeros", "zeros_like")


def explain(first: Trace, second: Trace, settings: Settings) -> Divergence | None:
    """None if the results of the two passes agree."""
    found = []
    for ranks in pair_ranks(first, second, settings):
        if differences := judge_results(ranks).differences:
            shown = differences[0][0]
            cause = _explain_rank(ranks, differences)
            # A rank that only received the difference knows less than the one that made it.
            found.append(((shown.step, cause.reason is Reason.FROM_OUTSIDE, shown.kind), cause))
    return min(found, key=lambda each: each[0])[1].divergence() if found else None


def behind_other_order(first: Trace, second: Trace, settings: Settings) -> tuple[Suspect, ...]:
    """For passes whose results agree: a sum in another order often rounds alike for some steps."""
    for ranks in pair_ranks(first, second, settings):
        for a, b in ranks.ordered:
            if a is None or b is None:
                continue
            rows = a.rows(Kind.OPERATOR), b.rows(Kind.OPERATOR)
            x, y = a.events["value"][rows[0]], b.events["value"][rows[1]]
            if len(x) == len(y) and (moved := (x != y) & np.isin(x, y) & np.isin(y, x)).any():
                line = Event(a, int(rows[0][moved.argmax()])).site.user
                return suspects.only_orders(suspects.behind_lines(a, [line]))
    return ()


def _explain_rank(ranks: RankPair, differences: list[Pair]) -> Explanation:
    """The first difference is explained, unless a later one of its step tells more."""
    sketches, (x, y) = Sketches(), differences[0]
    first = _Walk(ranks, (x, y), sketches).follow()
    same_step = (pair for pair in differences[1:] if pair[0].step == x.step)
    later = (_Walk(ranks, pair, sketches).follow() for pair in same_step)
    if x.kind == Kind.BATCH and x.form.shape != y.form.shape and not first.suspects:
        # Smaller batches may be meant, if their gradients are added up.
        added = (e for e in later if _is_arithmetic(e) or e.reason is Reason.ACCUMULATED_GRADIENT)
        words = {"first": list(x.form.shape), "second": list(y.form.shape)}
        origin = x.loader.place if x.loader else None
        return next(added, Explanation(Reason.OTHER_BATCH, (x, y), origin, words))
    if _is_arithmetic(first):  # harmless rounding in a loss must not hide a fault in the gradients
        return next((other for other in later if other.origin and not _is_arithmetic(other)), first)
    if x.kind == Kind.SAVED and first.reason is Reason.FROM_OUTSIDE and len(differences) > 1:
        return replace(first, suspects=first.suspects or suspects.behind_reload(x))
    return first


def _is_arithmetic(found: Explanation) -> bool:
    return found.reason.value.cause == "arithmetic"


class _Walk:
    """Goes from a value to the operator that wrote it, and on to the input that differs most."""

    def __init__(self, ranks: RankPair, result: Pair, sketches: Sketches) -> None:
        self._ranks = ranks
        self._result = result
        self._sketches = sketches
        self._sizes: list[Size] = []  # of the values on the way that could be measured
        self._reordered = False
        self._has_jumped = False  # over code whose inputs are unknown
        self._lines: dict[Place, None] = {}  # that the walk has passed through
        self._outputs = [
            set(event.process.events["value"][event.process.rows(Kind.OPERATOR)].tolist())
            for event in result
        ]

    def follow(self) -> Explanation:
        found = self._follow()
        return replace(found, evidence=Evidence.SUSPECTED) if self._has_jumped else found

    def _follow(self) -> Explanation:
        reader = values = read = self._result
        self._measure(values)
        while (x := writer_of(values[0])) and (y := writer_of(values[1])):
            if "empty" in x.form.operator or "empty" in y.form.operator:
                if not self._was_filled(read):
                    return self._unfilled(reader, (x, y), read if values is read else None)
                # A custom kernel wrote it. Its inputs are unseen, and most likely came just before.
                if not (earlier := _last_difference(reader)):
                    return self._filled_outside(reader, x if "empty" in x.form.operator else y)
                (x, y), self._has_jumped = earlier, True
            if x["value"] == y["value"]:
                # They wrote equal parts, so the difference was there before.
                a, b = (next((o for o in operands(w) if o["before"]), None) for w in (x, y))
                if a is None or b is None:
                    return self._other_shape(reader) or self._outside(reader)
                values = a, b
                continue
            verdict = self._judge((x, y))
            if isinstance(verdict, Explanation):
                return verdict
            reader, values = (x, y), verdict
            read = values
            self._measure(values)
        return self._outside(reader)

    def _measure(self, values: Pair) -> None:
        if size := self._sketches.size(values):
            self._sizes.append(size)

    def _size(self) -> str:
        """Of the difference where the walk now is, or as near to that as one was measured."""
        if not self._sizes:
            return ""
        size, largest = self._sizes[-1], max(self._sizes, key=lambda each: each.relative)
        has_grown = largest.relative > _MUCH_LARGER * size.relative and not largest.is_rounding()
        return (catalogue.GROWING_SIZE if has_grown else catalogue.SIZE).format(
            size=size, largest=largest
        )

    def _is_rounding(self, *operators: Event) -> bool:
        dtypes = [each.form.dtype for one in operators for each in (one, *operands(one))]
        return bool(self._sizes) and self._sizes[-1].is_rounding(dtypes)

    def _judge(self, writers: Pair) -> Explanation | Pair:
        """Why these two wrote other values, or the inputs that explain it."""
        x, y = writers
        a, b = operands(x), operands(y)
        if x.site.user:
            self._lines[x.site.user] = None
        twins = [
            writer["value"] in others and writer.form.operator not in _CONSTANTS
            for writer, others in zip(writers, reversed(self._outputs), strict=True)
        ]
        self._reordered |= all(twins)
        if OUTSIDE in (x.form.operator, y.form.operator):
            return self._outside(writers)
        if x.form.operator != y.form.operator and (found := self._other_precision(writers)):
            return found
        sites = [self._ranks.site_token(writer.site) for writer in writers]
        if again := _repeated(x, y) or _repeated(y, x):
            return optimizers.within_step(writers) or self._one_sided(again, is_repeat=True)
        if sites[0] != sites[1] and any(sites) and twins[0] != twins[1]:
            lone, is_shared = (y, sites[1]) if twins[0] else (x, sites[0])
            # Both runs may have written that constant, and one have gone on from it.
            if not (is_shared and lone.form.operator in _CONSTANTS):
                return optimizers.within_step(writers) or self._one_sided(lone)
        if not all(twins) and (
            found := parts.explain(writers, self._size(), self._is_rounding(x, y))
        ):
            return found
        if x.form.operator != y.form.operator or len(a) != len(b):
            return self._outside(writers) if all(twins) else self._other_code(writers)
        hashes = [[operand["value"] for operand in side] for side in (a, b)]
        if inputs := self._most_different(a, b):
            size = self._sketches.size(inputs)
            is_made_here = size and size.is_rounding() and not self._is_rounding(x, y)
            return (
                self._other_argument(writers)
                if is_made_here and x["before"] != y["before"]
                else inputs
            )
        if hashes[0] != hashes[1]:
            self._reordered = True
            return self._outside(writers)
        if x.form.name == "draw" and all(twins):
            return results.misplaced_draws(writers, x)
        if found := self._other_precision(writers):
            return found
        if x["before"] != y["before"]:
            return self._other_argument(writers)
        return self._equal_inputs(writers)

    def _most_different(self, a: list[Event], b: list[Event]) -> Pair | None:
        """Inputs that only changed places are not among the candidates."""
        hashes = [{operand["value"] for operand in side} for side in (a, b)]
        novel_a = [operand for operand in a if operand["value"] not in hashes[1]]
        novel_b = [operand for operand in b if operand["value"] not in hashes[0]]
        pairs = [(x, y) for x, y in zip(a, b, strict=True) if x in novel_a or y in novel_b]
        if len(novel_a) == len(novel_b):
            pairs = list(zip(novel_a, novel_b, strict=True))

        def rank(pair: Pair) -> int:
            size = self._sketches.size(pair)
            return 1 if size is None else 2 if size.is_rounding() else 0

        return min(pairs, key=rank, default=None)

    def _equal_inputs(self, writers: Pair) -> Explanation:
        x, y = writers
        inputs = operands(x), operands(y)
        platform = platforms.changes(writers)
        is_unread = any(operand["value"] == UNKNOWN for operand in inputs[0])
        if x.form.name == "draw":  # its generator's state is an input too, and is not hashed here
            is_unread = not (platform and self._is_rounding(x, y))
        if x.form != y.form or is_unread:
            return self._outside(writers)
        words: dict[str, object] = {
            "operator": x.form.operator,
            "where": ", in the backward pass of this line," if x.has(Flag.BACKWARD) else "",
            "size": self._size() or catalogue.UNMEASURED,
            "changes": platform,
        }
        first, second = (platforms.environment(w.process).get("threads") for w in writers)
        reason = Reason.UNSTEADY_KERNEL
        if platform:
            reason = Reason.OTHER_PLATFORM
        elif first != second:
            reason, words = Reason.OTHER_THREADS, {**words, "first": first, "second": second}
        elif any(a.form.name != b.form.name for a, b in zip(*inputs, strict=True)):
            reason = Reason.OTHER_LAYOUT
        return Explanation(reason, writers, forward_place(x), words)

    def _other_shape(self, reader: Pair) -> Explanation | None:
        """One operator reads other parts of equal tensors, and what they share rounds otherwise."""
        x, y = reader
        if x.kind != Kind.OPERATOR or x.form.shape == y.form.shape or not self._is_rounding(x, y):
            return None
        shapes = {"first": list(x.form.shape), "second": list(y.form.shape)}
        words = {"operator": x.form.operator, "size": self._size(), **shapes}
        return Explanation(Reason.SHAPES_ROUND, reader, forward_place(x), words)

    def _other_argument(self, writers: Pair) -> Explanation:
        if found := optimizers.within_step(writers):
            return found
        if self._reordered:  # each run passes both values, in turn
            return self._outside(writers)
        x, y = writers
        changes = catalogue.changes(arguments(x), arguments(y))
        words = {"operator": x.form.operator, "changes": changes, "size": self._size()}
        reason = Reason.OTHER_DRAW_ARGUMENT if x.form.name == "draw" else Reason.OTHER_ARGUMENT
        place = forward_place(x)
        found_in_source = suspects.behind_data(writers, [place] if place else [])
        return Explanation(reason, writers, place, words, suspects=found_in_source)

    def _outside(self, reader: Pair, unfilled: Place | None = None) -> Explanation:
        lines = [*self._lines][::-1]
        found = suspects.behind_data(reader, lines)
        # The operators themselves would have shown a read of memory that torch left unfilled.
        found = tuple(s for s in found if s.kind is not Varying.UNFILLED_TENSOR)
        if unfilled:
            found += (Suspect(Varying.UNFILLED_TENSOR, unfilled),)
        if self._reordered:
            # Two ways to one result, of which a clock picks one, look like another order too.
            clocks = (s for s in found if s.kind is Varying.CLOCK and self._ranks.one_program)
            found = (*suspects.only_orders(found), *clocks)
            words = {"size": self._size()}
            evidence = Evidence.SUSPECTED  # a value may recur by chance, as zeros do
            return Explanation(
                Reason.REORDERED, reader, None, words, evidence, suspects=found, blames_suspect=True
            )
        words = {"size": self._size()}
        return Explanation(
            Reason.FROM_OUTSIDE, reader, None, words, suspects=found, blames_suspect=True
        )

    def _was_filled(self, read: Pair) -> bool:
        """Whether nothing that was read is left as it was allocated, in one pass at least."""
        if read[0].kind == Kind.OPERAND:
            return any(operand["generator"] for operand in read)
        return any(read[0].numbers)  # the first pass fills fresh memory with zeros

    def _filled_outside(self, reader: Pair, empty: Event) -> Explanation:
        found = self._outside(reader)
        words = {"size": self._size(), "operator": empty.form.operator}
        kernel = Explanation(Reason.FILLED_OUTSIDE, reader, forward_place(empty), words)
        return found if found.suspects else kernel

    def _unfilled(self, reader: Pair, writers: Pair, whole: Pair | None) -> Explanation:
        """`whole` is what was read, if no operator has written to it since its allocation."""
        empty = next(writer for writer in writers if "empty" in writer.form.operator)
        # The first pass fills fresh memory with zeros. Anything else came from NumPy or from C.
        if whole and empty is writers[0] and not self._sketches.is_zero(whole[0]):
            return self._outside(reader, unfilled=empty.place)
        words = {"operator": empty.form.operator}
        return Explanation(Reason.UNFILLED_READ, reader, empty.place, words)

    def _one_sided(self, culprit: Event, is_repeat: bool = False) -> Explanation:
        operator, name = culprit.form.operator, self._result[0].form.name
        words: dict[str, object] = {
            "run": self._ranks.run_name(culprit.process),
            "operator": operator,
            "tensor": f"`{name}`" if name else "the result",
            "size": self._size(),
        }
        if skipped := optimizers.skipped_weight(culprit, self._result, words):
            return skipped
        reason = Reason.REPEATED_WRITE if is_repeat else Reason.ONE_SIDED_WRITE
        if "batch_norm" in operator:
            is_recomputed = culprit.has(Flag.BACKWARD)
            reason = Reason.BATCH_NORM_RECOMPUTED if is_recomputed else Reason.BATCH_NORM_UPDATE
        found = suspects.behind_choice(culprit)
        return Explanation(reason, self._result, forward_place(culprit), words, suspects=found)

    def _other_code(self, writers: Pair) -> Explanation:
        if found := optimizers.within_step(writers):
            return found
        x, y = writers
        is_rounding = self._is_rounding(x, y)
        for writer in writers:
            words = {"run": self._ranks.run_name(writer.process), "size": self._size()}
            if not (earlier := _earlier_gradient(writer)):
                continue
            if self._ranks.site_token(writer.site) and not self._ranks.site_token(earlier.site):
                return Explanation(Reason.LEFTOVER_GRADIENT, self._result, earlier.place, words)
            if earlier.step < writer.step:
                return Explanation(Reason.UNCLEARED_GRADIENT, self._result, writer.place, words)
            if not is_rounding and _is_after_another_pass(writer, earlier):
                return Explanation(Reason.ACCUMULATED_GRADIENT, writers, writer.place, words)
        first, second = (f"`{writer.form.operator}`" for writer in writers)
        if first == second:
            first, second = (f"{first} of {len(operands(w))} tensors" for w in writers)
        words = {"first": first, "second": second, "size": self._size()}
        reason = Reason.OPERATORS_ROUND if is_rounding else Reason.OTHER_OPERATORS
        origin = forward_place(x)
        if not is_rounding and (x.form.operator in parts.JOINS) != (y.form.operator in parts.JOINS):
            reason, origin = Reason.NOT_FOLLOWED, None  # a join changes no value
        # One program takes another way only if something tells it to.
        lines = [*self._lines][::-1] if self._ranks.one_program else []
        choosers = (*suspects.behind_choice(x), *suspects.behind_lines(x.process, lines))
        found_in_source = tuple(dict.fromkeys(choosers)) if lines else ()
        return Explanation(reason, writers, origin, words, suspects=found_in_source)

    def _other_precision(self, writers: Pair) -> Explanation | None:
        """One run casts what it computed in another dtype, or computes in another."""
        x, y = (
            (writer.form.operator == "_to_copy" and writer_of(operands(writer)[0])) or writer
            for writer in writers
        )
        dtypes = x.form.dtype, y.form.dtype
        if dtypes[0] == dtypes[1]:
            (x, y), dtypes = writers, (writers[0].form.dtype, writers[1].form.dtype)
        if dtypes[0] == dtypes[1] or not all("float" in dtype for dtype in dtypes):
            return None
        reason = Reason.DTYPES_ROUND if self._is_rounding(x, y, *writers) else Reason.OTHER_DTYPES
        words = {"first": dtypes[0], "second": dtypes[1], "size": self._size()}
        return Explanation(reason, (x, y), forward_place(x), words)


def _repeated(writer: Event, other: Event) -> Event | None:
    """If one run applies an operator again to what the other stops at: the first such repeat."""
    name = other.form.operator
    if name in _CONSTANTS or _earlier_gradient(writer):
        return None
    for _ in range(_MOST_REPEATS):
        sources = filter(None, map(writer_of, operands(writer)))
        earlier = [source for source in sources if source.form.operator == name]
        if writer.form.operator != name or not earlier:
            return None
        if any(source["value"] == other["value"] for source in earlier):
            return writer
        writer = earlier[-1]
    return None


def _last_difference(before: Pair) -> Pair | None:
    """The last operators before these whose outputs differ, as far as both runs do the same."""
    rows = (event.process.rows(Kind.OPERATOR) for event in before)
    a, b = (
        event.process.each(own[: own.searchsorted(event.row)][-_LOOKBACK:][::-1])
        for event, own in zip(before, rows, strict=True)
    )
    for x, y in zip(a, b, strict=False):
        if x.form.operator != y.form.operator:
            return None
        if x["value"] != y["value"] and "empty" not in x.form.operator:
            return x, y
    return None


def _earlier_gradient(writer: Event) -> Event | None:
    """What wrote the gradient that `writer` adds to, if it does."""
    is_accumulation = writer.form.operator == "add_" and writer.has(Flag.BACKWARD)
    return writer_of(operands(writer)[0]) if is_accumulation else None


def _is_after_another_pass(writer: Event, earlier: Event) -> bool:
    losses = writer.process.rows(Kind.LOSS)
    return bool(((losses > earlier.row) & (losses < writer.row)).any())
