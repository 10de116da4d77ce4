"""Runs that split their DTensors over different numbers of ranks. Only whole dumps line up."""

from collections.abc import Sequence
from dataclasses import replace

from detlint.runtime.compare.dumps.folders import compare_folders
from detlint.runtime.compare.report import Report, SetAside
from detlint.runtime.compare.settings import Settings
from detlint.runtime.store.layout import Kind
from detlint.runtime.store.trace import Trace

_RESULTS = {
    "batches": (Kind.BATCH,),
    "losses": (Kind.LOSS,),
    "weights": (Kind.INITIAL, Kind.WEIGHT, Kind.LOADED, Kind.FINAL),
    "readbacks": (Kind.READBACK,),
    "saved tensors": (Kind.SAVED,),
}
_WHY = "the runs have different numbers of ranks"


def compare_across_world_sizes(traces: Sequence[Trace], settings: Settings) -> Report | None:
    """None unless these are two such runs."""
    sizes = {max(trace.facts("world"), default=1) for trace in traces}
    if len(traces) != 2 or len(sizes) == 1 or not any(trace.facts("shard") for trace in traces):
        return None
    report = compare_folders([trace.path for trace in traces], traces, settings)
    report = replace(report, set_aside=(SetAside("draws, printed text and written files", _WHY),))
    processes = [process for trace in traces for process in trace.processes]
    others = [
        name for name, kinds in _RESULTS.items() if any(len(p.rows(*kinds)) for p in processes)
    ]
    if not others:
        return report
    doubt = f"Their {', '.join(others)} were not compared, since {_WHY}."
    report = replace(report, unobserved=(*report.unobserved, doubt))
    if report.verdict != "identical":
        return report
    return replace(
        report, verdict="inconclusive", outcome="All dumps agree, and nothing else lines up."
    )
