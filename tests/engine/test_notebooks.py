"""Jupyter notebooks."""

import nbformat
import pytest

from tests.engine.helpers import code_cell, findings_in, notebook
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, write

SET_UP = "import torch\ntorch.manual_seed(0)"
MARKDOWN = {"cell_type": "markdown", "metadata": {}, "source": ["torch.rand(1) — déjà vu"]}
OUTPUT = {"name": "stdout", "output_type": "stream", "text": [CAST, "😀 1e-05\n"]}


def places(folder, *args):
    return [
        (f["filename"], f["cell"], f["location"]["row"], f["location"]["column"], f["code"])
        for f in findings_in(folder, *args)
    ]


def test_names_carry_across_cells_and_markdown_cells_are_counted(tmp_path):
    cells = ("from torch import randn as draw", MARKDOWN, "", "def noise():\n    return draw(3)")
    write(tmp_path, {"a.ipynb": notebook(*cells)})

    assert places(tmp_path) == [("a.ipynb", 4, 2, 12, "DET101")]
    report = check(tmp_path).stdout
    assert report.startswith("a.ipynb:cell 4:2:12: DET101")
    assert "\n2 |     return draw(3)\n" in report


def test_ipython_syntax(tmp_path):
    draw = "x = torch.rand(1)"
    cells = {
        "line": (f"%matplotlib inline\n!pip install 'torch\n{draw}", (3, 5)),
        "continued": (f"!ls \\\n  -la (\n{draw}", (3, 5)),
        "nested": (f"for n in range(2):\n    !echo $n\n{draw}", (3, 5)),
        "captured": (f"a, b = !ls\nt = %timeit -o f()\n{draw}", (3, 5)),
        "captured_item": (f"d['a b'] = !ls\nfiles: list = !ls\n{draw}", (3, 5)),
        "string_with_bang": (f"d['= !'] = 1; a = '= !ls'; {draw}", (1, 32)),
        "autocall": (f"/f 1 2\n,f a b\n;f a b\n{draw}", (4, 5)),
        "prompts": (f">>> if a:\n...     b\n...\n>>> {draw}", (4, 9)),
        "help": (f"torch.rand?\n??torch.rand\n{draw}", (3, 5)),
        "modulo": (f"a = (7\n  % 2\n  != 0)\n{draw}", (4, 5)),
        "string": (f'a = """\n%%bash\n!"""; {draw}', (3, 11)),
        "await": (f"await f()\n{draw}", (2, 5)),
        "indented": (f"  a = 1\n  {draw}", (2, 7)),
        "windows": (f"!ls\r\n{draw}\r\n", (2, 5)),
        "time": (f"%%time\n{draw}", (2, 5)),
        "capture": (f"\n%%capture out\n{draw}", (3, 5)),
        "time_line": (f"%time {draw}", (1, 11)),
        "timeit_options": ("%timeit -n 3 f()", None),
        "timed_shell": ("%time !ls\n%time for a in b: pass", None),
        "bash": (f"%%bash\n{draw}\nif [ -f x ]; then echo '; fi", None),
        "writefile": (f"%%writefile a.py\n{draw}", None),
        "automagic": ("pip install torch\n", None),
    }
    for name, (source, _) in cells.items():
        write(tmp_path, {f"{name}.ipynb": notebook(SET_UP, source, "y = torch.rand(2)")})

    assert places(tmp_path) == [
        (f"{name}.ipynb", *place, "DET101")
        for name, (_, found) in sorted(cells.items())
        for place in ([(2, *found)] if found else []) + [(3, 1, 5)]
    ]


def test_other_languages_and_empty_files_are_passed_over(tmp_path):
    sql = code_cell("SELECT * FROM", metadata={"vscode": {"languageId": "sql"}})
    files = {
        "r.ipynb": notebook("x <- c(1", metadata={"kernelspec": {"language": "R"}}),
        "sql.ipynb": notebook(sql),
        "new.ipynb": "",
        "blank.ipynb": notebook(),
        ".ipynb_checkpoints/a.ipynb": notebook(DRAW),
    }
    write(tmp_path, files)

    assert check(tmp_path).stdout == "No findings in 4 files.\n"


def test_a_syntax_error_and_an_ignore_comment_belong_to_their_cells(tmp_path):
    ignored = DRAW.rstrip() + "  # detlint: ignore[DET101]"
    files = {
        "broken.ipynb": notebook(SET_UP, MARKDOWN, "%time a = 1\nb = (", "c = 1"),
        "ignored.ipynb": notebook(ignored, "size = 3  # noqa: DET101"),
    }
    write(tmp_path, files)

    assert places(tmp_path) == [
        ("broken.ipynb", 3, 2, 5, "DET001"),
        ("ignored.ipynb", 2, 1, 11, "DET002"),
    ]


def saved_in_every_style(source):
    source = f"%%time\n# é <b>\n{source.rstrip()}"
    cells = (MARKDOWN, code_cell(source, outputs=[OUTPUT], execution_count=3), "x = 1")
    jupyter = notebook(*cells, metadata={"rate": 1.0})
    return {
        "jupyter.ipynb": jupyter.replace("1.0", "1.00E0"),
        "windows.ipynb": "\ufeff" + jupyter.replace("\n", "\r\n"),
        "escaped.ipynb": notebook(*cells, indent=2, ensure_ascii=True).replace("<", "\\u003c"),
        "compact.ipynb": notebook(*cells, indent=None, separators=(",", ":")).rstrip(),
        "string.ipynb": notebook({**code_cell(""), "source": source}),
    }


def test_a_fix_changes_no_other_byte(tmp_path):
    write(tmp_path, saved_in_every_style(CAST))

    assert check(tmp_path, "--fix").stdout == "Fixed 5 findings. No findings left in 5 files.\n"

    for name, expected in saved_in_every_style(CAST_FIXED).items():
        assert (tmp_path / name).read_bytes() == expected.encode()
    nbformat.validate(nbformat.read(tmp_path / "jupyter.ipynb", 4))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = torch.rand(\n    1,\n)\n# detlint: ignore[DET103]", "x = torch.rand(\n    1,\n)\n"),
        ("# detlint: ignore[DET103]", ""),
    ],
)
def test_a_fix_can_remove_the_last_line_of_a_cell(tmp_path, before, after):
    write(tmp_path, {"a.ipynb": notebook(SET_UP, before, "y = 2")})

    check(tmp_path, "--fix")

    assert (tmp_path / "a.ipynb").read_text() == notebook(SET_UP, after, "y = 2")


def test_no_fix_reaches_across_cells_or_past_a_magic_that_reads_the_value(tmp_path):
    set_up = "import torch\nraw = torch.zeros(9, dtype=torch.uint8)"
    cast, send = "x = raw.float()", "x = x.to('cuda')"
    files = {
        "across.ipynb": notebook(set_up, cast, send),
        "magic.ipynb": notebook(set_up, f"{cast}\n%store x\n{send}"),
        "within.ipynb": notebook(set_up, f"{cast}\n{send}"),
    }
    write(tmp_path, files)

    check(tmp_path, "--fix", "--unsafe-fixes")

    files["within.ipynb"] = notebook(set_up, "x = raw\nx = x.to('cuda').float()")
    assert {name: (tmp_path / name).read_text() for name in files} == files
