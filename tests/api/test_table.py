"""Which dumps are paired, selected and shown, and what a tolerance does to the rest of a trace."""

import json
import os
import re
import subprocess
import threading
import tracemalloc
from pathlib import Path

import pytest
import torch
from torch import nn

import detlint
from tests.api.helpers import command, compare, diff_json, record, refusal, statuses
from tests.runtime.helpers import DETLINT


def test_the_table_is_in_execution_order_and_marks_the_first_difference():
    x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    y = torch.tensor([[[1.0, 2.0], [3.5, 4.0]]], dtype=torch.float16)
    record("a", {"z": x, "m": x}, {"z": x, "a": x})
    record("b", {"z": x, "m": x}, {"z": y, "a": -x})

    result = command("diff", "a", "b")

    assert result.status == 1 and result.stdout == f"{detlint.diff('a', 'b')}\n"
    table = result.stdout.split("\n\n")[3].splitlines()
    assert [re.sub(r"(?<=\S)  +", " | ", line) for line in table] == [
        "  name | step | status | shape | dtype | rel_diff | max_abs | mean_abs | at | values",
        "  z | 0 | identical | [2, 2] | float32",
        "  m | 0 | identical | [2, 2] | float32",
        "> z | 1 | different | [2, 2] / [1, 2, 2] | float32 / float16 | 3.95e-03 | 5.00e-01"
        " | 1.25e-01 | [1, 0] | 3 / 3.5",
        "      in float16: rel_diff 3.95e-03, max_abs 5.00e-01",
        "  a | 1 | different | [2, 2] | float32 | 2.00e+00 | 8.00e+00 | 5.00e+00 | [1, 1] | 4 / -4",
    ]


def test_the_json_and_the_site():
    compare({"logits": torch.tensor([[1.0, 1.0]])}, {"logits": torch.tensor([[1.0, 3.0]])})
    report = diff_json("a", "b")
    (row,) = report["tensors"]
    expected = {"name": "logits", "step": 0, "status": "different", "max_abs_diff": 2}
    assert row.items() >= {**expected, "max_at": [0, 1], "rel_diff": pytest.approx(1 / 3)}.items()
    site = report["divergence"]["site"]
    assert "detlint.dump(" in Path(site["file"]).read_text().splitlines()[site["line"] - 1]


def test_a_long_table_is_shown_around_the_first_difference():
    record("a", *({"x": step} for step in range(300)))
    record("b", *({"x": min(step, 199)} for step in range(300)))
    text = command("diff", "a", "b").stdout
    assert re.search(r"^> x +200 ", text, re.MULTILINE) and text.count("\n") < 80
    assert "190 before: 190 identical" in text and "50 more: 50 different" in text
    assert len(diff_json("a", "b")["tensors"]) == 300


def test_two_values_are_printed_with_digits_enough_to_differ():
    assert " 1 / 1.0000000000000002\n" in str(compare({"x": 1.0}, {"x": 1 + 2**-52}))


def test_dumps_pair_by_name_whatever_their_order():
    assert compare({"x": 1, "y": 2}, {"y": 2, "x": 1}).verdict == "identical"


def test_dumps_of_one_name_pair_by_occurrence():
    for folder, numbers in ("a", [1, 2, 3]), ("b", [1, 3, 2]):
        with detlint.trace(folder):
            for number in numbers:
                detlint.dump("x", number)
    report = detlint.diff("a", "b")
    assert [(row.occurrence, row.values) for row in report.tensors] == [
        (0, None),
        (1, (2, 3)),
        (2, (3, 2)),
    ]
    assert "> x #2" in str(report)


def test_threads_may_dump_in_any_order():
    for folder, numbers in ("a", [1, 2]), ("b", [2, 1]), ("c", [2, 3]):
        with detlint.trace(folder):
            for number in numbers:
                thread = threading.Thread(target=detlint.dump, args=("x", number))
                thread.start()
                thread.join()
    assert [detlint.diff("a", other).verdict for other in "bc"] == ["identical", "diverged"]


def test_what_only_one_run_has_is_listed_where_it_happened():
    report = compare({"x": 1, "old": 1, "y": 1}, {"x": 1, "y": 1, "new": 1})
    assert list(statuses(report).items()) == [
        ("x", "identical"),
        ("old", "skipped"),
        ("y", "identical"),
        ("new", "skipped"),
    ]
    assert report.verdict == "identical"
    assert "only run 1 has it: old.\nSkipped, since only run 2 has it: new." in str(report)


def test_runs_that_share_no_dump_are_not_identical_though_their_draws_agree():
    for name in "ab":
        with detlint.trace(name):
            detlint.dump(name, torch.rand(2, generator=torch.Generator()))
    assert command("diff", "a", "b").status == 2


def test_filters():
    record("a", *[{"attn.q": 0, "mlp": 0}] * 4)
    record("b", *({"attn.q": step // 3, "mlp": 1} for step in range(4)))

    def chosen(*words):
        report = diff_json("a", "b", *words)
        return report["verdict"], [(row["name"], row["step"]) for row in report["tensors"]]

    assert chosen("--filter", r"\.q$") == ("diverged", [("attn.q", step) for step in range(4)])
    assert chosen("--start-step", 3) == ("diverged", [("attn.q", 3), ("mlp", 3)])
    narrow = ("--filter", "attn", "--start-step", 1, "--end-step", 2)
    assert chosen(*narrow) == ("identical", [("attn.q", 1), ("attn.q", 2)])
    assert "`attn` from step 1 through step 2 were" in command("diff", "a", "b", *narrow).stdout
    assert chosen("--filter", "atn") == chosen("--start-step", 4) == ("inconclusive", [])


def test_a_resumed_runs_dumps_line_up():
    record("a", *({"x": step} for step in range(4)))
    record("b", {"x": 2}, {"x": 3})
    report = detlint.diff("a", "b", compare="results", step_offset=2, start_step=2)
    assert (report.verdict, [row.step for row in report.tensors]) == ("identical", [2, 3])
    assert detlint.diff("a", "b", compare="results").verdict == "diverged"


def test_a_variants_evaluation_does_not_stand_for_training():
    model = nn.Linear(1, 1)
    for folder, evaluates in ("a", False), ("b", True):
        with detlint.trace(folder, dump="Linear"):
            if evaluates:
                with torch.no_grad():
                    model(torch.zeros(1))
            model(torch.ones(1))
    report = detlint.diff("a", "b", compare="results")
    assert [row.status for row in report.tensors] == ["skipped", "identical"]


def train(folder, scale=1.0, seed=0):
    with detlint.trace(folder):
        torch.manual_seed(seed)
        model = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            (model(torch.randn(4, 3)).square().mean() * scale).backward()
            optimizer.step()
    return folder


def test_a_tolerance_applies_to_losses_and_sets_hashes_aside():
    train("a"), train("b", scale=1.001)
    assert [detlint.diff("a", "b", rtol=r).verdict for r in (None, 1e-5)] == ["diverged"] * 2
    accepted = detlint.diff("a", "b", rtol=0.01)
    assert accepted.verdict == "identical" and "were set aside" in str(accepted)
    assert str(accepted).startswith("Equal within the tolerance (rtol 0.01, atol 0).")


def test_draws_stay_exact_under_a_tolerance():
    report = detlint.diff(train("a"), train("b", seed=1), atol=1e9)
    assert (report.verdict, report.divergence.cause) == ("diverged", "different-seed")


def test_a_draw_that_explains_a_dump_is_the_cause():
    for seed in 1, 2:
        with detlint.trace(str(seed)):
            detlint.dump("x", torch.rand(3, generator=torch.Generator().manual_seed(seed)))
    assert detlint.diff("1", "2").divergence.cause == "different-seed"
    assert detlint.diff("1", "2", compare="draws").tensors == ()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--filter", "("], "not a regular expression"),
        (["--rtol", "-1"], "rtol -1.0: a tolerance is"),
        (["--atol", "nan"], "atol nan: a tolerance is"),
        (["--threshold", "inf"], "threshold inf: a tolerance is"),
        (["--threshold", "1", "--atol", "1"], "not both"),
        (["--start-step", "3", "--end-step", "2"], "is before the start step"),
        (["--compare", "draws", "--rtol", "1"], "only draws are compared"),
        (["--html", "train.py/page.html"], "cannot write here"),
        (["--html", "nowhere/page.html"], "there is no folder nowhere"),
    ],
)
def test_a_wrong_option_is_refused_before_any_run(words, said):
    Path("train.py").write_text("open('ran', 'w')")
    assert said in refusal(command("diff", *words, "a", "b"))
    assert said in refusal(command("verify", *words, "train.py"))
    assert not Path("ran").exists() and not Path(".detlint").exists()


@pytest.mark.parametrize(
    "options",
    [{"compare": "draw"}, {"start_step": -1}, {"rtol": "1"}, {"end_step": "3"}, {"filter": 3}],
)
def test_a_wrong_keyword_is_refused(options):
    with pytest.raises(detlint.DetlintError, match=next(iter(options))):
        detlint.diff(record("a", x=1), "a", **options)


def test_one_folder_given_twice_is_pointed_out():
    assert "with itself" not in str(compare({"x": 1}, {"x": 1}))
    assert "with itself" in str(detlint.diff("a", Path("a").resolve()))


def test_a_report_cannot_be_asserted_by_mistake():
    with pytest.raises(TypeError, match="verdict"):
        assert compare({"x": 1}, {"x": 2})


def test_pages_are_written_and_the_status_is_kept():
    compare({"logits": torch.zeros(2, 2)}, {"logits": torch.ones(2, 2)})
    assert command("diff", "a", "b", "--html", "diff.html").status == 1
    assert command("show", "a", "--html", "show.html").status == 0
    assert "logits" in Path("diff.html").read_text(encoding="utf-8")
    assert "</html>" in Path("show.html").read_text(encoding="utf-8")

    page = Path("diff.html").read_bytes()
    refusal(command("diff", "a", "missing", "--html", "diff.html"))
    refusal(command("diff", "a", "missing", "--html", "new.html"))
    assert Path("diff.html").read_bytes() == page and not Path("new.html").exists()


@pytest.mark.parametrize("count", [0, 1, 3])
def test_listed_events_are_json(count):
    record("a", {str(number): number for number in range(count)})
    shown = json.loads(command("show", "a", "--events", "--output-format", "json").stdout)
    names = [event["name"] for event in shown["events"] if event["kind"] == "dump"]
    assert (names, shown["steps"]) == ([str(number) for number in range(count)], 1)


def test_a_closed_pipe_changes_neither_the_page_nor_the_status():
    record("a", dict.fromkeys(map(str, range(100)), 1))
    reader, writer = os.pipe()
    os.close(reader)
    words = ["diff", "a", "a", "--output-format", "json", "--html", "page.html"]
    result = subprocess.run([*DETLINT, *words], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"") and Path("page.html").exists()


def test_a_comparison_holds_less_than_one_of_its_tensors():
    x = torch.ones(4_000_000)
    record("a", x=x, y=x), record("b", x=x * 2, y=x.bfloat16() * 2)
    tracemalloc.start()
    try:
        report = detlint.diff("a", "b")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [row.mean_abs_diff for row in report.tensors] == [1, 1]
    assert peak < x.nbytes
