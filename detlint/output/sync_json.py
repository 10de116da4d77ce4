"""The `syncs` field of the JSON of `show`, `verify` and `diff`. Add to it, never change it."""

from typing import Any

from detlint.runtime.compare.syncs import SyncCounts, SyncSite
from detlint.runtime.store.layout import Place


def syncs_json(counts: SyncCounts | None) -> dict[str, Any] | None:
    if counts is None:
        return None
    return {
        "estimate": counts.device is None,
        "device": counts.device,
        "process": counts.process,
        "compiled": counts.has_compiled_code,
        "total": counts.total._asdict(),
        "per_step": counts.per_step and counts.per_step._asdict(),
        "sites": [_site(site) for site in counts.sites],
    }


def _site(site: SyncSite) -> dict[str, Any]:
    source, widened = site.source, site.source.widened
    return {
        **(_place(source.place) or {"file": "", "line": 0}),
        "kind": source.kind.value,
        "operator": source.operator,
        "library": _place(source.library),
        "backward": source.in_backward,
        "count": site.count,
        "per_step": site.count_per_step,
        "steps": site.steps,
        "syncs": site.total.syncs,
        "bytes": site.total.bytes,
        "widened": widened
        and {"from": widened.narrow, "to": widened.wide, "site": _place(widened.place)},
    }


def _place(place: Place | None) -> dict[str, Any] | None:
    return place and {"file": place.file, "line": place.line}
