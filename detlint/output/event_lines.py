"""The lines of `show --events`, as text and as JSON."""

import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator

from detlint.output.runtime_json import numbers_json
from detlint.output.runtime_text import numbers
from detlint.output.terminal import plural, printable
from detlint.runtime.compare.listing import EventType, Listed
from detlint.runtime.store.layout import Kind

_BATCH = 1000  # lines


def in_batches(lines: Iterator[str]) -> Iterator[str]:
    """Joined, since an unbuffered stream makes a system call for each."""
    while batch := list(itertools.islice(lines, _BATCH)):
        yield "\n".join(batch)


def text_lines(events: Iterable[Listed]) -> Iterator[str]:
    parts = functools.cache(_text_parts)
    seed, sync, entropy, draw = Kind.SEED, Kind.SYNC, Kind.ENTROPY, Kind.DRAW  # slow to look up
    for shared, step, value, count, values in events:
        who, what, gap, module = parts(shared)
        kind = shared.kind
        if kind is seed:
            detail = f" seed {value}"
        elif kind is sync:
            detail = f" {plural(count, 'wait')}, {plural(value, 'byte')}"
        else:
            detail = f" #{value:016x}" if value and kind is not entropy else ""
        if count > 1 and kind is draw:
            detail += f" x{count}"
        if values:
            detail += " " + numbers(values, math.prod(shared.form.shape) > len(values))
        yield f"{who}{step}{what}{gap if detail else ''}{detail}{module}"


def _text_parts(shared: EventType) -> tuple[str, ...]:
    """What comes before the step, after it, before the details, and after them."""
    form, site = shared.form, shared.site
    who = shared.process + (f":{site.thread}" if site.thread else "")
    words = [form.operator, str(list(form.shape)) if form.shape else "", form.dtype, form.name]
    made = " ".join(filter(None, words))
    what = f"  {_kind_name(shared.kind)}  {shared.place or '-'}" + (made and f"  {made}")
    parts = f"{who}  step ", what, "" if made else " ", site.module and f"  {site.module}"
    return tuple(map(printable, parts))


def json_lines(summary: object, events: Iterable[Listed]) -> Iterator[str]:
    """The summary's JSON, with `events` as its last field and one event on each line."""
    parts = functools.cache(_json_parts)
    line, separator = json.dumps(summary, indent=2).removesuffix("\n}") + ',\n  "events": [', ""
    for shared, step, value, _, values in events:
        yield line + separator
        who, what = parts(shared)
        listed = json.dumps(numbers_json(values)) if values else "[]"
        line = f'    {who}, "step": {step}, {what}, "hash": "{value:016x}", "values": {listed}}}'
        separator = ","
    yield line + "\n  ]\n}"


def _json_parts(shared: EventType) -> tuple[str, str]:
    """The fields before the step with the opening brace, and those between it and the hash."""
    form, site, place = shared.form, shared.site, shared.place
    who = {
        "kind": _kind_name(shared.kind),
        "process": shared.process,
        "thread": site.thread or None,
    }
    what = {
        "site": place and {"file": place.file, "line": place.line},
        "module": site.module or None,
        "operator": form.operator,
        "name": form.name,
        "shape": list(form.shape),
        "dtype": form.dtype or None,
        "device": form.device or None,
    }
    return json.dumps(who)[:-1], json.dumps(what)[1:-1]


def _kind_name(kind: Kind) -> str:
    return kind.name.lower().replace("_", "-")
