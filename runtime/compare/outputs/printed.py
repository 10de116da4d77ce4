"""What the runs printed. A difference there has no known cause, so it is never a divergence."""

import re
from collections import Counter
from dataclasses import replace

from detlint.runtime.compare.outputs import resumed, transcripts
from detlint.runtime.compare.outputs.judge import Judge
from detlint.runtime.compare.outputs.line_pairs import grouped
from detlint.runtime.compare.outputs.lines import TextComparison, compare_text, compare_transcripts
from detlint.runtime.compare.outputs.transcripts import NATIVE, Line, Transcript
from detlint.runtime.compare.report import Report, SetAside
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.text_facts import OUTPUT_CUT

_NAME = "the printed text"


def with_text(report: Report, judge: Judge) -> Report:
    """Where a recorded result differs, that explains the text, and nothing is added."""
    if report.divergence or judge.settings.scope == "draws":
        return report
    found = _compare(judge)
    report = replace(
        report,
        set_aside=(*report.set_aside, *found.set_aside),
        notes=(*report.notes, *found.notes),
    )
    if report.compared and found.compared:
        report = replace(report, compared={**report.compared, "printed lines": found.compared})
    if not found.doubts:
        return report
    action = "If that is no result, excuse it with --ignore-output REGEX."
    report = replace(report, unobserved=(*report.unobserved, *found.doubts, action))
    if report.verdict != "identical":
        return report
    outcome = "What was recorded agrees, but the runs print different text."
    return replace(report, verdict="inconclusive", outcome=outcome)


def _compare(judge: Judge) -> TextComparison:
    first, second = map(transcripts.whole_output, judge.traces)
    alone = all(len(t.processes) == 1 and not t.facts("child") for t in judge.traces)
    if any(output and output.endswith(OUTPUT_CUT) for output in (first, second)):
        return TextComparison(doubts=["The output reached --max-size, so it was not compared."])
    if all(map(transcripts.has_python_text, judge.traces)):
        a, b = map(transcripts.python_text, judge.traces)
        ahead = [] if judge.settings.strict else _drop_text_fetched_ahead(a, b)
        if offset := judge.settings.step_offset:
            ahead += resumed.keep_shared_text((a, b), judge.traces, offset)
        elif first is not None and second is not None:
            x, y = map(transcripts.native_lines, judge.traces, (first, second))
            if alone:
                a.ordered[NATIVE], b.ordered[NATIVE] = x, y
            elif not _only_interleave(x, y):
                a.unordered += x
                b.unordered += y
        else:
            ahead.append(SetAside("text from native code", "a trace does not hold it", None))
        found = compare_transcripts(judge, _NAME, a, b)
        found.set_aside += ahead
        return found
    if first is not None and second is not None:  # recorded before text had a process and a line
        return compare_text(judge, _NAME, first, second, None, in_order=alone)
    if first or second or any(trace.facts("printed") for trace in judge.traces):
        return TextComparison([SetAside(_NAME, "only one of the traces holds it", None)])
    return TextComparison()


def _only_interleave(first: list[Line], second: list[Line]) -> bool:
    """Native code may write a line in pieces, between those of another process's line."""
    a, b = (Counter(re.sub(r"\d", "0", line.text) for line in run) for run in (first, second))
    x, y = (transcripts.characters("".join(line.text for line in run)) for run in (first, second))
    return a != b and x == y


def _drop_text_fetched_ahead(first: Transcript, second: Transcript) -> list[SetAside]:
    """How far a loader's worker had got when the loader was dropped is down to timing."""
    a, b = (
        grouped(run.unordered, lambda line: line.process and line.process.key)
        for run in (first, second)
    )
    dropped = []
    for key in (key for key in a if key in b):
        fewer, more = sorted((a[key], b[key]), key=len)
        behind, ahead = fewer[0].process, more[0].process
        if behind and ahead and ahead.role == "worker" and len(fewer) < len(more):
            fetched = len(behind.rows(Kind.FETCH)), len(ahead.rows(Kind.FETCH))
            if fetched[0] < fetched[1]:
                dropped.append(more[-1].site)
                del more[len(fewer) :]
    first.unordered, second.unordered = ([x for v in run.values() for x in v] for run in (a, b))
    reason = "one run's worker had fetched further ahead"
    return [SetAside("a worker's last lines", reason, site) for site in dict.fromkeys(dropped)]
