"""The editor sees the whole project, with unsaved buffers in place of their files."""

import pytest
from lsprotocol import types

from tests.engine.projects import HOT, LOOP, NORM, ROUTE
from tests.server.editor import Buffer, open_editor
from tests.static.helpers import write
from tests.static.in_process import fix_project

pytestmark = pytest.mark.asyncio


async def test_an_open_file_follows_edits_to_another_in_the_editor_and_on_disk(tmp_path):
    write(tmp_path, HOT)
    async with open_editor(tmp_path) as editor:
        helper = await editor.open("helpers.py", NORM)
        caller = await editor.open("train.py", LOOP)
        assert helper.codes == ["DET201"]

        caller.type(LOOP.replace("norm(x)", "'😀', norm(x)"))
        await helper.next_findings()
        [link] = helper.findings[0].related_information
        assert (link.location.uri, link.location.range.start) == (caller.uri, types.Position(2, 10))

        caller.type("")
        assert await helper.next_findings() == []
        editor.client.text_document_did_close(types.DidCloseTextDocumentParams(caller.identifier))
        assert await helper.next_findings() == ["DET201"]
        (tmp_path / "train.py").unlink()
        assert await helper.next_findings() == []
        write(tmp_path, {"new.py": LOOP})
        assert await helper.next_findings() == ["DET201"]

    assert not (tmp_path / ".detlint_cache").exists()


async def test_a_fix_across_files_is_one_quick_fix_for_the_files_as_they_are_now(tmp_path):
    write(tmp_path, ROUTE)
    moved = ROUTE | {"train.py": "\n\n" + ROUTE["train.py"]}
    async with open_editor(tmp_path, "visual-studio-code") as editor:
        draw = await editor.open("noise.py", ROUTE["noise.py"])
        write(tmp_path, moved)
        fix, _ = await draw.actions(2, ["quickfix"])

    script = Buffer(editor, (tmp_path / "train.py").as_uri(), moved["train.py"])
    script.version = None  # it is not open
    assert "edits 2 files; unsafe" in fix.title and not fix.is_preferred
    assert {"noise.py": draw.after(fix), "train.py": script.after(fix)} == fix_project(moved)
