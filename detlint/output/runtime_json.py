"""The JSON of `show`, `verify` and `diff`. Its fields are a promise: add, never change."""

import math
from collections.abc import Sequence
from typing import Any

from detlint.output.repairs import patch_text
from detlint.output.sync_json import syncs_json
from detlint.runtime.compare.report import (
    Bisection,
    Divergence,
    Hazard,
    Repairs,
    Report,
    StateRow,
    TensorRow,
)
from detlint.runtime.compare.summary import SiteSummary, Summary
from detlint.runtime.store.layout import Place

VERSION = 1
Json = dict[str, Any]


def report_json(report: Report) -> Json:
    return {
        "version": VERSION,
        **_bisection(report.bisection),
        "verdict": report.verdict,
        "outcome": report.outcome,
        "divergence": report.divergence and _divergence(report.divergence),
        "hazards": [_hazard(hazard) for hazard in report.hazards],
        "tensors": [_tensor(row) for row in report.tensors],
        "state": [_state(row) for row in report.state],
        "compared": {name.replace(" ", "_"): count for name, count in report.compared.items()},
        "unobserved": list(report.unobserved),
        "set_aside": [
            {"what": each.what, "reason": each.reason, "site": _place(each.site)}
            for each in report.set_aside
        ],
        "notes": list(report.notes),
        **_repairs(report.repairs),
        "leftovers": [leftover.file for leftover in report.leftovers],
        "environment": {name: list(values) for name, values in report.environment.items()},
        "syncs": [syncs_json(run.syncs) for run in report.runs],
        "runs": [
            {"trace": run.trace, "exit_code": run.exit_code, "draws": run.draws, "steps": run.steps}
            | {"stopped": run.stopped}
            for run in report.runs
        ],
    }


def _repairs(repairs: Repairs | None) -> Json:
    return {
        "repairs": [
            {"cause": each.cause, "origin": _place(each.origin), "patch": patch_text(each.files)}
            | {"message": f"{each.problem}: {each.action}"}
            for each in (repairs.mended if repairs else ())
        ],
        "patch": patch_text(repairs.files) if repairs and repairs.files else None,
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
        "syncs": syncs_json(summary.syncs),
    }


def numbers_json(numbers: Sequence[float]) -> list[float | str]:
    """JSON has no NaN and no infinity."""
    return [number if math.isfinite(number) else str(number) for number in numbers]


def _measure(size: float | None) -> float | None:
    return size if size is not None and math.isfinite(size) else None


def _tensor(row: TensorRow) -> Json:
    smaller = row.smaller and {
        "dtype": row.smaller.dtype,
        "rel_diff": _measure(row.smaller.rel_diff),
        "max_abs_diff": _measure(row.smaller.max_abs_diff),
    }
    return {
        "name": row.name,
        "step": row.step,
        "process": row.process,
        "occurrence": row.occurrence,
        "status": row.status,
        "shapes": row.shapes,
        "dtypes": row.dtypes,
        "rel_diff": _measure(row.rel_diff),
        "max_abs_diff": _measure(row.max_abs_diff),
        "mean_abs_diff": _measure(row.mean_abs_diff),
        "max_at": row.max_at,
        "values": row.values and numbers_json(row.values),
        "smaller": smaller,
        "note": row.note or None,
    }


def _state(row: StateRow) -> Json:
    return {
        "name": f"{row.name} ({row.process})" if row.process else row.name,
        "status": row.status,
        "detail": row.detail,
        "kind": row.kind,
        "evidence": row.evidence.value,
        "origin": _place(row.origin),
        "help": "\n".join([row.help, *row.paste]),
    }


def _place(place: Place | None) -> Json | None:
    return place and {"file": place.file, "line": place.line}


def _flat(place: Place | None) -> Json:
    return _place(place) or {"file": "", "line": 0}


def _divergence(found: Divergence) -> Json:
    side = found.sides[0] or found.sides[1]
    return {
        "cause": found.cause,
        "evidence": found.evidence.value,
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


def _bisection(found: Bisection | None) -> Json:
    return {"commit": found.commit, "skipped": list(found.skipped)} if found else {}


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
