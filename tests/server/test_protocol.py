"""The language server, over its real standard input and output."""

import os
import signal
import subprocess
import sys

import pytest
import pytest_asyncio
from lsprotocol import types

from tests.engine.helpers import DETLINT, PARSER_KILLER, SHUFFLE, children, findings_in, is_running
from tests.server.editor import open_editor, until
from tests.static.helpers import CAST, CAST_FIXED, DRAW, check, write

pytestmark = pytest.mark.asyncio(loop_scope="module")

MIXED = CAST + DRAW.removeprefix("import torch\n")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def editor(tmp_path_factory):
    """One server for the tests that need no settings. Each opens files of other names."""
    async with open_editor(tmp_path_factory.mktemp("shared")) as opened:
        yield opened


async def test_unsaved_text_gets_the_findings_of_check(tmp_path):
    text = MIXED + SHUFFLE + "def f():\n    return np.random.default_rng()  # noqa: DET201\n"
    write(tmp_path, {"detlint.toml": "[per-file-ignores]\n'a *.py' = ['DET103']", "a é.py": ""})
    expected = findings_in(tmp_path, "--stdin-filename", "a é.py", input=text)

    async with open_editor(tmp_path) as editor:
        buffer = await editor.open("a é.py", text)

    assert buffer.codes == ["DET301", "DET101", "DET501", "DET002"]
    assert [
        (f.code, f.severity.name.lower(), f.range.start.line + 1, f.message.splitlines())
        for f in buffer.findings
    ] == [
        (f["code"], f["severity"], f["location"]["row"], [f["message"], f"help: {f['help']}"])
        for f in expected
    ]


async def test_findings_follow_typing_and_go_when_the_buffer_closes(editor):
    buffer = await editor.open("untitled:Untitled-1", "")
    assert buffer.codes == []

    buffer.type("import torch\ndef noise(")
    assert await buffer.next_findings() == ["DET001"]
    assert await buffer.actions(1) == []

    for length in range(len(DRAW) + 1):
        buffer.type(DRAW[:length])
    while await buffer.next_findings() != ["DET101"]:
        pass

    editor.client.text_document_did_close(types.DidCloseTextDocumentParams(buffer.identifier))
    while await buffer.next_findings():
        pass
    assert await buffer.actions(2) == []
    assert editor.client.messages == []


@pytest.mark.parametrize("like", ["neovim", "visual-studio-code"])
async def test_quick_fixes_and_fix_all(tmp_path, like):
    listing = "import glob\nfiles = glob.glob('*')\ntrain = files[:9]\n"
    write(tmp_path, {"a.py": listing})
    check(tmp_path, "--fix", "--unsafe-fixes")

    async with open_editor(tmp_path, like) as editor:
        buffer = await editor.open("b.py", CAST + listing)
        safe, ignore = await buffer.actions(4, ["quickfix"])
        unsafe, _ = await buffer.actions(6, ["quickfix"])
        [fix_all] = await buffer.actions(0, ["source.fixAll"])
        assert await buffer.actions(4, ["refactor", "source.fixAll.ruff"]) == []
        only_unsafe = await editor.open("c.py", listing)
        assert await only_unsafe.actions(2, ["source.fixAll.detlint"]) == []

    assert (safe.title, safe.is_preferred) == ("DET301: Cast after the transfer", True)
    assert "(unsafe" in unsafe.title and not unsafe.is_preferred
    assert (ignore.title, ignore.is_preferred) == ("DET301: Ignore on this line", False)
    assert fix_all.kind == "source.fixAll.detlint"
    assert buffer.after(safe) == buffer.after(fix_all) == CAST_FIXED + listing
    by_command = (tmp_path / "a.py").read_text()
    assert buffer.after(unsafe) == CAST + by_command


async def test_a_fix_is_for_the_latest_text_even_before_it_is_published(editor):
    buffer = await editor.open("latest.py", CAST)
    buffer.type("\n\n" + CAST)

    fix, _ = await buffer.actions(6, ["quickfix"])

    assert buffer.after(fix) == "\n\n" + CAST_FIXED


async def test_ignore_on_this_line_finds_a_place_for_its_comment(editor):
    comment = "  # detlint: ignore[DET101]"
    statements = {
        "torch.rand(1)  ": f"torch.rand(1){comment}",
        "torch.rand(1)  # why": f"torch.rand(1)  # why{comment}",
        "torch.rand(\n  1)": f"torch.rand({comment}\n  1)",
        "torch.rand(1) + \\\n  f(\n  2)": f"torch.rand(1) + \\\n  f(\n  2){comment}",
        "torch.rand(1), '''\n#'''": f"torch.rand(1), '''\n#'''{comment}",
        "torch.rand(1), '# detlint: ignore[x]'": f"torch.rand(1), '# detlint: ignore[x]'{comment}",
        "torch.rand(1) #detlint:ignore[DET406]": "torch.rand(1) #detlint:ignore[DET406, DET101]",
    }
    opening = "import torch\ndef f():\n    return "
    for number, (before, after) in enumerate(statements.items()):
        buffer = await editor.open(f"a{number}.py", opening + before)
        *_, ignore = await buffer.actions(2, ["quickfix"])

        assert buffer.after(ignore) == opening + after
        assert (await editor.open(f"b{number}.py", opening + after)).codes == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_positions_hold_after_emoji_and_with_any_line_ending(tmp_path, encoding):
    def decorated(source, ending):
        source = source.replace("return ", "return '😀噪声é', ").replace("def ", "\f# \u2028\ndef ")
        return source.replace("\n", ending)

    async with open_editor(tmp_path, encoding=encoding) as editor:
        for number, ending in enumerate(["\n", "\r\n", "\r"]):
            buffer = await editor.open(f"{number}.py", decorated(CAST, ending))
            [finding] = buffer.findings
            fix, _, fix_all = await buffer.actions(5)

            assert buffer.marked(finding.range) == "torch.from_numpy(pixels).float()"
            assert buffer.after(fix) == buffer.after(fix_all) == decorated(CAST_FIXED, ending)
            page = (await buffer.hover(finding.range.start)).contents.value
            assert page.startswith("## DET301") and "Why it matters" in page
            assert await buffer.hover(finding.range.end) is None


async def test_it_follows_the_settings_without_being_told(tmp_path):
    def save_settings(text):
        (tmp_path / "scratch").write_text(f"[tool.detlint]\n{text}")
        (tmp_path / "scratch").replace(tmp_path / "pyproject.toml")

    async with open_editor(tmp_path) as editor:
        buffer = await editor.open("src/a.py", MIXED)

        save_settings("ignore = ['DET101']")
        assert await buffer.next_findings() == ["DET301"]
        save_settings("ignor = []")
        assert await buffer.next_findings() == []
        assert await buffer.actions(4) == []
        (tmp_path / "pyproject.toml").unlink()
        assert await buffer.next_findings() == ["DET301", "DET101"]
        save_settings("exclude = ['src']")
        assert await buffer.next_findings() == []

    [complaint] = editor.client.messages
    assert complaint.message.endswith("unknown setting `ignor`; did you mean `ignore`?")


async def test_no_text_takes_it_down(editor):
    for number, text in enumerate([PARSER_KILLER, "(" * 100_000, "x = '\ud800'", "\0"]):
        assert (await editor.open(f"{number}.py", text)).codes == ["DET001"]

    assert (await editor.open("a.py", DRAW)).codes == ["DET101"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_it_replaces_a_dead_worker_and_leaves_none_behind(tmp_path):
    async with open_editor(tmp_path) as editor:
        await editor.open("a.py", DRAW)
        server = editor.client._server
        for pid in children(server.pid):
            os.kill(pid, signal.SIGKILL)

        assert (await editor.open("b.py", DRAW)).codes == ["DET101"]
        helpers = children(server.pid)

    assert helpers and server.returncode == 0
    await until(lambda: not any(map(is_running, helpers)))


async def test_it_ends_when_its_editor_has_gone():
    result = subprocess.run([DETLINT, "server"], input=b"", capture_output=True, timeout=120)

    assert (result.returncode, result.stdout, result.stderr) == (1, b"", b"")
