"""What the page says and draws, read back from its markup."""

import base64
import io
import os
import re
import shutil

import numpy as np
import pytest
from matplotlib.image import imread

from tests.engine.helpers import first_example, refusal
from tests.forks.commands import run_line
from tests.html import pages
from tests.html.pages import MARKUP, page_of, rows, section, texts, words
from tests.support import REPOSITORY

BLUE, ORANGE, RED = "#1f6fb2", "#d9730d", "#c2255c"


def line(chart, colour):
    """The points of the first line of that colour within the axes."""
    paths = (path for path in chart.iter("path") if path.get("clip-path"))
    found = next(path for path in paths if f"stroke: {colour}" in path.get("style"))
    return np.array(re.findall(r"[ML] (\S+) (\S+)", found.get("d")), float)


def excerpts(element):
    return [texts(here) for here in element.iterfind(".//div[@class='here']")]


def test_a_divergence_with_all_of_its_evidence(project):
    page = pages.compare_training(project)

    assert texts(page.find(".//header"))[:2] == ["diverged", "Losses differ from step 6."]

    cause = section(page, "cause")
    assert "extra-draw" in texts(cause)
    assert [int(number) for number, _ in excerpts(cause)] == [
        project.at(marker)["line"] for marker in ("loader", "loop")
    ]
    assert "for epoch in range(3):" in texts(cause)

    losses = section(page, "losses")
    first, second, parting = (line(losses, colour) for colour in (BLUE, ORANGE, RED))
    assert (first == second).all(axis=1).tolist() == [True] * 6 + [False] * 12
    assert "the runs part at step 6" in texts(losses)
    dashed = next(path for path in losses.iter("path") if "dasharray" in path.get("style", ""))
    assert float(dashed.get("d").split()[1]) == first[6, 0]
    assert len(parting) >= 2

    assert {"main", "torch global", "torch.Generator"} <= set(texts(section(page, "timeline")))

    aligned = rows(section(page, "aligned"))
    statuses = [status for *_, status in aligned]
    at = statuses.index("only run 2 the cause")
    assert statuses[at - 1 : at + 2] == ["equal", statuses[at], "different the runs part"]
    assert aligned[at][1] == "" and "list(val)" in aligned[at][2]

    tensors = section(page, "tensors")
    assert "0.output [4, 8] at step 6 in main is the first whose numbers differ." in words(tensors)
    assert [status for _, _, status, *_ in rows(tensors)[1:5]] == ["identical"] * 3 + ["different"]
    assert len(rows(tensors.find("details"))) == 18 * 4

    assert rows(section(page, "environment")) == [["threads", "1", "2"]]

    written = (project.folder / "page.html").read_bytes()
    page_of(project, "diff", "runs/run1", "runs/run2", status=1)
    assert (project.folder / "page.html").read_bytes() == written


def test_the_commands_in_the_manual(project):
    shutil.copytree(REPOSITORY / "examples", project.folder / "examples")

    for line in first_example("html-report.md", "sh").splitlines():
        assert "error" not in run_line(line, cwd=project.folder).stderr

    verified, compared, shown = (
        pages.read_page(project.folder / f"{name}.html") for name in ("verify", "diff", "show")
    )
    for element in (section(verified, "cause"), section(compared, "cause"), shown):
        assert excerpts(element)[0][1] == "rng = np.random.default_rng()"
    assert difference_image(verified).size


def test_names_and_source_stay_text(project):
    compared = pages.compare_marked_up(project)
    shown = page_of(project, "show", "<u>/run1", status=1)

    for page in (compared, shown):
        assert not {"script", "img", "i", "u"} & {element.tag for element in page.iter()}
        assert not any(name.startswith("on") for each in page.iter() for name in each.attrib)
        assert pages.MARKED_UP_FILE in words(section(page, "losses"))
    for name in ("cause", "aligned", "tensors"):
        assert MARKUP in words(section(compared, name))
    assert MARKUP in words(section(shown, "hazards"))


def test_one_run_by_call_site_and_process(project):
    project.write("""
        import multiprocessing, random, numpy as np
        def work():
            np.random.default_rng().random(2)  # unseeded
        if __name__ == "__main__":
            random.seed(7)  # seed
            for _ in range(5):
                random.shuffle([1, 2])  # shuffle
            child = multiprocessing.Process(target=work)
            child.start()
            child.join()
    """)
    project.trace()

    page = page_of(project, "show", "trace", status=1)

    assert words(page.find(".//h1")) == "1 hazard in this run."
    assert [int(n) for n, _ in excerpts(section(page, "hazards"))] == [4]
    assert [(row[0], row[2], row[3]) for row in rows(section(page, "sites"))] == [
        ("1", "numpy generator", "train.py:4 (from the OS)"),
        ("5", "random global", "train.py:6 (seed 7)"),
    ]
    lanes = texts(section(page, "timeline"))
    assert lanes[lanes.index("random global") - 1] == "main"
    assert lanes[lanes.index("numpy generator") - 1].startswith("main/")


def test_an_excerpt_shows_the_file_as_it_ran(project):
    source = "import numpy as np\nnp.random.rand(2)\n"
    project.write(source)
    project.trace()
    project.write("# added since\n" + source)

    def shown():
        page = page_of(project, "show", "trace", status=1)
        return texts(section(page, "hazards").find(".//div[@class='source']"))

    assert shown() == ["1", "import numpy as np", "2", "np.random.rand(2)"]

    (copy,) = project.folder.glob("trace/*/*.source")
    copy.unlink()
    assert shown() == ["2", "np.random.rand(2)"]  # the edited file lends no lines


@pytest.mark.parametrize(
    ("ending", "verdict", "status"), [("", "identical", 0), ("1 / 0", "inconclusive", 2)]
)
def test_a_page_without_a_divergence_marks_none(project, ending, verdict, status):
    project.write(f"import random\nrandom.seed(0)\nrandom.random()\n{ending}")

    page = page_of(project, "verify", "train.py", status=status)

    assert texts(page.find(".//header"))[0] == verdict
    assert "random global" in texts(section(page, "timeline"))
    assert "the runs part" not in words(page).lower()


def difference_image(page):
    """The third picture of the heat map, after both tensors."""
    image = list(section(page, "tensors").iter("image"))[2]
    return imread(io.BytesIO(base64.b64decode(image.get("xlink:href").partition(",")[2])))


def compare_dumps(project, first, second):
    project.write(f"""
        import sys, detlint, numpy as np
        detlint.dump("x", np.asarray({second} if sys.argv[1:] else {first}))
    """)
    return page_of(project, "verify", "--no-rerun", "--against", "train.py b", "train.py", status=1)


def test_one_wrong_value_in_millions_shows_in_the_heat_map(project):
    counted = "np.arange(1280 * 2560).reshape(2, 640, 2560)"
    page = compare_dumps(project, counted, f"{counted} + ({counted} == 1013 * 2560 + 77)")

    coloured = np.argwhere((difference_image(page) != 1).any(axis=2))
    assert coloured.tolist() == [[101, 3]]
    assert "A cell covers 10 by 20 values" in words(page)
    assert (project.folder / "page.html").stat().st_size < 200_000


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ("[np.nan, np.nan, np.inf, 1e308]", "[np.nan, 1, np.inf, -1e308]", [1, 0, 1, 0]),
        ("[2**60, 0]", "[2**60 + 1, 0]", [0, 1]),
        ("[True, False]", "[True, True]", [1, 0]),
        ("[5e-324, 0.0]", "[0.0, 0.0]", [0, 1]),
        ("[0.0, 1.0]", "[-0.0, 1.0]", [0, 1]),
        ("1.0", "2.0", [0]),
    ],
    ids=["not finite", "large integers", "booleans", "tiny", "signed zero", "scalar"],
)
def test_white_in_the_heat_map_means_equal(project, first, second, equal):
    page = compare_dumps(project, first, second)

    assert (difference_image(page) == 1).all(axis=2).tolist() == [equal]


def test_dumps_that_cannot_be_drawn_are_passed_over(project):
    project.write("""
        import sys, detlint, numpy as np
        size = len(sys.argv)
        detlint.dump("prompt", "a" * size)
        detlint.dump("other shape", np.zeros(size + 1))
        detlint.dump("empty", np.zeros((0, 3)))
        detlint.dump("x", np.arange(2) * size)
    """)

    page = page_of(project, "verify", "--no-rerun", "--against", "train.py b", "train.py", status=1)

    tensors = section(page, "tensors")
    assert [row[2] for row in rows(tensors)][:3] == ["different", "shape-mismatch", "identical"]
    assert words(tensors.find("p")).startswith("x [2] at step 0")
    assert (difference_image(page) == 1).all(axis=2).tolist() == [[1, 0]]


def test_an_extra_draw_of_another_shape_has_a_row_to_itself(project):
    project.write("""
        import sys, numpy as np
        rng = np.random.default_rng(0)
        for turn in range(5):
            if turn == 2 and sys.argv[1:]:
                rng.random(3)  # extra
            rng.random(2)
    """)

    page = page_of(project, "verify", "--no-rerun", "--against", "train.py b", "train.py", status=1)

    aligned = rows(section(page, "aligned"))
    assert [row[3] for row in aligned][-6:] == [
        *["equal"] * 2,
        "only run 2 the cause",
        "different the runs part",
        *["different"] * 2,
    ]
    assert aligned[-4][1] == "" and "# extra" in aligned[-4][2]


def test_the_call_that_leads_to_an_extra_draw_is_shown(project):
    source = """
        import torch
        torch.manual_seed(0)
        def noise(size):
            return torch.rand(size)
        pass
        noise(2)
    """
    project.write(source)
    project.write(source.replace("pass", "noise(3)  # preview"), "other.py")

    page = page_of(project, "verify", "--no-rerun", "--against", "other.py", "train.py", status=1)

    assert [line for _, line in excerpts(section(page, "cause"))][:2] == [
        "return torch.rand(size)",
        "noise(3)  # preview",
    ]


def test_many_processes_share_a_lane_but_not_the_one_where_the_runs_part(project):
    project.write("""
        import multiprocessing, numpy as np
        def work(number):
            rng = np.random.default_rng(number or None)
            for _ in range(number + 1):
                rng.random(2)
        for number in range(20):
            child = multiprocessing.get_context("fork").Process(target=work, args=(number,))
            child.start()
            child.join()
    """)

    page = page_of(project, "verify", "--no-rerun", "train.py", status=1)

    lanes = texts(section(page, "timeline"))
    assert page.find(".//header//b").text in lanes
    assert "5 other lanes" in lanes and lanes.count("numpy generator") == 15
    assert "random global" not in words(section(page, "aligned"))


def test_a_resumed_curve_starts_at_its_step_and_a_nan_is_marked(project):
    project.write("""
        import sys, torch
        for step in range(int(sys.argv[1]), 8):
            value = float("nan") if step == 7 and sys.argv[1] != "0" else 1 / (step + 1)
            torch.tensor(value, requires_grad=True).backward()
    """)
    options = ("--no-rerun", "--step-offset", "3", "--against", "train.py 3")

    losses = section(page_of(project, "verify", *options, "train.py", "0", status=1), "losses")

    assert line(losses, ORANGE).tolist() == line(losses, BLUE)[3:7].tolist()
    assert {"run 2 first not finite at step 7", "the runs part at step 7"} <= set(texts(losses))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_page_that_cannot_be_written_gets_one_line(project):
    project.write("")
    project.trace()

    result = project.detlint("show", "--html", "/dev/full", "trace")

    assert refusal(result) == "/dev/full: cannot write the page: No space left on device"


@pytest.mark.slow
def test_a_million_draws_make_a_small_page(project):
    project.write("""
        import sys, detlint, numpy as np
        rng = np.random.default_rng(0)
        for step in range(10_000):
            if step == 7_000 and sys.argv[1:]:
                rng.random(3)  # extra
            for _ in range(100):
                rng.random(2)
            detlint.step()
    """)
    against = ("--against", "train.py extra")

    page = page_of(project, "verify", "--no-rerun", *against, "train.py", status=1)

    assert (project.folder / "page.html").stat().st_size < 100_000
    assert {"1,000,000", "1,000,001"} <= set(texts(section(page, "timeline")))
    [extra] = (row for row in rows(section(page, "aligned")) if row[3].endswith("the cause"))
    assert extra[:2] == ["7,000", ""] and "# extra" in extra[2]
