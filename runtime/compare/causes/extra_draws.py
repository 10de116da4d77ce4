"""A draw that only one run makes: what it is for, and which call leads to it."""

from collections import Counter

from detlint.runtime.compare.align.draws import Alignment, Pair
from detlint.runtime.compare.align.processes import RankPair, loader_identity
from detlint.runtime.compare.causes import catalogue, resumes, suspects
from detlint.runtime.compare.causes.catalogue import Reason
from detlint.runtime.compare.causes.explanation import Explanation, Shown
from detlint.runtime.store.layout import Flag, Kind, Place, is_global
from detlint.runtime.store.trace import Event, Process


def explain(draw: Event, shown: Shown, alignment: Alignment) -> Explanation:
    ranks = alignment.ranks
    words: dict[str, object] = {
        "run": ranks.run_name(draw.process),
        "generator": catalogue.generator_name(draw.form.name),
        "draw": catalogue.describe(draw.form),
        "step": draw.step,
        "effect": ", which shifts every later draw" if all(shown) else "",
    }
    if draw.kind == Kind.GAP:
        return Explanation(Reason.MOVED_UNSEEN, shown, None, words)
    if draw.has(Flag.BACKWARD):
        is_torchs = is_global(draw.form.name) and draw.form.device
        reason = Reason.GLOBAL_NOT_REWOUND if is_torchs else Reason.OWN_NOT_REWOUND
        return Explanation(reason, shown, _forward(draw), words)
    if found := resumes.restored_too_soon(draw, shown, ranks):
        return found
    if draw.loader and draw.has(Flag.LOADER_SEED):
        line = draw.loader.place
        is_hidden = line is not None and "Loader" not in line.text
        reason = Reason.EXTRA_TRAINERS_LOADER if is_hidden else Reason.EXTRA_LOADER
        return Explanation(reason, shown, line, words, culprit=draw)
    if draw.site.loader and not draw.has(Flag.FETCHING):
        first, second = (_workers(lane, draw) for lane in ranks.both)
        reason = Reason.EXTRA_SHUFFLE if first == second else Reason.SAMPLER_RUNS_AHEAD
        words |= {"first": first, "second": second}
        return Explanation(reason, shown, draw.site.loader.place, words, culprit=draw)
    draw, caller = _lone_call(draw, alignment)
    reason = Reason.EXTRA_DRAW
    if draw.site.module and "dropout" in getattr(draw.site.library, "function", ""):
        reason = Reason.EXTRA_DROPOUT
    elif draw.has(Flag.NO_GRAD) and not draw.has(Flag.INIT) and draw.form.name == "torch global":
        reason = Reason.EXTRA_EVALUATION
    deciders = suspects.behind_choice(draw)
    return Explanation(
        reason, shown, draw.place, words, culprit=draw, caller=caller, suspects=deciders
    )


def repeated_before(result: Pair, alignment: Alignment) -> Explanation | None:
    """A line that one run passes more often in the step of `result`, as when an evaluation calls
    the training's own batch function. Its first draws pair up, and only its last is left over."""
    if result[0].kind not in (Kind.BATCH, Kind.LOSS, Kind.READBACK):
        return None
    for side, event in enumerate(result):
        table = alignment.displaced[side]
        steps = table.column(lambda process, rows: process.steps(rows))
        near = table.where((table["time"] <= event["time"]) & (steps == event.step))
        for draw in near.where(alignment.counts(near)).earliest(8):
            a, b = (
                [each for each in alignment.alike(draw, own) if each["time"] <= until["time"]]
                for own, until in enumerate(result)
            )
            if a and b and len(a) != len(b) and a[-1]["before"] != b[-1]["before"]:
                extra = max(a, b, key=len)[-1]
                if alignment.surplus(extra) > 0:
                    return explain(extra, (a[-1], b[-1]), alignment)
    return None


def workers_behind(batch: Event, ranks: RankPair) -> int:
    lane = ranks.both[ranks.side(batch.process)]
    own = (p for p in lane if p.parent is batch.process and p.loader == batch.loader)
    return len({process.worker for process in own if process.role == "worker"})


def _workers(lane: list[Process], draw: Event) -> int:
    """Of the draw's loader, in either run."""
    own = (p for p in lane if loader_identity(p.loader) == loader_identity(draw.loader))
    return len({process.worker for process in own if process.role == "worker"})


def _lone_call(draw: Event, alignment: Alignment) -> tuple[Event, Place | None]:
    """If both runs have the draw's line: which of its draws in this step the other run lacks, and
    the call that leads to that one."""
    side = alignment.ranks.side(draw.process)
    sites = [site for process in alignment.ranks.both[1 - side] for site in process.sites]
    known = {place.text for site in sites for place in (site.user, *site.callers) if place}
    if draw.site.user is None or draw.site.user.text not in known:
        return draw, None
    own, others = alignment.alike(draw, side), alignment.alike(draw, 1 - side)
    modes = {other.has(Flag.NO_GRAD) for other in others}
    draw = next((each for each in own if modes and each.has(Flag.NO_GRAD) not in modes), draw)
    calls = Counter(call.text for other in others for call in other.site.callers)
    if others and not calls:  # the other trace keeps no callers
        return draw, None
    # A call that the other run never makes, or else one that it does not make in this step.
    for absent in (known, calls):
        for each in (draw, *own):
            if lone := next((c for c in each.site.callers if c.text not in absent), None):
                return each, lone
    # A draw inside a module has no callers of its own; a result of that line may.
    alike = (site for site in draw.process.sites if site.user == draw.site.user)
    return draw, next((c for site in alike for c in site.callers if c.text not in known), None)


def _forward(replay: Event) -> Place | None:
    """Where only a library's code is recomputed, the user's line is that of `backward()`."""
    process, site = replay.process, replay.site
    rows = process.rows(Kind.DRAW)
    rows = rows[(rows < replay.row) & ~process.flagged(rows, Flag.BACKWARD)]
    if process.by_site(rows, lambda other: other.user == site.user).any():
        return replay.place
    rows = rows[process.by_site(rows, lambda other: other[1:3] == site[1:3])]
    return Event(process, int(rows[-1])).place if len(rows) else replay.place
