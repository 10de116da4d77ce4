"""The JSON of `show`, `verify` and `diff`. Its fields are a promise: add, never change."""

import math
from typing import Any

from detlint.runtime.compare.report import Divergence, Hazard, Report
from detlint.runtime.compare.summary import SiteSummary, Summary
from detlint.runtime.store.layout import Place
from detlint.runtime.store.trace import Event

VERSION = 1
Json = dict[str, Any]


def report_json(report: Report) -> Json:
    return {
        "version": VERSION,
        "verdict": report.verdict,
        "outcome": report.outcome,
        "divergence": report.divergence and _divergence(report.divergence),
        "hazards": [_hazard(hazard) for hazard in report.hazards],
        "tensors": [],
        "compared": {name.replace(" ", "_"): count for name, count in report.compared.items()},
        "unobserved": list(report.unobserved),
        "leftovers": [leftover.file for leftover in report.leftovers],
        "environment": {name: list(values) for name, values in report.environment.items()},
        "runs": [
            {"trace": run.trace, "exit_code": run.exit_code, "draws": run.draws, "steps": run.steps}
            for run in report.runs
        ],
    }


def summary_json(summary: Summary) -> Json:
    return {
        "version": VERSION,
        "exit_code": summary.trace.exit_code,
        "draws": summary.trace.draw_count,
        "steps": summary.trace.step_count,
        "sites": [_site(site) for site in summary.sites],
        "seedings": [
            {**_flat(s.place), "generator": s.generator, "kind": s.kind, "count": s.count}
            for s in summary.seedings
        ],
        "hazards": [_hazard(hazard) for hazard in summary.hazards],
        "unobserved": summary.unobserved,
    }


def event_json(event: Event) -> Json:
    form = event.form
    return {
        "kind": event.kind.name.lower().replace("_", "-"),
        "process": event.process.name,
        "thread": event.site.thread or None,
        "step": event.step,
        "site": _place(event.place),
        "module": event.site.module or None,
        "operator": form.operator,
        "name": form.name,
        "shape": list(form.shape),
        "dtype": form.dtype or None,
        "device": form.device or None,
        "hash": f"{event['value']:016x}",
        "values": [number if math.isfinite(number) else str(number) for number in event.numbers],
    }


def _place(place: Place | None) -> Json | None:
    return place and {"file": place.file, "line": place.line}


def _flat(place: Place | None) -> Json:
    return _place(place) or {"file": "", "line": 0}


def _divergence(found: Divergence) -> Json:
    side = found.sides[0] or found.sides[1]
    return {
        "cause": found.cause,
        "message": found.message,
        "help": found.help,
        "rule": found.rule,
        "process": found.process,
        "step": found.step,
        "site": _place(found.site),
        "origin": _place(found.origin),
        "library": _place(side.library) if side else None,
        "module": (side.module or None) if side else None,
    }


def _hazard(hazard: Hazard) -> Json:
    return {
        "kind": hazard.kind,
        "message": hazard.message,
        "help": hazard.help,
        "rule": hazard.rule,
        "site": _place(hazard.site),
        "origin": _place(hazard.origin),
    }


def _site(site: SiteSummary) -> Json:
    return {
        **_flat(site.place),
        "draws": site.draws,
        "generator": site.generator,
        "seeded": site.how,
        "seeded_at": _place(site.seeded_at),
        "operators": sorted(site.operators),
        "modules": sorted({module for _, module in site.beneath if module}),
    }
