"""The control-flow graph and reaching definitions, against what Python does when it runs."""

import contextlib
import random

import libcst as cst
import pytest

from detlint.analysis.context import Context, RuleOptions
from detlint.analysis.semantic.dataflow import walk
from detlint.analysis.semantic.scopes import Origin
from detlint.analysis.syntax.nodes import NOT_LITERAL, last_name, literal
from tests.static.helpers import findings, parse_in_full, tidy


def analysed(source):
    return Context(parse_in_full(tidy(source)), RuleOptions())


def calls(context, name):
    return [call for call in context.tree.all(cst.Call) if last_name(call.func) == name]


def seen_by(call, context):
    return {literal(each.value) for each in context.names.definitions(call.args[-1].value)}


@pytest.mark.parametrize(
    ("source", "values"),
    [
        ("x = 1\nx = 2\nprobe(x)", {2}),
        ("x = 1\nif a:\n x = 2\nelif b:\n x = 3\nelse:\n x = 4\nprobe(x)", {2, 3, 4}),
        ("x = 1\nfor a in b:\n if a:\n  x = 2\n  continue\n x = 3\n probe(x)", {3}),
        ("x = 1\nfor a in b:\n probe(x)\n if a:\n  x = 2\n  continue\n x = 3", {1, 2, 3}),
        ("x = 1\nfor a in b:\n x = 2\n break\nelse:\n probe(x)", {1}),
        ("x = 1\nwhile True:\n x = 2\n if a:\n  break\n x = 3\nprobe(x)", {2}),
        ("x = 1\ntry:\n x = 2\n f()\n x = 3\nexcept E:\n probe(x)", {1, 2, 3}),
        ("x = 1\ntry:\n x = 2\nexcept E:\n raise\nprobe(x)", {2}),
        ("x = 1\ntry:\n x = 2\nfinally:\n f()\nprobe(x)", {2}),
        ("x = 1\ntry:\n x = 2\nfinally:\n probe(x)", {1, 2}),
        ("x = 1\nwith f():\n x = 2\nprobe(x)", {2}),
        ("x = 1\nwith suppress(E):\n x = 2\nprobe(x)", {1, 2}),
        ("x = 1\nmatch a:\n case 1:\n  x = 2\n case _:\n  x = 3\nprobe(x)", {2, 3}),
        ("x = 1\nmatch a:\n case 1:\n  x = 2\nprobe(x)", {1, 2}),
        ("x = 1\nif a and (x := 2):\n pass\nprobe(x)", {1, 2}),
        ("x = 1\n(x := 2) and probe(x)", {2}),
        ("x = 1\nlater = (probe(x) for a in b)\nx = 2", {1, 2}),
        ("x = 1\ndef f():\n global x\n x = 2\nx = 3\nprobe(x)", {2, 3}),
    ],
)
def test_the_bindings_that_reach_a_read(source, values):
    context = analysed(source)

    assert seen_by(*calls(context, "probe"), context) == values


def random_block(rng, numbers, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["set", "probe", "exit"] + ["if", "for", "while", "try"] * (depth < 3))

        def inner(header, looping=in_loop):
            return [header, *(f" {x}" for x in random_block(rng, numbers, depth + 1, looping))]

        if kind == "set":
            lines.append(f"x = {next(numbers)}")
        elif kind == "probe":
            lines.append(f"probe({next(numbers)}, x)")
        elif kind == "exit":
            ways = ["return", "raise KeyError", "may_raise()"] + ["break", "continue"] * in_loop
            lines += ["if coin():", f" {rng.choice(ways)}"]
        elif kind == "try":
            rest = rng.choice(
                [["except KeyError:"], ["finally:"], ["except:", "else:", "finally:"]]
            )
            lines += [line for header in ("try:", *rest) for line in inner(header)]
        else:
            header = {"if": "if coin():", "for": "for _ in 'ab':", "while": "while coin():"}[kind]
            lines += inner(header, in_loop or kind != "if") + inner("else:") * rng.randint(0, 1)
    return lines


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(4))
def test_every_value_that_a_run_reads_was_foreseen(seed):
    rng, observed = random.Random(seed), set()

    def may_raise():
        if rng.random() < 0.5:
            raise KeyError

    for _ in range(15):
        body = ["x = 0", *random_block(rng, iter(range(1, 9999)), 0, False), "probe(0, x)"]
        source = "def run():\n" + "".join(f" {line}\n" for line in body)
        reads = set()
        scope = {"coin": lambda: rng.random() < 0.45, "may_raise": may_raise}
        scope["probe"] = lambda *read, reads=reads: reads.add(read)
        exec(source, scope)
        for _ in range(60):
            with contextlib.suppress(KeyError):
                scope["run"]()
        context = analysed(source)
        foreseen = {
            (literal(call.args[0].value), value)
            for call in calls(context, "probe")
            for value in seen_by(call, context)
        }
        assert reads <= foreseen, source
        observed |= reads
    assert len(observed) > 30


def test_what_can_run_between_two_steps():
    context = analysed(
        """
        for a in b:
            first()
            if a:
                skipped()
                continue
            if c:
                passed()
            second()
            after()
        """
    )
    first, second, passed = (calls(context, name)[0] for name in ("first", "second", "passed"))
    graph = context.names.graph(first)

    between = [step for step in graph.between(first, second) if type(step) is cst.Expr]

    assert [step.value for step in between] == [passed]
    assert graph.dominates(first, second)
    assert not graph.dominates(passed, second)


def test_too_many_bindings_are_unknown_and_lose_no_read():
    context = analysed("x = 0\n" + "if a:\n x = 1\n" * 100 + "probe(x)")
    read = calls(context, "probe")[0].args[0].value

    assert [each.origin for each in context.names.definitions(read)] == [Origin.OTHER]
    assert context.names.reads(context.names.bindings.all[0]) == [read]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_later_read_of_too_many_bindings_is_unknown_whichever_is_asked_first(direction):
    many = "x = 0\n" + "if a:\n x = 1\n" * 100
    context = analysed(many + "probe(x)\nif b:\n x = 2\nprobe(x)\nx = 3\nprobe(x)")
    seen = {call: seen_by(call, context) for call in calls(context, "probe")[::direction]}

    assert [seen[call] for call in calls(context, "probe")] == [{NOT_LITERAL}, {NOT_LITERAL}, {3}]


def test_too_many_bindings_lose_no_method_that_is_called_on_them():
    context = analysed("x = 0\nx.early()\n" + "if a:\n x = 1\n" * 100 + "x.late()")
    first, *_, last = context.names.bindings.all

    assert context.names.methods_called(first) == {"early", "late"}
    assert context.names.methods_called(last) == {"late"}


def test_a_walk_says_when_it_was_cut_short():
    nodes = [cst.Integer(str(n)) for n in range(5)]

    assert walk(nodes[0], lambda _: nodes, most=5).complete
    assert not walk(nodes[0], lambda _: nodes, most=4).complete


@pytest.mark.parametrize(("copies", "codes"), [(3, ["DET404"]), (500, [])])
def test_a_rule_is_quiet_where_it_cannot_follow_a_value_to_the_end(copies, codes):
    source = "import torch\nx = torch.empty(3)\ny = x + 1\n" + "x = x\n" * copies

    assert [each.code for each in findings(source, "DET404")] == codes
