"""From draws that do not pair up to the reason why."""

from collections import Counter
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from detlint.runtime.compare.align.draws import NOT_IN_THEMSELVES, Alignment, Pair
from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes import (
    catalogue,
    extra_draws,
    platforms,
    races,
    resumes,
    seeds,
    suspects,
)
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation
from detlint.runtime.compare.provenance import ANCHORS, Provenance, chain, loader_seed
from detlint.runtime.store.layout import Flag, Kind
from detlint.runtime.store.trace import Array, Event

_CANDIDATES = 200
_LOOKAHEAD = 256
_RACE_WINDOW = 32  # draws


@dataclass(frozen=True)
class _Path:
    """How a generator came to the state of a draw, from the last point that both runs share."""

    start: int
    anchor: Event | None  # what set that state, unless it was a draw that both runs made
    draws: list[int]


class DrawCauses:
    """Follows each generator back from a draw that differs to where the two streams part."""

    def __init__(self, alignment: Alignment, provenance: Provenance) -> None:
        self._alignment = alignment
        self._ranks = alignment.ranks
        self._provenance = provenance

    def shifted(
        self, until: tuple[int, int] | None, excused: int = NOT_IN_THEMSELVES
    ) -> Explanation | None:
        """Explain the first draw that both runs make, but differently, by the given times."""
        first, second = self._alignment.displaced
        first = first.where(
            self._alignment.counts(first, excused)
            & (first["time"] <= (until[0] if until else np.inf))
        )
        # Its partner took the same numbers in the same step, or else has the same role.
        keys = [
            [mix(t["before"], t.column(self._ranks.steady_steps)) for t in (first, second)],
            [self._alignment.role_key(table) for table in (first, second)],
        ]
        candidates = np.flatnonzero(
            np.isin(keys[0][0], keys[0][1]) | np.isin(keys[1][0], keys[1][1])
        )
        times = second["time"]
        for at in candidates[np.argsort(first["time"][candidates], kind="stable")][:_CANDIDATES]:
            partners = [np.flatnonzero(b == a[at]) for a, b in keys]
            for partner in dict.fromkeys(r[times[r].argmin()] for r in partners if len(r)):
                if found := self.explain(first.event(at), second.event(partner)):
                    return found
        return None

    def unreplayed(self, until: tuple[int, int] | None) -> Explanation | None:
        """Replays are not in the tables, so a draw in a backward pass there is a new one."""
        for side, table in enumerate(self._alignment.displaced):
            fresh = table.flagged(Flag.BACKWARD) & (
                table["time"] <= (until[side] if until else np.inf)
            )
            other = self._alignment.tables[1 - side]
            if fresh.any() and not other.flagged(Flag.BACKWARD).any():
                return self.one_sided(table.where(fresh).earliest()[0])
        return None

    def other_workers(self, result: Pair) -> Explanation | None:
        """A dataset draws from the generator of whichever process loads the sample."""
        if result[0].kind != Kind.BATCH:
            return None
        first, second = (extra_draws.workers_behind(batch, self._ranks) for batch in result)
        if first == second:
            return None
        for table, batch in zip(self._alignment.left, result, strict=True):
            early = table.flagged(Flag.FETCHING) & (table["time"] <= batch["time"])
            for draw in table.where(early).earliest():
                origin, words = (
                    batch.loader and batch.loader.place,
                    {"first": first, "second": second},
                )
                return Explanation(
                    Reason.OTHER_WORKERS, (draw, None), origin, words, has_sides=False
                )
        return None

    def one_sided(self, draw: Event) -> Explanation:
        side = self._ranks.side(draw.process)
        return extra_draws.explain(draw, (None, draw) if side else (draw, None), self._alignment)

    def explain(self, x: Event, y: Event) -> Explanation | None:
        """None if the two are one draw, spelled in two ways."""
        origins = self._provenance.origin(x), self._provenance.origin(y)
        if x["before"] != y["before"]:
            agreed = min(self._last_agreed_step(x), self._last_agreed_step(y))
            if found := resumes.lost_generator((x, y), self._ranks, self._paths_part(x, y), agreed):
                return found
            if found := seeds.random_start((x, y), origins) or self._from_parent(x, y):
                return found
        elif _loaders_differ(x, y, self._ranks) and (found := self._from_parent(x, y)):
            return found  # the seed that one run gave to training, the other gave to validation
        if seeds.same_start(origins) and (found := self._race(x, y)):
            return found
        if found := races.uneven_shares((x, y), self._ranks):
            return found
        paths = self._path(x), self._path(y)
        if paths[0].start != paths[1].start:
            return seeds.other_start((x, y), (paths[0].anchor, paths[1].anchor), self._ranks)
        return self._parting((x, y), self._ahead(x, paths[0]), self._ahead(y, paths[1]))

    def _last_agreed_step(self, draw: Event) -> int:
        """Of the earlier draws from this generator that the other run makes alike; else -1."""
        process, rows = draw.process, chain(draw)
        rows = np.intersect1d(rows[rows < draw.row], process.rows(Kind.DRAW))
        rows = np.setdiff1d(rows, self._displaced_rows(draw))
        return int(self._ranks.steady_steps(process, rows[-1:]).max(initial=-1))

    def _paths_part(self, x: Event, y: Event) -> bool:
        return self._path(x).start != self._path(y).start

    def _from_parent(self, x: Event, y: Event) -> Explanation | None:
        """A worker's seed is a draw of its parent's, so the cause is there."""
        anchors = [self._provenance.anchor(event) for event in (x, y)]
        a, b = (anchor and loader_seed(anchor) for anchor in anchors)
        if (
            a is None
            or b is None
            or (a["before"] == b["before"] and not _loaders_differ(x, y, self._ranks))
        ):
            return None
        return self.explain(a, b)

    def _displaced_rows(self, event: Event) -> Array:
        table = self._alignment.displaced[self._ranks.side(event.process)]
        return next((rows for p, rows in table.parts if p is event.process), np.empty(0, np.int64))

    def _race(self, x: Event, y: Event) -> Explanation | None:
        for event in (x, y):
            process = event.process
            if process.role == "pool" and not self._provenance.anchor(event):
                return Explanation(Reason.TASKS_SHARE_GENERATOR, (x, y), x.place)
            rows = np.intersect1d(chain(event), self._displaced_rows(event))
            # Threads that draw long after the streams have parted did not part them.
            rows = rows[: rows.searchsorted(event.row) + _RACE_WINDOW]
            threads = process.by_site(rows, lambda site: site.thread, object)
            if len(set(threads)) > 1:
                return races.over_generator((x, y), Event(process, int(rows[threads != ""][0])))
        return None

    def _path(self, draw: Event) -> _Path:
        events, rows = draw.process.events, chain(draw)
        displaced = set(self._displaced_rows(draw).tolist())
        state, restore = draw["before"], None
        draws: list[int] = []
        for row in rows[rows < draw.row][::-1].tolist():
            if int(events["after"][row]) != state:
                continue  # undone by a restore
            event = Event(draw.process, row)
            if event.kind == Kind.RESTORE:
                restore = event
            elif event.kind in ANCHORS or event.kind == Kind.GAP:
                return _Path(state, event, draws[::-1])
            elif row in displaced or event.has(Flag.BACKGROUND):
                draws.append(row)
                state, restore = event["before"], None
            elif not event.has(Flag.BACKWARD):
                break
        return _Path(state, restore, draws[::-1])

    def _ahead(self, draw: Event, path: _Path) -> Table:
        """The path's draws, and those that follow on the same stream."""
        process, rows = draw.process, chain(draw)
        rows = rows[rows >= draw.row][:_LOOKAHEAD]
        stops = np.flatnonzero(process.events["kind"][rows] != Kind.DRAW)
        rows = rows[: max(1, stops[0])] if len(stops) else rows
        return Table([(process, np.array([*path.draws, *rows][:_LOOKAHEAD], np.int64))])

    def _parting(self, shifted: Pair, first: Table, second: Table) -> Explanation | None:
        """Both streams are in one state here. What does each run do next?"""
        alignment = self._alignment
        a, b = (alignment.role_key(table).tolist() for table in (first, second))
        for operation, i, end_i, j, end_j in SequenceMatcher(None, a, b, False).get_opcodes():
            shown = shifted
            if shifted[0]["before"] == shifted[1]["before"] and end_i < len(a) and end_j < len(b):
                shown = first.event(end_i), second.event(end_j)  # the draw that was pushed on
            if operation != "equal" and i < len(a) and j < len(b):
                heads = first.event(i), second.event(j)
                # Draws are in another order only if both runs make as many of each.
                surplus = [head for head in heads if alignment.surplus(head) > 0]
                if not surplus and _is_shuffle(a[i:], b[j:]):
                    swapped = Explanation(Reason.SWAPPED_DRAWS, heads, heads[1].place)
                    return suspects.behind_order(swapped, heads[0])
                if len(surplus) == 1 and _differ(*heads):
                    return extra_draws.explain(surplus[0], shown, alignment)
            for x, y in zip(
                map(first.event, range(i, end_i)), map(second.event, range(j, end_j)), strict=False
            ):
                if _differ(x, y):
                    return _different(x, y, self._ranks)
            shared = min(end_i - i, end_j - j)
            if end_i - i != end_j - j and (end_i < len(a) or end_j < len(b) or not i + shared):
                extra = first.event(i + shared) if end_i - i > shared else second.event(j + shared)
                return extra_draws.explain(extra, shown, alignment)
        return None


def _loaders_differ(x: Event, y: Event, ranks: RankPair) -> bool:
    return ranks.worker_token(x.process) != ranks.worker_token(y.process)


def _is_shuffle(a: list[int], b: list[int]) -> bool:
    """Whether both lists begin with the same items in another order."""
    balance: Counter[int] = Counter()
    for count, (x, y) in enumerate(zip(a, b, strict=False)):
        balance[x] += 1
        balance[y] -= 1
        if count and not any(balance.values()):
            return True
    return False


def _differ(x: Event, y: Event) -> bool:
    """Whether two draws from one state are more than two spellings of the same."""
    same_form = (x.form.shape, x.form.dtype) == (y.form.shape, y.form.dtype)
    return x["after"] != y["after"] or not same_form


def _different(x: Event, y: Event, ranks: RankPair) -> Explanation:
    first, second = catalogue.describe(x.form), catalogue.describe(y.form)
    for compiled, eager in ((x, y), (y, x)):
        if _seeds_compiled_code(compiled) and not _seeds_compiled_code(eager):
            words = {
                "run": ranks.run_name(compiled.process),
                "generator": catalogue.generator_name(compiled.form.name),
                "draw": catalogue.describe(eager.form),
            }
            return Explanation(Reason.COMPILED_DRAW, (x, y), eager.place, words)
    if first == second and x["count"] != y["count"]:
        return Explanation(Reason.LONGER_LOOP, (x, y), x.place, {"draw": first})
    if first == second:
        return other_values((x, y))
    other_length = x.form.shape[1:] == y.form.shape[1:] and x.form.shape != y.form.shape
    reason = Reason.OTHER_BATCH_SIZE if other_length else Reason.OTHER_DRAW
    return Explanation(reason, (x, y), x.place, {"first": first, "second": second})


def _seeds_compiled_code(draw: Event) -> bool:
    library = draw.site.library
    is_generated = library is not None and library.file.startswith("torch/_")
    return draw.form.operator == "random_.from" and is_generated


def other_values(draws: Pair) -> Explanation:
    """One operator, shape and state, and two results."""
    x = draws[0]
    words = {"draw": catalogue.describe(x.form)}
    if x.form.device and (changes := platforms.changes(draws)):
        return Explanation(
            Reason.DRAW_ON_OTHER_PLATFORM, draws, None, {**words, "changes": changes}
        )
    found = suspects.behind_data(draws)
    reason = Reason.OTHER_DRAW_ARGUMENTS
    return Explanation(reason, draws, x.place, words, suspects=found, blames_suspect=True)
