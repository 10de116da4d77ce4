"""A verdict and its hazards depend neither on what things are called, nor on the source being
there afterwards."""

import ast
from pathlib import Path

import libcst as cst
import pytest

from detlint.runtime.compare.settings import Settings
from detlint.runtime.compare.summary import summarise
from detlint.runtime.compare.verdict import compare_runs
from detlint.runtime.store.reader import read_trace
from tests.runtime.twin_format import read_twins

# Each is the name that would mislead a reader of that side.
DISGUISES = {"bad": "validate_preview_{}", "good": "train_{}_epoch_rank"}
# These lean on the source or on the run's details most, and are run by default.
QUICK = {"noise-in-a-function-named-for-evaluation", "previews-on-every-step", "no-grad-noise"}
QUICK |= {"epoch-plus-index", "workers-shuffle-differently", "weights-filled-through-data"}


def own_names(source):
    """Variables, parameters and functions that nothing refers to as an attribute or keyword."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    names |= {n.name for n in nodes if isinstance(n, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.keyword(arg=name) | ast.alias(asname=None, name=name) | ast.alias(asname=name):
                names.discard(name)
            case ast.ClassDef(body=body):
                for member in body:
                    names.discard(getattr(member, "name", None))
                    for target in getattr(member, "targets", []):
                        names -= {n.id for n in ast.walk(target) if isinstance(n, ast.Name)}
    return {name for name in names if not name.startswith("__")}


def own_methods(source):
    """Those that are only ever called on the program's own objects, and override nothing."""
    tree = ast.parse(source)
    classes = (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    return {getattr(m, "name", "") for owner in classes for m in owner.body} & RENAMED_METHODS


RENAMED_METHODS = {"preview", "reset", "reset_parameters", "set_epoch", "init_weights", "apply"}


class Renamer(cst.CSTTransformer):
    """Keeps every line where it is."""

    def __init__(self, source, pattern):
        methods = own_methods(source)
        names = sorted(own_names(source) | methods)
        self.methods = methods
        self.new = {name: pattern.format(number) for number, name in enumerate(names)}

    def leave_Name(self, original, updated):
        return updated.with_changes(value=self.new.get(original.value, original.value))

    def leave_Attribute(self, original, updated):
        is_own = original.attr.value in self.methods
        return updated if is_own else updated.with_changes(attr=original.attr)


def record(forks, twin, side, source):
    """Run the program, and return a function that judges its traces afresh."""
    Path("train.py").write_text(source)
    forks.ranks = "ranks" in twin.traits
    if twin.is_hazard or (twin.cause == "none" and "variant" not in twin.traits):
        forks.hazards("train.py")
        return lambda: (None, lines_of(summarise(read_trace(Path("trace"))).hazards))
    against = ["train.py", "variant"] if "variant" in twin.traits else None
    scope = "results" if against or "results" in twin.traits else "all"
    runs = forks.report(["train.py"], against, scope, rerun=False).runs

    def judge():
        report = compare_runs([read_trace(Path(run.trace)) for run in runs], Settings(scope))
        return report.verdict, lines_of(report.hazards)

    return judge


def lines_of(hazards):
    return [(h.kind, h.help, h.site and h.site.line, h.origin and h.origin.line) for h in hazards]


def sides():
    for twin in read_twins():
        marks = () if twin.name in QUICK else pytest.mark.e2e
        side = "good" if twin.cause == "none" else "bad"
        yield pytest.param(twin, side, id=twin.name, marks=marks)


@pytest.mark.parametrize(("twin", "side"), list(sides()))
def test_neither_names_nor_deleting_the_source_change_anything(forks, twin, side, monkeypatch):
    source = twin.source(side)
    renamed = cst.parse_module(source).visit(Renamer(source, DISGUISES[side])).code
    assert "learn" not in renamed

    judge = record(forks, twin, side, source)
    expected = judge()
    Path("train.py").unlink()
    assert judge() == expected

    Path("renamed").mkdir()
    monkeypatch.chdir("renamed")
    assert record(forks, twin, side, renamed)() == expected
