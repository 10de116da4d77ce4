"""Building the tree with Python's parser gives what libcst's parser gives."""

import dataclasses
import importlib.util
import sysconfig
from pathlib import Path

import libcst as cst
import pytest

from detlint.analysis.context import RuleOptions
from detlint.analysis.syntax.from_ast import parse_bare
from detlint.analysis.syntax.from_ast_expressions import NeedsLibcstError
from detlint.analysis.syntax.layout import Layout
from detlint.analysis.syntax.nodes import literal
from detlint.analysis.syntax.tree import Tree
from detlint.lint import parsed_file
from detlint.lint.settings import Profile
from detlint.rules import all_rules
from tests.static.helpers import DRAW, findings, parse_in_full, tidy
from tests.static.in_process import check_text

COVERED = [
    "x[1, 2], x[(1, 2)], x[(1), (2)], x[((1), (2))], x[(a > 0), :], x[()], x[1,], x[(1,)], x[::2]",
    "é[(i, j)], é[(i), (j)], f'{x[0, 1]}'",
    "f(a, k=1, *b, **c); g(x for x in y)\nh(); i();\nif a: b; c\nelse: d",
    "if a:\n    b\nelif c:\n    d\nelse:\n    if e:\n        f",
    "'a' \"b\" f'{c!r:>{width}.{d}}' f'{e=}'\nb'a' b'b'\nr'\\d', 0x10, 1_0.5, 2j, 1e999, ...",
    "a and b and (c or d) and not e, a < b is not c not in d, -a ** ~b @ +c",
    "@a\n@b(c)\nasync def f(a, /, b=1, *, c: int = 2, **d) -> e:\n    await g\n    yield h",
    "def f(*a: b, c):\n    global d, e\n    yield from g\n    return *a, c\nlambda x, *y: (z := x)",
    "class A(B, metaclass=C, **d):\n\tx: int\n\ty: int = 1\n\tdef f(self): pass",
    "try:\n    a\nexcept (B, C) as d:\n    raise E from d\nelse:\n    f\nfinally:\n    del g, h",
    "with a as (b, c), d:\n    assert e, f\nwith (g as h, i):\n    del (j)",
    "for a, *b in c:\n    break\nelse:\n    d //= 2\nwhile e:\n    continue",
    "{**a, b: c}, {d, *e}, {n for n in o}, [*p] if q else r",
    "{f: g for h in i if j if k for l in m}",
    "import a.b as c, d\nfrom . import e\nfrom ...f.g import (h as i, j)\nfrom k import *",
    "\fdef f():\n    x = '''\n a\n'''  # b\n\n    # c\n    return (\n1)",
    "match a:\n    case 1 | (-2) | b.c | None:d\n    case E() as f if g:\n        h\n    case _: i",
    "'é😀', (a).b('噪', c(d))(e), (f(g)), f'''{h()}\\n é\n {i(j)}''' f'{k()}'",
    "x = 0x" + "f" * 5_000,
]
LEFT_TO_LIBCST = [
    "match a:\n    case [b]: c",
    "if a: \\\n    b",
    "x[*a]",
    "t'{a}' if b else t'{c}'\ntype A = int",
]


def library_files(package, pattern):
    folder = Path(importlib.util.find_spec(package).origin).parent
    return sorted(folder.glob(pattern))


def assert_same(ours, theirs):
    """Every field that a bare node has, labels and operators included."""
    if isinstance(ours, cst.BaseString | cst.BaseNumber):
        assert literal(ours) == literal(theirs)
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(ours, cst.CSTNode):
        assert type(ours) is type(theirs)
        for field in dataclasses.fields(ours):
            is_layout = "whitespace" in field.name or field.name == "comma"
            if hasattr(ours, field.name) and not is_layout:
                assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    else:
        assert ours == theirs


def assert_same_tree_and_places(text):
    parses = parse_bare(text), parse_in_full(text)
    assert_same(*(each.module for each in parses))
    places = []
    for parsed in parses:
        tree = Tree(parsed.module)
        layout = Layout(parsed, tree)
        # Innermost first, so that each statement is parsed alone. No rule marks a block.
        nodes = [n for n in tree.subtree(tree.module)[:0:-1] if not isinstance(n, cst.BaseSuite)]
        places.append(list(map(layout.span, nodes)))
    assert places[0] == places[1]


def both_ways(text, monkeypatch):
    def refuse(text):
        raise NeedsLibcstError

    profile = Profile(frozenset(all_rules()), RuleOptions())
    quick = check_text(text, "a.py", profile)
    with monkeypatch.context() as patch:
        patch.setattr(parsed_file, "parse_bare", refuse)
        slow = check_text(text, "a.py", profile)
    assert not quick.errors
    return quick, slow


@pytest.mark.parametrize("text", COVERED, ids=range(len(COVERED)))
def test_each_kind_of_syntax(text):
    assert_same_tree_and_places(text)


@pytest.mark.parametrize("name", ["asyncio/tasks", "dataclasses", "fractions", "statistics"])
def test_the_standard_library(name):
    text = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text("utf-8")
    try:
        assert_same_tree_and_places(text)
    except NeedsLibcstError:
        pytest.skip("this Python's copy uses syntax that is left to libcst")


@pytest.mark.parametrize("tail", LEFT_TO_LIBCST)
def test_what_the_shortcut_leaves_is_still_checked(tail):
    with pytest.raises(NeedsLibcstError):
        parse_bare(tail)

    assert [each.code for each in findings(DRAW + tail)] == ["DET101"]


def test_a_statement_that_libcst_cannot_parse_alone_is_still_placed():
    [finding] = findings("import torch\n(x): int = torch.rand(1)")

    assert finding.location == (2, 12)


@pytest.mark.parametrize("code", all_rules())
def test_findings_and_fixes_in_the_examples(code, monkeypatch):
    rule = all_rules()[code]
    for example in (*rule.flagged, *rule.clean, *(before for before, _ in rule.fixed)):
        quick, slow = both_ways(tidy(example), monkeypatch)

        assert quick == slow


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "pattern"),
    [("stable_baselines3", "**/*.py"), ("diffusers", "schedulers/scheduling_d*.py")],
)
def test_findings_and_fixes_in_real_packages(package, pattern, monkeypatch):
    found = 0
    for path in library_files(package, pattern):
        quick, slow = both_ways(path.read_text("utf-8"), monkeypatch)

        assert quick == slow, path
        found += len(quick.diagnostics)
    assert found > 10
