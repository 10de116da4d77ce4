"""From draws that do not pair up to the reason why."""

from collections import Counter
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

import numpy as np

from detlint.runtime.compare.align.draws import NOT_IN_THEMSELVES, Alignment, Pair
from detlint.runtime.compare.align.keys import mix
from detlint.runtime.compare.align.processes import RankPair
from detlint.runtime.compare.align.table import Table
from detlint.runtime.compare.causes import catalogue, resumes
from detlint.runtime.compare.causes import seeds as seed_causes
from detlint.runtime.compare.provenance import ANCHORS, Provenance, chain, loader_seed
from detlint.runtime.compare.report import Divergence, Side
from detlint.runtime.store.layout import Flag, Kind, Place, is_global
from detlint.runtime.store.trace import Array, Event, Process

_CANDIDATES = 200
_LOOKAHEAD = 256


@dataclass(frozen=True)
class _Path:
    """How a generator came to the state of a draw, from the last point that both runs share."""

    start: int
    anchor: Event | None  # what set that state, unless it was a draw that both runs made
    draws: list[int]


class DrawCauses:
    def __init__(self, alignment: Alignment, provenance: Provenance) -> None:
        self._alignment = alignment
        self._ranks = alignment.ranks
        self._provenance = provenance

    def shifted(
        self, until: tuple[int, int] | None, excused: int = NOT_IN_THEMSELVES
    ) -> Divergence | None:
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

    def unreplayed(self, until: tuple[int, int] | None) -> Divergence | None:
        """Replays are not in the tables, so a draw in a backward pass there is a new one."""
        for side, table in enumerate(self._alignment.displaced):
            fresh = table.flagged(Flag.BACKWARD) & (
                table["time"] <= (until[side] if until else np.inf)
            )
            other = self._alignment.tables[1 - side]
            if fresh.any() and not other.flagged(Flag.BACKWARD).any():
                return self.one_sided(table.where(fresh).earliest()[0])
        return None

    def other_workers(self, result: Pair) -> Divergence | None:
        """A dataset draws from the generator of whichever process loads the sample."""
        if result[0].kind != Kind.BATCH:
            return None
        counts = [_workers_behind(batch, self._ranks) for batch in result]
        if counts[0] == counts[1]:
            return None
        for table, batch in zip(self._alignment.left, result, strict=True):
            early = table.flagged(Flag.FETCHING) & (table["time"] <= batch["time"])
            for draw in table.where(early).earliest():
                return seed_causes.other_workers(draw, batch, counts)
        return None

    def one_sided(self, draw: Event) -> Divergence:
        side = self._ranks.side(draw.process)
        return self._extra(draw, (None, draw) if side else (draw, None))

    def explain(self, x: Event, y: Event) -> Divergence | None:
        """None if the two are one draw, spelled in two ways."""
        origins = self._provenance.origin(x), self._provenance.origin(y)
        if x["before"] != y["before"]:
            if found := resumes.lost_generator((x, y), self._ranks, self._paths_part(x, y)):
                return found
            if found := seed_causes.random_start((x, y), origins) or self._from_parent(x, y):
                return found
        elif _loaders_differ(x, y, self._ranks) and (found := self._from_parent(x, y)):
            return found  # the seed that one run gave to training, the other gave to validation
        if seed_causes.same_start(origins) and (found := self._race(x, y)):
            return found
        paths = self._path(x), self._path(y)
        if paths[0].start != paths[1].start:
            return seed_causes.other_start((x, y), (paths[0].anchor, paths[1].anchor), self._ranks)
        return self._parting((x, y), self._ahead(x, paths[0]), self._ahead(y, paths[1]))

    def _paths_part(self, x: Event, y: Event) -> bool:
        return self._path(x).start != self._path(y).start

    def _from_parent(self, x: Event, y: Event) -> Divergence | None:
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

    def _race(self, x: Event, y: Event) -> Divergence | None:
        for event in (x, y):
            process = event.process
            if process.role == "pool" and not self._provenance.anchor(event):
                return seed_causes.pool_race((x, y))
            rows = np.intersect1d(chain(event), self._displaced_rows(event))
            threads = process.by_site(rows, lambda site: site.thread, object)
            if len(set(threads)) > 1:
                return seed_causes.thread_race((x, y), Event(process, int(rows[threads != ""][0])))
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

    def _parting(self, shifted: Pair, first: Table, second: Table) -> Divergence | None:
        """Both streams are in one state here. What does each run do next?"""
        a, b = (self._alignment.role_key(table).tolist() for table in (first, second))
        for operation, i, end_i, j, end_j in SequenceMatcher(None, a, b, False).get_opcodes():
            if operation != "equal" and _is_shuffle(a[i:], b[j:]):
                return _swapped(first.event(i), second.event(j))
            for x, y in zip(
                map(first.event, range(i, end_i)), map(second.event, range(j, end_j)), strict=False
            ):
                if x["after"] != y["after"] or x.form[1:3] != y.form[1:3]:
                    return _different(x, y)
            shared = min(end_i - i, end_j - j)
            if end_i - i != end_j - j and (end_i < len(a) or end_j < len(b) or not i + shared):
                extra = first.event(i + shared) if end_i - i > shared else second.event(j + shared)
                if (
                    shifted[0]["before"] == shifted[1]["before"]
                    and end_i < len(a)
                    and end_j < len(b)
                ):
                    shifted = first.event(end_i), second.event(end_j)  # the draw that was pushed on
                return self._extra(extra, shifted)
        return None

    def _extra(self, draw: Event, shown: tuple[Event | None, Event | None]) -> Divergence:
        run = self._ranks.run_name(draw.process)
        name = catalogue.generator_name(draw.form.name)
        if draw.kind == Kind.GAP:
            message = f"{name} was moved by code that detlint cannot see, and ends up differently."
            return Divergence.at(shown, "other", message, "look for compiled code that draws")
        if draw.has(Flag.BACKWARD):
            return _unreplayed(draw, shown, run)
        if found := resumes.restored_too_soon(draw, shown, self._ranks):
            return found
        if draw.has(Flag.LOADER_SEED) and draw.loader:
            message = (
                f"iterating a DataLoader takes a number from {name}, even a validation loader "
                f"that does not shuffle. Only {run} iterates one at step {draw.step}, and that "
                "changes every later draw of training."
            )
            action = "give the evaluation loader its own generator: generator=torch.Generator()"
            if draw.loader.place and "Loader" not in draw.loader.place.text:
                action += "; if a trainer builds it, evaluate inside torch.random.fork_rng()"
            found = Divergence.at(shown, "extra-draw", message, action, draw.loader.place)
            return replace(found, culprit=Side.of(draw))
        effect = ", which shifts every later draw" if all(shown) else ""
        message = f"only {run} draws {catalogue.describe(draw.form)} from {name} here{effect}."
        action = "make the draw in both runs, or give it a generator of its own"
        if draw.site.module and "dropout" in getattr(draw.site.library, "function", ""):
            action = "check that the module is in the same mode in both runs: train() or eval()"
        found = Divergence.at(shown, "extra-draw", message, action, draw.place)
        return replace(found, culprit=Side.of(draw), caller=self._lone_caller(draw))

    def _lone_caller(self, draw: Event) -> Place | None:
        """If both runs have the draw's line, the line that leads to it in this run alone."""
        others = self._ranks.both[1 - self._ranks.side(draw.process)]
        sites = [site for process in others for site in process.sites if site.user]
        known = {place.text for site in sites for place in (site.user, *site.callers) if place}
        if draw.site.user is None or draw.site.user.text not in known:
            return None
        alike = [draw.site, *(site for site in draw.process.sites if site.user == draw.site.user)]
        return next((c for site in alike for c in site.callers if c.text not in known), None)


def _unreplayed(draw: Event, shown: tuple[Event | None, Event | None], run: str) -> Divergence:
    message = f"{run} makes this draw again in the backward pass, from another state: "
    if is_global(draw.form.name) and draw.form.device:
        message += "the recomputation does not rewind torch's generator."
        action = "leave preserve_rng_state=True, or restore the state before recomputing"
    else:
        message += "checkpointing rewinds only torch's global generators."
        action = "draw outside the checkpointed function, and pass the result in"
    return Divergence.at(shown, "state-not-restored", message, action, _forward(draw), "DET510")


def _forward(replay: Event) -> Place | None:
    """Where only a library's code is recomputed, the user's line is that of `backward()`."""
    process, site = replay.process, replay.site
    rows = process.rows(Kind.DRAW)
    rows = rows[(rows < replay.row) & ~process.flagged(rows, Flag.BACKWARD)]
    if process.by_site(rows, lambda other: other.user == site.user).any():
        return replay.place
    rows = rows[process.by_site(rows, lambda other: other[1:3] == site[1:3])]
    return Event(process, int(rows[-1])).place if len(rows) else replay.place


def _workers_behind(batch: Event, ranks: RankPair) -> int:
    def serves(process: Process) -> bool:
        return process.parent is batch.process and process.loader == batch.loader

    lane = ranks.both[ranks.side(batch.process)]
    return len({process.worker for process in lane if process.role == "worker" and serves(process)})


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


def _swapped(x: Event, y: Event) -> Divergence:
    message = (
        "both runs make the same draws here, but in another order, so each gets other numbers."
    )
    action = "build the layers, or make the draws, in the same order"
    found = Divergence.at((x, y), "order", message, action, y.place)
    return seed_causes.with_unordered_source(found, x)


def _different(x: Event, y: Event) -> Divergence:
    first, second = catalogue.describe(x.form), catalogue.describe(y.form)
    message = f"from the same state, one run draws {first} and the other {second}."
    action = "draw in one shape and dtype, and slice or cast afterwards"
    if first == second and x["count"] != y["count"]:
        message = f"one run calls {first} more times in a row here than the other."
        return Divergence.at(
            (x, y), "extra-draw", message, "compare the lengths of the loops", x.place
        )
    if first == second:
        message = f"from the same state, both runs draw {first}, but with other arguments."
        action = "compare what each run passes to this call"
    elif x.form.shape[1:] == y.form.shape[1:] and x.form.shape != y.form.shape:
        action = "draw the same shape in both, or give each sample a generator of its own"
    return Divergence.at((x, y), "different-draw", message, action, x.place)
