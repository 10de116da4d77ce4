"""Runs the examples that each rule carries."""

import inspect
import re

import pytest

from detlint.rules import all_rules
from tests.static.helpers import findings, fixed, tidy


def examples(kind):
    return [
        pytest.param(rule, example, id=f"{code}-{number}")
        for code, rule in all_rules().items()
        for number, example in enumerate(getattr(rule, kind))
    ]


def codes_for(rule):
    return () if rule.code == "DET002" else (rule.code,)  # it judges only the rules that ran


@pytest.mark.parametrize(("rule", "source"), examples("flagged"))
def test_exactly_the_marked_lines_are_flagged(rule, source):
    marked = [
        row for row, line in enumerate(tidy(source).split("\n"), 1) if line.endswith("# here")
    ]

    found = findings(source, *codes_for(rule))

    assert marked
    assert [(each.code, each.location.row) for each in found] == [(rule.code, r) for r in marked]


@pytest.mark.parametrize(("rule", "source"), examples("clean"))
def test_clean_examples_are_quiet(rule, source):
    assert findings(source, *codes_for(rule)) == []


@pytest.mark.parametrize(("rule", "pair"), examples("fixed"))
def test_fixes_give_the_stated_code_and_remove_the_finding(rule, pair):
    before, after = pair

    assert fixed(before, *codes_for(rule)) == tidy(after) != tidy(before)
    assert findings(after, *codes_for(rule)) == []


@pytest.mark.parametrize(("rule", "source"), examples("flagged"))
def test_fixing_with_every_rule_parses_and_is_stable(rule, source):
    once = fixed(source)

    assert fixed(once) == once
    assert once.count("# here") == source.count("# here")
    if rule.code != "DET001":
        compile(once, "fixed.py", "exec")


@pytest.mark.parametrize("rule", all_rules().values(), ids=all_rules())
def test_every_rule_is_documented_and_filed_under_its_name(rule):
    assert re.fullmatch(r"DET\d{3}", rule.code)
    assert type(rule).__module__.endswith("." + rule.name.replace("-", "_"))
    assert "Why it matters:" in inspect.getdoc(rule)
    assert rule.flagged and rule.clean
