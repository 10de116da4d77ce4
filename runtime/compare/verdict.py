"""The verdict on two or more runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from detlint.runtime.compare import observation
from detlint.runtime.compare.align import incomparable
from detlint.runtime.compare.align.large_traces import thinned
from detlint.runtime.compare.align.processes import RankPair, pair_ranks
from detlint.runtime.compare.align.timed_readbacks import timed_readbacks
from detlint.runtime.compare.all_results import Judged
from detlint.runtime.compare.dumps import verdict as dump_verdict
from detlint.runtime.compare.dumps.world_sizes import compare_across_world_sizes
from detlint.runtime.compare.hazards.detect import find_hazards
from detlint.runtime.compare.outputs.files import FileComparison, compare_files
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.outputs.printed import with_text
from detlint.runtime.compare.outputs.unpaired import account_for
from detlint.runtime.compare.provenance import Provenance
from detlint.runtime.compare.rank import RankComparison, compare_rank
from detlint.runtime.compare.report import Divergence, Leftover, Report, Run, SetAside
from detlint.runtime.compare.resume.offsets import lined_up
from detlint.runtime.compare.resume.table import with_state
from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.syncs import count_syncs
from detlint.runtime.store.layout import OUTPUT_LOG, SPACED_WEIGHTS, Kind
from detlint.runtime.store.trace import Event, Trace

# What to lead with, most important first.
_OUTCOMES = {
    Kind.WEIGHT: "Parameters differ from step {step}.",
    Kind.LOSS: "Losses differ from step {step}.",
    Kind.DUMP: dump_verdict.DIFFERENT,
    Kind.INITIAL: "The initial weights differ.",
    Kind.LOADED: "The weights that are loaded differ.",
    Kind.FINAL: "The final weights differ.",
    Kind.SAVED: "The saved tensors differ.",
    Kind.READBACK: "Values that the program reads back differ.",
    Kind.BATCH: "Batches differ from step {step}.",
}
_COMPARED = {
    "draws": (Kind.DRAW,),
    "batch fields": (Kind.BATCH,),
    "losses": (Kind.LOSS,),
    "weights": (Kind.INITIAL, Kind.WEIGHT, Kind.LOADED, Kind.FINAL),
    "readbacks": (Kind.READBACK,),
    "saved tensors": (Kind.SAVED,),
    "dumps": (Kind.DUMP,),
}
_WORST_FIRST = ("diverged", "inconclusive", "identical")


def compare_runs(traces: Sequence[Trace], settings: Settings) -> Report:
    """Compare the first run with each of the others, and report the worst outcome."""
    if report := compare_across_world_sizes(traces, settings):
        return report
    given, settings = settings, lined_up(traces[0], traces[1], settings)
    traces = thinned(traces, settings)
    provenance = Provenance()
    reports = [
        with_state(with_text(_compare_two(judge, provenance), judge), judge)
        for number, other in enumerate(traces[1:], 2)
        if (judge := Judge(traces[0], other, replace(settings, numbers=(1, number))))
    ]
    report = min(reports, key=lambda report: _WORST_FIRST.index(report.verdict))
    if (offset := settings.step_offset) != given.step_offset:
        note = f"Run {1 + (offset > 0)} resumes at step {abs(offset)} of the other."
        report = replace(report, notes=(note, *report.notes))
    failures = [
        f"Run {number} {how}."
        for number, trace in enumerate(traces, 1)
        if (how := observation.failure(trace))
    ]
    if failures:
        so_far = report.outcome if report.divergence else "As far as both got, nothing differs."
        known = [so_far] if report.compared or report.divergence else []
        report = replace(report, verdict="inconclusive", outcome=" ".join([*failures, *known]))
    # Half a run may show a hazard that the rest would have cleared.
    whole = [trace for trace in traces[:2] if trace.cut_short_at is None] or traces[:2]
    if offset:  # a resumed run would show the same ones again, at the line that restores
        whole = [traces[offset < 0]]
    hazards = {
        (hazard.kind, hazard.site, hazard.origin): hazard
        for trace in reversed(whole)
        for hazard in find_hazards(trace, provenance)
    }
    return replace(
        report,
        runs=tuple(map(run_of, traces)),
        hazards=tuple(hazards.values()),
        leftovers=tuple(_leftovers(traces)),
    )


def run_of(trace: Trace) -> Run:
    log = trace.launches[0].folder / OUTPUT_LOG
    shown = str(log) if log.exists() else None
    stopped = trace.cut_short_at is not None
    counts = trace.draw_count, trace.step_count
    return Run(str(trace.path), trace.exit_code, *counts, shown, stopped, count_syncs(trace))


def _leftovers(traces: Sequence[Trace]) -> list[Leftover]:
    found = {
        fact["file"]: Leftover(number, fact["file"], process.sites[fact["site"]].place)
        for number, trace in reversed(list(enumerate(traces, 1)))
        for process in trace.processes
        for fact in process.facts.get("leftover", [])
    }
    return [found[file] for file in sorted(found)]


def _compare_two(judge: Judge, provenance: Provenance) -> Report:
    first, second = traces = judge.traces
    settings = judge.settings
    unobserved = [
        f"In run {number}, {spot}."
        for number, trace in zip(settings.numbers, traces, strict=True)
        for spot in (*observation.blind_spots(trace), *dump_verdict.unmatched_patterns(trace))
    ]
    base = Report(
        "inconclusive", "", (), settings.numbers, environment=_environments(first, second)
    )
    if len({process.hash_name for trace in traces for process in trace.processes}) > 1:
        return replace(base, outcome="The runs used different hashes; install xxhash for both.")
    if outcome := incomparable.earlier_release(traces, settings.numbers):
        return replace(base, outcome=outcome)
    complete = not unobserved and not any(map(observation.failure, traces))
    files = compare_files(judge, settings.step_offset, complete)
    rank_pairs = pair_ranks(first, second, settings, files.excused)
    unobserved += _lone_processes(rank_pairs) + unread(traces, settings)
    paired = [ranks for ranks in rank_pairs if ranks.first and ranks.second]
    comparisons = [compare_rank(ranks, provenance, complete) for ranks in paired]
    compared = _count(comparisons, files, traces, settings)
    judged = [
        comparison.results for comparison in comparisons if isinstance(comparison.results, Judged)
    ]
    tensors = [row for results in judged for row in results.tensors]
    if len(judged) > 1:  # ranks share no clock
        tensors.sort(key=lambda row: row.step)
    unobserved += [f"`{row.name}` was skipped: {row.note}." for row in tensors if row.unreadable]
    unobserved += incomparable.explained([table for results in judged for table in results.apart])
    timed = [timed_readbacks(ranks) for ranks in paired if settings.scope != "draws"]
    unpaired = account_for(
        list(zip(paired, (c.results.lone for c in comparisons), strict=True)), complete
    )
    set_aside = [entry for found in timed for entry in found.set_aside]
    set_aside += [entry for results in judged for entry in results.excused]
    interval = max([1, *first.facts(SPACED_WEIGHTS), *second.facts(SPACED_WEIGHTS)])
    if interval > 1 and settings.scope != "draws":
        reason = f"they are hashed after the first two steps, every {interval}th and the last"
        set_aside.append(SetAside("a large model's weights after other steps", reason))
    notes = dump_verdict.selection_notes(settings) if settings.scope != "draws" else []
    report = replace(
        base,
        set_aside=tuple(dict.fromkeys([*set_aside, *unpaired.set_aside, *files.set_aside])),
        tensors=tuple(tensors),
        step_offset=settings.step_offset,
        weight_interval=interval,
        compared=compared,
        unobserved=tuple(unobserved),
        notes=(*notes, *unpaired.notes, *files.notes, *_set_aside(judged)),
    )
    if divergence := _earliest(comparisons):
        outcome = _outcome(comparisons, compared, traces, settings)
        divergence = dump_verdict.with_details(divergence, tensors, settings)
        if files.differences and outcome.startswith("Draws differ, yet"):
            outcome = "Draws differ, and so do the files that are written."
        return _diverged(report, outcome, divergence, files.differences)
    if files.divergence:
        return _diverged(report, files.differences[0], files.divergence, files.differences[1:])
    if unpaired.divergence:
        return _diverged(report, unpaired.outcome, unpaired.divergence, [])
    if files.doubts:
        outcome = "What was recorded agrees, but not every written file does."
        return replace(report, outcome=outcome, unobserved=(*unobserved, *files.doubts))
    if doubts := dict.fromkeys(doubt for found in timed for doubt in found.doubts):
        outcome = "The runs differ only in values that may come from a clock."
        return replace(report, outcome=outcome, unobserved=(*unobserved, *doubts))
    if dump_verdict.lacks_dumps(tensors, settings):
        return replace(report, outcome=f"The runs share no {dump_verdict.wanted(settings)}.")
    hashes_differ = any(results.hashes_differ for results in judged)
    has_numbers = files.close or any(results.compared.total() for results in judged)
    if (hashes_differ or files.inexact) and settings.tolerance and not has_numbers:
        outcome = "Hashed results differ, and there is no loss or dump to apply the tolerance to."
        return replace(report, outcome=outcome)
    if not compared:
        wanted = {"all": "draw or result", "draws": "draw", "results": "result"}[settings.scope]
        return replace(report, outcome=f"The runs share no {wanted} to compare.")
    if unobserved:
        return replace(report, outcome="What was seen agrees, but not everything was seen.")
    limits = [int(limit) for trace in traces for limit in trace.facts("limit")]
    inexact = hashes_differ or files.inexact or any(results.close for results in judged)
    outcome = dump_verdict.agreement(settings, inexact and settings.tolerance is not None)
    outcome += f" through step {min(limits) - 1}." if limits else "."  # the first is step 0
    return replace(report, verdict="identical", outcome=outcome)


def _diverged(report: Report, outcome: str, found: Divergence, files: list[str]) -> Report:
    notes = (*files, *report.notes)
    return replace(report, verdict="diverged", outcome=outcome, divergence=found, notes=notes)


def unread(traces: Sequence[Trace], settings: Settings) -> list[str]:
    lost = {name for trace in traces for name in incomparable.left_on_device(trace)}
    names = sorted(lost | {str(name) for trace in traces for name in trace.facts("unhashed")})
    if not names or settings.scope == "draws":
        return []
    return [f"Values that could not be read were not compared: {', '.join(names)}."]


def _lone_processes(rank_pairs: list[RankPair]) -> list[str]:
    return [
        f"Only {ranks.run_name(process)} has the process {process.name}, or has it do any work."
        for ranks in rank_pairs
        for a, b in ranks.ordered
        if (a is None or b is None) and (process := a or b)
    ]


def _earliest(comparisons: list[RankComparison]) -> Divergence | None:
    """Ranks share no clock. At one step, the rank that knows a cause made the difference."""
    found = [comparison for comparison in comparisons if comparison.divergence]
    found = [comparison for comparison in found if comparison.differences] or found
    divergences = [comparison.divergence for comparison in found if comparison.divergence]
    return min(divergences, key=lambda d: (d.step or 0, not d.settled), default=None)


def _count(
    comparisons: list[RankComparison],
    files: FileComparison,
    traces: Sequence[Trace],
    settings: Settings,
) -> dict[str, int]:
    total = sum((comparison.compared for comparison in comparisons), Counter())
    counts = {name: sum(total[kind] for kind in kinds) for name, kinds in _COMPARED.items()}
    counts["files"] = files.compared
    if not any(counts.values()):
        return {}
    offset = settings.step_offset
    counts["steps"] = min(
        traces[0].step_count - max(offset, 0), traces[1].step_count + min(offset, 0)
    )
    counted = next((trace for trace in traces if trace.cut_short_at is not None), traces[0])
    counts["processes"] = sum(
        process.draw_count > 0 or len(process.step_ends) > 0 for process in counted.processes
    )
    return {name: count for name, count in counts.items() if count > 0}


def _outcome(
    comparisons: list[RankComparison],
    compared: dict[str, int],
    traces: Sequence[Trace],
    settings: Settings,
) -> str:
    firsts = [x for comparison in comparisons for x, _ in comparison.differences]
    for kind, sentence in _OUTCOMES.items():
        if events := [event for event in firsts if event.kind == kind]:
            event = min(events, key=lambda event: event.step)
            if event.form.operator == "buffer" and kind == Kind.WEIGHT:
                sentence = sentence.replace("Parameters", "Buffers")
            if kind == Kind.WEIGHT and _is_after_unhashed_steps(event):
                sentence = sentence.replace("from step", "by step")
            return sentence.format(step=event.step)
    if not any(comparison.draws_differ for comparison in comparisons):
        (a, b), (first, second) = (trace.step_count for trace in traces), settings.numbers
        if a == b or settings.step_offset:
            return "One run does more work than the other."
        return (
            f"Run {first} takes {a:,} steps and run {second} {b:,}; the first {min(a, b):,} agree."
        )
    if compared.get("losses") and compared.get("steps", 0) > 1:
        return f"Draws differ, yet all {compared['steps']:,} steps agree."
    agreed = compared.keys() - {"draws", "steps", "processes"}
    return "Draws differ, yet the results agree." if agreed else "Draws differ."


def _is_after_unhashed_steps(weight: Event) -> bool:
    process = weight.process
    return weight.step > 0 and weight.step - 1 not in process.steps(process.rows(Kind.WEIGHT))


def _set_aside(judged: list[Judged]) -> list[str]:
    count = sum(results.set_aside for results in judged)
    return [f"Results that are only hashed were set aside for the tolerance: {count:,}."] * bool(
        count
    )


def _environments(first: Trace, second: Trace) -> dict[str, tuple[str | None, str | None]]:
    is_cut = first.cut_short_at is not None or second.cut_short_at is not None
    a, b = (observation.environment(trace, at_first=is_cut) for trace in (first, second))
    return {key: (a.get(key), b.get(key)) for key in sorted({*a, *b}) if a.get(key) != b.get(key)}
