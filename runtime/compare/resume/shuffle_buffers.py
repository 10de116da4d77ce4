"""The row for a stream that shuffles through a buffer, whose rows no checkpoint holds."""

from dataclasses import replace

from detlint.runtime.compare.report import Evidence, StateRow
from detlint.runtime.compare.resume.restarts import Restart, against, differ, differing, value_in
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.state_facts import Piece

BUFFER = "shuffle buffer"
_HELP = (
    "save the buffer and its generator too, or replay the stream and skip the rows that are done"
)


def lost_buffer(restart: Restart, is_generator_lost: bool) -> StateRow | None:
    if restart.first_losses is None:
        return None
    loads = restart.resumed.actions("load stream")
    origin = loads[0].place if loads else None
    found = [
        (first.values[key].length, key, first, second)
        for first, second in restart.pieces("stream", "holder", "object")
        for key in differing(first, second)
        if _is_buffer(restart, first, second, key)
    ]
    if found:
        length, key, first, second = max(found, key=lambda each: each[0])
        detail = (
            f"the {length:,} rows of `{key}` in {first.owner} are {against(first, second, key)}"
        )
        more = {"detail": detail, "origin": origin, "site": first.built, "in_checkpoint": False}
        row = restart.row("data", BUFFER, first, status="lost", help=_HELP, **more)
        # The step has already drawn from the buffer, so a lost generator alone would change it.
        return replace(row, evidence=Evidence.SUSPECTED) if is_generator_lost else row
    if not loads or not _datasets_shuffles(restart):
        return None
    detail = f"the state of a shuffled {loads[0].subject} leaves out the rows that wait in it"
    row = restart.row("data", BUFFER, status="lost", detail=detail, help=_HELP, origin=origin)
    return replace(row, in_checkpoint=False, evidence=Evidence.SUSPECTED)


def _is_buffer(restart: Restart, first: Piece, second: Piece, key: str) -> bool:
    """A list that keeps its length while each step replaces some of it, beside code that draws."""
    run, value = restart.unbroken, first.values.get(key)
    at_start, following = (value_in(each, first, key) for each in (run.at_start, run.snapshot(1)))
    other = following or at_start
    if not value or not other or value.length < 2 or key not in second.values:
        return False
    if other.length != value.length or not differ(other, value):
        return False
    if at_start == second.values[key]:
        return False  # the whole stream starts again, which is its position's fault
    sites = [draw.site for draw in run.process.each(run.rows(Kind.DRAW, later=-1))]
    if first.kind != "stream":
        return any(site.loader and site.loader.dataset == first.owner for site in sites) or any(
            site.user and f".{key}" in site.user.text for site in sites
        )
    own = first.built
    is_own = (
        own and s.user and (s.user.file, s.user.function) == (own.file, own.function) for s in sites
    )
    return any(is_own) or bool(own and not own.text and _datasets_shuffles(restart))


def _datasets_shuffles(restart: Restart) -> bool:
    """Whether the streams of the `datasets` library draw, which they do only to shuffle."""
    sites = (site for process in restart.resumed.lane for site in process.sites)
    return any(site.library and site.library.file.startswith("datasets/iterable") for site in sites)
