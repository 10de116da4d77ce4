"""Follows the code that runs on every step into the functions that it calls in other files.

train.py:    for x in loader: log_norms(model)
helpers.py:  def log_norms(model): ...   # hot, by way of that call
"""

from collections import defaultdict
from posixpath import basename

from detlint.analysis.project.objects import Resolver, Symbol, numbered
from detlint.analysis.project.summary import FunctionSummary, Site
from detlint.analysis.semantic.outside import HotCaller, Link, Sketch


def hot_functions(resolver: Resolver) -> dict[str, dict[int, HotCaller]]:
    """By file, those that their own file does not show to be hot. Each gets its shortest chain."""
    found: dict[str, dict[int, HotCaller]] = defaultdict(dict)
    pending: list[tuple[Symbol, Site, HotCaller]] = []
    for path, summary in resolver.summaries.items():
        for number, function in numbered(summary):
            for site in function.sites:
                unit, why = (site.unit, site.why) if site.unit else (function.unit, function.why)
                if unit and _passes_heat(site):
                    pending.append((Symbol(path, number), site, HotCaller(unit, why, (), ())))
    for caller, site, heat in pending:
        for target in resolver.targets(caller.path, site):
            (path, number), function = target.symbol, resolver.function(target.symbol)
            if function.unit or function.never_hot or function.readback or number in found[path]:
                continue
            hot = found[path][number] = _entering(function, path, caller, site, heat)
            later = filter(_passes_heat, function.sites)
            pending += [(target.symbol, each, hot) for each in later]
    return found


def _passes_heat(site: Site) -> bool:
    return bool(site.callee) and not (site.seldom or site.indirect)


def _entering(
    function: FunctionSummary, path: str, caller: Symbol, site: Site, heat: HotCaller
) -> HotCaller:
    origin, indirect, _ = heat.why.partition(", which")
    message = f"calls `{site.label}`"
    if not heat.chain:
        message += f" on every {heat.unit}"
        origin += f" in {basename(caller.path)}" * (caller.path != path)
    why = f"{origin}, which {'leads to' if indirect else 'calls'} `{function.name}`"
    names = dict(enumerate(function.parameters))
    arguments = tuple(
        (key if isinstance(key, str) else names.get(key, ""), Sketch(*sketch))
        for key, sketch in site.sketches
    )
    link = Link(caller.path, site.row, site.column, message)
    return HotCaller(heat.unit, why, (*heat.chain, link), arguments)
